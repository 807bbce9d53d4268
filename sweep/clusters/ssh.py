"""Workers on other machines, through the user's own `ssh` and its configuration.

Dask's SSHCluster would put the key on the remote command line, and it quotes nothing.
"""

import ipaddress
import json
import logging
import shlex
import subprocess
import time
from contextlib import suppress
from typing import Any

from distributed import SpecCluster
from distributed.deploy.spec import ProcessInterface
from distributed.utils import get_ip

from sweep.clusters import profiles
from sweep.clusters.daemon.state import ClusterDir
from sweep.clusters.dashboard import DashboardScheduler
from sweep.clusters.managers import Manager, call
from sweep.errors import ClusterError


class Ssh(Manager[profiles.Ssh]):
    def start(self) -> None:
        profile, directory = self.profile, self.directory
        scheduler = self._secure_scheduler(profile.interface, self._own_address())
        workers = {
            f"{host}-{index}": {"cls": _Session, "options": {"host": host, "directory": directory}}
            for index, host in enumerate(profile.hosts)
        }
        self._cluster = SpecCluster(
            workers,
            {"cls": DashboardScheduler, "options": scheduler},
            security=scheduler["security"],
            silence_logs=logging.WARNING,
        )
        while len(self._cluster.scheduler.workers) < profile.capacity().threads:
            for session in self._cluster.workers.values():
                if session.process.poll() is not None:
                    raise ClusterError(
                        f"no workers started on {session.host}: "
                        f"{directory.last_log_line(session.log) or 'they exited'}. Check that "
                        f"`ssh {session.host}` asks for nothing, and that `python` in "
                        f"{profile.source} has rfsweep there."
                    )
            time.sleep(0.05)
        self._publish_endpoint()

    def poll(self) -> None:
        """Reconnect to a machine that was cut off or restarted."""
        ended = [s for s in self._cluster.workers.values() if s.process.poll() is not None]
        for session in ended if ended and self._is_query_due() else ():
            session.open()

    def _own_address(self) -> str:
        """The address at which the hosts can reach this machine."""
        for host in self.profile.hosts:
            lines = call(*_ssh(self.profile), "-G", "--", host).splitlines()
            name = next(line for line in lines if line.startswith("hostname ")).split()[1]
            if not ipaddress.ip_address(address := str(get_ip(name))).is_loopback:
                break
        return address


class _Session(ProcessInterface):
    """An ssh session that runs one host's workers. They stop when the session's input closes."""

    def __init__(self, scheduler: str, name: str, host: str, directory: ClusterDir) -> None:
        ProcessInterface.__init__(self)
        self.scheduler, self.name, self.host, self.directory = scheduler, name, host, directory
        self.log = f"ssh-{name.rpartition('-')[2]}"

    async def start(self) -> None:
        self.open()
        await ProcessInterface.start(self)

    def open(self) -> None:
        profile: Any = self.directory.profile
        with self.directory.log(self.log).open("ab") as log:
            self.process = subprocess.Popen(
                [*_ssh(profile), "--", self.host, "bash -s"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
            )
        # The shell reads only the first line, so the workers can read the key from the second.
        key = json.dumps(self.directory.certificate.read_text())
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"{self._script(profile)}\n{key}\n".encode())

    def _script(self, profile: profiles.Ssh) -> str:
        arguments = {
            "name": self.name,
            "nthreads": profile.workers,
            "memory-limit": profile.workers * profile.memory,
            "certificate": "-",
        }
        words = shlex.join([self.scheduler, *(f"--{k}={v}" for k, v in arguments.items())])
        setup = "".join(f"eval {shlex.quote(line)} </dev/null; " for line in profile.setup)
        return f"{setup}exec {profile.python_command} -m sweep cluster worker {words}; exit"


def _ssh(profile: profiles.Ssh) -> list[str]:
    # If an option is given twice, ssh takes the first value, so the user's options win.
    options = [*profile.ssh_options, "BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10"]
    return ["ssh", "-T", *(f"-o{option}" for option in options)]
