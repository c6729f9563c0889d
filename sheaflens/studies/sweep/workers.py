"""Run batches in this process, or on a Dask cluster."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from sheaflens.errors import InputError
from sheaflens.studies.sweep.batches import Batch, Outcomes, compute, failure

Runner = Callable[[Iterable[Batch]], Iterator[tuple[Batch, Outcomes]]]

PATIENCE_SECONDS = 600  # with no worker at all, as while a queue starts one


@contextmanager
def runner(scheduler: str | None) -> Iterator[Runner]:
    """Yields a function that takes batches and gives their outcomes as they finish."""
    if scheduler is None:
        yield lambda batches: ((batch, compute(batch)) for batch in batches)
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask: install sheaflens with its dask extra.") from None
    try:
        client = Client(scheduler, timeout=20, set_as_default=False)
    except OSError:
        raise InputError(f"No Dask scheduler answers at {scheduler}: check the address.") from None
    with client:
        yield partial(_on_cluster, client)


def _on_cluster(client: Any, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Outcomes]]:
    """A task carries its own arrays, so the scheduler can rerun it when a worker is lost.

    Only two a worker are in flight, which bounds the scheduler's memory.
    """
    running: dict[Future[Outcomes], Batch] = {}
    executor, queue, last_seen = client.get_executor(pure=False), iter(batches), time.monotonic()
    while True:
        if workers := len(client.nthreads()):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > PATIENCE_SECONDS:
            raise InputError("The scheduler has no workers: start some, and run the sweep again.")
        while len(running) < 2 * max(workers, 1) and (batch := next(queue, None)):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                running[executor.submit(compute, batch)] = batch
        if not running:
            return
        for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
            batch = running.pop(future)
            if error := future.exception():  # such as a task that kills each worker it meets
                yield batch, {(n, c): failure(error) for n in batch.layers for c in batch.choices}
            else:
                yield batch, future.result()
