"""The finished batches of a long generation, so that an interrupted run goes on from them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import msgspec

from frontend_torch import Continuation, Model
from sheaflens.results.part import Part
from sheaflens.running.generation import Done
from sheaflens.running.identity import model_identity
from sheaflens.storage.resumable import ResumableFolder
from sheaflens.version import VERSION

PIECES = ".batches"  # hidden, so that the folder still counts as empty when the result is saved
Rows = list[tuple[int, int, Continuation]]


class FinishedBatches:
    """Each batch is named by a hash of all that decides it, so runs cannot be mixed."""

    def __init__(self, path: Path, model: Model) -> None:
        self._folder = ResumableFolder(path, PIECES)
        self._model = [VERSION, *model_identity(model).values()]

    def open(self, request: Iterable[Any]) -> tuple[Done, Callable[[Done], None]]:
        """What is finished of this request, and a function that keeps one more batch."""
        key = hashlib.sha256(b"\0".join(_leaves([self._model, list(request)]))).hexdigest()[:24]
        found = list(takewhile(bool, (self._folder.finished(f"{key}-{n}") for n in count())))
        rows = (msgspec.convert(part.details["rows"], Rows) for part in found if part)
        numbers = count(len(found))

        def keep(batch: Done) -> None:
            self._folder.claim({})
            stored = [(*place, continuation) for place, continuation in batch.items()]
            self._folder.record(f"{key}-{next(numbers)}", Part(details={"rows": stored}))

        return {(edit, prompt): one for batch in rows for edit, prompt, one in batch}, keep


def _leaves(value: Any) -> Iterator[bytes]:
    """Every number in nested records, lists and tensors. A tensor's `repr` would skip most."""
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if hasattr(value, "detach"):
        yield from (str(value.shape).encode(), value.detach().float().cpu().numpy().tobytes())
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _leaves(item)
    else:
        yield repr(value).encode()
