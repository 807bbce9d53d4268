"""Start, reach and stop the daemon that owns a cluster. The submitter calls these functions."""

from __future__ import annotations

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from sweep.clusters import processes, profiles
from sweep.clusters.connection import Connection, Endpoint, connect
from sweep.clusters.daemon.state import ClusterDir, Lifetime
from sweep.errors import ClusterError, SpecError

if TYPE_CHECKING:
    from sweep.clusters.managers import Manager

_STOP_SECONDS = 30
#: Workers will need whichever modules of these packages the plan has imported.
_STAGE_PACKAGES = "sweep.experiments.", "sweep.models.", "sweep.modelling."

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class OwnCluster:
    """A cluster that we started. Its scheduler may be starting, or moving to a new batch job."""

    directory: ClusterDir
    #: The daemon, if this process started it.
    process: subprocess.Popen[bytes] | None = None

    def endpoint(self) -> Endpoint:
        """Wait until the scheduler is up."""
        while not (endpoint := self.directory.endpoint()):
            if not (self.process.poll() is None if self.process else self._is_alive()):
                reported = self.process.communicate()[0].decode().strip() if self.process else ""
                cause = self.directory.last_log_line() or "it was killed"
                raise ClusterError(reported or f"the cluster stopped: {cause}. Run this again.")
            time.sleep(0.02 if self.process else 2)
        return endpoint

    def ask(self, request: Callable[[Connection], Answer]) -> Answer:
        """Carry out a request. If the scheduler moves meanwhile, repeat it at the new address."""
        import_module("distributed")  # This takes a while, so do it while the cluster starts.
        while True:
            endpoint = self.endpoint()
            try:
                with connect(endpoint) as connection:
                    return request(connection)
            except Exception:
                if self.directory.endpoint() == endpoint:
                    raise

    def _is_alive(self) -> bool:
        return self.directory.path.exists() and manager(self.directory).is_alive()


@contextmanager
def start(
    profile: profiles.Profile, directory: ClusterDir, lifetime: Lifetime
) -> Iterator[OwnCluster]:
    """Start a cluster in the background. If the `with` block raises, the cluster is stopped."""
    directory.create(profile)
    role = "local" if isinstance(profile, profiles.Local) else "remote"
    modules = [name for name in list(sys.modules) if name.startswith(_STAGE_PACKAGES)]
    python = sys.executable, "-P", "-m", "sweep.clusters.daemon.main"
    with directory.log().open("ab") as log:
        process = subprocess.Popen(
            [*python, role, str(directory.path), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=processes.worker_environment(),
            **_detached(),
        )
    try:
        directory.set_daemon(process.pid)
        yield OwnCluster(directory, process)
        with suppress(FileNotFoundError):  # The cluster has already stopped.
            directory.set_lifetime(lifetime)
    finally:
        for pipe in filter(None, (process.stdin, process.stdout)):
            pipe.close()
        if directory.lifetime() == "submitter":
            stop(directory)
            process.wait()


def _detached() -> dict[str, Any]:
    """Options that protect a new process from the terminal's Ctrl-C, and from its closing."""
    if sys.platform == "win32":
        # This gives it a hidden console. With no console at all, every worker would open a window.
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def manager(directory: ClusterDir, *, is_job: bool = False) -> Manager[Any]:
    from sweep.clusters.managers import Local

    match profile := directory.profile:
        case profiles.Ssh():
            from sweep.clusters.ssh import Ssh

            return Ssh(profile, directory)
        case profiles.Batch():
            from sweep.clusters.batch import Batch
            from sweep.clusters.scheduler_job import JobScheduler, JobSubmitter

            scheduler_job = JobScheduler if is_job else JobSubmitter
            return (scheduler_job if profile.scheduler_is_job else Batch)(profile, directory)
        case profiles.Kubernetes():
            from sweep.clusters.kubernetes import Kubernetes

            return Kubernetes(profile, directory)
    assert isinstance(profile, profiles.Local)
    return Local(profile, directory)


def stop(directory: ClusterDir) -> None:
    """Stop a cluster and free all that it holds, whatever state it is in."""
    if directory.machine() != socket.gethostname() and not directory.profile.scheduler_is_job:
        raise ClusterError(
            f"{directory.name} was started on {directory.machine()}. Stop it from there."
        )
    if process := directory.daemon():
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            directory.request_stop(process)
            deadline = time.monotonic() + _STOP_SECONDS
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    for member in family:
                        with suppress(psutil.NoSuchProcess):
                            member.kill()
                time.sleep(0.005)
    # A daemon that stops normally has already done the rest.
    with suppress(SpecError):
        if directory.path.exists():
            manager(directory).release()
    directory.remove()


def keep(profile: profiles.Profile) -> Endpoint:
    """Start a cluster that stays until it is stopped, unless this profile already has one."""
    if isinstance(profile, profiles.Existing):
        raise SpecError(
            f"the scheduler at {profile.address} is started by someone else. "
            "To use it, pass this profile to `sweep run --cluster`."
        )
    if cluster := kept(profile):
        return cluster.endpoint()
    with start(profile, ClusterDir.for_keeping(profile), "kept") as cluster:
        return cluster.endpoint()


def kept(profile: profiles.Profile) -> OwnCluster | None:
    """The cluster that is kept up for a profile, if any. A dead cluster is cleared away."""
    directory = ClusterDir.for_keeping(profile)
    if not directory.path.exists():
        return None
    if not manager(directory).is_alive():
        stop(directory)
        return None
    if directory.profile.model_dump() != profile.model_dump():
        raise ClusterError(
            f"{profile.source} has changed since its cluster started. "
            f"Stop the cluster with `sweep cluster down {directory.name}`, or undo the change."
        )
    return OwnCluster(directory)
