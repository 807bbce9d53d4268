"""The submitter's side of a run: lock the store, copy the inputs, start the driver, and watch."""

import uuid
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace

from sweep.engine.graph.missing_work import all_nodes, record_request
from sweep.engine.graph.plan import Plan, make_plan, tasks_for
from sweep.engine.runtime.input_files import read_inputs, run_imports
from sweep.engine.runtime.job import Job, JobRef
from sweep.engine.spec.user_code import describe
from sweep.engine.store import lock
from sweep.engine.store.hard_links import separate_hard_links
from sweep.engine.store.inventory import tidy
from sweep.engine.store.objects import Store
from sweep.engine.store.status import State, Status
from sweep.errors import RunError, StoreError

Listener = Callable[[Status], None]
#: Hands a run over to a cluster, and returns once the run's driver has started.
StartDriver = Callable[[JobRef, Status], None]
OpenCluster = Callable[[], AbstractContextManager[StartDriver]]

_NEARLY_FULL_BYTES = 2**20


def submit(
    plan: Plan,
    open_cluster: OpenCluster,
    *,
    overwrite: bool = False,
    detach: bool = False,
    listen: Listener = lambda status: None,
) -> Status | None:
    """Carry out a plan, and return the run's last status, or None if there was nothing to do.

    If the same sweeps are already running on the store, this follows that run instead.
    """
    separate_hard_links(plan.store)
    if not plan.outdated and not plan.store.has_sound_root():
        plan.store.create()
    while plan.outdated:
        plan.refuse_conflicts(overwrite=overwrite)
        plan.store.create()
        try:
            return _start(plan, open_cluster, overwrite, detach, listen)
        except lock.BusyError as busy:
            if busy.other.goal != plan.goal:
                raise
            if detach:
                return busy.other
            status = watch(plan.store, listen, busy.other.run)
            if status and status.state != "stalled":
                raise_for_status(status, plan.store)
                return status
        plan = make_plan(plan.store, plan.sweeps, plan.skipped)
    return None


def watch(store: Store, listen: Listener, run: str | None = None) -> Status | None:
    """Follow a run, by default the latest, until it is over."""
    status = None
    for status in lock.follow(store, run):
        listen(status)
    return status


def _start(
    plan: Plan, open_cluster: OpenCluster, overwrite: bool, detach: bool, listen: Listener
) -> Status:
    store = plan.store
    names = [sweep.name for sweep in plan.outdated]
    status = Status(uuid.uuid4().hex, plan.goal, names, plan.skipped)

    with ExitStack() as stack, ExitStack() as claim:
        claim.enter_context(lock.claim(store, status))
        # Another run may have published since the plan was made.
        plan.refuse_conflicts(overwrite=overwrite)
        try:
            tidy(store)
            lock.record_start(store, status)
            start_driver = stack.enter_context(open_cluster())
            # The listener gets a copy, because this thread adds stages while the listener draws.
            with lock.repeating(0.1, lambda: listen(replace(status, stages=dict(status.stages)))):
                start_driver(_prepare(plan, status), status)
            # The driver now holds the lock. Our marker would hide the driver's death if it stayed.
            claim.close()
            latest = _handed_over(store, status.run) if detach else None
            latest = latest or watch(store, listen, status.run) or replace(status, state="stalled")
        except (KeyboardInterrupt, lock.CancelledError):
            _abandon(store, status, "cancelled")
            raise
        except Exception as error:
            _abandon(store, status, "failed", describe(error))
            raise
        if latest.state == "stalled":
            _abandon(store, latest, "stalled")
    if latest.input_files == "bad":
        # Decoding the files again here raises the error itself, with its type and every bad file.
        decoded = (node for node in all_nodes(plan.outdated).values() if node.stage.is_input)
        deque(read_inputs(list(decoded)), maxlen=0)
    raise_for_status(latest, store)
    return latest


def _handed_over(store: Store, run: str) -> Status | None:
    """Wait until the workers have checked the user's files, unless there is no worker yet."""
    status = None
    for status in lock.follow(store, run):
        if not status.input_files or (status.state != "starting" and not status.threads):
            break
    return status


def _prepare(plan: Plan, status: Status) -> JobRef:
    store = plan.store
    # The job is saved first, because that refuses code that has changed since the plan was made.
    job_ref = JobRef.save(store, status.run, Job(plan.outdated))
    for sweep in plan.outdated:
        record_request(store, sweep)
    # The plan's own tasks may be out of date, because this run did not yet hold the lock then.
    run_imports(tasks_for(store, plan.outdated), store, status)
    lock.stop_if_cancelled(store, status.run)
    return job_ref


def _abandon(store: Store, status: Status, state: State, error: str = "") -> None:
    """Tell the driver to stop, and record how the run ended unless the driver already has."""
    with suppress(StoreError):
        lock.request_cancel(store, status.run)
        latest = lock.read_status(store, status.run) or status
        if latest.state in ("starting", "running", "stalled"):
            lock.record_end(store, latest, state, error)


def raise_for_status(status: Status, store: Store) -> None:
    """Raise `RunError` for a run that is over and did not give all of its results."""
    if status.state == "failed":
        raise RunError(status.error)
    if status.state == "cancelled":
        raise lock.CancelledError(store)
    if status.state == "stalled":
        # A driver with no room to write cannot say so itself.
        is_full = store.free_bytes() < _NEARLY_FULL_BYTES
        cause = "the disk is full" if is_full else "its scheduler died, or cannot write there"
        raise RunError(f"the run on {store} stopped: {cause}. {lock.RESUME}")
