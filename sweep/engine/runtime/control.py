"""Query the run on a store, or stop it, from any machine that sees the store."""

import os
import time

from sweep.engine.store import lock
from sweep.engine.store.objects import Store
from sweep.engine.store.status import Status


def status(store: str | os.PathLike[str]) -> Status | None:
    """The status of the latest run on a store.

    Parameters
    ----------
    store
        A folder or `s3://` address.

    Returns
    -------
    Status or None
        With its `state`, the progress of its `stages`, `seconds_left`, `failures` and `error`.
        None if there has been no run.

    Examples
    --------
    >>> sweep.status("study.zarr").state
    'done'
    """
    return next(lock.follow(Store.existing(store)), None)


def cancel(store: str | os.PathLike[str]) -> Status | None:
    """Stop the run on a store, and wait for it to stop. Finished blocks are kept.

    If the run is still queued for a cluster, this returns at once, and the run never resumes.

    Parameters
    ----------
    store
        A folder or `s3://` address.

    Returns
    -------
    Status or None
        The run's last status, or None if nothing was running.

    Examples
    --------
    >>> sweep.cancel("study.zarr") is None
    True
    """
    target, latest = Store.existing(store), status(store)
    if latest is None or (latest.is_over and latest.state != "stalled"):
        return None
    lock.request_cancel(target, latest.run)
    deadline = time.monotonic() + lock.STALE_SECONDS
    for update in lock.follow(target, latest.run):
        latest = update
        if time.monotonic() > deadline:
            break
    if latest.state == "stalled":
        latest.state = "cancelled"
        lock.record(target, latest)
    return latest
