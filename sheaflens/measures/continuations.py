"""Steered text as a part of a result."""

from collections.abc import Mapping, Sequence

import frontend_torch as ft
from sheaflens.data.styles import Styles
from sheaflens.data.traits import Text
from sheaflens.measures.assembly import used
from sheaflens.objects.comparison import default_alpha
from sheaflens.objects.decomposition import Decomposition
from sheaflens.protocols import get_protocol
from sheaflens.results.details.steering import Continuations
from sheaflens.results.part import Part
from sheaflens.running.extraction import read_style
from sheaflens.running.generation import continuations, encode_prompts

SHOWN_METHODS = ("caa", "h0_removed", "h1_dims", "random")
SHOWN = ft.Decoding(24)


def texts_part(
    prompts: Sequence[Text],
    rows: Mapping[str, Sequence[ft.Continuation]],
    answers: Sequence[str] = (),
    shown: Sequence[str] = (),
) -> Part:
    """Every variant's texts. The report shows the variants in `shown`, or else all of them."""
    said = [
        prompt
        if isinstance(prompt, str)
        else "\n".join(f"{m['role']}: {m['content']}" for m in prompt)
        for prompt in prompts
    ]
    texts = {name: tuple(one.text for one in row) for name, row in rows.items()}
    kept = Continuations(tuple(said), texts, tuple(answers), tuple(shown))
    return Part(details={"continuations": kept})


def check_glimpse(model: ft.Model, styles: Styles, prompts: Sequence[str], protocol: str) -> None:
    """Refuse any text that `steering_glimpse` could not read, before other work is done."""
    add_bos = get_protocol(protocol).add_bos
    encode_prompts(model, prompts, add_bos, SHOWN)
    ft.tokenize(model, [*styles.target, *styles.source_texts], add_bos=add_bos)


def steering_glimpse(
    model: ft.Model, dec: Decomposition, styles: Styles, prompts: Sequence[str], seed: int
) -> Part:
    """A few unscored continuations under the main methods, at the default strength."""
    alpha = default_alpha(dec.origin.protocol)
    style = read_style(model, dec.origin, styles.target, styles.source_texts, prompts)
    shown = {"none": None, **{name: style.vector(dec, name, alpha, seed) for name in SHOWN_METHODS}}
    rows = continuations(model, prompts, list(shown.values()), dec.origin, SHOWN)
    return Part.join(
        used("styles", styles),
        Part(settings={"alpha": alpha, "style": [styles.source_name, styles.target_name]}),
        texts_part(prompts, dict(zip(shown, rows, strict=True))),
    )
