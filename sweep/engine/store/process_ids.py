"""Identify a process, so that another process can later tell whether it is still running."""

import socket
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import psutil


class ProcessId(NamedTuple):
    machine: str
    pid: int
    #: The start time, which tells this process from a later one with the same pid.
    started: float

    @classmethod
    def of(cls, pid: int) -> Self:
        # Linux counts from the boot time, which moves whenever the clock is set, as after a sleep.
        origin = psutil.boot_time() if sys.platform == "linux" else 0
        return cls(_machine(), pid, psutil.Process(pid).create_time() - origin)

    def find(self) -> psutil.Process | None:
        """The process, if it is alive on this machine."""
        with suppress(psutil.NoSuchProcess):
            if self.machine == _machine() and abs(self.of(self.pid).started - self.started) < 2:
                process = psutil.Process(self.pid)
                return process if process.status() != psutil.STATUS_ZOMBIE else None
        return None

    def has_exited(self) -> bool:
        """Whether the process is known to be gone; only its own machine can tell."""
        return self.machine == _machine() and self.find() is None


@cache
def _machine() -> str:
    """Name the place in which pids are unique. Containers and clones may share a host name."""
    name = socket.gethostname()
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        name += f" {boot} {Path('/proc/self/ns/pid').readlink()}"
    return name
