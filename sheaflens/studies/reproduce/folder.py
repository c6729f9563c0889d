"""A reproduction's folder: what it was started with, its finished steps, and its outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sheaflens.errors import InputError
from sheaflens.outputs import check_free, write_files
from sheaflens.results.result import Result
from sheaflens.storage.records import Records

MANIFEST = "run"


class Folder(Records):
    def __init__(self, path: Path) -> None:
        super().__init__(path / "steps")
        self.path = path

    def check(self, identity: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but a run which agrees with `identity`."""
        if (started := self._started()) is None:
            # A kill during the first write leaves only the steps' folder, and a hidden draft.
            if [*self.path.glob("*"), *self.path.glob("steps/[!.]*")] != [self.path / "steps"]:
                check_free(self.path, folder_ok=True)
            return
        for name, value in identity.items():
            if (stored := started.get(name)) != value:
                values = f" ({stored}, not {value})" if isinstance(value, int) else ""
                raise InputError(
                    f"{self.path} holds a run that differs in its {name.replace('_', ' ')}{values}"
                    ", and runs are never mixed: repeat its command, or choose a new --out."
                )

    def claim(self, identity: Mapping[str, Any]) -> None:
        self.check(identity)
        if self._started() is None:
            self.record(MANIFEST, {"figures": {}, "identity": identity})

    def publish(self, result: Result) -> None:
        """The outputs are drawn from all the finished steps, so replacing them loses nothing."""
        from sheaflens.report.page import report_files

        write_files(self.path, report_files(result))

    def _started(self) -> dict[str, Any] | None:
        manifest = self.finished(MANIFEST) if self.path.is_dir() else None
        return manifest and manifest["identity"]
