"""The store: a zarr group of results, with the blocks that they are made from under `_work`."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec

from sweep.engine import codec
from sweep.errors import DamageError, StoreError

FORMAT_VERSION = 1
WORK = "_work"
BLOCKS = f"{WORK}/blocks"
PACKS = f"{WORK}/packs"
PARTIAL = f"{WORK}/partial"

_ROOT = "zarr.json"
_FORMAT_KEY = "rfsweep_format"


@dataclass(frozen=True)
class Store:
    """Whole objects by relative path, in a folder or on S3. It holds no credentials."""

    url: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Store:
        """Name a store without touching it."""
        text = os.fspath(location)
        if "://" not in text or text.startswith("file://"):
            return cls(Path(text.removeprefix("file://")).expanduser().resolve().as_posix())
        parts = urlsplit(text)
        if parts.scheme != "s3" or not parts.netloc:
            raise StoreError("a store is a folder or s3://BUCKET/PATH; give one of those.")
        if "@" in text or parts.query:
            raise StoreError("a store's address must hold no credentials; put them in AWS_*.")
        return cls(text.rstrip("/"))

    @classmethod
    def existing(cls, location: str | os.PathLike[str]) -> Store:
        store = cls.at(location)
        if not store.is_created():
            raise StoreError(f"{store}: no store is there. Check the path, or make it by a run.")
        return store

    def __str__(self) -> str:
        return self.url

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.url,)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @cached_property
    def _fs(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file")
        try:
            return fsspec.filesystem("s3", use_listings_cache=False)
        except ImportError:
            raise StoreError(f"{self}: S3 needs s3fs. Install rfsweep's `s3` extra.") from None

    def is_created(self) -> bool:
        """Whether the store is there. Raises if something else is."""
        with self._explained("read"):
            if self._fs.isfile(self.url):
                raise StoreError(f"{self} is a file. Give a new or empty folder as the store.")
        with suppress(DamageError, ValueError, KeyError, TypeError):
            version = json.loads(self.read(_ROOT))["attributes"][_FORMAT_KEY]
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{self} has format {version}, and this rfsweep reads up to "
                    f"{FORMAT_VERSION}. Upgrade rfsweep."
                )
            return True
        names = set(self.names("")) - {".DS_Store"}
        if WORK in names and set(self.names(WORK)) & {"partial", "blocks", "packs", "results"}:
            # Ours, but its root was never written, or is damaged; `create` writes it.
            return True
        if names:
            raise StoreError(
                f"{self} holds other files, such as {min(names)!r}, and is not an rfsweep store. "
                "Give a new or empty folder; nothing was changed."
            )
        return False

    def create(self) -> None:
        self.is_created()
        root = {"zarr_format": 3, "node_type": "group", "attributes": {_FORMAT_KEY: FORMAT_VERSION}}
        self.write(_ROOT, json.dumps(root).encode(), durable=True)

    def read(self, path: str) -> bytes:
        with self._explained("read"):
            try:
                return bytes(self._fs.cat_file(self._full(path)))
            except FileNotFoundError:
                raise self.damage(path, "is absent") from None

    def write(self, path: str, data: bytes, *, durable: bool = False) -> None:
        """Write all of an object or none of it. Only a `durable` one outlasts a power cut."""
        with self._explained("write to"):
            if not self.is_local:
                self._fs.pipe_file(self._full(path), data)
                return
            target, partial = Path(self._full(path)), Path(self.url, PARTIAL, uuid.uuid4().hex)
            partial.parent.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(data)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def load(self, path: str) -> Any:
        return self.decode(path, self.read(path))

    def decode(self, path: str, data: bytes) -> Any:
        try:
            return codec.decode(data)
        except ValueError:
            raise self.damage(path, "fails its checksum") from None

    def save(self, path: str, value: Any, *, durable: bool = False) -> None:
        self.write(path, codec.encode(value), durable=durable)

    def load_all(self, folder: str) -> Iterator[tuple[str, Any]]:
        """The name and value of each sound object in a folder."""
        for name in self.names(folder):
            with suppress(DamageError):
                yield name, self.load(f"{folder}/{name}")

    def exists(self, path: str) -> bool:
        with self._explained("read"):
            return bool(self._fs.exists(self._full(path)))

    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder; nothing if it is absent."""
        with self._explained("read"), suppress(FileNotFoundError):
            paths = self._fs.ls(self._full(folder), detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of every object below a folder, by its path from there."""
        prefix = self._full(folder).removeprefix("s3://") + "/"
        with self._explained("read"):
            found = self._fs.find(self._full(folder), detail=True)
        return {path.removeprefix(prefix): info["size"] for path, info in found.items()}

    def delete(self, path: str) -> None:
        """Delete an object, if it is there."""
        with self._explained("write to"), suppress(FileNotFoundError):
            self._fs.rm_file(self._full(path))

    def delete_folder(self, folder: str) -> None:
        # `rm` would expand a label's brackets, or the user's own path, as a pattern.
        with self._explained("write to"), suppress(FileNotFoundError):
            if self.is_local:
                self._fs.rm(self._full(folder), recursive=True)
                return
        for path in self.sizes(folder):
            self.delete(f"{folder}/{path}")

    def move_group(self, source: str, target: str) -> None:
        """Put a zarr group in another's place, so that no reader finds a mixture of the two."""
        self.delete(f"{target}/{_ROOT}")
        self.delete_folder(target)
        with self._explained("write to"):
            if self.is_local:
                Path(self._full(source)).rename(self._full(target))
                return
            # S3 cannot rename. An array or group is visible only once its metadata is there.
            for path in sorted(self.sizes(source), key=lambda p: (p.endswith(_ROOT), -len(p))):
                self._fs.cp_file(self._full(f"{source}/{path}"), self._full(f"{target}/{path}"))
        self.delete_folder(source)

    def damage(self, path: str, fault: str) -> DamageError:
        return DamageError(
            f"{self._full(path)} {fault}. Run `sweep verify` on the store, then the sweep again."
        )

    def _full(self, path: str) -> str:
        return f"{self.url}/{path}" if path else self.url

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # botocore's errors are not OSErrors.
            raise StoreError(
                f"cannot {verb} {self}: {getattr(error, 'strerror', None) or error}. "
                "Mend that and run the same command again; finished work is kept."
            ) from error
