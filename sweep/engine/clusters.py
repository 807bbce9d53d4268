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

from sweep.engine.job import Ticket
from sweep.engine.status import Status
from sweep.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

#: A worker is given at least this much, so a small machine gets fewer workers than cores.
WORKER_BYTES = 1.5e9


class Cluster(Protocol):
    def start_driver(self, ticket: Ticket, status: Status) -> None:
        """Hand the run over. Returns once the driver is running."""


def default_workers() -> int:
    from dask.system import CPU_COUNT

    return max(1, min(int(CPU_COUNT), int(psutil.virtual_memory().total // WORKER_BYTES)))


class Existing:
    """The user's own cluster, which is left running."""

    def __init__(self, client: Client) -> None:
        self._client = client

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
