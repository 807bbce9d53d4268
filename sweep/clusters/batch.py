"""Workers as SLURM or PBS jobs, which dask-jobqueue submits and cancels as the work demands."""

import getpass
import logging
import math
import re
import shlex
import signal
import socket
from contextlib import suppress
from typing import Any

from distributed import Adaptive

from sweep.clusters import profiles
from sweep.clusters.daemon.state import ClusterDir
from sweep.clusters.dashboard import DashboardScheduler
from sweep.clusters.managers import Manager, call
from sweep.errors import ClusterError

_on_interrupt = signal.getsignal(signal.SIGINT)
try:
    from dask_jobqueue.core import JobQueueCluster
    from dask_jobqueue.pbs import PBSJob
    from dask_jobqueue.slurm import SLURMJob
except ImportError:
    raise ClusterError("jobs need dask-jobqueue. Install rfsweep's `cluster` extra.") from None
if signal.getsignal(signal.SIGINT) is not _on_interrupt:
    # Importing dask-jobqueue makes Ctrl-C a silent exit with status 0.
    signal.signal(signal.SIGINT, _on_interrupt)

_MAX_FAILURES = 5


def working_seconds(walltime: str) -> float:
    """How long a job works before it retires, ahead of its walltime."""
    seconds = profiles.seconds_in(walltime)
    return seconds - min(seconds / 5, 300)


def sets_memory(directives: list[str]) -> bool:
    return bool(re.search(r"(?<!\S)--mem(-per-[cg]pu)?[= ]", " ".join(directives)))


def job_class(profile: profiles.Batch) -> Any:
    base: Any = PBSJob if profile.kind == "pbs" else SLURMJob

    class Job(base):  # type: ignore[misc]
        # Without these options, scancel would cancel the default cluster's job of that number.
        cancel_command = shlex.join([base.cancel_command, *profile.cluster_options])

        def __init__(self, *arguments: Any, security: object = None, **options: Any) -> None:
            """Drop `security`, whose paths dask-jobqueue would write into the script unquoted."""
            super().__init__(*arguments, **options)

    return Job


def job_options(profile: profiles.Batch, directory: ClusterDir) -> dict[str, Any]:
    """dask-jobqueue's options for a job of workers. It quotes nothing, so all is quoted here."""
    is_slurm = profile.kind == "slurm"
    # A directive cannot hold a path with special characters, so the shell opens the log.
    silence = ["--output=/dev/null"] if is_slurm else ["-j oe", "-o /dev/null"]
    job_id = "SLURM_JOB_ID" if is_slurm else "PBS_JOBID"
    log = f'{shlex.quote(str(directory.path))}/job-"${job_id}".log'
    # sbatch accepts only one of --mem, --mem-per-cpu and --mem-per-gpu, so the user's option wins.
    own_memory = ["--mem="] if is_slurm and sets_memory(profile.directives) else []
    return {
        "job_name": directory.name,
        "queue": profile.queue,
        "account": profile.account,
        "walltime": profile.walltime,
        "job_extra_directives": [*silence, *profile.directives],
        "job_directives_skip": [*own_memory, *profile.skip_directives],
        "job_script_prologue": [f"exec >>{log} 2>&1", *profile.setup],
        # dask-jobqueue replaces an ended job only if the job counts as one worker. Our worker
        # command then starts a process for every core.
        "processes": 1,
        "cores": profile.workers,
        "memory": profile.workers * profile.memory,
        "python": profile.python_command,
        "worker_command": "sweep cluster worker",
        "worker_extra_args": [
            f"--certificate={shlex.quote(str(directory.certificate))}",
            f"--lifetime={working_seconds(profile.walltime):.0f}",
        ],
    }


class Batch(Manager[profiles.Batch]):
    #: How many jobs in a row have ended before their workers joined. The count starts one short of
    #: the limit, so that a failure of the very first job is reported at once.
    _failures = _MAX_FAILURES - 1
    _adaptive: Adaptive | None = None

    def start(self) -> None:
        profile = self.profile
        self.queued(self.directory.name)  # Fails plainly where there is no such batch system.
        scheduler = self._secure_scheduler(profile.interface, socket.gethostname())
        self._arrived: set[str] = set()
        self._cluster = JobQueueCluster(
            job_cls=job_class(profile),
            scheduler_cls=DashboardScheduler,
            scheduler_options=scheduler,
            security=scheduler["security"],
            protocol="",  # The scheduler's address already names the protocol.
            interface="",  # Workers use the interface that leads to the scheduler.
            silence_logs=logging.WARNING,
            **job_options(profile, self.directory),
        )
        cluster = self._cluster

        async def submit_first() -> None:
            cluster.scale(jobs=max(profile.min_jobs, 1))
            await cluster

        try:
            cluster.sync(submit_first)
        except RuntimeError as error:
            cause = " ".join(str(error).rpartition("stderr:")[2].split())
            raise ClusterError(f"a job was refused: {cause}. Check {profile.source}.") from None
        # Queueing is slow, so a job is given up only after a minute without work.
        self._adaptive = cluster.adapt(
            _WholeJobs, profile.min_jobs, profile.max_jobs, interval="1s", wait_count=60
        )
        self._publish_endpoint(via=self.directory.machine() * profile.scheduler_is_job)

    def poll(self) -> None:
        """Forget jobs that have ended, so that they are replaced."""
        jobs, present = dict(self._cluster.workers), _jobs_present(self._cluster)
        if fresh := {jobs[name].job_id for name in present & jobs.keys()} - self._arrived:
            self._arrived |= fresh
            self._failures = 0
        absent = {name: job for name, job in jobs.items() if name not in present}
        if not (absent and self._is_query_due()):
            return
        try:
            queued = self.queued(self.directory.name)
        except ClusterError:
            return  # A busy controller does not always answer.
        for name, job in absent.items():
            if job.job_id not in queued:
                self._failures += job.job_id not in self._arrived
                if self._failures >= _MAX_FAILURES and not present:
                    raise self.failure(job.job_id, "its workers joined")
                self._cluster.loop.add_callback(self._cluster.workers.pop, name, None)

    def release(self) -> None:
        if self._adaptive:
            self._adaptive.stop()
        self.cancel(self.directory.name)

    def queued(self, name: str) -> list[str]:
        """The numbers of the user's waiting and running jobs of this name."""
        user = getpass.getuser()
        if self.profile.kind == "slurm":
            options = "--noheader", "--format=%i", *self.profile.cluster_options
            listing = call("squeue", *options, f"--name={name}", "-u", user)
        else:
            listing = call("qselect", "-N", name, "-u", user, "-s", "HQRTW")
        return re.findall(r"(?<!\S)(?<!CLUSTER: )\d+", listing)

    def cancel(self, name: str) -> None:
        # Errors are harmless here: the job has ended by itself, or there is no batch system.
        with suppress(ClusterError):
            if jobs := self.queued(name):
                call(*shlex.split(job_class(self.profile).cancel_command), *jobs)

    def failure(self, job: str, event: str) -> ClusterError:
        cause = self.directory.last_log_line(f"job-{job}") or (
            f"it wrote no log, so it was refused or cancelled, or cannot see {self.directory.path}"
        )
        return ClusterError(
            f"job {job} ended before {event}: {cause}. Check {self.profile.source}."
        )


def _job_of(worker_name: str) -> str:
    return worker_name.rpartition("-")[0]


def _jobs_present(cluster: Any) -> set[str]:
    return {_job_of(str(worker.name)) for worker in list(cluster.scheduler.workers.values())}


class _WholeJobs(Adaptive):
    """Dask's adaptive scaling, counted in jobs, since a job's workers come and go together."""

    @property
    def observed(self) -> set[Any]:
        return _jobs_present(self.cluster)

    async def target(self) -> int:
        cluster: Any = self.cluster
        return math.ceil(float(await Adaptive.target(self) / cluster.new_spec["options"]["cores"]))

    async def workers_to_close(self, target: int) -> list[str]:
        cluster: Any = self.cluster
        busy = {_job_of(w.name) for w in cluster.scheduler.workers.values() if w.processing}
        return sorted(self.observed - busy)[: len(self.plan) - target]
