"""The daemon: a background process that owns a cluster on behalf of the submitter.

A separate process keeps Dask's logs and signals away from the user's terminal, lets a script call
`sweep.run` without a `__main__` guard, and lets a cluster outlive its submitter. The daemon stops
when its standard input closes, which happens even if the submitter is killed, unless the cluster
was first given a longer lifetime. If the cluster fails, the daemon says why on standard output.
"""

import gc
import os
import sys

from sweep.clusters import processes


def main(role: str, folder: str, *modules: str) -> None:
    """`role` is "local" if the workers run under this process, and "job" in a scheduler's job."""
    # Child processes must not inherit the two pipes to the submitter.
    pipes = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if role == "local":
        processes.prepare_workers(modules)  # First, so that its imports overlap with ours.
    gc.set_threshold(100_000, 20, 20)  # Imports make many objects and little garbage.
    from sweep.clusters.daemon.server import serve

    serve(folder, *pipes, is_job=role == "job")


if __name__ == "__main__":
    main(*sys.argv[1:])
