"""sheaflens topology"""

from typing import Annotated, Literal

from sheaflens.cli.options import ModelOptions, Output, PairOptions, layer_list, listed, option
from sheaflens.settings import Settings


def topology(
    model: ModelOptions,
    pairs: PairOptions,
    output: Output,
    points: Annotated[
        int | None, option("Cloud", "Sentences, from 10 to 500. Default: up to 200.")
    ] = None,
    layers: Annotated[
        str | None, option("Cloud", "all, or a list such as 2,5,8. Default: five across the depth.")
    ] = None,
    k: Annotated[int | None, option("Cloud", "Principal axes in a stalk. Default: 8.")] = None,
    percentiles: Annotated[
        str | None, option("Cloud", "Thresholds of the grid. Default: 10,20,30,40,50.")
    ] = None,
    draws: Annotated[int, option("Cloud", "Clouds for each null, 39 or more. Default: 79.")] = 79,
    layer: Annotated[
        int | None, option("Reading", "For the kernel check. Default: 2/3 of the way up.")
    ] = None,
    protocol: Annotated[
        Literal["default", "paper"], option("Reading", "paper includes attention sinks.")
    ] = "default",
    pooling: Annotated[Literal["mean", "last"], option("Reading", "Default: mean.")] = "mean",
    shuffle: Annotated[bool, option("Pairs", "Shuffle before choosing (the default).")] = True,
    seed: Annotated[int, option("Cloud", "Seeds the shuffle and the nulls. Default: 0.")] = 0,
) -> None:
    """Look for holes in the activations and holonomy around layers, against nulls."""
    settings = Settings(layer, k, protocol=protocol, pooling=pooling, shuffle=shuffle, seed=seed)
    chosen = layer_list(layers)
    levels, read = listed(percentiles, int, "--percentiles"), pairs.read()
    from sheaflens.studies import topology as study

    study.checked_inputs(read, settings, points, levels, draws)
    result = study.topology(
        model.load(layer, chosen),
        read,
        settings,
        layers=chosen,
        points=points,
        percentiles=levels,
        draws=draws,
    )
    output.finish(result)
