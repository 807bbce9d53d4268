"""A client's connection to a running cluster."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.clusters import tls
from sweep.clusters.profiles import Capacity, Existing
from sweep.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client, Scheduler

    from sweep.engine.runtime.job import JobRef
    from sweep.engine.store.status import Status


@dataclass(frozen=True)
class Endpoint:
    """How to reach a scheduler. It names the files that hold keys, and holds none itself."""

    address: str
    certificate: str | None = None
    key: str | None = None
    authority: str | None = None
    #: What to tell the user, where Dask's own link would be wrong.
    dashboard: str = ""

    @classmethod
    def of(cls, profile: Existing) -> Endpoint:
        folder = Path(profile.source).parent
        names = profile.certificate, profile.key, profile.authority
        certificate, key, authority = (n and str(folder / Path(n).expanduser()) for n in names)
        return cls(profile.address, certificate, key, authority, profile.dashboard or "")


class Connection:
    def __init__(self, client: Client, dashboard: str = "") -> None:
        self._client, self._dashboard = client, dashboard

    def capacity(self) -> Capacity:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        threads = sum(worker["nthreads"] for worker in workers)
        return Capacity(threads or 1, min(limits, default=sys.maxsize))

    def start_driver(
        self, job_ref: JobRef, status: Status, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        from sweep.clusters.dashboard import follow
        from sweep.engine.runtime.driver import hand_over

        link = self._dashboard
        with suppress(ImportError):  # The scheduler has no rfsweep, as `hand_over` will say.
            link = link or self._client.run_on_scheduler(loopback_link)
        status.dashboard = link or self._client.dashboard_link
        hand_over(self._client, job_ref, status)
        self._client.run_on_scheduler(follow, job_ref, status)
        meanwhile()

    def has_active_run(self) -> bool:
        return bool(self._client.run_on_scheduler(has_active_run))

    def start_recording(self) -> dict[str, Any]:
        """Returns the moment from which `performance_report` is to count."""
        try:
            return dict(self._client.run_on_scheduler(_start_recording))
        except ImportError:
            raise ClusterError("the scheduler has no rfsweep. Install it there.") from None

    def performance_report(self, since: dict[str, Any]) -> str:
        # Dask's context manager would need one client, the default one, for the whole run.
        scheduler: Any = self._client.scheduler
        return str(self._client.sync(scheduler.performance_report, mode="inline", **since))


def loopback_link(dask_scheduler: Scheduler, via: str = "") -> str:
    """The link to a dashboard that is on loopback, which Dask's own gets wrong; or nothing."""
    server: Any = dask_scheduler.http_server
    if server.address != "127.0.0.1":
        return ""
    link = f"http://127.0.0.1:{server.port}/status"
    if "://127.0.0.1:" in dask_scheduler.address and "SSH_CONNECTION" not in os.environ:
        return link
    jump = f"-J {via} " if via else ""
    tunnel = f"ssh -N -L {server.port}:127.0.0.1:{server.port} {jump}{socket.gethostname()}"
    return f"{link} (from another machine, first run: {tunnel})"


def has_active_run() -> bool:
    """Whether this process, a scheduler, has a run going."""
    return any(thread.name == "sweep-driver" for thread in threading.enumerate())


def _start_recording(dask_scheduler: Scheduler) -> dict[str, Any]:
    dask_scheduler.get_task_stream()
    return {"start": time.time(), "last_count": dask_scheduler.monitor.count}


@contextmanager
def connect(endpoint: Endpoint) -> Iterator[Connection]:
    from sweep.engine.runtime.driver import open_client

    security = None
    if endpoint.certificate:
        security = tls.security(endpoint.certificate, endpoint.key, endpoint.authority)
    try:
        client = open_client(endpoint.address, security)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"cannot join a Dask scheduler at {endpoint.address} ({error.__cause__ or error}). "
            "Check the address, and that it is up. One that uses TLS needs a tls:// address and "
            "its own certificate: see `sweep init existing`."
        ) from None
    with client:
        yield Connection(client, endpoint.dashboard)
