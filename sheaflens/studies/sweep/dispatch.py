"""Share a grid's models among Dask workers, each of which holds one model at a time."""

import threading
import uuid
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sheaflens.running.cache import ActivationCache
from sheaflens.running.identity import same_model
from sheaflens.studies.sweep.batches import compute, failed
from sheaflens.studies.sweep.cells import Subject
from sheaflens.studies.sweep.inputs import Inputs
from sheaflens.studies.sweep.ledger import Ledger
from sheaflens.studies.sweep.plan import Plan, Step
from sheaflens.studies.sweep.reader import Reader
from sheaflens.studies.sweep.workers import Cluster

Job = tuple[Subject, Step | None]  # with no step, it makes the subject's plan


class Unavailable(Exception):
    """This worker cannot load the model, or finds other weights under its name."""


@dataclass(eq=False)
class Queue:
    """One model's jobs, and the workers that it is not available to."""

    subjects: Sequence[Subject]
    jobs: deque[Job]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    identity: dict[str, Any] | None = None
    barred: set[str] = field(default_factory=set)


def run_on_workers(
    cluster: Cluster, groups: Sequence[Sequence[Subject]], inputs: Inputs, ledger: Ledger
) -> list[Sequence[Subject]]:
    """Run each group of one model's subjects. Returns the groups that no worker could load."""
    queues = [Queue(group, deque((subject, None) for subject in group)) for group in groups]
    holds: dict[str, Queue] = {}
    running: dict[Any, tuple[str, Queue, Job]] = {}
    try:
        while True:
            workers = cluster.workers()
            holds = {worker: queue for worker, queue in holds.items() if worker in workers}
            live = [q for q in queues if q.jobs and not (workers and q.barred >= set(workers))]
            if not (live or running):
                return [queue.subjects for queue in queues if queue.jobs]
            for worker in sorted(set(workers) - {worker for worker, _, _ in running.values()}):
                if queue := _next_for(worker, live, holds):
                    holds[worker], job = queue, queue.jobs.popleft()
                    future = cluster.submit(worker, _work, queue.key, queue.identity, inputs, *job)
                    running[future] = worker, queue, job
            for future, found in cluster.finished(running):
                worker, queue, (subject, step) = running.pop(future)
                if isinstance(found, Plan):
                    queue.identity = found.model
                    queue.jobs += [(subject, step) for step in ledger.open(subject, found)]
                elif step is None or isinstance(found, Unavailable):
                    queue.barred.add(worker)
                    queue.jobs.appendleft((subject, step))
                    holds.pop(worker, None)
                else:  # an exception here is a task that killed each worker that it met
                    outcomes = failed(step, found) if isinstance(found, Exception) else found
                    ledger.record(subject, outcomes)
    finally:
        if cluster.client.status == "running":
            with suppress(Exception):  # the workers give their GPUs' memory back, if they can
                cluster.client.run(_clear, on_error="ignore")


def _next_for(worker: str, queues: Sequence[Queue], holds: dict[str, Queue]) -> Queue | None:
    """The model that it holds; else one that nobody holds; else the one furthest behind."""
    open_to = [queue for queue in queues if queue.jobs and worker not in queue.barred]
    if holds.get(worker) in open_to:
        return holds[worker]
    holders = {queue: list(holds.values()).count(queue) for queue in open_to}
    if unheld := [queue for queue in open_to if not holders[queue]]:
        return unheld[0]
    # Loading a model is worth it only if its holders have more than one job each to come.
    behind = [queue for queue in open_to if queue.identity and len(queue.jobs) > holders[queue]]
    return max(behind, key=lambda queue: len(queue.jobs) / holders[queue], default=None)


@dataclass
class Desk:
    """What a worker keeps from one task to the next."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    key: str | None = None
    reader: Reader | None = None


def _work(
    key: str, identity: dict[str, Any] | None, inputs: Inputs, subject: Subject, step: Step | None
) -> Any:
    from distributed import get_worker

    desk: Desk = vars(get_worker()).setdefault("sheaflens_desk", Desk())
    with desk.lock, ActivationCache().use():
        if desk.key != key or desk.reader is None:
            desk.reader = None  # frees the last model before the next is loaded
            try:
                desk.key, desk.reader = key, Reader(subject.model, inputs)
            except Exception as error:
                return Unavailable(str(error))
        if identity and not same_model(identity, desk.reader.identity):
            return Unavailable("The weights differ.")
        if step is None:
            return desk.reader.plan(subject)
        try:
            batch = desk.reader.batch(subject, step)
        except Exception as error:
            return failed(step, error)
        return desk.reader.completed(subject, batch, compute(batch))


def _clear(dask_worker: Any) -> None:
    vars(dask_worker).pop("sheaflens_desk", None)
