"""Persistence diagrams, and the loops of layers."""

from dataclasses import dataclass

Loops = list[list[int]]


@dataclass(frozen=True)
class Diagram:
    """The birth and death of each hole: in the activations, and in one matched Gaussian cloud."""

    seen: list[tuple[float, float]]
    matched: list[tuple[float, float]]


Diagrams = dict[str, Diagram]  # by layer


def loop_figure(loop: list[int]) -> str:
    return f"topology.holonomy.{'_'.join(map(str, loop))}"
