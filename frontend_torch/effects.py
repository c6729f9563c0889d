"""How far edits of every token move a model's output."""

import random
from collections.abc import Callable, Sequence
from typing import Literal, get_args

import torch
from jaxtyping import Float
from torch import Tensor

from frontend_torch.capture import Stream
from frontend_torch.edits import Edits, Intervention
from frontend_torch.metrics import Metric, Output, distance, divergence, last_columns
from frontend_torch.model import Model
from frontend_torch.runner import Runner

Effect = Literal["within_kl", "kl", "mean_kl", "l2"]
OwnEffect = Callable[[Float[Tensor, "rows vocab"], Float[Tensor, "rows vocab"]], Tensor]

SAMPLED_POSITIONS = 4


def edit_effects(
    model: Model, stream: Stream, edits: Edits, *, effect: Effect | Metric = "kl", seed: int = 0
) -> Float[Tensor, "texts edits"]:
    """The effect of each edit on each text, when it is made at the stream's kept tokens.

    "kl" is KL(clean ‖ edited) of the token after the text, and "mean_kl" its mean over the edited
    positions. "within_kl" is its mean over a seeded sample of those whose next token is within the
    text. "l2" is the distance between the last logits.
    """
    metric = effect if isinstance(effect, Metric) else effect_metric(effect, stream, seed)
    runner = Runner(model, stream.tokens, streams={stream.site.block: stream.residual})
    job = [Intervention(stream.site, edits, stream.columns)]
    return runner.measure([job], metric, title=f"Editing {stream.site.words}")[0]


def negligible_edit(stream: Stream, exact: bool) -> Edits:
    """A shift as small as one step of rounding. Its effect is what rounding alone can give."""
    size = stream.kept_states().abs().median() * 2.0 ** (-22 if exact else -8)
    noise = torch.randn(stream.states[0].shape[-1], generator=torch.Generator().manual_seed(0))
    return Edits.shifts((size * noise.to(size))[None, None])


def effect_metric(effect: Effect | OwnEffect, stream: Stream, seed: int = 0) -> Metric:
    """A named effect, or a user's function of the last token's clean and edited logits."""
    if callable(effect):

        def score(output: Output) -> Float[Tensor, "edits texts reads"]:
            edited = output.logits.flatten(0, 2)
            sizes = torch.as_tensor(
                effect(output.clean.expand_as(output.logits).flatten(0, 2), edited)
            )
            if sizes.shape != edited.shape[:1] or (sizes < 0).any():
                raise ValueError(
                    "An effect must give one number, 0 or more, for each row of logits."
                )
            return sizes.view(output.logits.shape[:3])

        return Metric(score, last_columns(stream.tokens), relative=True)
    if effect not in get_args(Effect):
        raise ValueError(f"Unknown effect {effect!r}: use {', '.join(get_args(Effect))}.")
    if effect == "within_kl":
        rows = zip(stream.columns, stream.tokens, strict=True)
        return divergence([_sampled(kept, row, seed) for kept, row in rows])
    columns = stream.columns if effect == "mean_kl" else last_columns(stream.tokens)
    return distance(columns) if effect == "l2" else divergence(columns)


def _sampled(columns: Sequence[int], tokens: Sequence[int], seed: int) -> list[int]:
    """A position's draw follows from the tokens up to it, so that it survives a change to the
    text's end or to the order of the texts."""
    inside = [column for column in columns if column < len(tokens) - 1] or list(columns)

    def draw(column: int) -> float:
        return random.Random(f"{seed} {column} {tokens[max(0, column - 7) : column + 1]}").random()

    return sorted(sorted(inside, key=draw)[:SAMPLED_POSITIONS])
