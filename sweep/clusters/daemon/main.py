"""The process that owns a cluster on a submitter's behalf.

Having its own process keeps Dask's logs and signals from the user's terminal, lets a script call
`sweep.run` without a `__main__` guard, and lets a cluster outlive its submitter. It takes
requests on standard input, and stops when that closes, as it does even after `kill -9`, unless
the cluster was given a longer lifetime first.
"""

import gc
import os
import pickle
import sys
from importlib import import_module
from typing import BinaryIO

from sweep.clusters import processes
from sweep.clusters.daemon.spawning import Assignment


def main(role: str, folder: str = "") -> None:
    """A `local` daemon has workers under it. A scheduler's batch `job` has no submitter."""
    gc.disable()  # Imports make many objects and no garbage.
    pipes = None if role == "job" else _take_pipes()
    try:
        from sweep.clusters.daemon.server import serve

        if role == "local":
            import_module("scipy.linalg")  # For the workers, while the plan is still being made.
    finally:  # So that the log can say why an import failed.
        assignment = _await_assignment(pipes[0]) if pipes else None
    if assignment and role == "local":
        for module in assignment.modules:
            import_module(module)
        with processes.forking_from_here():
            processes.prepare_workers()
    gc.freeze()
    gc.enable()
    serve(assignment.folder if assignment else folder, pipes)


def _take_pipes() -> tuple[BinaryIO, int]:
    """Those for requests and replies. Children must neither read the one nor write to the other."""
    pipes = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(null := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(null, 1)
    return pipes


def _await_assignment(requests: BinaryIO) -> Assignment:
    assignment: Assignment = pickle.load(requests)
    log = os.open(assignment.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(assignment.environment)
    return assignment


if __name__ == "__main__":
    main(*sys.argv[1:])
