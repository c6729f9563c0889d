"""sheaflens influence"""

from typing import Annotated, Literal

from typer import Option

from sheaflens.cli.options import (
    EffectOption,
    FitOptions,
    ModelOptions,
    Output,
    PairOptions,
    layer_list,
)


def influence(
    model: ModelOptions,
    pairs: PairOptions,
    fit: FitOptions,
    output: Output,
    layers: Annotated[str | None, Option(help="all, or a list such as 2,5,8: a profile.")] = None,
    target: Annotated[
        Literal["both", "h0", "h1", "coordinates"],
        Option(help="What to ablate. coordinates is the published test."),
    ] = "both",
    effect: EffectOption = None,
    texts: Annotated[int | None, Option(min=2, help="Default: 50, or 20 for a profile.")] = None,
    controls: Annotated[int | None, Option(min=2, help="Default: 20, or 19 for a profile.")] = None,
) -> None:
    """Test how much H⁰ and H¹ matter to the output, against matched controls."""
    settings = fit.settings()
    read = pairs.read(settings)
    chosen = layer_list(layers)
    loaded = model.load(settings.layer, chosen)
    from sheaflens.studies.influence import influence_study

    result = influence_study(
        loaded,
        read,
        settings,
        layers=chosen,
        target=target,
        effect=effect,
        texts=texts,
        n_controls=controls,
    )
    output.finish(result)
