"""Read all of a store, and remove whatever is damaged, so that the next run makes it again."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from sweep.engine.store import lock
from sweep.engine.store.chunks import references
from sweep.engine.store.inventory import finish_swaps, intermediates, is_behaviour
from sweep.engine.store.objects import BLOCKS, CHUNKS, MAPS, METADATA, PACKS, Store
from sweep.engine.store.records import RECORDS, WANTED, Record
from sweep.errors import DamageError

Kind = Literal["root", "record", "block", "pack", "chunk", "map file", "result file"]

_KINDS: dict[str, Kind] = {BLOCKS: "block", PACKS: "pack", CHUNKS: "chunk", MAPS: "map file"}
_READERS = 4


class Damage(NamedTuple):
    kind: Kind
    #: From the top of the store.
    path: str
    fault: Literal["absent", "damaged"]


def verify(store: str | os.PathLike[str]) -> list[Damage]:
    """Check every object in a store against its checksum.

    Damaged blocks, packs and records are removed, so the next run computes only them. A changed
    file of a result is listed but left as it is, since the change may be someone's edit. A damaged
    record of a model's behaviour is also left, and runs refuse that model. A sound store is not
    written to.

    Parameters
    ----------
    store
        A folder or `s3://` address.

    Returns
    -------
    list
        The `kind`, `path` and `fault` of each object that is damaged or absent.

    Raises
    ------
    sweep.SweepError
        If a sweep is running on the store.

    Examples
    --------
    >>> sweep.verify("study.zarr")
    []
    """
    target = Store.existing(store)
    return remove_damage(target, find_damage(target))


def find_damage(store: Store) -> list[Damage]:
    lock.require_idle(store)
    return _scan(store)


def remove_damage(store: Store, found: list[Damage]) -> list[Damage]:
    """If damage was `found`, lock the store, scan it again, and remove and return the damage."""
    if not found:
        return []
    with lock.upkeep(store):
        finish_swaps(store)
        confirmed = _scan(store)
        for kind, path, fault in confirmed:
            if kind == "root":
                store.create()
            elif is_behaviour(path):
                continue  # Without it, a run would take a changed model for a new model.
            elif kind not in ("map file", "result file"):
                store.delete(path)
            elif fault == "absent" and _is_chunk_of_an_array(store, path):
                # Plain zarr would read an absent chunk as fill values, but refuses an empty one.
                store.write(path, b"")
    return confirmed


def _is_chunk_of_an_array(store: Store, path: str) -> bool:
    return not path.endswith(METADATA) and store.exists(path.rpartition("/")[0])


def _scan(store: Store) -> list[Damage]:
    holds = cache(lambda path, *fingerprint: store.holds(path, list(fingerprint)))

    def faults(path: str) -> list[str]:
        """The object's path if it is unusable, after the paths of any bad files that it needs."""
        try:
            files = references(store.load(path))
        except DamageError:
            return [path]
        lacking = [file for file, fingerprint in files.items() if not holds(file, *fingerprint)]
        return [*lacking, path] if lacking else []

    found = [] if store.has_sound_root() else [_damage(store, "root", METADATA)]
    notes = [f"{folder}/{name}" for folder in (RECORDS, WANTED) for name in store.names(folder)]
    with ThreadPoolExecutor(_READERS) as pool:
        each = pool.map(faults, [*notes, *intermediates(store)])
        unsound = [path for paths in each for path in paths]
    for name in sorted({*store.names(RECORDS), *store.names(WANTED)}):
        try:
            record = Record.load(store, name)
        except DamageError:
            if store.exists(name):
                unsound.append(f"{RECORDS}/{name}")
            continue
        unsound += record.lost_sources(store)
        found += _result_damage(store, record)
    return found + [_damage(store, _kind(path), path) for path in dict.fromkeys(unsound)]


def _result_damage(store: Store, record: Record) -> Iterator[Damage]:
    folder = record.name
    with suppress(DamageError):
        folder = record.locate(store)
    for path in record.files:
        try:
            record.read(store, folder, path)
        except DamageError:
            yield _damage(store, "result file", f"{record.name}/{path}")


def _damage(store: Store, kind: Kind, path: str) -> Damage:
    return Damage(kind, path, "damaged" if store.exists(path) else "absent")


def _kind(path: str) -> Kind:
    return _KINDS.get("/".join(path.split("/")[:2]), "record")
