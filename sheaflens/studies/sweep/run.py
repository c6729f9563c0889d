"""Run the cells of a grid that are not finished yet, and write the table and the report."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

import jax

from frontend_torch.progress import progress
from sheaflens.results.result import Result
from sheaflens.running import cache
from sheaflens.storage.resumable import ResumableFolder
from sheaflens.studies.sweep.batches import Batch, cause, compute, failed
from sheaflens.studies.sweep.cells import Subject, subjects
from sheaflens.studies.sweep.config import SweepConfig, read_sweep
from sheaflens.studies.sweep.dispatch import run_on_workers
from sheaflens.studies.sweep.inputs import Inputs
from sheaflens.studies.sweep.ledger import Ledger
from sheaflens.studies.sweep.plan import Plan
from sheaflens.studies.sweep.reader import Reader
from sheaflens.studies.sweep.table import publish, sweep_result
from sheaflens.studies.sweep.workers import Cluster, beside


def sweep(
    config: SweepConfig | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    scheduler: str | None = None,
    csv: bool = False,
    models_here: bool = False,
) -> Result:
    """Run or resume a grid of models, data, layers, maps, k, m and seeds.

    Args:
        config: a `SweepConfig`, or a TOML file of its fields.
        out: a new folder, or an earlier sweep's, whose finished cells are used again.
        scheduler: the address of a Dask scheduler, whose workers then do the work.
        csv: also write the tables as CSV.
        models_here: run the models in this process, and send the workers only arrays.

    Returns:
        A `Result` whose `to_table()` has a row for each figure of each cell. Its answers allow for
        the number of cells, and compare each model with the first.

    Example:
        >>> result = sweep(SweepConfig(layers=[4, 8], measures=["stability"]), "runs/grid")
        >>> result.answers["stability.h0"].outcome
    """
    config = config if isinstance(config, SweepConfig) else read_sweep(config)
    result = run_cells(config, Path(out), scheduler, models_here=models_here)
    publish(result, ResumableFolder(Path(out)), csv=csv)
    return result


def run_cells(
    config: SweepConfig, out: Path, scheduler: str | None, *, models_here: bool
) -> Result:
    """The sweep, with its cells stored but its outputs not yet written."""
    inputs = Inputs.read(config)
    ledger, planned = Ledger(out, inputs), subjects(config)
    groups: list[Sequence[Subject]] = [list(g) for _, g in groupby(planned, lambda s: s.model)]
    with ExitStack() as stack:
        stack.enter_context((cache.active.get() or cache.ActivationCache()).use())
        cluster = stack.enter_context(closing(Cluster(scheduler))) if scheduler else None
        if cluster and not models_here:
            arrays, models = (
                [g for g in groups if bool(g[0].model) == has] for has in (False, True)
            )
            groups = [*run_on_workers(cluster, models, inputs, ledger), *arrays]
        for group in groups:
            _run_here(group, inputs, ledger, cluster)
    return sweep_result(inputs, planned, ledger)


def _run_here(
    group: Sequence[Subject], inputs: Inputs, ledger: Ledger, cluster: Cluster | None
) -> None:
    """The subjects that share a model, which is loaded once and freed afterwards."""
    try:
        reader = Reader(group[0].model, inputs)
    except Exception as error:
        for subject in group:
            ledger.open(subject, Plan([cause(error)] * len(subject.cells)))
        return

    def batches() -> Iterator[Batch]:
        for subject in group:
            steps = ledger.open(subject, reader.plan(subject))
            if steps and subject is group[0] and not cluster and _compiles_beside_the_model():
                yield reader.rehearsal(subject, steps[0])
            for step in progress(steps, "Sweeping"):
                try:
                    batch = reader.batch(subject, step)
                except Exception as error:
                    ledger.record(subject, failed(step, error))
                else:
                    yield batch

    by_number = {subject.number: subject for subject in group}
    for batch, found in (cluster.map if cluster else beside)(compute, batches()):
        if batch.subject is not None:
            subject = by_number[batch.subject]
            outcomes = failed(batch.step, found) if isinstance(found, Exception) else found
            ledger.record(subject, reader.completed(subject, batch, outcomes))


def _compiles_beside_the_model() -> bool:
    """Beside an accelerator the host is idle while the model reads. A CPU has nothing to spare."""
    return jax.default_backend() != "cpu"
