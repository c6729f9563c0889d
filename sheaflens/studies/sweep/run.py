"""Run the cells of a grid that are not finished yet, and write the table and the report."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from frontend_torch import load_model
from sheaflens.data import read_facts
from sheaflens.results.result import Result
from sheaflens.running import cache
from sheaflens.studies.sweep import readings, table
from sheaflens.studies.sweep.batches import failure
from sheaflens.studies.sweep.cells import Source, sources
from sheaflens.studies.sweep.config import SweepConfig, read_sweep
from sheaflens.studies.sweep.source_run import Finished, Run, SourceRun
from sheaflens.studies.sweep.store import Store
from sheaflens.studies.sweep.workers import runner


def sweep(
    config: SweepConfig | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    scheduler: str | None = None,
    csv: bool = False,
) -> Result:
    """Run or resume a sweep in the folder `out`. `scheduler` is a Dask scheduler's address."""
    config = config if isinstance(config, SweepConfig) else read_sweep(config)
    store, planned = Store(Path(out)), sources(config)
    retrieves = "retrieval" in config.measures
    facts = read_facts(config.facts, columns=config.fact_columns) if retrieves else None
    rows, identities = [], []
    with runner(scheduler) as run_batches, (cache.active.get() or cache.ActivationCache()).use():
        run = Run(config, store, run_batches, facts)
        store.cells.mkdir(parents=True, exist_ok=True)
        for _, group in groupby(planned, key=lambda source: source.model):
            for source, identity, finished in _run_model(run, list(group)):
                identities.append({**source.labels, **identity})
                rows += table.rows(source.labels, finished)
    read = [each.source for each in (*(source.pairs for source in planned), facts) if each]
    result = table.result(config, rows, identities, list(dict.fromkeys(read)))
    store.publish(table.outputs(result, csv=csv))
    return result


def _run_model(
    run: Run, group: Sequence[Source]
) -> Iterator[tuple[Source, dict[str, str], Finished]]:
    """The sources that share a model, which is loaded once and freed afterwards."""
    options = dict(group[0].model or {})
    try:
        model = load_model(options.pop("name"), **options) if options else None
        identities = [readings.identity(source, model) for source in group]
    except Exception as error:
        outcome = failure(error)
        yield from ((source, {}, [(cell, outcome) for cell in source.cells]) for source in group)
        return
    for source, identity in zip(group, identities, strict=True):
        yield source, identity, SourceRun(run, source, model, identity).finish()
