"""The driver takes a run from hand-over to its end, by the loop in `run_loop`.

The driver is a thread of the scheduler's process, so it needs no client and outlives any worker.
"""

import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from distributed import Client, Scheduler, Security

from sweep.engine.runtime.executors import Dask, HandoverError
from sweep.engine.runtime.job import JobRef
from sweep.engine.runtime.run_loop import RunLoop
from sweep.engine.runtime.worker import admit_worker
from sweep.engine.spec.user_code import describe
from sweep.engine.store import lock
from sweep.engine.store.inventory import tidy
from sweep.engine.store.status import State, Status
from sweep.errors import ClusterError, StoreError, SweepError

_CONNECT_SECONDS = 10


def open_client(address: str, security: Security | None) -> Client:
    """Connect to a scheduler, and try again if the time-out fell in a pause of this process."""
    while True:
        start = time.time()
        try:
            return Client(
                address, security=security, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except OSError:
            if time.time() - start < 1.5 * _CONNECT_SECONDS:
                raise


def hand_over(client: Client, job_ref: JobRef, status: Status) -> None:
    """Check the cluster and start the driver. From then on the run needs no client."""
    try:
        replies = client.run(admit_worker, job_ref, on_error="return").values()
        # A worker that is too busy to answer checks itself before its first task.
        problems = [reply for reply in replies if not isinstance(reply, OSError)]
        for problem in problems:
            if isinstance(problem, Exception):
                raise problem
        if not any(problems):
            problems = [client.run_on_scheduler(_start, job_ref, status)]
    except (ImportError, OSError) as error:
        raise ClusterError(
            f"the cluster cannot take the sweep: {describe(error)}. "
            "Check that it is up, and that its scheduler and workers have rfsweep installed."
        ) from None
    if problem := max(problems):
        raise ClusterError(problem)


def _start(job_ref: JobRef, status: Status, dask_scheduler: Scheduler) -> str:
    """Start the driver's thread, and return the reason if it cannot start.

    The driver's marker is written first, so that the run always has a marker in the store.
    """
    with ExitStack() as stack:
        try:
            job_ref.admit("the scheduler")
            stack.enter_context(lock.heartbeat(job_ref.store, status, "driver"))
        except SweepError as error:
            return str(error)
        arguments = job_ref, status, dask_scheduler, stack.pop_all()
    threading.Thread(target=_drive, args=arguments, name="sweep-driver", daemon=True).start()
    return ""


def _drive(job_ref: JobRef, status: Status, scheduler: Scheduler, marker: ExitStack) -> None:
    start = time.time()
    with marker:
        try:
            with open_client(scheduler.address, _security(scheduler)) as client:
                RunLoop(job_ref, status, Dask(scheduler, client)).run()
            state: State = "failed" if status.error else "done"
        except HandoverError:
            status.threads = 0
            lock.record_end(job_ref.store, status, "queued")
            return
        except lock.CancelledError:
            state = "cancelled"
        except Exception as error:
            state, status.error = "failed", describe(error)
        if status.error and _has_restarted_silent_workers(scheduler, start):
            status.error += (
                "\nDask restarted a worker that sent no heartbeat, as when a stage holds the GIL "
                "for long. Raise the cluster's `distributed.scheduler.worker-ttl`."
            )
        with suppress(StoreError):
            # A run that was taken for dead no longer holds the store.
            if not lock.is_cancelled(job_ref.store, job_ref.run):
                tidy(job_ref.store)
        lock.record_end(job_ref.store, status, state, status.error)


def _has_restarted_silent_workers(scheduler: Scheduler, since: float) -> bool:
    events: Any = scheduler.get_events("scheduler")
    return any(
        when > since and isinstance(event, dict) and event.get("action") == "worker-ttl-timed-out"
        for when, event in events
    )


def _security(scheduler: Scheduler) -> Security:
    """The scheduler's own certificate, in the role of a client."""
    own: Any = scheduler.security
    return Security(
        require_encryption=own.require_encryption,
        tls_ca_file=own.tls_ca_file,
        tls_client_cert=own.tls_scheduler_cert,
        tls_client_key=own.tls_scheduler_key,
    )
