"""A sweep's folder: one small file for each cell, and the outputs drawn from them."""

import hashlib
import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from sheaflens.outputs import check_free, write_files
from sheaflens.storage.records import FORMAT_VERSION, Records

OUTPUTS = ("table.parquet", "table.csv", "plots", "report.html", "result.json")


def cell_id(*identity: Any) -> str:
    """A hash of all that decides a cell's figures, so a changed config never finds a stale one."""
    text = json.dumps([FORMAT_VERSION, *identity], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Store(Records):
    def __init__(self, folder: Path) -> None:
        self.folder, self.cells = folder, folder / "cells"
        super().__init__(self.cells)
        if not self.cells.is_dir():
            check_free(folder, folder_ok=True)

    def publish(self, outputs: Mapping[str, bytes]) -> None:
        """Write the table and the report. Those of a different sweep move to earlier/N."""
        present = [path for name in OUTPUTS if (path := self.folder / name).exists()]
        table = self.folder / OUTPUTS[0]
        if present and not (table.exists() and table.read_bytes() == outputs[table.name]):
            archives = (self.folder / "earlier" / str(number) for number in count(1))
            archive = next(path for path in archives if not path.exists())
            archive.mkdir(parents=True)
            for path in reversed(present):
                path.rename(archive / path.name)
        write_files(self.folder, outputs)
