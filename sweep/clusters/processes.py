"""Quick starts and stops for a process that has workers under it. This imports next to nothing."""

import multiprocessing
import os
import shutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import util
from pathlib import Path
from typing import NoReturn


def worker_environment() -> dict[str, str]:
    """This process's variables, with those that a worker needs from its start."""
    # Or glibc hands each freed array back to the system, and the next one faults its pages in.
    malloc = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20)}
    return {**malloc, **os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def prepare_workers() -> None:
    """Import what workers need, once, in a server that each is then forked from."""
    os.environ.update(worker_environment(), PYTHONSAFEPATH="1")
    if sys.platform != "win32":
        from multiprocessing import forkserver

        multiprocessing.set_start_method("forkserver")
        forkserver.set_forkserver_preload(["sweep.clusters.preload"])
        forkserver.ensure_running()


@contextmanager
def forking_from_here() -> Iterator[None]:
    """Make that server a fork of this process, which has no threads yet, and so share its imports.

    `multiprocessing` has no option for that: it starts the server as `python -c CODE`.
    """
    spawn = util.spawnv_passfds

    def fork(python: bytes, words: Sequence[str], kept: Sequence[int]) -> int:
        if "multiprocessing.forkserver" not in (code := words[words.index("-c") + 1]):
            return spawn(python, words, kept)
        if pid := os.fork():
            return pid
        try:
            util.spawnv_passfds = spawn
            # The copy was made in the middle of `ensure_running`, with its lock held.
            sys.modules["multiprocessing.forkserver"]._forkserver.__init__()
            # Whoever is at the other end of a pipe must see it close with this one's parent.
            for file in list(Path("/dev/fd").iterdir()):
                if (number := int(file.name)) not in (0, 1, 2, *kept) and file.is_fifo():
                    os.close(number)
            exec(code, {})
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    util.spawnv_passfds = fork  # type: ignore[assignment]
    try:
        yield
    finally:
        util.spawnv_passfds = spawn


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
