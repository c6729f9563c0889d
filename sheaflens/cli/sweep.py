"""sheaflens sweep"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sheaflens.cli.finishing import finish
from sheaflens.errors import InputError
from sheaflens.studies.sweep.cells import subjects
from sheaflens.studies.sweep.config import read_sweep


def sweep(
    config: Annotated[Path, Argument(help="A TOML file.")],
    out: Annotated[
        Path | None, Option(help="A new folder, or an earlier sweep's to resume.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells and stop.")] = False,
    csv: Annotated[bool, Option("--csv", help="Write the tables as CSV too.")] = False,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler.", metavar="ADDRESS")] = None,
    models_here: Annotated[
        bool, Option("--models-here", help="Run the models here, and send workers only arrays.")
    ] = False,
) -> None:
    """Run a grid of models, data, layers, maps, k, m and seeds. It resumes where it stopped."""
    from sheaflens.report.terminal import literal

    grid = read_sweep(config)
    if dry_run:
        if grid.measures:
            from sheaflens.studies.sweep.inputs import Inputs

            Inputs.read(grid)
        cells = [
            {name: getattr(subject.label, name) for name in ("model", "data", "protocol")}
            | {"layer": c.layer, "restriction": c.map, "k": c.k, "m": c.m, "seed": c.seed}
            for subject in subjects(grid)
            for c in subject.cells
        ]
        for cell in cells:
            print(literal("  ".join(f"{n}={v}" for n, v in cell.items() if v is not None)).plain)
        print(f"{len(cells):,} cells")
        return
    if out is None:
        raise InputError("Give --out DIR, which is also how a sweep finds its finished cells.")
    from sheaflens.storage.resumable import ResumableFolder
    from sheaflens.studies.sweep.run import run_cells
    from sheaflens.studies.sweep.table import publish

    result = run_cells(grid, out, scheduler, models_here=models_here)
    finish(result, out, lambda: publish(result, ResumableFolder(out), csv=csv))
    if failed := result["sweep.failed"].value:
        raise InputError(
            f"{failed:,.0f} cells failed, for the causes above: fix those and run it again."
        )
