"""The store: a zarr group of results, with the blocks that they are made from under `_work`."""

from __future__ import annotations

import errno
import json
import math
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import fsspec

from sweep.engine.store import codec
from sweep.errors import DamageError, StoreError

FORMAT_VERSION = 2
WORK = "_work"
BLOCKS = f"{WORK}/blocks"
PACKS = f"{WORK}/packs"
#: The blocks of `decoded` stages, which last only as long as the run that wrote them.
DECODED = f"{WORK}/decoded"
CHUNKS = f"{WORK}/chunks"
MAPS = f"{WORK}/maps"
PARTIAL = f"{WORK}/partial"
STAGING = f"{WORK}/staging"
#: Replaced or removed results that were no longer as rfsweep wrote them.
KEPT = "_kept"
METADATA = "zarr.json"

_FORMAT_KEY = "rfsweep_format"
# The seal is a file whose name gives the store's format. It is empty, so it cannot be damaged or
# half written, even on a full disk.
_SEAL = "rfsweep-format-"

_RETRY_SECONDS = 0.005, 0.02, 0.05, 0.1, 0.3, 0.5
_TRANSIENT = errno.EACCES, errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.EBUSY

T = TypeVar("T")


def retrying(operation: Callable[..., T], *arguments: Any) -> T:
    """Call a file operation, and for up to a second call it again if its error may be transient.

    If a file is read while it is being replaced, Windows denies access and NFS gives ESTALE. A
    soft NFS mount gives the other errors while its server is slow.
    """
    for seconds in _RETRY_SECONDS:
        try:
            return operation(*arguments)
        except OSError as error:
            if error.errno not in _TRANSIENT:
                raise
        time.sleep(seconds)
    return operation(*arguments)


def _local_sizes(folder: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    with suppress(FileNotFoundError, NotADirectoryError), retrying(os.scandir, folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                sizes |= {f"{entry.name}/{p}": n for p, n in _local_sizes(entry.path).items()}
            else:
                with suppress(FileNotFoundError):
                    sizes[entry.name] = entry.stat().st_size
    return sizes


class FullError(StoreError):
    """The store's disk, or the user's quota, has no room."""


@dataclass(frozen=True)
class Store:
    """Reads and writes whole files by path, in a folder or on S3. Holds no credentials."""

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
            raise StoreError(f"{store}: no store is there. Check the path; `sweep run` makes one.")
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
        """Whether the store exists. Raises if its place holds something other than a store."""
        with self._explained("read"):
            if self._fs.isfile(self.url):
                raise StoreError(f"{self} is a file. Give a new or empty folder as the store.")
        # A run that creates the store seals it before adding anything else. So the files are listed
        # before the seal is looked for, or a new store could be taken for a folder of other files.
        names = set(self.names("")) - {".DS_Store"}
        with self._explained("read"):
            if WORK in names and not self._fs.ls(self._full(WORK), detail=False):
                names.remove(WORK)  # That run has only just begun, or was killed then.
        if version := self._sealed_version() or self._root_version():
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{self} has format {version}, and this rfsweep reads up to "
                    f"{FORMAT_VERSION}. Upgrade rfsweep."
                )
            return True
        if names:
            raise StoreError(
                f"{self} holds other files, such as {min(names)!r}, and is not an rfsweep store. "
                "Give a new or empty folder; nothing was changed."
            )
        return False

    def create(self) -> None:
        """Make the store, bring it to this format, or repair its root.

        Either the seal or the root's zarr.json is enough to mark the store as ours. The files of
        an earlier format stay valid as they are.
        """
        self.is_created()
        if self._sealed_version() != FORMAT_VERSION:
            with self._explained("write to"):
                if self.is_local:
                    Path(self.url, WORK).mkdir(parents=True, exist_ok=True)
            self.touch(f"{WORK}/{_SEAL}{FORMAT_VERSION}")
        found = self._root()
        attributes = found.get("attributes", {}) | {_FORMAT_KEY: FORMAT_VERSION}
        # Any consolidated metadata from xarray is dropped, since the next result would outdate it.
        root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        if root != found:
            try:
                self.write(METADATA, json.dumps(root).encode(), durable=True)
            except StoreError:
                # A run that started at the same moment may have deleted the half-written file.
                self.write(METADATA, json.dumps(root).encode(), durable=True)

    def has_sound_root(self) -> bool:
        return self._root_version() in range(1, (self._sealed_version() or FORMAT_VERSION) + 1)

    def _root_version(self) -> int | None:
        version = self._root().get("attributes", {}).get(_FORMAT_KEY)
        return version if type(version) is int else None

    def _root(self) -> dict[str, Any]:
        """The root group's metadata; nothing if it is absent or damaged."""
        with suppress(DamageError, ValueError, KeyError, TypeError):
            root: dict[str, Any] = json.loads(self.read(METADATA))
            kind = root["zarr_format"], root["node_type"], type(root["attributes"])
            if kind == (3, "group", dict):
                return root
        return {}

    def _sealed_version(self) -> int | None:
        seals = (name.removeprefix(_SEAL) for name in self.names(WORK) if name.startswith(_SEAL))
        return max((int(seal) for seal in seals if seal.isdecimal()), default=None)

    def read(self, path: str) -> bytes:
        with self._explained("read"):
            try:
                return bytes(retrying(self._fs.cat_file, self._full(path)))
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                raise self.damage(path, "is absent") from None

    def read_checked(self, path: str, fingerprint: list[int]) -> bytes:
        if codec.fingerprint(data := self.read(path)) != fingerprint:
            raise self.damage(path, "fails its checksum")
        return data

    def holds(self, path: str, fingerprint: list[int]) -> bool:
        with suppress(DamageError):
            self.read_checked(path, fingerprint)
            return True
        return False

    def write(self, path: str, data: bytes, *, durable: bool = False) -> None:
        """Write a whole file or nothing. Only a `durable` file is sure to survive a power cut."""
        with self._explained("write to"):
            if not self.is_local:
                self._fs.pipe_file(self._full(path), data)
                return
            target, partial = Path(self._full(path)), Path(self.url, PARTIAL, uuid.uuid4().hex)
            # Without `parents`, so that a store that is deleted during a run is not partly remade.
            partial.parent.mkdir(exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with retrying(lambda: partial.open("wb")) as file:
                    file.write(data)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                retrying(partial.replace, target)
            finally:
                partial.unlink(missing_ok=True)

    def touch(self, path: str) -> None:
        """Write an empty object, which takes no room."""
        with self._explained("write to"):
            if self.is_local:
                Path(self._full(path)).parent.mkdir(exist_ok=True)
                Path(self._full(path)).write_bytes(b"")
            else:
                self._fs.pipe_file(self._full(path), b"")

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
        # fsspec's local `exists` and `find` take any error to mean that a file is absent.
        with self._explained("read"), suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                return bool(retrying(os.stat, self._full(path)))
            return bool(self._fs.exists(self._full(path)))
        return False

    def names(self, folder: str) -> list[str]:
        """The names directly inside a folder, which may be absent."""
        with self._explained("read"), suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                names = retrying(os.listdir, self._full(folder))
            else:
                paths = self._fs.ls(self._full(folder), detail=False)
                # The AWS console makes a folder as a key that ends in "/", which lists as itself.
                own = self._full(folder).removeprefix("s3://") + "/"
                names = [path.rstrip("/").rpartition("/")[2] for path in paths if path != own]
            # File browsers and NFS leave hidden files, which we ignore except at the store's top.
            return sorted(name for name in names if not (folder and name.startswith(".")))
        return []

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of every object below a folder, by its path from there."""
        prefix = self._full(folder).removeprefix("s3://") + "/"
        with self._explained("read"):
            if self.is_local:
                return retrying(_local_sizes, self._full(folder))
            found = self._fs.find(self._full(folder), detail=True)
        return {
            path.removeprefix(prefix): info["size"]
            for path, info in found.items()
            if path.startswith(prefix) and not path.endswith("/")
        }

    def free_bytes(self) -> float:
        if not self.is_local:
            return math.inf
        path = Path(self.url)
        with self._explained("read"):
            return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free

    def delete(self, path: str) -> None:
        """Delete an object, if it is there."""
        with self._explained("write to"), suppress(FileNotFoundError):
            retrying(self._fs.rm_file, self._full(path))

    def delete_folder(self, folder: str) -> None:
        # fsspec's `rm` would expand a label's brackets, or the user's own path, as a pattern.
        with self._explained("write to"), suppress(FileNotFoundError):
            if self.is_local:
                shutil.rmtree(self._full(folder))
                return
            # Metadata goes first. Otherwise zarr would read the deleted chunks as blank.
            for path in sorted(self.sizes(folder), key=lambda path: not path.endswith(METADATA)):
                self.delete(f"{folder}/{path}")

    def move_group(self, source: str, target: str) -> None:
        """Replace one zarr group by another, so that no reader finds a mixture of the two."""
        if self.is_local:
            old = f"{STAGING}/{uuid.uuid4().hex}"
            with self._explained("write to"):
                Path(self._full(target)).parent.mkdir(exist_ok=True)
                with suppress(FileNotFoundError):
                    retrying(Path(self._full(target)).rename, self._full(old))
                retrying(Path(self._full(source)).rename, self._full(target))
            self.delete_folder(old)
            return
        self.delete(f"{target}/{METADATA}")
        self.delete_folder(target)
        with self._explained("write to"):
            # S3 cannot rename. An array or group is visible only once its metadata is there.
            for path in sorted(self.sizes(source), key=lambda p: (p.endswith(METADATA), -len(p))):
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
        """Turn any error of the file system or of S3 into a `StoreError` with a remedy."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:  # botocore's errors are not OSErrors.
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise FullError(
                    f"cannot write to {self}: the disk is full. Free some space (`sweep clean` "
                    "may help) and run the same command again; finished work is kept."
                ) from error
            raise StoreError(
                f"cannot {verb} {self}: {getattr(error, 'strerror', None) or error}. "
                "Fix that and run the same command again; finished work is kept."
            ) from error
