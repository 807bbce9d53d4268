"""Start a daemon's process. This imports next to nothing, so a command can do it first."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from sweep.clusters import processes

_spares: list[subprocess.Popen[bytes]] = []


class Assignment(NamedTuple):
    """The first thing that a daemon is sent. Until then it only imports."""

    folder: str
    log: str
    #: What the scheduler and every worker would otherwise each import.
    modules: list[str]
    #: A user's code may have set variables since the daemon began.
    environment: dict[str, str]


def spawn(role: Literal["local", "remote"]) -> subprocess.Popen[bytes]:
    """A daemon that awaits its `Assignment`."""
    if _spares and role == "local":
        return _spares.pop()
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "sweep.clusters.daemon.main", role],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=processes.worker_environment(),
        **_detached(),
    )


@contextmanager
def spare_daemon() -> Iterator[None]:
    """Let a daemon import Dask while this process plans. It is killed if no run takes it."""
    _spares.append(spawn("local"))
    try:
        yield
    finally:
        while _spares:
            with _spares.pop() as process:
                process.kill()


def _detached() -> dict[str, Any]:
    """Options that keep the terminal's Ctrl-C, and its closing, from a new process."""
    if sys.platform == "win32":
        # A hidden console of its own. With none at all, each worker would open a window.
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}
