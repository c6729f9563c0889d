"""Finished pieces of a long run, one small file each, so that the run can resume."""

import json
from pathlib import Path
from typing import Any

from sheaflens.outputs import check_version, write_atomically

FORMAT_VERSION = 1

Outcome = dict[str, Any]  # "figures" by name, or "error"


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def finished(self, name: str) -> Outcome | None:
        """A piece's outcome. One that failed, or whose file is damaged, is run again."""
        path = self._folder / f"{name}.json"
        try:
            outcome = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        check_version(path, outcome["format_version"], FORMAT_VERSION)
        return outcome if "figures" in outcome else None

    def record(self, name: str, outcome: Outcome) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **outcome}, allow_nan=False)
        write_atomically(self._folder / f"{name}.json", text.encode())
