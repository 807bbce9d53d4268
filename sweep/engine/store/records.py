"""The record of a published result: which points it holds, and a checksum of each of its files."""

from __future__ import annotations

import json
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from posixpath import basename
from typing import Any

from sweep.engine.store import codec
from sweep.engine.store.objects import KEPT, METADATA, WORK, Store
from sweep.errors import DamageError

RECORDS = f"{WORK}/results"
#: Holds, for each sweep, the keys of the blocks and points that its latest run planned to use.
WANTED = f"{WORK}/wanted"

#: File browsers and NFS leave files whose names begin like this in any folder.
_LITTER = ".DS_Store", "._", ".nfs", "Thumbs.db"


@dataclass(frozen=True)
class Record:
    name: str
    key: str
    #: Keys of the points that have values.
    points: list[str]
    #: Paths of the blocks and packs that the result was made from, until `clean` frees them.
    sources: list[str]
    #: The `point`, `stage` and `error` of each point that failed.
    failures: list[dict[str, str]]
    #: The size and checksum of each file, by its path within the result.
    files: dict[str, list[int]]
    #: The folder in which the result was written, before it was moved to its name.
    staged_at: str
    # A record of store format 1 has none of the following fields.
    #: The `outline` of each metadata file.
    outlines: dict[str, list[Any]] = field(default_factory=dict)
    #: The attributes that all of the result's groups have.
    attrs: dict[str, Any] = field(default_factory=dict)
    #: A description of each group of intermediate maps, by its path.
    maps: dict[str, str] = field(default_factory=dict)
    #: The version of rfsweep, and of each built-in stage, that made the result.
    versions: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, store: Store, name: str) -> Record:
        return cls(**store.load(f"{RECORDS}/{name}"))

    def save(self, store: Store) -> None:
        store.save(f"{RECORDS}/{self.name}", vars(self), durable=True)

    def publish(self, store: Store) -> None:
        """Put the staged result in place. At every moment, the record leads to a whole result."""
        self.check(store, self.staged_at)
        place = place_to_keep(store, self.name)
        self.save(store)
        self.move_in(store, place)

    def move_in(self, store: Store, place: str | None) -> None:
        """Move the staged result to its name. The folder that is there goes to `place`, if any."""
        if place:
            store.move_group(self.name, place)
        store.move_group(self.staged_at, self.name)

    def read(self, store: Store, folder: str, path: str) -> bytes:
        """Read a file, and raise if it has changed. A user may only have added to metadata."""
        data = store.read(f"{folder}/{path}")
        if codec.fingerprint(data) == self.files[path]:
            return data
        if path in self.outlines and len(data) != self.files[path][0]:
            own, checksum = self.outlines[path]
            with suppress(ValueError, KeyError, TypeError):
                if outline(data)[1] == checksum:
                    document = json.loads(data)
                    # Consolidated metadata would also list the variables that the user added.
                    document.pop("consolidated_metadata", None)
                    if document["node_type"] == "group":
                        # xarray drops a group's attributes when it adds a variable alone.
                        document["attributes"] |= self.attrs | own
                    if own.items() <= document["attributes"].items():
                        return json.dumps(document).encode()
        raise store.damage(f"{folder}/{path}", "fails its checksum, or has been changed")

    def check(self, store: Store, folder: str) -> None:
        """Raise `DamageError` unless the folder has every file of this result, at its right size.

        This is quick, and proves nothing about the values. `read` checks those.
        """
        sizes = store.sizes(folder)
        for path, (size, _) in self.files.items():
            if sizes.get(path) != size or path == METADATA:
                self.read(store, folder, path)

    def locate(self, store: Store) -> str:
        """The folder that holds the whole result. After an interrupted move, it is `staged_at`."""
        if store.exists(self.staged_at):
            with suppress(DamageError):
                self.check(store, self.staged_at)
                return self.staged_at
        self.check(store, self.name)
        return self.name

    def is_superseded(self, store: Store) -> bool:
        """Whether a run has since set out to make another result of this name."""
        return wanted_key(store, self.name) not in (None, self.key)

    def lost_sources(self, store: Store) -> list[str]:
        """The paths among `sources` that the store no longer has."""
        folders = {path.rpartition("/")[0] for path in self.sources}
        held = {f"{folder}/{name}" for folder in folders for name in store.names(folder)}
        return [path for path in self.sources if path not in held]


def has_result(store: Store, name: str) -> bool:
    """Whether a result was published under this name, and nobody has deleted its folder."""
    if not store.exists(f"{RECORDS}/{name}"):
        return False
    if store.names(name):
        return True
    with suppress(DamageError):
        # The result may be moving to its name, and may arrive between these two listings.
        return bool(store.names(Record.load(store, name).staged_at) or store.names(name))
    return False


def wanted_key(store: Store, name: str) -> str | None:
    """The key of the result that the latest run of this sweep set out to make."""
    with suppress(DamageError):
        return str(store.load(f"{WANTED}/{name}")["key"])
    return None


def outline(metadata: bytes, shared: Collection[str] = ()) -> list[Any]:
    """The attributes of a zarr.json, except the `shared` ones, and a checksum of the rest of it.

    xarray rewrites these files when a user adds a variable or an attribute, so a checksum of the
    bytes would take such an addition for damage.
    """
    document: dict[str, Any] = json.loads(metadata) | {"consolidated_metadata": None}
    own = {name: value for name, value in document.pop("attributes").items() if name not in shared}
    return [own, zlib.crc32(json.dumps(document, sort_keys=True).encode())]


def place_to_keep(store: Store, name: str) -> str | None:
    """Where to set a changed result aside, or None if it is as we wrote it and may be deleted.

    Every file is read. Any difference from the record counts, since an edit cannot be told from
    damage: zarr even deletes a chunk whose values a user has all set to NaN.
    """
    found = {path for path in store.sizes(name) if not basename(path).startswith(_LITTER)}
    if not found:
        return None
    with suppress(DamageError):
        written = Record.load(store, name).files
        if found == written.keys() and all(store.holds(f"{name}/{p}", written[p]) for p in found):
            return None
    places = (f"{KEPT}/{name}-{number}" for number in count(1))
    return next(place for place in places if not store.exists(place))
