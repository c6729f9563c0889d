"""The main job: find H⁰ and H¹, say how far to trust them, test them and steer with them."""

from collections.abc import Sequence
from dataclasses import asdict

from core_jax.sheaf.fit import Choice
from frontend_torch import Effect, Model
from sheaflens.data import Styles, read_styles
from sheaflens.measures.assembly import assemble
from sheaflens.measures.continuations import check_glimpse, steering_glimpse
from sheaflens.measures.grid import fit_grid
from sheaflens.measures.influence import Design, check_texts, measure_influence, sheaf_targets
from sheaflens.measures.pairs import read_split
from sheaflens.measures.sheaf import measure_grid
from sheaflens.measures.splits import Pair, split_pairs
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.settings import Settings

PROMPTS = (
    "The meeting has been moved because",
    "When I arrived at the hotel,",
    "The best way to learn a language is",
)


def analyze(
    model: Model,
    pairs: Sequence[Pair] | None = None,
    settings: Settings | None = None,
    *,
    n_texts: int | None = None,
    n_controls: int = 20,
    effect: Effect | None = None,
    styles: Styles | None = None,
    prompts: Sequence[str] = PROMPTS,
    stability_grid: bool = False,
) -> Result:
    """Find H⁰ and H¹, ask whether they are real and whether they matter, and steer with them.

    Args:
        model: what `load_model` returns.
        pairs: paraphrases; by default the built-in sample.
        settings: where to read and what to fit.
        n_texts: held-out texts for the influence test: 50 by default, and 0 skips it.
        n_controls: the controls in each family. An answer needs at least 19.
        effect: where an ablation's effect is read, as in `influence`.
        styles: the texts that set the direction of steering; by default the built-in sample.
        prompts: prompts to continue under steering. None of them skips it.
        stability_grid: whether to add split-half overlap over k, m and the number of pairs.

    Returns:
        A `Result`, whose `artifacts["decomposition"]` is the fit.

    Example:
        >>> result = analyze(model, read_pairs("my_pairs.csv"), Settings(layer=8))
        >>> result.answers["stability.h0"].outcome, result["phrasing_share.h0"]
    """
    settings = settings or Settings()
    layer, seed = model.layer(settings.layer), settings.seed
    design = Design(settings.protocol, effect, n_controls=n_controls, seed=seed)
    split = split_pairs(model, pairs, settings)
    if texts := split.test_texts(n_texts):
        check_texts(len(texts))
    styles = (styles or read_styles()) if len(prompts) else None
    if styles:
        check_glimpse(model, styles, prompts, settings.protocol)

    vectors = read_split(model, split, [layer], settings, held_out=True)[layer]
    grid = fit_grid([vectors], [Choice(settings.map, split.k, split.m)], seed)
    dec = vectors.located(grid.fit(0, 0))
    chosen = {**asdict(settings), "layer": layer, "restriction": settings.map, "texts": len(texts)}
    parts = [Part(settings=chosen, artifacts={"decomposition": dec}), split.part()]
    parts.append(measure_grid(grid, by_size=stability_grid)[0][0])
    if texts:
        targets = sheaf_targets(dec, ("h0", "h1"), seed)
        parts.append(measure_influence(model, targets, texts, design).part())
    if styles:
        parts.append(steering_glimpse(model, dec, styles, prompts, seed))
    return assemble("analyze", model, *parts)
