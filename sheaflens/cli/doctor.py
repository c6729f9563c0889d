"""sheaflens doctor"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated, Literal

from typer import Argument, Exit

from sheaflens.cli.options import PairOptions, option
from sheaflens.doctor.check import Check, guarded
from sheaflens.settings import Settings

COLOURS = {"ok": "green", "warning": "yellow", "fault": "bold red"}


def doctor(
    pairs: PairOptions,
    model: Annotated[str | None, Argument(help="A hub name or a folder to check too.")] = None,
    layer: Annotated[int | None, option("Model", "For nf4. Default: 2/3 of the way up.")] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"] | None, option("Model", "Of the float model.")
    ] = None,
    device_map: Annotated[str | None, option("Model", "Such as cpu, cuda:0 or auto.")] = None,
    revision: Annotated[str | None, option("Model", "A branch, tag or commit on the hub.")] = None,
    blocks: Annotated[str | None, option("Model", "Path of the blocks, if not found.")] = None,
) -> None:
    """Check the installation and, if given, a model. The exit status is 1 after a fault."""
    from sheaflens.doctor.frameworks import check_frameworks
    from sheaflens.doctor.wheels import check_wheels, installed

    def model_checks() -> Iterator[Check]:
        if model is None:
            return
        from sheaflens.doctor.model import check_model

        source = {"dtype": dtype, "device_map": device_map, "revision": revision}
        yield from check_model(model, pairs.read(Settings()), layer, blocks=blocks, **source)

    packages = installed()
    checks = check_wheels(packages), check_frameworks(packages), guarded("model", model_checks)
    if _show(chain(*checks))["fault"]:
        raise Exit(1)


def _show(checks: Iterable[Check]) -> Counter[str]:
    """Each line appears at once, in case a broken library then ends the process."""
    from rich.console import Console
    from rich.table import Table

    from sheaflens.report.terminal import literal

    console, counts = Console(), Counter[str]()
    for check in checks:
        counts[check.state] += 1
        grid = Table.grid(padding=(0, 1))
        for width in (8, 13, None):
            grid.add_column(width=width, overflow="fold")
        grid.add_row(
            literal(check.state, COLOURS[check.state]), check.topic, literal(check.finding)
        )
        if check.fix:
            grid.add_row("", "", literal(f"Fix: {check.fix}", "bold"))
        if check.table:
            table = Table(*check.table[0], box=None, header_style="dim", pad_edge=False)
            for row in check.table[1:]:
                table.add_row(*row)
            grid.add_row("", "", table)
        console.print(grid)
    console.print(literal(f"Faults: {counts['fault']}. Warnings: {counts['warning']}.", "bold"))
    return counts
