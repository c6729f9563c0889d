"""Group a subject's cells into batches that fit the device and repeat one shape."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import jax

from core_jax.batches import items_at_once
from core_jax.sheaf.fit import Choice

CHOICES_IN_BATCH = 16  # more would only lengthen the compilation
MOST_LAYERS = 16  # for each device; a kill loses the batch that was running
# A batch holds about this many copies of a layer's vectors, of their products and of its axes.
COPIES = 6


class Place(NamedTuple):
    seed: int
    layer: int
    choice: Choice


class Step(NamedTuple):
    """Every choice at some layers, for one seed. `read_with` are the layers of its model pass."""

    seed: int
    layers: tuple[int, ...]
    choices: tuple[Choice, ...]
    read_with: tuple[int, ...]

    def places(self) -> Iterator[Place]:
        return (Place(self.seed, *cell) for cell in product(self.layers, self.choices))


@dataclass(frozen=True)
class Plan:
    """`places` has, for each of a subject's cells, its place or why it cannot be fitted.

    `model` is the model's identity and `data` a hash of the pairs or arrays. `described` says what
    was really loaded.
    """

    places: Sequence[Place | str]
    steps: Sequence[Step] = ()
    model: dict[str, Any] = field(default_factory=dict)
    data: str = ""
    described: Mapping[str, Any] = field(default_factory=dict)
    n_layers: int | None = None
    notes: Sequence[str] = ()


def steps_for(places: Collection[Place], in_split: int, in_all: int, width: int) -> list[Step]:
    """`in_split` counts one seed's vectors at a layer, and `in_all` those of all the seeds.

    The steps depend on the grid and the device alone, so a resumed run rounds as an unbroken one.
    """
    layers = sorted({place.layer for place in places})
    by_seed: dict[int, set[Choice]] = {}
    for place in places:
        by_seed.setdefault(place.seed, set()).add(place.choice)
    axes = max((sum(choice.k for choice in own) for own in by_seed.values()), default=0)
    a_layer = 4 * COPIES * ((in_split + axes) * width + min(in_split, width) ** 2)
    # Activations, at four bytes a number, may take twice the memory of a batch.
    in_pass = items_at_once(2 * in_all * width)
    # A CPU fits a layer on each core, so a larger batch would only take more memory.
    cores = (os.cpu_count() or 1) if jax.default_backend() == "cpu" else MOST_LAYERS
    at_once = min(items_at_once(a_layer), cores, MOST_LAYERS) * jax.local_device_count()
    return [
        Step(seed, some, choices, read_with)
        for read_with in _even(layers, in_pass)
        for some in _even(read_with, at_once)
        for seed, all_choices in by_seed.items()
        for choices in _even(sorted(all_choices), CHOICES_IN_BATCH)
    ]


def _even(items: Sequence[Any], most: int) -> list[tuple[Any, ...]]:
    """The fewest groups of at most `most`, of one size if some size not far below divides them."""
    if not items:
        return []
    size = -(-len(items) // -(-len(items) // most))
    size = next((n for n in range(size, size // 2, -1) if len(items) % n == 0), size)
    return [tuple(items[i : i + size]) for i in range(0, len(items), size)]
