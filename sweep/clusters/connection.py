"""A client's connection to a running cluster."""

from __future__ import annotations

import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urljoin

from sweep.clusters import tls
from sweep.clusters.profiles import Capacity, Existing
from sweep.engine.store.status import LINK_FILE_PREFIX, Status
from sweep.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client, Scheduler

    from sweep.engine.runtime.job import JobRef

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Endpoint:
    """How to reach a scheduler. Keys are given as the paths of their files."""

    address: str
    certificate: str | None = None
    key: str | None = None
    authority: str | None = None
    #: The dashboard's link, for when the link that Dask gives would be wrong.
    dashboard: str = ""
    #: The private folder of a cluster that we started.
    folder: str | None = None

    @classmethod
    def of(cls, profile: Existing) -> Endpoint:
        folder = Path(profile.source).parent
        names = profile.certificate, profile.key, profile.authority
        certificate, key, authority = (n and str(folder / Path(n).expanduser()) for n in names)
        return cls(profile.address, certificate, key, authority, profile.dashboard or "")


class Connection:
    def __init__(self, client: Client, dashboard: str = "", folder: str | None = None) -> None:
        self._client, self._dashboard, self._folder = client, dashboard, folder

    def ask(self, request: Callable[[Connection], Answer]) -> Answer:
        return request(self)

    def capacity(self) -> Capacity:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        threads = sum(worker["nthreads"] for worker in workers)
        return Capacity(threads or 1, min(limits, default=sys.maxsize))

    def start_driver(self, job_ref: JobRef, status: Status) -> None:
        from sweep.clusters.dashboard import follow
        from sweep.engine.runtime.driver import hand_over

        with suppress(ImportError):  # The scheduler has no rfsweep, which `hand_over` will report.
            self._client.run_on_scheduler(follow, job_ref, status)
            link, has_secret = self.dashboard_link()
            status.dashboard_source = self._private_file(link) if has_secret else link
        hand_over(self._client, job_ref, status)

    def dashboard_link(self) -> tuple[str, bool]:
        """The link to the dashboard, and whether the link holds a secret."""
        arguments = self._dashboard, self._client.dashboard_link
        link, has_secret = self._client.run_on_scheduler(dashboard_link, *arguments)
        return link, has_secret

    def _private_file(self, link: str) -> str:
        """Write the link to a file that only this user can read, and return the file's path."""
        with tempfile.NamedTemporaryFile(
            prefix=LINK_FILE_PREFIX, dir=self._folder, delete=False
        ) as file:
            file.write(link.encode())
        return file.name

    def has_active_run(self) -> bool:
        return bool(self._client.run_on_scheduler(has_active_run))

    def start_recording(self) -> dict[str, Any]:
        """Start recording tasks, and return the starting point that `performance_report` needs."""
        try:
            return dict(self._client.run_on_scheduler(_start_recording))
        except ImportError:
            raise ClusterError("the scheduler has no rfsweep. Install it there.") from None

    def performance_report(self, since: dict[str, Any]) -> str:
        # Dask's context manager would need a default client that stays open for the whole run.
        scheduler: Any = self._client.scheduler
        return str(self._client.sync(scheduler.performance_report, mode="inline", **since))


def dashboard_link(
    given: str = "", fallback: str = "", *, dask_scheduler: Scheduler, via: str = ""
) -> tuple[str, bool]:
    """The link to a scheduler's dashboard, and whether it holds a secret. Runs on the scheduler.

    `given` is a link that leads there through a tunnel. `fallback` is Dask's own link, which is
    wrong for a dashboard on loopback. `via` is a machine that ssh must pass through.
    """
    server: Any = dask_scheduler.http_server
    link, advice = given or fallback, ""
    if not given and server.address == "127.0.0.1":
        link = f"http://127.0.0.1:{server.port}/status"
        if "://127.0.0.1:" not in dask_scheduler.address or "SSH_CONNECTION" in os.environ:
            jump = f"-J {via} " if via else ""
            tunnel = f"ssh -N -L {server.port}:127.0.0.1:{server.port} {jump}{socket.gethostname()}"
            advice = f" (from another machine, first run: {tunnel})"
    # Only the schedulers that we start have a secret.
    secret = getattr(dask_scheduler, "dashboard_secret", "")
    if secret not in link:
        link = urljoin(link, f"{secret}/status")
    return link + advice, bool(secret)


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
            "Check the address, and that the scheduler is running. A scheduler that uses TLS needs "
            "a tls:// address and its certificate: see `sweep init existing`."
        ) from None
    with client:
        yield Connection(client, endpoint.dashboard, endpoint.folder)
