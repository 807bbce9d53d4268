"""The submitter's side of a run: claim the store, bring the inputs, hand over, and watch."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace

from sweep.engine import runs
from sweep.engine.clusters import Cluster
from sweep.engine.imports import run_imports
from sweep.engine.job import JOBS, Job, Ticket
from sweep.engine.plan import Plan, make_plan
from sweep.engine.records import RECORDS, STAGING, WANTED, Record
from sweep.engine.status import Status
from sweep.engine.store import PARTIAL, Store
from sweep.engine.work import all_nodes
from sweep.errors import DamageError, RunError, StoreError, SweepError

Listener = Callable[[Status], None]


def submit(
    plan: Plan,
    cluster: Callable[[], AbstractContextManager[Cluster]],
    *,
    overwrite: bool = False,
    detach: bool = False,
    listen: Listener = lambda status: None,
) -> Status | None:
    """Carry out a plan, and return how the run ended; None if there was nothing to do.

    If the same sweeps are already running on the store, this follows that run instead.
    """
    while plan.outdated:
        if not overwrite:
            plan.refuse_conflicts()
        plan.store.create()
        try:
            return _start(plan, cluster, overwrite, detach, listen)
        except runs.BusyError as busy:
            if busy.other.goal != plan.goal:
                raise
            if detach:
                return busy.other
            status = watch(plan.store, listen)
            if status and status.run == busy.other.run and status.state != "stalled":
                return _checked(status, plan.store)
        plan = make_plan(plan.store, plan.sweeps, plan.skipped)
    return None


def watch(store: Store, listen: Listener) -> Status | None:
    """Follow the run on a store until it is over."""
    while status := runs.read_status(store):
        listen(status)
        if status.is_over:
            break
        time.sleep(0.1 if store.is_local else 1)
    return status


def _start(
    plan: Plan,
    start_cluster: Callable[[], AbstractContextManager[Cluster]],
    overwrite: bool,
    detach: bool,
    listen: Listener,
) -> Status:
    store = plan.store
    names = [sweep.name for sweep in plan.outdated]
    status = Status(uuid.uuid4().hex, plan.goal, names, plan.skipped)
    with ExitStack() as stack:
        stack.enter_context(runs.claim(store, status))
        if not overwrite:
            plan.refuse_conflicts()  # Another run may have published since the plan was made.
        try:
            cluster = stack.enter_context(start_cluster())
            with _relaying(status, listen):
                _tidy(store)
                run_imports([task for task in plan.tasks if task.is_import], store, status)
                for sweep in plan.outdated:
                    wanted = {"key": sweep.key, "sources": list(all_nodes([sweep]))}
                    store.save(f"{WANTED}/{sweep.name}", wanted)
                cluster.start_driver(Ticket.issue(store, status.run, Job(plan.outdated)), status)
            latest = runs.read_status(store) if detach else watch(store, listen)
        except (KeyboardInterrupt, SweepError) as error:
            _abandon(store, status, error)
            raise
    return _checked(latest or status, store)


@contextmanager
def _relaying(status: Status, listen: Listener) -> Iterator[None]:
    """Keep the listener informed while this thread is busy."""
    stop = threading.Event()

    def relay() -> None:
        while not stop.wait(0.1):
            listen(replace(status, stages=dict(status.stages)))

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _tidy(store: Store) -> None:
    """Finish any swap that a dead run began, and drop what it left half made."""
    for name in store.names(RECORDS):
        with suppress(DamageError):
            record = Record.load(store, name)
            if store.exists(record.staged_at) and record.locate(store) != name:
                record.publish(store)
    for folder in (STAGING, JOBS):
        store.delete_folder(folder)
    # This run's own heartbeat writes there too, and survives the loss of one beat.
    for name in store.names(PARTIAL):
        store.delete(f"{PARTIAL}/{name}")


def _abandon(store: Store, status: Status, error: BaseException) -> None:
    with suppress(StoreError):
        runs.request_cancel(store, status.run)
        latest = runs.read_status(store)
        status = latest if latest and latest.run == status.run else status
        state = "failed" if isinstance(error, SweepError) else "cancelled"
        runs.record_end(store, replace(status, state=state, error=str(error)))  # type: ignore[arg-type]


def _checked(status: Status, store: Store) -> Status:
    resume = "Finished blocks are kept; run the same command again to resume."
    if status.state == "failed":
        raise RunError(status.error)
    if status.state == "cancelled":
        raise RunError(f"the run on {store} was cancelled. {resume}")
    if status.state == "stalled":
        raise RunError(f"the run on {store} stopped: its scheduler died or cannot write. {resume}")
    return status
