"""The record of a published result: which points it holds, and a checksum of each of its files."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

from sweep.engine.store import WORK, Store
from sweep.errors import DamageError

RECORDS = f"{WORK}/results"
STAGING = f"{WORK}/staging"
#: For each sweep, the keys of the blocks and points that its latest run set out to use.
WANTED = f"{WORK}/wanted"


@dataclass(frozen=True)
class Record:
    name: str
    key: str
    #: Keys of the points that have values.
    points: list[str]
    #: Keys of the blocks and stored points that the result was made from.
    sources: list[str]
    #: For the points that have none: `point`, `stage` and `error`.
    failures: list[dict[str, str]]
    #: Size and `checksum`, by path within the result.
    files: dict[str, list[int]]
    staged_at: str

    @classmethod
    def load(cls, store: Store, name: str) -> Record:
        return cls(**store.load(f"{RECORDS}/{name}"))

    def publish(self, store: Store) -> None:
        """Swap the staged result in. At any moment the record leads to one whole result."""
        store.save(f"{RECORDS}/{self.name}", vars(self), durable=True)
        store.move_group(self.staged_at, self.name)

    def read(self, store: Store, folder: str, path: str) -> bytes:
        data = store.read(f"{folder}/{path}")
        if [len(data), checksum(data)] != self.files[path]:
            raise store.damage(f"{folder}/{path}", "fails its checksum, or has been replaced")
        return data

    def check(self, store: Store, folder: str, *, contents: bool = False) -> None:
        """Raise `DamageError` unless the folder holds every file of this result."""
        sizes = store.sizes(folder)
        for path, (size, _) in self.files.items():
            if sizes.get(path) != size:
                fault = "has the wrong size" if path in sizes else "is absent"
                raise store.damage(f"{folder}/{path}", fault)
        for path in self.files if contents else ["zarr.json"]:
            self.read(store, folder, path)

    def locate(self, store: Store) -> str:
        """The folder in which the result lies whole: the staged one, if a swap was cut short."""
        try:
            self.check(store, self.name)
        except DamageError:
            if not store.exists(f"{self.staged_at}/zarr.json"):
                raise
            self.check(store, self.staged_at)
            return self.staged_at
        return self.name

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())


def checksum(data: Any) -> int:
    # Not CRC-32C: over a chunk that ends in its own CRC-32C, that is a constant.
    return zlib.crc32(data)
