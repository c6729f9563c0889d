"""Caches on disk, which several processes may share: pooled activations, and compiled code."""

from __future__ import annotations

import os
import platform
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from sheaflens.errors import InputError
from sheaflens.outputs import write_atomically

if TYPE_CHECKING:
    import numpy as np

FORMAT_VERSION = 1
SUFFIX = ".activations"
ABANDONED_SECONDS = 3600
COMPILED_BYTES = 300e6

active: ContextVar[ActivationCache | None] = ContextVar("activation cache", default=None)


def cache_home() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SHEAFLENS_CACHE") or home / "sheaflens")


def _default_limit() -> float:
    try:
        return float(os.environ.get("SHEAFLENS_CACHE_GB", 10))
    except ValueError:
        raise InputError(
            "SHEAFLENS_CACHE_GB must be a number of gigabytes; 0 turns it off."
        ) from None


@dataclass(frozen=True)
class ActivationCache:
    """Entries are safetensors behind a checksum. Past the limit, the least recently used go."""

    folder: str | os.PathLike[str] = field(default_factory=lambda: cache_home() / "activations")
    limit_gb: float = field(default_factory=_default_limit)

    @contextmanager
    def use(self) -> Iterator[ActivationCache]:
        """Send every reading of pooled activations in this context through the cache."""
        token = active.set(self if self.limit_gb > 0 else None)
        try:
            yield self
        finally:
            active.reset(token)

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """The entry, or None if it is absent or damaged."""
        from safetensors.numpy import load

        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return load(stored[16:]) if stored[:16] == _checksum(key, stored[16:]) else None

    def put(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        """A cache that cannot be written costs only time, so that is a warning."""
        from safetensors.numpy import save

        data = save(arrays)
        room = self.limit_gb * 1e9 - len(data) - 16
        if room < 0:
            return
        try:
            self._trim(room)
            write_atomically(self._path(key), _checksum(key, data) + data)
        except OSError as error:
            warnings.warn(f"Activations are not being cached: {error}", stacklevel=2)

    def size(self) -> int:
        """In bytes."""
        return sum(stat.st_size for _, stat in _entries(self.folder, f"*{SUFFIX}"))

    def clear(self) -> None:
        """Remove the entries, and nothing else in the folder."""
        self._trim(0)

    def _path(self, key: str) -> Path:
        return Path(self.folder, f"v{FORMAT_VERSION}-{key}{SUFFIX}")

    def _trim(self, room: float) -> None:
        for path, stat in _entries(self.folder, f".*{SUFFIX}.*"):  # a killed process's drafts
            if time.time() - stat.st_mtime > ABANDONED_SECONDS:
                path.unlink(missing_ok=True)
        _keep_newest(self.folder, f"*{SUFFIX}", room)


def keep_compiled_code() -> None:
    """Have JAX, not yet imported, keep what it compiles. For a process that is ours alone."""
    with suppress(OSError):
        trim_compiled_code(COMPILED_BYTES)
    # A cluster shares one home among processors that cannot run one another's code.
    folder = cache_home() / "compiled" / (platform.node() or "host")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # JAX compiles afresh when it cannot read or write an entry, so that is no cause for alarm.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def trim_compiled_code(room: float) -> None:
    _keep_newest(cache_home() / "compiled", "*/*-cache", room)


def _entries(folder: str | os.PathLike[str], pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in Path(folder).glob(pattern):
        with suppress(FileNotFoundError):  # another process may be trimming too
            yield path, path.stat()


def _keep_newest(folder: str | os.PathLike[str], pattern: str, room: float) -> None:
    for path, stat in sorted(_entries(folder, pattern), key=lambda entry: -entry[1].st_mtime):
        room -= stat.st_size
        if room < 0:
            path.unlink(missing_ok=True)


def _checksum(key: str, data: bytes) -> bytes:
    digest = xxhash.xxh3_128(key.encode())
    digest.update(data)
    return digest.digest()
