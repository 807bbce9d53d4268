"""Start and stop a process that has workers under it. This module imports very little."""

import multiprocessing
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import forkserver, util
from typing import NoReturn


def worker_environment() -> dict[str, str]:
    """This process's environment variables, plus the ones that a worker needs as it starts."""
    # Without these, glibc returns every freed array to the system, which makes the next one slow.
    malloc = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20)}
    return {**malloc, **os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def prepare_workers(modules: Sequence[str] = ()) -> None:
    """Choose how workers start. On Linux, they are forks of a server that imports `modules` once.

    Windows cannot fork, and macOS's system libraries can crash in a forked process.
    """
    os.environ.update(worker_environment(), PYTHONSAFEPATH="1")
    multiprocessing.set_start_method("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        multiprocessing.set_forkserver_preload(["sweep.clusters.preload", *modules])
        forkserver.ensure_running()


def scratch() -> str:
    """A private folder that is removed when this process exits."""
    return str(util.get_temp_dir())


def end_children() -> None:
    import psutil

    for worker in multiprocessing.active_children():
        worker.kill()
    # Python's resource tracker ignores this signal, frees the workers' semaphores, and exits.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()


def exit_now(code: int = 0) -> NoReturn:
    """Exit at once. Every write to a store is atomic, so there is nothing to wind down."""
    shutil.rmtree(scratch(), ignore_errors=True)
    end_children()
    os._exit(code)
