"""Delete one result from a store."""

import os

from sweep.engine.store import lock
from sweep.engine.store.inventory import finish_swaps
from sweep.engine.store.objects import STAGING, Store
from sweep.engine.store.records import RECORDS, WANTED, place_to_keep
from sweep.errors import StoreError, suggest


def remove(store: str | os.PathLike[str], name: str) -> str | None:
    """Delete one sweep's result, or forget a sweep that is unfinished or whose folder is gone.

    The blocks that the result was made from stay until `sweep.clean` frees them. A result that
    someone has changed or added to is set aside under `_kept` instead of being deleted.

    Parameters
    ----------
    store
        A folder or `s3://` address.
    name
        The sweep's name.

    Returns
    -------
    str or None
        The group in which the result was set aside, or None if the result was deleted.

    Raises
    ------
    sweep.SweepError
        If the store has no such sweep, or a sweep is running on the store.

    Examples
    --------
    >>> sweep.remove("study.zarr", "maps")
    >>> list(sweep.open("study.zarr"))
    ['banks']
    """
    target = Store.existing(store)
    if name not in (known := sorted({*target.names(RECORDS), *target.names(WANTED)})):
        raise StoreError(f"{target} has no sweep {name!r}. {suggest(name, known)}")
    lock.require_idle(target)
    with lock.upkeep(target):
        finish_swaps(target)
        place = place_to_keep(target, name)
        # The folder is moved away first, in one step. An interruption then leaves neither a partly
        # deleted result nor a result without its record.
        if target.exists(name):
            target.move_group(name, place or f"{STAGING}/{name}")
        target.delete(f"{WANTED}/{name}")
        target.delete(f"{RECORDS}/{name}")
        target.delete_folder(f"{STAGING}/{name}")
    return place
