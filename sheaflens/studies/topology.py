"""Holes in a cloud of activations, holonomy around its layers, and the Laplacian's kernel."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

import core_jax
from core_jax.topology import nulls
from core_jax.topology.persistence import MOST_POINTS
from core_jax.topology.transport import loop_holonomy, shuffled_holonomy, weakest_link
from frontend_torch import Model, tokenize
from sheaflens.data import read_pairs
from sheaflens.errors import InputError
from sheaflens.measures.findings import Findings
from sheaflens.measures.holes import Clouds, cloud_of, measure_holes, measure_kernel
from sheaflens.measures.splits import Pair
from sheaflens.protocols import get_protocol
from sheaflens.results.result import Result
from sheaflens.running.activations import capture
from sheaflens.running.fitting import as_groups, sides
from sheaflens.settings import FEWEST_PAIRS, Settings

POINTS, FEWEST_POINTS, STALK = 200, 10, 8
PERCENTILES = (10, 20, 30, 40, 50)
DRAWS = 79
KERNEL_PAIRS = 50
RESAMPLES = 1000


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

    `settings.k` is the stalk's size, 8 by default, and `settings.layer` is where the kernel is
    checked. `layers` defaults to the embedding, the three quartiles and the last but one.
    """
    settings, pairs = settings or Settings(), read_pairs() if pairs is None else pairs
    texts, k, levels = checked_inputs(pairs, settings, points, percentiles, draws)
    if k > model.width:
        raise InputError(f"k = {k} is above the model's width of {model.width}: lower k.")
    depth = model.n_layers
    asked = range(depth + 1) if layers == "all" else layers or usual_layers(depth)
    chosen = sorted({model.layer(layer) for layer in asked})
    kernel_layer, n = model.layer(settings.layer), min(KERNEL_PAIRS, len(pairs) // 3)
    a, b = sides(settings.ordered(pairs)[: 3 * n])
    tokenize(model, [*texts, *a, *b], add_bos=get_protocol(settings.protocol).add_bos)

    shared = {name: getattr(settings, name) for name in ("protocol", "pooling", "shuffle", "seed")}
    findings = Findings("topology", model, layer=chosen, k=k, points=len(texts), **shared)
    findings.settings.update(percentiles=levels, draws=draws)
    findings.used("pairs", pairs)
    order = f"shuffled with seed {settings.seed}" if settings.shuffle else "in file order"
    findings.notes.append(
        f"The points are the first {len(texts)} different first sentences of {len(pairs):,} pairs, "
        f"{order}."
    )

    read = capture(
        model, [texts, a, b], [*chosen, kernel_layer], settings.protocol, settings.pooling
    )
    clouds = {layer: cloud_of(read[layer].arrays[0], k, layer) for layer in chosen}
    cloud_key, loop_key = jax.random.split(jax.random.key(settings.seed))
    measure_holes(findings, clouds, levels, draws, cloud_key)
    _measure_loops(findings, clouds, draws, loop_key)
    _, first, second = read[kernel_layer].arrays
    measure_kernel(findings, first, second, kernel_layer)
    return findings.result()


def usual_layers(depth: int) -> list[int]:
    return sorted({*(depth * quarter // 4 for quarter in range(4)), depth - 1})


def checked_inputs(
    pairs: Sequence[Pair],
    settings: Settings,
    points: int | None,
    percentiles: Sequence[int] | None,
    draws: int,
) -> tuple[list[str], int, list[int]]:
    """The texts, k and the percentiles, after every check that needs no model."""
    as_groups(pairs, most=2)
    if (settings.m, settings.fit) != (None, None) or settings.restriction not in (None, "pca"):
        raise InputError("The topology study always uses PCA: leave m, fit and restriction unset.")
    # Paraphrases lie close together, which no Gaussian null allows for. So a pair gives one point.
    texts = list(dict.fromkeys(pair[0] for pair in settings.ordered(pairs)))
    if len(texts) < FEWEST_PAIRS:
        raise InputError(
            f"A study needs at least {FEWEST_PAIRS} pairs with different first sentences, but got "
            f"{len(texts)}."
        )
    points = min(POINTS, len(texts)) if points is None else points
    if not FEWEST_POINTS <= points <= (most := min(MOST_POINTS, len(texts))):
        raise InputError(
            f"Cannot take {points:,} points: there are {len(texts):,} different first sentences "
            f"and the limit is {MOST_POINTS}, so set --points from {FEWEST_POINTS} to {most}."
        )
    k = min(STALK, points // 2) if settings.k is None else settings.k
    if not 2 <= k <= points // 2:
        raise InputError(
            f"k = {k} does not suit {points} points: choose k from 2 to {points // 2}."
        )
    levels = sorted(set(percentiles or PERCENTILES))
    if any(level not in range(1, 101) for level in levels):
        raise InputError(f"Percentiles must be whole numbers from 1 to 100, not {levels}.")
    if draws < nulls.FEWEST_DRAWS:
        raise InputError(f"A 95% interval needs {nulls.FEWEST_DRAWS} or more draws, not {draws}.")
    return texts[:points], k, list(map(int, levels))


def _measure_loops(findings: Findings, clouds: Clouds, draws: int, key: PRNGKeyArray) -> None:
    """Each three neighbouring layers, and then all of them."""
    layers = list(clouds)
    loops = [layers[i : i + 3] for i in range(len(layers) - 2)] + [layers] * (len(layers) > 3)
    findings.details["loops"] = loops
    if not loops:
        findings.notes.append("Holonomy was skipped: a loop needs three layers.")
    resamples, shuffles = jax.random.split(key)
    for loop in loops:
        stops = jnp.stack([clouds[layer] for layer in loop], axis=1)
        # Percentiles, because a transport can flip to a reflection, which breaks BCa's jackknife.
        interval = core_jax.bootstrap(
            loop_holonomy, stops, key=resamples, n_resamples=RESAMPLES, method="percentile"
        )
        chance = float(shuffled_holonomy(stops, shuffles, draws).mean())
        name = f"topology.holonomy.{'_'.join(map(str, loop))}"
        findings.add(name, interval, null=chance)
        findings.add(f"{name}.weakest_link", weakest_link(stops))
