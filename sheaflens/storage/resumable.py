"""The folder of a long run: each finished piece is one small file, so that the run can resume."""

import hashlib
import json
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from sheaflens.errors import InputError
from sheaflens.outputs import check_free, check_version, contents, write_atomically, write_files
from sheaflens.results.part import Part
from sheaflens.results.plain import plain
from sheaflens.results.result import Result
from sheaflens.storage.fields import FORMAT_VERSION
from sheaflens.storage.items import result_files, save
from sheaflens.storage.results import DAMAGE, part_from, stored_part

IDENTITY = "run"


class ResumableFolder:
    """`path` holds the finished pieces in its subfolder `pieces`, and the outputs beside that.

    Pieces must never be mixed between runs. Either `claim` the folder for one run's identity, or
    name each piece by a hash of all that decides it and claim the folder with no identity.
    """

    def __init__(self, path: Path, pieces: str = "steps") -> None:
        self.path, self._pieces = path, path / pieces

    def check(self, identity: Mapping[str, Any], name: str = IDENTITY) -> None:
        """Refuse a folder that holds other things, or a run that disagrees with `identity`.

        `identity` may be the part of one that is known so far.
        """
        if not identity and self._pieces.is_dir():
            return
        if (started := self._read(IDENTITY)) is None:
            # A kill during the first write leaves only the pieces' folder, and a hidden draft.
            if contents(self.path) != [self._pieces] or contents(self._pieces):
                check_free(self.path, folder_ok=True)
        elif started["format_version"] < FORMAT_VERSION:
            self._refuse("sheaflens version")
        elif claimed := self._read(name):
            for key, value in plain(identity).items():
                if not _agree(then := claimed["identity"].get(key), value):
                    self._refuse(f"{key} ({then}, not {value})" if type(value) is int else key)

    def claim(self, identity: Mapping[str, Any], name: str = IDENTITY) -> None:
        """Check the whole identity, and record it if the run is new.

        An input that only some pieces need is claimed afterwards, under a `name` of its own.
        """
        claimed = self._read(name)
        self.check(dict.fromkeys(claimed["identity"] if claimed else ()) | dict(identity), name)
        self._pieces.mkdir(parents=True, exist_ok=True)
        if identity and claimed is None:
            self._write(name, {"identity": plain(identity)})

    def finished(self, name: str) -> Part | None:
        """A recorded piece, or None if it is missing or damaged and so must be run."""
        fields = self._read(name)
        try:
            return part_from(fields) if fields else None
        except DAMAGE:
            return None

    def record(self, name: str, part: Part) -> Part:
        """Store a piece. Returns it as `finished` will, so that a resumed run sees the same."""
        self._write(name, fields := stored_part(part))
        return part_from(fields)

    def arrays(self, name: str) -> dict[str, Any] | None:
        """The arrays that were recorded with a piece, or None if they are missing or damaged."""
        from safetensors import SafetensorError
        from safetensors.numpy import load

        try:
            return load((self._pieces / f"{name}.safetensors").read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None

    def record_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        import numpy as np
        from safetensors.numpy import save as as_bytes

        whole = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        version = {"format_version": str(FORMAT_VERSION)}
        write_atomically(self._pieces / f"{name}.safetensors", as_bytes(whole, version))

    def publish(self, result: Result, files: Mapping[str, bytes] | None = None) -> None:
        """Write the result, its report and any other `files`, over those of the same run."""
        write_files(self.path, {**(files or {}), **result_files(result)})
        for name, artifact in result.artifacts.items():
            if not (self.path / name).exists():
                save(artifact, self.path / name)

    def set_aside(self, names: Collection[str]) -> None:
        """Move another run's outputs to earlier/N."""
        if present := [path for name in names if (path := self.path / name).exists()]:
            archives = (self.path / "earlier" / str(number) for number in count(1))
            (archive := next(path for path in archives if not path.exists())).mkdir(parents=True)
            for path in present:
                path.rename(archive / path.name)

    def _refuse(self, difference: str) -> None:
        raise InputError(
            f"{self.path} holds a run that differs in its {difference.replace('_', ' ')}, and runs "
            "are never mixed: repeat its command, or choose a new --out."
        )

    def _read(self, name: str) -> dict[str, Any] | None:
        path = self._pieces / f"{name}.json"
        try:
            fields = json.loads(path.read_bytes())
            version = int(fields["format_version"])
        except (FileNotFoundError, NotADirectoryError, *DAMAGE):
            return None
        check_version(path, version, FORMAT_VERSION)
        return fields

    def _write(self, name: str, fields: Mapping[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **fields}, allow_nan=False)
        write_atomically(self._pieces / f"{name}.json", text.encode())


def hashed(*values: Any) -> str:
    """A short name for some values, for an identity or a piece."""
    return hashlib.sha256(json.dumps(plain(values), sort_keys=True).encode()).hexdigest()[:32]


def _agree(then: Any, now: Any) -> bool:
    """A model's identity holds logits, which another machine rounds differently."""
    if not all(isinstance(value, dict) and "behaviour" in value for value in (then, now)):
        return then == now
    from sheaflens.running.identity import same_model

    return same_model(then, now)
