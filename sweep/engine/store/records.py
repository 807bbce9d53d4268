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
#: For each sweep, the keys of the blocks and points that its latest run set out to use.
WANTED = f"{WORK}/wanted"

#: How the names begin of the files that file browsers and NFS leave in any folder.
_LITTER = ".DS_Store", "._", ".nfs", "Thumbs.db"


@dataclass(frozen=True)
class Record:
    name: str
    key: str
    #: Keys of the points that have values.
    points: list[str]
    #: Paths of the blocks and packs that the result was made from, until `clean` frees them.
    sources: list[str]
    #: For the points that have none: `point`, `stage` and `error`.
    failures: list[dict[str, str]]
    #: Size and checksum, by path within the result.
    files: dict[str, list[int]]
    staged_at: str
    # Format 1 has none of the rest.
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
        """Swap the staged result in. At any moment the record leads to one whole result."""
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
        """A file as it was written, or metadata to which a user has only added."""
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
        """The folder in which the result lies whole: the staged one, if a swap was cut short."""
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
        # A swap may be under way, and may end between these two looks.
        return bool(store.names(Record.load(store, name).staged_at) or store.names(name))
    return False


def wanted_key(store: Store, name: str) -> str | None:
    with suppress(DamageError):
        return str(store.load(f"{WANTED}/{name}")["key"])
    return None


def outline(metadata: bytes, shared: Collection[str] = ()) -> list[Any]:
    """The attributes in a zarr.json but for the `shared` ones, and a checksum of all else in it.

    xarray rewrites these files when a user adds a variable or an attribute.
    """
    document: dict[str, Any] = json.loads(metadata) | {"consolidated_metadata": None}
    own = {name: value for name, value in document.pop("attributes").items() if name not in shared}
    return [own, zlib.crc32(json.dumps(document, sort_keys=True).encode())]


def place_to_keep(store: Store, name: str) -> str | None:
    """Where a result's folder must go instead of being deleted; None if it is just as we wrote it.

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
