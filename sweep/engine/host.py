"""The process that owns a cluster on a submitter's behalf.

Having its own process keeps Dask's logs and signals from the user's terminal, lets a script call
`sweep.run` without a `__main__` guard, and lets a detached run outlive its submitter. It takes
its orders on standard input, and stops when that closes, as it does even after `kill -9`.
Workers in turn exit when this process does.
"""

import os
import pickle
import shutil
import sys
import threading
from pathlib import Path
from typing import NoReturn

from sweep.errors import SweepError


def main() -> None:
    # Workers inherit standard output, and whatever they print must not reach the reply pipe.
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    workers, scratch, detach = pickle.load(sys.stdin.buffer)

    import dask
    from distributed import Client, LocalCluster

    from sweep.engine.driver import hand_over

    # The driver retries a task whose workers die, so Dask need not try four times first.
    dask.config.set({"distributed.scheduler.allowed-failures": 1})
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        local_directory=str(scratch),
    )
    try:
        ticket, status = pickle.load(sys.stdin.buffer)
        status.dashboard = cluster.dashboard_link
        with Client(cluster) as client:
            hand_over(client, ticket, status)
    except EOFError:
        _exit(scratch)
    except SweepError as error:
        replies.write(pickle.dumps(str(error)))
        _exit(scratch)
    try:
        replies.write(pickle.dumps(""))
        if not detach:
            sys.stdin.buffer.read()
        for thread in threading.enumerate():
            if detach and thread.name == "sweep-driver":
                thread.join()
    finally:
        _exit(scratch)


def _exit(scratch: Path) -> NoReturn:
    # Every write to the store is atomic, so there is nothing to wind down.
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
