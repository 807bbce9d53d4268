"""Delete blocks, packs and chunks. Results do not need them, and are never touched."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sweep.engine.store import lock
from sweep.engine.store.chunks import references
from sweep.engine.store.inventory import SCRATCH, finish_swaps, holders, intermediates, is_behaviour
from sweep.engine.store.objects import (
    BLOCKS,
    CHUNKS,
    MAPS,
    METADATA,
    PACKS,
    STAGING,
    FullError,
    Store,
)
from sweep.engine.store.records import RECORDS, WANTED, Record
from sweep.errors import DamageError

#: Sizes in bytes, by path from the top of the store.
Sizes = dict[str, int]


def clean(
    store: str | os.PathLike[str],
    *,
    everything: bool = False,
    dry_run: bool = False,
    announce: Callable[[Sizes], None] = lambda sizes: None,
) -> Sizes:
    """Free the intermediates that no result or unfinished sweep refers to.

    Parameters
    ----------
    store
        A folder or `s3://` address.
    everything
        Free every intermediate. Results read as before, but extending a result computes its old
        points again, and an unfinished sweep starts afresh. Only the small records that show
        whether a result's model has changed are kept.
    dry_run
        Only say what would be freed.
    announce
        Called with the sizes before anything is deleted.

    Returns
    -------
    dict
        The bytes freed by each object, by path.

    Raises
    ------
    sweep.SweepError
        If a sweep is running on the store.

    Examples
    --------
    >>> sum(sweep.clean("study.zarr", dry_run=True).values())
    0
    """
    target = Store.existing(store)
    lock.require_idle(target)
    doomed = _survey(target, everything)
    announce(doomed)
    if dry_run or not (doomed or everything):
        return doomed
    freed: Sizes = {}
    while True:
        try:
            with lock.upkeep(target):
                finish_swaps(target)
                if everything:
                    _forget_sources(target)
                # A run may have come and gone since the survey.
                for path in filter(doomed.__contains__, _survey(target, everything)):
                    target.delete(path)
                    freed[path] = doomed[path]
                for group in target.names(MAPS):
                    if not target.sizes(f"{MAPS}/{group}"):
                        target.delete_folder(f"{MAPS}/{group}")
                target.delete_folder(STAGING)
            return freed
        except FullError:
            # The disk has no room for our lock. Then no run can start either, so it is safe to
            # delete one object without the lock, to make room.
            if not (left := doomed.keys() - freed.keys()):
                raise
            lock.require_idle(target)
            target.delete(path := max(left, key=lambda p: (not is_behaviour(p), doomed[p])))
            freed[path] = doomed[path]


def _survey(store: Store, everything: bool) -> Sizes:
    """The objects to delete, in a safe order. Raises if a result's record cannot be read."""
    records = [Record.load(store, name) for name in store.names(RECORDS)]
    kept = {f"{record.staged_at}/{path}" for record in records for path in record.files}
    kept.update(path for record in records for path in record.sources if is_behaviour(path))
    if not everything:
        settled = {r.name for r in records if not (r.failures or r.is_superseded(store))}
        wanted = (store.load(f"{WANTED}/{name}") for name in {*store.names(WANTED)} - settled)
        keys = {key for sweep in wanted for key in sweep["nodes"]}
        stages = {*store.names(BLOCKS), *store.names(PACKS)} if keys else ()
        kept.update(dict(holders(store, stages, keys)), *(record.sources for record in records))
    blocks, scratch = intermediates(store), _below(store, *SCRATCH)
    unused = {path: size for path, size in (blocks | scratch).items() if path not in kept}
    files = _below(store, MAPS, CHUNKS)
    unclaimed = set(map(_unit, files))
    # Blocks that refer to chunks are small. Reading those first usually spares the large blocks.
    for path in sorted(
        filter(lambda path: path.startswith(BLOCKS), kept & {*blocks}), key=blocks.__getitem__
    ):
        if not unclaimed:
            break
        with suppress(DamageError):
            unclaimed.difference_update(map(_unit, references(store.load(path))))
    # Metadata goes first. Otherwise zarr would read the deleted chunks as blank.
    order = sorted(files, key=lambda path: not path.endswith(METADATA))
    unused |= {path: files[path] for path in order if _unit(path) in unclaimed}
    return {path: unused[path] for path in sorted(unused, key=is_behaviour)}


def _below(store: Store, *folders: str) -> Sizes:
    return {f"{f}/{path}": size for f in folders for path, size in store.sizes(f).items()}


def _unit(path: str) -> str:
    """What is kept or deleted as a whole: a chunk, or the group of maps that holds a file."""
    return "/".join(path.split("/")[:3])


def _forget_sources(store: Store) -> None:
    """Drop the blocks from the records, or `verify` would report them and runs remake them."""
    for name in store.names(RECORDS):
        record = Record.load(store, name)
        replace(record, sources=[*filter(is_behaviour, record.sources)], maps={}).save(store)
