"""All the measures of a decomposition that need no model."""

from collections.abc import Collection
from typing import Any

from sheaflens.errors import check_choice
from sheaflens.measures.cross_validation import cross_validate
from sheaflens.measures.discrimination import HeldOut, measure_discrimination
from sheaflens.measures.grid import Cells, Grid
from sheaflens.measures.phrasing import measure_phrasing
from sheaflens.measures.spectrum import measure_spectrum
from sheaflens.measures.stability import measure_stability
from sheaflens.results.part import Part

MEASURES = ("spectrum", "cross_validation", "phrasing_share", "stability")


def measure_grid(
    grid: Grid,
    names: Collection[str] = MEASURES,
    *,
    by_size: bool = False,
    held_out: Cells[HeldOut] | None = None,
) -> Cells[Part]:
    """Each cell's figures and answers.

    Args:
        grid: The fits.
        names: Which of `MEASURES` to take. The spectrum without its intervals, and discrimination
            on the held-out pairs, always come.
        by_size: Add stability over k, m and the number of pairs.
        held_out: `measure_discrimination(grid)`, if the caller has it already.

    Returns:
        A Part for each layer and choice.
    """
    for name in names:
        check_choice("measure", name, MEASURES)
    found: list[Cells[Any]] = [
        measure_spectrum(grid, intervals="spectrum" in names),
        held_out or measure_discrimination(grid),
    ]
    if "cross_validation" in names:
        found.append(cross_validate(grid))
    if "phrasing_share" in names:
        found.append(measure_phrasing(grid))
    if "stability" in names:
        found.append(measure_stability(grid, by_size))
    return grid.cells(lambda row, column: Part.join(*(one[row][column].part() for one in found)))
