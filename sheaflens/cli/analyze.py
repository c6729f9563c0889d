"""sheaflens analyze"""

from typing import Annotated

from typer import Option

from sheaflens.cli.options import (
    EffectOption,
    FitOptions,
    ModelOptions,
    Output,
    PairOptions,
    StyleOptions,
)


def analyze(
    model: ModelOptions,
    pairs: PairOptions,
    fit: FitOptions,
    style: StyleOptions,
    output: Output,
    texts: Annotated[
        int | None, Option(min=0, help="Texts for the influence test. Default: 50; 0 skips it.")
    ] = None,
    controls: Annotated[int, Option(min=2, help="Controls in each family.")] = 20,
    effect: EffectOption = None,
    steer: Annotated[bool, Option(help="Show a few steered continuations.")] = True,
    stability_grid: Annotated[
        bool, Option("--stability-grid", help="Add stability over k, m and the number of pairs.")
    ] = False,
) -> None:
    """Find H⁰ and H¹, say how far to trust them, test them and steer with them."""
    settings = fit.settings()
    read, styles = pairs.read(settings), style.read()
    loaded = model.load(settings.layer)
    from sheaflens.studies import analyze as study

    result = study.analyze(
        loaded,
        read,
        settings,
        n_texts=texts,
        n_controls=controls,
        effect=effect,
        styles=styles,
        prompts=study.PROMPTS if steer else (),
        stability_grid=stability_grid,
    )
    output.finish(result)
