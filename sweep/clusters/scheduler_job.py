"""A scheduler that is itself a SLURM job, since login nodes end long processes.

Shortly before its walltime, the job stops its runs and submits a new job, which resumes them.
"""

import pickle
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sweep.clusters import dashboard, processes, profiles
from sweep.clusters.batch import Batch, job_class, job_options, sets_memory, working_seconds
from sweep.clusters.connection import connect
from sweep.clusters.daemon.state import ClusterDir
from sweep.clusters.managers import call
from sweep.engine.runtime.executors import HANDING_OVER
from sweep.engine.runtime.job import JobRef
from sweep.engine.store import lock
from sweep.engine.store.status import Status
from sweep.errors import ClusterError, StoreError, SweepError

_MEMORY = "4G"
#: How long to wait for a submitter, which may have died while it started its run.
_SUBMITTER_SECONDS = 60
#: sbatch's options that reserve GPUs, cores, memory or a whole node, each with its value.
_WORKER_RESOURCES = re.compile(
    r"(?<!\S)(--(gres|gpu|tres|mem|cpus-per|ntasks-per-gpu)[\w-]*[= ]\s*\S+"
    r"|-[Gc]\s*\S+|--exclusive\S*)"
)


def scheduler_script(profile: profiles.Batch, directory: ClusterDir, name: str) -> str:
    """The scheduler's job script. It has the workers' directives, but not their resources."""
    shared = (_WORKER_RESOURCES.sub("", line).strip() for line in profile.directives)
    directives = [*filter(None, shared), *profile.scheduler_directives]
    if sets_memory(profile.directives) and not sets_memory(directives):
        directives.append(f"--mem-per-cpu={_MEMORY}")  # This site may refuse --mem.
    options = job_options(profile.model_copy(update={"directives": directives}), directory)
    options.update(job_name=name, walltime=profile.scheduler_walltime, cores=1, memory=_MEMORY)
    folder = shlex.quote(str(directory.path))
    lines = [
        "#!/usr/bin/env bash",
        job_class(profile)(**options).job_header,
        *options["job_script_prologue"],
        f"exec {profile.python_command} -m sweep.clusters.daemon.main job {folder}\n",
    ]
    return "\n".join(lines)


class _SchedulerJob(Batch):
    @property
    def _job_name(self) -> str:
        return f"{self.directory.name}-scheduler"

    @property
    def _handover_file(self) -> Path:
        return self.directory.path / "handover.pickle"

    def _take_queued_runs(self) -> Iterator[tuple[JobRef, Status]]:
        """The runs that the previous job left, except any that were cancelled or replaced since."""
        job_refs = []
        with suppress(FileNotFoundError):
            job_refs = pickle.loads(self._handover_file.read_bytes())
            self._handover_file.unlink()
        for job_ref in job_refs:
            status = None
            with suppress(StoreError):
                status = lock.read_status(job_ref.store, job_ref.run)
            if status and status.state == "queued":
                yield job_ref, status

    def release(self) -> None:
        super().release()
        for job_ref, status in self._take_queued_runs():
            lock.record_end(job_ref.store, status, "stalled")

    def _submit(self) -> str:
        script = scheduler_script(self.profile, self.directory, self._job_name)
        return call("sbatch", "--parsable", feed=script).strip().partition(";")[0]


class JobSubmitter(_SchedulerJob):
    """Submits the scheduler's first job, from the daemon on the submitter's machine."""

    def start(self) -> None:
        self._job = self._submit()
        while self.directory.endpoint() is None:
            time.sleep(0.1)
            self._check("its scheduler started")

    def poll(self) -> None:
        if self.directory.lifetime() != "submitter":
            processes.exit_now()  # The job looks after itself from here on.
        if self.directory.endpoint() is None:
            self._check("the run ended")

    def is_alive(self) -> bool:
        try:
            return bool(self.queued(self._job_name))
        except ClusterError:
            return True

    def release(self) -> None:
        self.cancel(self._job_name)
        super().release()

    def _check(self, event: str) -> None:
        if self._is_query_due() and not self.is_alive():
            raise self.failure(self._job, event)


class JobScheduler(_SchedulerJob):
    """Runs the scheduler, inside its job."""

    def start(self) -> None:
        self._deadline = time.monotonic() + working_seconds(str(self.profile.scheduler_walltime))
        super().start()
        for job_ref, status in self._take_queued_runs():
            # Points that failed are tried again, and counted again.
            stages = {name: replace(stage, failed=0) for name, stage in status.stages.items()}
            status = replace(status, state="starting", stages=stages, failures=[], error="")
            try:
                self._resume(job_ref, status)
            except SweepError as error:
                lock.record_end(job_ref.store, status, "failed", str(error))

    def poll(self) -> None:
        super().poll()
        if time.monotonic() < self._deadline:
            return
        self.directory.set_endpoint(None)  # New submitters now wait for the next job.
        # Every driver records its own run as queued, or as ended if it finishes first. If this
        # thread recorded "queued", it could overwrite the end of a run.
        HANDING_OVER.set()
        self._wait_for_submitters()
        while self.is_busy():
            time.sleep(0.05)
        Batch.release(self)
        queued = [job_ref for job_ref, s in dashboard.latest().items() if s.state == "queued"]
        if not queued and self.directory.lifetime() != "submitter":
            raise ClusterError("the scheduler's job reached its walltime.")
        self._handover_file.write_bytes(pickle.dumps(queued))
        self._submit()
        processes.exit_now()

    def _wait_for_submitters(self) -> None:
        """Let submitters whose runs were accepted start their drivers and release their stores."""
        deadline = time.monotonic() + _SUBMITTER_SECONDS
        for job_ref in dashboard.latest():
            marker = f"{lock.MARKERS}/{job_ref.run}.submitter"
            with suppress(StoreError):
                while job_ref.store.exists(marker) and time.monotonic() < deadline:
                    time.sleep(0.1)

    def _resume(self, job_ref: JobRef, status: Status) -> None:
        endpoint = self.directory.endpoint()
        assert endpoint
        with lock.claim(job_ref.store, status), connect(endpoint) as cluster:
            lock.record(job_ref.store, status)
            cluster.start_driver(job_ref, status)
