"""The submitter's side of the clusters that we start; `sweep.clusters.daemon.main` is the other."""

from __future__ import annotations

import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import psutil

from sweep.clusters import processes, profiles
from sweep.clusters.connection import Endpoint
from sweep.clusters.daemon.spawning import Assignment, spawn
from sweep.clusters.daemon.state import ClusterDir, Lifetime
from sweep.errors import ClusterError, SpecError

if TYPE_CHECKING:
    from sweep.clusters.managers import Manager
    from sweep.engine.runtime.job import JobRef
    from sweep.engine.store.status import Status

_STOP_SECONDS = 30
#: The modules of these that a plan has loaded are those that its job will need.
_STAGE_PACKAGES = "sweep.experiments.", "sweep.models."


class DaemonClient:
    """Has a `Connection`'s methods, which the daemon calls, so that Dask is not imported here."""

    def __init__(self, process: subprocess.Popen[bytes], directory: ClusterDir) -> None:
        self._process, self._directory = process, directory

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def start_driver(self, job_ref: JobRef, status: Status, meanwhile: Callable[[], None]) -> None:
        self.send(methodcaller("start_driver", job_ref, status))
        meanwhile()
        self._reply()

    def send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # A daemon that has failed has left its reason as a reply.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _call(self, method: str, *arguments: Any) -> Any:
        self.send(methodcaller(method, *arguments))
        return self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout
        try:
            reply = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            cause = self._directory.last_log_line() or "it was killed"
            reply = ClusterError(f"the cluster stopped: {cause}. Run the command again.")
        if isinstance(reply, Exception):
            raise reply
        return reply


@contextmanager
def start(
    profile: profiles.Profile, directory: ClusterDir, lifetime: Lifetime
) -> Iterator[DaemonClient]:
    """Start a cluster in the background. It takes on its lifetime only if this block ends well."""
    directory.create(profile)
    process = spawn("local" if isinstance(profile, profiles.Local) else "remote")
    assert process.stdin
    assert process.stdout
    try:
        directory.set_daemon(process.pid)
        daemon = DaemonClient(process, directory)
        modules = [name for name in list(sys.modules) if name.startswith(_STAGE_PACKAGES)]
        paths = str(directory.path), str(directory.log())
        daemon.send(Assignment(*paths, modules, processes.worker_environment()))
        yield daemon
        with suppress(FileNotFoundError):  # It has stopped already.
            directory.set_lifetime(lifetime)
    finally:
        with suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        if directory.lifetime() == "submitter":
            stop(directory)
            process.wait()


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
    # A daemon that stops in good order leaves nothing to do.
    with suppress(SpecError):
        if directory.path.exists():
            manager(directory).release()
    directory.remove()


def keep(profile: profiles.Profile) -> Endpoint:
    """Start a cluster that stays until it is stopped, unless this profile's is up already."""
    if isinstance(profile, profiles.Existing):
        raise SpecError(
            f"{profile.address} is not ours to start. Give it to `sweep run --cluster`."
        )
    while not (endpoint := kept(profile)):
        with start(profile, ClusterDir.for_keeping(profile), "kept") as cluster:
            cluster.has_active_run()  # Answered once the cluster is up.
    return endpoint


def kept(profile: profiles.Profile) -> Endpoint | None:
    """The cluster that is kept up for a profile, if any. What a dead one left is cleared away."""
    directory = ClusterDir.for_keeping(profile)
    if not directory.path.exists():
        return None
    while manager(directory).is_alive():
        if directory.profile.model_dump() != profile.model_dump():
            raise ClusterError(
                f"{profile.source} has changed since its cluster came up. "
                f"Stop that with `sweep cluster down {directory.name}`, or undo the change."
            )
        if endpoint := directory.endpoint():
            return endpoint
        time.sleep(2)
    stop(directory)
    return None
