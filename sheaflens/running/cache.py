"""Pooled activations on disk, which several processes may share."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from frontend_torch.home import cache_home
from sheaflens.errors import InputError
from sheaflens.outputs import write_atomically
from sheaflens.running.eviction import entries, keep_newest

if TYPE_CHECKING:
    import numpy as np

FORMAT_VERSION = 1
SUFFIX = ".activations"
ABANDONED_SECONDS = 3600

active: ContextVar[ActivationCache | None] = ContextVar("activation cache", default=None)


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
        return sum(stat.st_size for _, stat in entries(self.folder, f"*{SUFFIX}"))

    def clear(self) -> None:
        """Remove the entries, and nothing else in the folder."""
        self._trim(0)

    def _path(self, key: str) -> Path:
        return Path(self.folder, f"v{FORMAT_VERSION}-{key}{SUFFIX}")

    def _trim(self, room: float) -> None:
        for path, stat in entries(self.folder, f".*{SUFFIX}.*"):  # a killed process's drafts
            if time.time() - stat.st_mtime > ABANDONED_SECONDS:
                path.unlink(missing_ok=True)
        keep_newest(self.folder, f"*{SUFFIX}", room)


def _checksum(key: str, data: bytes) -> bytes:
    digest = xxhash.xxh3_128(key.encode())
    digest.update(data)
    return digest.digest()
