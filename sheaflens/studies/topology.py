"""Holes in a cloud of activations, holonomy around its layers, and the Laplacian's kernel."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Literal, NamedTuple

import jax

from core_jax.stats.splits import clusters_of, first_of_each
from core_jax.topology import nulls
from core_jax.topology.persistence import MOST_POINTS
from frontend_torch import Model
from sheaflens.errors import InputError, check_choice
from sheaflens.measures.assembly import assemble, used
from sheaflens.measures.holes import cloud_of, find_holes, find_kernel
from sheaflens.measures.loops import measure_loops
from sheaflens.measures.splits import (
    TOO_LONG,
    Pair,
    left_out_note,
    listed_pairs,
    order_note,
    too_long,
    usable_rows,
)
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.activations import capture
from sheaflens.running.fitting import sentences, sides
from sheaflens.settings import FEWEST_PAIRS, Settings, whole_number

POINTS, FEWEST_POINTS, STALK = 200, 10, 8
PERCENTILES = (10, 20, 30, 40, 50)
DRAWS = 79
KERNEL_PAIRS = 50


class Inputs(NamedTuple):
    pairs: list[Pair]  # in the seed's order; no two are linked by a shared sentence
    points: int
    k: int
    levels: list[int]
    notes: list[str]


def topology(
    model: Model,
    pairs: Sequence[Pair] | None = None,
    settings: Settings | None = None,
    *,
    layers: Sequence[int] | Literal["all"] | None = None,
    points: int | None = None,
    percentiles: Sequence[int] | None = None,
    draws: int = DRAWS,
) -> Result:
    """Compare the first sentences of `points` pairs with `draws` Gaussian clouds, layer by layer.

    Args:
        model: What `load_model` returns.
        pairs: Paraphrases. Default: the built-in sample.
        settings: `k` is the stalk's size, 8 by default, and `layer` is where the kernel is checked.
        layers: Default: the embedding, the three quartiles and the last but one.
        points: How many sentences form the cloud. Default: up to 200.
        percentiles: The thresholds of the grid. Default: 10, 20, 30, 40 and 50.
        draws: Clouds for each null.

    Returns:
        A Result whose answer `topology` says if any layer has more holes than its null.

    Example:
        >>> topology(model, layers=[4, 8], points=100).answers["topology"].outcome
    """
    settings, pairs = settings or Settings(), listed_pairs(pairs)
    draws = whole_number("draws", draws)
    apart, points, k, levels, notes = checked_inputs(
        pairs, settings, points, percentiles, draws, model
    )
    if k > model.width:
        raise InputError(f"k = {k} is above the model's width of {model.width}: lower k.")
    if isinstance(layers, str):
        check_choice("layers", layers, ["all"])
        layers = range(model.n_layers + 1)
    asked = usual_layers(model.n_layers) if layers is None or not len(layers) else layers
    chosen = sorted({model.layer(whole_number("A layer", layer)) for layer in asked})
    kernel_layer, n = model.layer(settings.layer), min(KERNEL_PAIRS, len(apart) // 3)
    lists = [[pair[0] for pair in apart[:points]], *sides(apart[: 3 * n])]
    read = capture(model, lists, [*chosen, kernel_layer], settings.protocol, settings.pooling)
    clouds = {layer: cloud_of(read[layer].arrays[0], k, layer) for layer in chosen}
    cloud_key, loop_key = jax.random.split(jax.random.key(settings.seed))
    _, a, b = read[kernel_layer].arrays
    shared = {name: getattr(settings, name) for name in ("protocol", "pooling", "shuffle", "seed")}
    sizes = {"layer": chosen, "k": k, "points": points, "percentiles": levels, "draws": draws}
    return assemble(
        "topology",
        model,
        used("pairs", pairs),
        Part(notes=notes, settings=sizes | shared),
        find_holes(clouds, levels, draws, cloud_key).part(),
        measure_loops(clouds, draws, loop_key).part(),
        find_kernel(a, b, kernel_layer).part(),
    )


def usual_layers(depth: int) -> list[int]:
    return sorted({*(depth * quarter // 4 for quarter in range(4)), depth - 1})


def checked_inputs(
    pairs: Sequence[Pair],
    settings: Settings,
    points: int | None,
    percentiles: Sequence[int] | None,
    draws: int,
    model: Model | None = None,
) -> Inputs:
    """Every check that needs no pass. With a model, texts too long for it are left out."""
    if find_spec("gudhi") is None:
        raise InputError(
            "topology needs gudhi, which is not installed and has no wheel for Linux on ARM: "
            "conda install -c conda-forge gudhi scikit-learn."
        )
    unset = (settings.m, settings.fit, settings.held_out)
    if unset != (None,) * 3 or settings.restriction not in (None, "pca"):
        raise InputError(
            "The topology study always uses PCA: leave m, fit, held_out and restriction unset."
        )
    long = too_long(model, (text for pair in pairs for text in pair), settings) if model else ()
    rows, left_out = usable_rows(pairs, {TOO_LONG: long})
    # Paraphrases lie close together, which no Gaussian null allows for. So pairs that are linked
    # by shared sentences give one point between them.
    ordered = [pairs[row] for row in settings.ordered(rows)]
    apart = [ordered[row] for row in first_of_each(clusters_of(sentences(ordered)))]
    if len(apart) < FEWEST_PAIRS:
        raise InputError(
            f"A study needs at least {FEWEST_PAIRS} pairs that share no sentence, but got "
            f"{len(apart)}.{left_out_note('pairs', left_out, ' ')}"
        )
    points = min(POINTS, len(apart)) if points is None else whole_number("points", points)
    if not FEWEST_POINTS <= points <= (most := min(MOST_POINTS, len(apart))):
        raise InputError(
            f"Cannot take {points:,} points: {len(apart):,} pairs share no sentence and the limit "
            f"is {MOST_POINTS}, so set --points from {FEWEST_POINTS} to {most}."
        )
    k = min(STALK, points // 2) if settings.k is None else settings.k
    if not 2 <= k <= points // 2:
        raise InputError(
            f"k = {k} does not suit {points} points: choose k from 2 to {points // 2}."
        )
    levels = sorted(
        set(PERCENTILES if percentiles is None or not len(percentiles) else percentiles)
    )
    if any(level not in range(1, 101) for level in levels):
        raise InputError(f"Percentiles must be whole numbers from 1 to 100, not {levels}.")
    if draws < nulls.FEWEST_DRAWS:
        raise InputError(f"A 95% interval needs {nulls.FEWEST_DRAWS} or more draws, not {draws}.")
    notes = [
        left_out_note("pairs", left_out),
        f"Of {len(rows):,} pairs, {order_note(settings)}, the first {points} that share no "
        "sentence each gave their first sentence as a point.",
    ]
    return Inputs(apart, points, k, list(map(int, levels)), list(filter(None, notes)))
