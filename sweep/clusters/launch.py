"""Turn the user's choice (a client, a profile, an address or nothing) into a running cluster."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from sweep.clusters import profiles
from sweep.clusters.connection import Connection, Endpoint, connect
from sweep.clusters.daemon import client
from sweep.clusters.daemon.state import ClusterDir
from sweep.errors import SpecError

if TYPE_CHECKING:
    from distributed import Client

    from sweep.engine.runtime.job import JobRef
    from sweep.engine.runtime.submit import OpenCluster, StartDriver
    from sweep.engine.store.status import Status

    Choice = Client | str | os.PathLike[str] | None


def capacity(cluster: Choice, workers: int | None) -> profiles.Capacity:
    """The threads, and the bytes of memory for each worker, that a run would have.

    Nothing is started. A scheduler that is already there is asked; while it has no workers, the
    answer is one thread and no limit (`sys.maxsize`).
    """
    choice = _resolve(cluster, workers)
    if not isinstance(choice, profiles.Existing):
        return choice.capacity()
    with connect(Endpoint.of(choice)) as existing:
        return existing.capacity()


def prepare(
    cluster: Choice, workers: int | None, *, detach: bool, report: Path | None
) -> OpenCluster:
    """Check a choice of cluster, and return a function that starts it or connects to it.

    That function gives a context manager. A cluster that it starts is stopped when the `with`
    block ends, or when the run ends if the run is detached. Dask's performance report is saved as
    `report`.
    """
    choice = _resolve(cluster, workers)
    if report and detach:
        raise SpecError("a performance report is saved at the end of a run, so do not detach.")
    if report and (report.is_dir() or not os.access(report.parent, os.W_OK)):
        raise SpecError(f"{report}: cannot write a file there. Name one in a folder that exists.")

    def reach() -> AbstractContextManager[Connection | client.OwnCluster]:
        if isinstance(choice, Connection):
            return nullcontext(choice)
        if isinstance(choice, profiles.Existing):
            return connect(Endpoint.of(choice))
        if cluster is not None and (kept := client.kept(choice)):
            return nullcontext(kept)
        directory = ClusterDir.for_one_run(choice)
        return client.start(choice, directory, "run" if detach else "submitter")

    @contextmanager
    def start() -> Iterator[StartDriver]:
        with reach() as reached:

            def start_driver(job_ref: JobRef, status: Status) -> None:
                reached.ask(lambda connection: connection.start_driver(job_ref, status))

            since = reached.ask(Connection.start_recording) if report else {}
            yield start_driver
            if report:
                html = reached.ask(lambda connection: connection.performance_report(since))
                report.write_text(html, encoding="utf-8")

    return start


def _resolve(cluster: Choice, workers: int | None) -> Connection | profiles.Profile:
    if cluster is None:
        return profiles.Local(workers=workers)
    return profiles.find(cluster) if isinstance(cluster, str | os.PathLike) else Connection(cluster)
