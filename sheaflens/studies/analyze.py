"""The main job: find H⁰ and H¹, say how far to trust them, test them and steer with them."""

from collections.abc import Sequence
from dataclasses import asdict

from frontend_torch import Effect, Model
from sheaflens.data import Styles, read_styles
from sheaflens.measures.continuations import check_glimpse, steering_glimpse
from sheaflens.measures.discrimination import measure_discrimination
from sheaflens.measures.findings import Findings
from sheaflens.measures.influence import Design, check_texts, measure_influence, sheaf_targets
from sheaflens.measures.nulls import study_keys
from sheaflens.measures.pairs import Pair, read_split, split_pairs
from sheaflens.measures.stability import measure_spectrum, measure_stability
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
    """Run the whole analysis. Pairs and styles default to the built-in samples.

    `n_texts=0` skips the influence test, and no `prompts` skips steering. `stability_grid` adds
    split-half overlap over k, m and the number of pairs.
    """
    settings = settings or Settings()
    layer, restriction = model.layer(settings.layer), settings.restriction or "pca"
    findings = Findings("analyze", model, **asdict(settings))
    split = split_pairs(findings, pairs, settings)
    texts = split.test_texts(n_texts)
    findings.settings.update(layer=layer, restriction=restriction, texts=len(texts))
    if texts:
        check_texts(len(texts))
    design = Design(settings.protocol, effect, n_controls=n_controls, seed=settings.seed)
    if prompts:
        styles = styles or read_styles()
        check_glimpse(model, styles, prompts, settings.protocol)

    vectors = read_split(model, split, [layer], settings, held_out=True)[layer]
    dec = findings.artifacts["decomposition"] = vectors.fit(
        split.k, split.m, restriction, settings.seed
    )
    _, resamples = study_keys(settings.seed)
    measure_spectrum(findings, dec.core, vectors, resamples)
    measure_discrimination(findings, dec.core, vectors, resamples)
    measure_stability(findings, dec.core, vectors, resamples, grid=stability_grid)

    if texts:
        targets = sheaf_targets(dec, ("h0", "h1"), settings.seed)
        findings.take(measure_influence(model, targets, texts, design).part())

    if prompts and styles:
        findings.take(steering_glimpse(model, dec, styles, prompts, settings.seed))
    return findings.result()
