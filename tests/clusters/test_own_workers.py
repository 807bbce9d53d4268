"""A user's own Dask workers."""

import importlib.metadata
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
from threadpoolctl import threadpool_info, threadpool_limits

import sweep
from sweep.engine.runtime import job

COUNTING = """
import cv2
import sweep
from threadpoolctl import threadpool_info

@sweep.stage()
def count():
    from distributed import get_client, get_worker

    def is_queued(key, dask_scheduler):
        return dask_scheduler.is_rootish(dask_scheduler.tasks[key])

    return {
        "blas": max(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"),
        "opencv": cv2.getNumThreads(),
        "is_queued": get_client().run_on_scheduler(is_queued, get_worker().get_current_task()),
    }

@sweep.experiment(sweep.Parameters)
def counting(p, context):
    return count()
"""


OVERLAPPING = """
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
import numpy
from threadpoolctl import threadpool_info, threadpool_limits
from sweep.engine.runtime.thread_limit import one_thread_per_task

def show():
    print(max(pool["num_threads"] for pool in threadpool_info()))

with ThreadPoolExecutor(1) as user:
    user.submit(threadpool_limits, 2).result()
tasks = [(ThreadPoolExecutor(1), ExitStack()) for _ in range(2)]
for thread, task in tasks:
    thread.submit(task.enter_context, one_thread_per_task()).result()
for thread, task in tasks:
    thread.submit(show).result()
    thread.submit(task.close).result()
thread.submit(show).result()
"""


def test_a_run_limits_threads_only_while_its_tasks_run(client, tmp_path):
    def threads(limit=None):
        import cv2
        import scipy.linalg  # noqa: F401

        if limit:
            # threadpoolctl would ignore every other thread while the one that set a limit lives.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(threadpool_limits, limit, "blas").result()
            cv2.setNumThreads(limit)
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
        return {cv2.getNumThreads(), *(pool["num_threads"] for pool in pools)}

    (tmp_path / "counting.py").write_text(COUNTING)
    pipeline = {"sweeps": {"it": {"experiment": str(tmp_path / "counting.py")}}}
    client.run(threads, 2)
    try:
        result = sweep.run(pipeline, tmp_path / "s.zarr", client=client, progress=False)["it"]
        assert list(client.run(threads).values()) == [{2}, {2}]
    finally:
        client.run(threads, 1)
    assert (result.blas, result.opencv) == (1, 1)
    # Dask's own rule would give a lone task straight to a worker, even a busy one.
    assert result.is_queued


def test_the_limit_holds_until_the_last_of_overlapping_tasks_ends():
    """Runs in a new process, in which no thread has set a limit yet."""
    done = subprocess.run([sys.executable, "-c", OVERLAPPING], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "1", "2"], done.stderr


def test_opencv_may_come_from_any_of_its_distributions(monkeypatch):
    def without_opencv(name):
        return importlib.metadata.version(name.replace("opencv", "absent"))

    monkeypatch.setattr(job, "version", without_opencv)
    assert job.versions.__wrapped__()["opencv"] == cv2.__version__
