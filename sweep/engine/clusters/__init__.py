"""Where a run is computed: a cluster that is started for it, or one that is already there."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import psutil

from sweep.engine.clusters import profiles
from sweep.engine.clusters.machine import default_workers as default_workers
from sweep.engine.clusters.profiles import Capacity as Capacity
from sweep.engine.job import Ticket
from sweep.engine.status import Status
from sweep.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client


class Cluster(Protocol):
    def start_driver(self, ticket: Ticket, status: Status) -> None:
        """Hand the run over. Returns once the driver is running."""


def capacity(cluster: Client | str | os.PathLike[str] | None, workers: int | None) -> Capacity:
    """The threads, and the bytes of memory for each worker, that a run would have.

    Nothing is started. A scheduler that is already there is asked; while it has no workers, the
    answer is one thread and no limit (`sys.maxsize`).
    """
    if cluster is None:
        return profiles.Local(workers=workers).capacity()
    if not isinstance(cluster, str | os.PathLike):
        return Existing(cluster).capacity()
    profile = profiles.find(cluster)
    if not isinstance(profile, profiles.Existing):
        return profile.capacity()
    with connect(profile.address) as existing:
        return existing.capacity()


class Existing:
    """The user's own cluster, which is left running."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def capacity(self) -> Capacity:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        threads = sum(worker["nthreads"] for worker in workers)
        return Capacity(threads or 1, min(limits, default=sys.maxsize))

    def start_driver(self, ticket: Ticket, status: Status) -> None:
        from sweep.engine.driver import hand_over

        status.dashboard = self._client.dashboard_link
        hand_over(self._client, ticket, status)


@contextmanager
def connect(address: str) -> Iterator[Existing]:
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"no Dask scheduler answers at {address} ({error}). "
            "Check the address, and that it is up."
        ) from None
    with client:
        yield Existing(client)


class Hosted:
    """A cluster in a process of its own; see `sweep.engine.host`."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log

    def start_driver(self, ticket: Ticket, status: Status) -> None:
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(pickle.dumps((ticket, status)))
            self._process.stdin.flush()
            problem = pickle.load(self._process.stdout)
        except (OSError, EOFError):
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            problem = f"the cluster did not start: {last_words or 'it was killed'}. Run again."
        if problem:
            raise ClusterError(problem)


@contextmanager
def host(workers: int | None, *, detach: bool) -> Iterator[Hosted]:
    """Start a local cluster in the background. It stops with this block, unless detached."""
    scratch = Path(tempfile.mkdtemp(prefix="sweep-"))
    log = scratch / "cluster.log"
    with log.open("wb") as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweep.engine.host"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
            start_new_session=True,  # Ctrl-C is for the submitter, which then stops the host.
        )
    assert process.stdin
    process.stdin.write(pickle.dumps((workers or default_workers(), scratch, detach)))
    process.stdin.flush()
    try:
        yield Hosted(process, log)
    except BaseException:
        _stop(process)
        raise
    if not detach:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    family = []
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(process.pid).children(recursive=True)
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=10)  # Closes its input, which is the signal to stop.
    process.kill()
    process.wait()
    for straggler in family:
        with suppress(psutil.NoSuchProcess):
            straggler.kill()
