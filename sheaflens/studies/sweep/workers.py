"""Where a sweep's work runs: on a thread beside the model, or on a Dask cluster."""

import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from sheaflens.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

PATIENCE_SECONDS = 600  # with no worker at all, as while a queue starts one
CONNECT_SECONDS = 20
POLL_SECONDS = 2  # between looks for new workers
ENDED = ("finished", "error", "cancelled")


def beside(work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Work on one item in a thread, while the caller makes the next and uses the last."""
    with ThreadPoolExecutor(1, "sheaflens sweep") as thread:
        running = None
        try:
            for item in items:
                earlier, running = running, (item, thread.submit(work, item))
                if earlier:
                    yield earlier[0], earlier[1].result()
            if running:
                yield running[0], running[1].result()
        finally:
            thread.shutdown(cancel_futures=True)


class Cluster:
    """A Dask client that uses only workers with this very code, and says when it is cut off."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "A scheduler needs Dask: install sheaflens with its dask extra."
            ) from None
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError:
            raise InputError(
                f"No Dask scheduler answers at {address}: check the address."
            ) from None
        self._address, self._last_seen = address, time.monotonic()
        self._release, self._checked = _release_finder()(), set[str]()

    def close(self) -> None:
        with suppress(Exception):  # a lost scheduler has been reported already
            self.client.close()

    def workers(self) -> list[str]:
        """The workers' addresses. Each is checked when it is first seen."""
        with self._connected():
            present = sorted(self.client.nthreads())
            new = [address for address in present if address not in self._checked]
            found = (
                self.client.run(_release_finder(), workers=new, on_error="ignore") if new else {}
            )
        for address, release in found.items():
            if release != self._release:
                raise InputError(
                    f"The worker at {address} has sheaflens {release}, but this process has "
                    f"{self._release}: install the same version everywhere."
                )
        self._checked.update(found)
        if workers := [address for address in present if address in self._checked]:
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > PATIENCE_SECONDS:
            raise InputError("The scheduler has no workers: start some, and run the sweep again.")
        return workers

    def submit(self, worker: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """A task holds all that it needs, so that it can move if its worker is lost."""
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            task = _Call(work, arguments)
            return self.client.submit(task, pure=False, workers=[worker], allow_other_workers=True)

    def finished(self, futures: Collection[Any]) -> list[tuple[Any, Any]]:
        """Wait a little. Returns each finished future with its result, or with its exception."""
        deadline = time.monotonic() + POLL_SECONDS
        # Dask's own wait needs a default client, which would change the caller's.
        while (
            not (done := [f for f in futures if f.status in ENDED]) and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        with self._connected():
            return [(f, f.exception() if f.status == "error" else f.result()) for f in done]

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R | Exception]]:
        """Two items a worker are in flight, which bounds the scheduler's memory."""
        running: dict[Any, tuple[str, T]] = {}
        queue = iter(items)
        waiting = next(queue, None)
        while running or waiting is not None:
            for worker in 2 * self.workers():
                if waiting is not None and [w for w, _ in running.values()].count(worker) < 2:
                    running[self.submit(worker, work, waiting)] = worker, waiting
                    waiting = next(queue, None)
            for future, outcome in self.finished(running):
                yield running.pop(future)[1], outcome

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self.client.status != "running":
                raise InputError(
                    f"The Dask scheduler at {self._address} was lost. The finished cells are "
                    "kept: start it again and repeat the command, or leave out --scheduler."
                ) from error
            raise


class _Call:
    """Hides a task's arguments from Dask, which would walk and rebuild every list in them."""

    def __init__(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.work, self.arguments, self.__name__ = work, arguments, work.__name__

    def __call__(self) -> Any:
        return self.work(*self.arguments)


def _release_finder() -> Callable[[], str]:
    """A nested function is sent whole, so it also runs where sheaflens is older or absent."""

    def release() -> str:
        import hashlib
        from importlib import import_module
        from pathlib import Path

        try:
            version = import_module("sheaflens.version")
        except ImportError:
            return "missing"
        # Two checkouts can bear one number.
        root, code = Path(str(version.__file__)).parents[1], hashlib.sha256()
        for package in ("bridge", "core_jax", "frontend_torch", "sheaflens"):
            for path in sorted((root / package).rglob("*.py")):
                code.update(path.read_bytes().replace(b"\r", b""))
        return f"{version.VERSION} (code {code.hexdigest()[:8]})"

    return release
