"""List a store's blocks and packs, and tidy what runs leave behind."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

from sweep.engine.store.objects import (
    BLOCKS,
    CHUNKS,
    DECODED,
    MAPS,
    PACKS,
    PARTIAL,
    STAGING,
    WORK,
    Store,
)
from sweep.engine.store.records import RECORDS, Record, place_to_keep
from sweep.errors import DamageError, StoreError

JOBS = f"{WORK}/jobs"
ATTEMPTS = f"{WORK}/attempts"
#: Folders whose contents are of use only to the run that wrote them.
SCRATCH = STAGING, JOBS, ATTEMPTS, DECODED, PARTIAL
#: The blocks that record how users' models behave. Unlike any other block, such a record cannot be
#: made again, since the model may have changed. So it is written before the model's features are,
#: and is deleted only after every result and block that was made from the model.
_BEHAVIOURS = f"{BLOCKS}/model_behaviour/"


def intermediates(store: Store) -> dict[str, int]:
    """The size of every block and pack, by path."""
    return {
        f"{folder}/{path}": size
        for folder in (BLOCKS, PACKS)
        for path, size in store.sizes(folder).items()
        if re.fullmatch(r"[^/]+/[0-9a-f]{32}", path)
    }


def is_behaviour(path: str) -> bool:
    return path.startswith(_BEHAVIOURS)


def stage_of(path: str) -> str:
    """The stage that wrote a block or pack; "chunks" or "maps" for those; otherwise ""."""
    if path.startswith((CHUNKS, MAPS)):
        return path.split("/")[1]
    return path.split("/")[-2] if path.startswith((BLOCKS, PACKS)) else ""


def holders(
    store: Store, stages: Iterable[str], keys: Container[str], skipped: Container[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the path of each block or pack that holds any of `keys`, with a pack's values."""
    for stage in stages:
        blocks, packs = f"{BLOCKS}/{stage}", f"{PACKS}/{stage}"
        yield from ((f"{blocks}/{key}", {}) for key in store.names(blocks) if key in keys)
        for path in (f"{packs}/{name}" for name in store.names(packs)):
            with suppress(DamageError):
                pack = {} if path in skipped else store.load(path)
                if points := {key: cells for key, cells in pack.items() if key in keys}:
                    yield path, points


def finish_swaps(store: Store) -> None:
    """Move into place each result that a dead run had recorded but left in its staging folder.

    The earlier result's record has been overwritten by then, so nothing can show that the earlier
    result is unedited. It is therefore always set aside.
    """
    for name in store.names(RECORDS):
        with suppress(DamageError):
            record = Record.load(store, name)
            if store.exists(record.staged_at) and record.locate(store) != name:
                record.move_in(store, place_to_keep(store, name))


def tidy(store: Store) -> None:
    """Delete the temporary files of runs. Only the holder of the store's lock may call this."""
    finish_swaps(store)
    for folder in (STAGING, JOBS, ATTEMPTS, DECODED):
        # A task of a cancelled run may still be writing there. The next run will delete it.
        with suppress(StoreError):
            store.delete_folder(folder)
    for name in store.names(PARTIAL):
        store.delete(f"{PARTIAL}/{name}")
