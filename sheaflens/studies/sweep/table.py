"""A sweep's tidy table: one row for each figure of each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

import core_jax
from core_jax.stats.comparisons import p_from_interval
from sheaflens.data import Source
from sheaflens.measures.assembly import versions
from sheaflens.report.page import report_files
from sheaflens.report.tidy import SWEEP_COLUMNS, as_csv, as_parquet
from sheaflens.results.figure import Figure
from sheaflens.results.plain import plain
from sheaflens.results.result import Result
from sheaflens.settings import Settings
from sheaflens.storage.records import Outcome
from sheaflens.studies.sweep.config import SweepConfig

Row = dict[str, Any]

RANGES = ("stability.h0", "stability.h1")  # their brackets are not 95% intervals


def rows(labels: Mapping[str, Any], finished: Sequence[tuple[Settings, Outcome]]) -> list[Row]:
    """A failed cell has one row, which holds its error."""
    found = []
    for cell, outcome in finished:
        place = {name: getattr(cell, name, None) for name in SWEEP_COLUMNS} | dict(labels)
        if "error" in outcome:
            found.append(place | {"error": outcome["error"]})
        found += [place | {"figure": n, **f} for n, f in outcome.get("figures", {}).items()]
    return found


def result(
    config: SweepConfig,
    table: list[Row],
    sources: Sequence[Mapping[str, Any]],
    read: Sequence[Source],
) -> Result:
    """Test each figure that has a null, and correct over all of them."""
    names = ("value", "low", "high", "null")
    tested = [r for r in table if r["figure"] not in RANGES and None not in map(r.get, names)]
    p = p_from_interval(*np.array([[row[n] for row in tested] for n in names], float))
    for row, raw, corrected in zip(tested, p.tolist(), core_jax.holm(p).tolist(), strict=True):
        row.update(p=raw, p_holm=corrected)
    failed = sum(row["error"] is not None for row in table)
    summary = {
        "sweep.finished": Figure(sum(row["figure"] == "spectrum.gap" for row in table)),
        "sweep.failed": Figure(failed),
        "sweep.comparisons": Figure(len(tested)),
    }
    title = ", ".join(dict.fromkeys(source["model"] or source["data"] for source in sources))
    provenance: dict[str, Any] = {"model": title, "sources": list(sources), "versions": versions()}
    provenance["devices"] = jax.local_device_count()
    provenance["data"] = list(map(asdict, read))
    details = {"table": {name: [row[name] for row in table] for name in SWEEP_COLUMNS}}
    notes = (*map(Source.describe, read), "table.parquet has a row for each figure of each cell.")
    return Result("sweep", plain(asdict(config)), provenance, summary, details, notes)


def outputs(result: Result, *, csv: bool) -> dict[str, bytes]:
    table = result.to_table()
    files = {"table.parquet": as_parquet(table), **report_files(result)}
    return files | {"table.csv": as_csv(table)} if csv else files
