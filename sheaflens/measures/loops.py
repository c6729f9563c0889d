"""Holonomy around loops of layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

import core_jax
from core_jax.topology.transport import loop_holonomy, shuffled_holonomy, weakest_link
from sheaflens.measures.holes import Clouds
from sheaflens.results.details.topology import loop_figure
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

RESAMPLES = 1000


@dataclass(frozen=True)
class Loop:
    layers: list[int]
    holonomy: core_jax.Interval
    shuffled: float  # the mean holonomy when sentences are matched at random
    weakest_link: float


@dataclass(frozen=True)
class Holonomy:
    loops: Sequence[Loop]

    def part(self) -> Part:
        figures = {}
        for loop in self.loops:
            name = loop_figure(loop.layers)
            figures[name] = Figure.of(loop.holonomy, loop.shuffled)
            figures[f"{name}.weakest_link"] = Figure.of(loop.weakest_link)
        notes = [] if self.loops else ["Holonomy was skipped: a loop needs three layers."]
        return Part(figures, details={"loops": [loop.layers for loop in self.loops]}, notes=notes)


def measure_loops(clouds: Clouds, draws: int, key: PRNGKeyArray) -> Holonomy:
    """Through each three neighbouring layers, and then through all of them."""
    resamples, shuffles = jax.random.split(key)

    def around(layers: list[int]) -> Loop:
        stops = jnp.stack([clouds[layer] for layer in layers], axis=1)
        # Percentiles, because a transport can flip to a reflection, which breaks BCa's jackknife.
        interval = core_jax.bootstrap(
            loop_holonomy, stops, key=resamples, n_resamples=RESAMPLES, method="percentile"
        )
        chance = float(shuffled_holonomy(stops, shuffles, draws).mean())
        return Loop(layers, interval, chance, float(weakest_link(stops)))

    layers = list(clouds)
    loops = [layers[i : i + 3] for i in range(len(layers) - 2)] + [layers] * (len(layers) > 3)
    return Holonomy([around(loop) for loop in loops])
