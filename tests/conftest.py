import os
from contextlib import nullcontext
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import sweep
from sweep.cli import sweep as group
from sweep.engine.runtime.run_loop import RunLoop
from sweep.engine.runtime.submit import submit
from sweep.engine.store import lock
from sweep.engine.store.inventory import tidy

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# No test may ask a cloud's metadata service for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

#: The session's cluster is mostly idle, and by default Dask would keep on sampling it.
QUIET = {
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.worker.memory.monitor-interval": "2s",
    "distributed.worker.profile.enabled": False,
}


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `data/` and `reference/`. CI must have it."""
    default = Path(__file__).parents[2] / "shared"
    folder = Path(os.environ.get("SWEEP_TEST_DATA", default)).resolve()
    if not (folder / "reference").is_dir():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"no real images or reference answers in {folder}; set SWEEP_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A real cluster of two worker processes, on loopback."""
    import dask
    from distributed import Client, LocalCluster

    with dask.config.set(QUIET):
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("dask")),
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def command():
    """Runs a command in this process. Gives its output, and the error that it ended in."""

    def invoke(*arguments):
        result = CliRunner().invoke(group, list(map(str, arguments)))
        return result.output, result.exception

    return invoke


class OneAtATime:
    """Takes the place of a cluster, and makes the driver's calls in the order that they came."""

    threads = 1

    def __init__(self):
        self._queue, self._errors = [], {}

    def submit(self, calls, priority=0):
        self._queue = [*calls, *self._queue] if priority else [*self._queue, *calls]

    def finished(self):
        call = self._queue.pop(0)
        try:
            for source in self._errors.keys() & call.after:
                raise self._errors[source]
            outcome = call.function(*call.args)
        except Exception as error:
            outcome = self._errors[call] = error
        yield call, outcome


@pytest.fixture(scope="session")
def run_here():
    """Runs a pipeline through the driver's own loop, in this process. It is quick."""

    def start_driver(job_ref, status):
        RunLoop(job_ref, status, OneAtATime()).run()
        tidy(job_ref.store)
        lock.record_end(job_ref.store, status, "failed" if status.error else "done", status.error)

    def run(pipeline, store, *, replace=False, **options):
        plan = sweep.plan(pipeline, store, **options)
        submit(plan, lambda: nullcontext(start_driver), overwrite=replace)
        return sweep.open(store)

    return run
