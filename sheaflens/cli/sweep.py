"""sheaflens sweep"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sheaflens.cli.options import show
from sheaflens.errors import InputError
from sheaflens.studies.sweep.cells import sources
from sheaflens.studies.sweep.config import read_sweep


def sweep(
    config: Annotated[Path, Argument(help="A TOML file.")],
    out: Annotated[
        Path | None, Option(help="A new folder, or an earlier sweep's to resume.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells and stop.")] = False,
    csv: Annotated[bool, Option("--csv", help="Write table.csv too.")] = False,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler.", metavar="ADDRESS")] = None,
) -> None:
    """Run a grid of models, data, layers, maps, k, m and seeds. It resumes where it stopped."""
    from sheaflens.report.terminal import literal

    grid = read_sweep(config)
    if dry_run:
        names = ("layer", "restriction", "k", "m", "seed")
        cells = [
            {**s.labels, **{n: getattr(c, n) for n in names}}
            for s in sources(grid)
            for c in s.cells
        ]
        for cell in cells:
            print(literal("  ".join(f"{n}={v}" for n, v in cell.items() if v is not None)).plain)
        print(f"{len(cells):,} cells")
        return
    if out is None:
        raise InputError("Give --out DIR, which is also how a sweep finds its finished cells.")
    from sheaflens.studies.sweep.run import sweep as run

    result = run(grid, out, scheduler=scheduler, csv=csv)
    show(result, out)
    if failed := result["sweep.failed"].value:
        raise InputError(
            f"{failed:,} cells failed, for the causes above: fix those and run it again."
        )
