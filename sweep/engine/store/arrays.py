"""Write zarr groups with a checksum of every file, and check those files as they are read."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer
from zarr.buffer import default_buffer_prototype
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from sweep.engine.store import codec
from sweep.engine.store.chunks import (
    CHUNK_BYTES,
    FILES,
    ChunkList,
    Shape,
    chunk_name,
    chunk_shape,
    fill_value,
)
from sweep.engine.store.objects import METADATA, Store
from sweep.engine.store.records import Record, has_result, outline
from sweep.errors import DamageError, StoreError

if TYPE_CHECKING:
    import xarray as xr

#: Dimensions, values and attributes, as xarray takes them.
Labelled = tuple[tuple[str, ...], NDArray[Any], Mapping[str, Any]]


class GroupWriter:
    """Writes a tree of groups into a folder. zarr cannot open them until `close` is called."""

    def __init__(
        self, store: Store, folder: str, attrs: Mapping[str, Any], *, durable: bool
    ) -> None:
        #: The attributes that every group gets.
        self.attrs: dict[str, Any] = json.loads(json.dumps(attrs))
        self._store, self._folder, self._durable = store, folder, durable
        self._pending: dict[str, Buffer] = {}
        self._memory = MemoryStore(self._pending)
        #: The fingerprint of every file and the outline of every metadata file, by path.
        self.files: dict[str, list[int]] = {}
        self.outlines: dict[str, list[Any]] = {}

    def group(self, path: str, coordinates: Mapping[str, Labelled]) -> None:
        extra = sorted(name for name, (dims, *_) in coordinates.items() if dims != (name,))
        own = {**self.attrs, "coordinates": " ".join(extra)} if extra else self.attrs
        zarr.create_group(self._memory, path=path, attributes=own)
        for name, coordinate in coordinates.items():
            self.array(f"{path}/{name}", *coordinate)

    def array(
        self, path: str, dims: tuple[str, ...], values: NDArray[Any], attrs: Mapping[str, Any]
    ) -> None:
        chunks = chunk_shape(values.shape, CHUNK_BYTES // max(values.itemsize, 1))
        self._create(path, dims, values.shape, chunks, values.dtype, attrs)[...] = values
        for file in [file for file in self._pending if not file.endswith(METADATA)]:
            self._write(file, self._pending.pop(file).to_bytes())

    def array_of_chunks(
        self,
        path: str,
        dims: tuple[str, ...],
        shape: Shape,
        attrs: Mapping[str, Any],
        lists: Mapping[Shape, Sequence[ChunkList]],
        array: int,
    ) -> None:
        """Make a zarr array from chunks that workers have already written.

        `lists` holds the workers' lists of chunks, by their index along the sweep's axes. A list
        may cover several arrays, and `array` says which one is meant. A chunk that lies outside
        this folder is checked and copied in.
        """
        place, (first, *_) = next(iter(lists.items()))
        chunks = (1,) * len(place) + tuple(first["chunks"][array])
        self._create(path, dims, shape, chunks, np.dtype(first["dtype"]), attrs)
        for place, own in lists.items():
            for listed in own:
                for (owner, *cell), chunk in listed["cells"].items():
                    if owner == array:
                        file = f"{path}/{chunk_name([*place, *cell])}".lstrip("/")
                        self._adopt(chunk, listed[FILES][chunk], file)

    def close(self) -> None:
        found = {file: buffer.to_bytes() for file, buffer in self._pending.items()}
        # Readers list variables in the order of `files`. The files are written in reverse, so that
        # a group becomes visible only after all of its members.
        self.files |= {file: [] for file in found}
        for file, data in reversed(found.items()):
            self._write(file, data)
            self.outlines[file] = outline(data, self.attrs)

    def _create(
        self,
        path: str,
        dims: tuple[str, ...],
        shape: Shape,
        chunks: Shape,
        dtype: np.dtype[Any],
        attrs: Mapping[str, Any],
    ) -> zarr.Array[Any]:
        return zarr.create_array(
            self._memory,
            name=path,
            shape=shape,
            chunks=chunks,
            dtype=str if dtype.kind == "U" else dtype,
            fill_value=fill_value(dtype),
            dimension_names=dims,
            attributes=dict(attrs),
            compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            # Our record tells a blank chunk from a lost one, and xarray deletes blank ones anyway.
            config={"write_empty_chunks": False},
        )

    def _write(self, file: str, data: bytes) -> None:
        self._store.write(f"{self._folder}/{file}", data, durable=self._durable)
        self.files[file] = codec.fingerprint(data)

    def _adopt(self, chunk: str, fingerprint: list[int], file: str) -> None:
        if chunk != (target := f"{self._folder}/{file}"):
            data = self._store.read_checked(chunk, fingerprint)
            self._store.write(target, data, durable=self._durable)
        self.files[file] = fingerprint


def open_tree(store: Store, record: Record, chunks: Any = None) -> xr.DataTree:
    """Open a result lazily. A lost chunk raises an error, where plain zarr would read blanks."""
    import xarray as xr

    checked: Any = _Checked(store, record)
    files: Any = MemoryStore(checked, read_only=True)
    return xr.open_datatree(files, engine="zarr", consolidated=False, zarr_format=3, chunks=chunks)


class _Checked(Mapping[str, Buffer]):
    """A result's files as zarr reads them. Each file is checked against the result's record."""

    def __init__(self, store: Store, record: Record) -> None:
        self._store, self._record = store, record
        with self._unless_replaced():
            self._folder = record.locate(store)

    def __getitem__(self, path: str) -> Buffer:
        if path not in self:
            raise KeyError(path)
        with self._unless_replaced():
            try:
                data = self._record.read(self._store, self._folder, path)
            except DamageError:
                # The result may have moved from its staging folder since it was opened.
                data = self._record.read(self._store, self._record.name, path)
        return default_buffer_prototype().buffer.from_bytes(data)

    @contextmanager
    def _unless_replaced(self) -> Iterator[None]:
        """A file that differs from the record is damaged only if the record is still current."""
        try:
            yield
        except DamageError:
            store, name = self._store, self._record.name
            if not has_result(store, name):
                raise StoreError(f"{store}: {name} was deleted after it was opened.") from None
            if Record.load(store, name).staged_at != self._record.staged_at:
                raise StoreError(
                    f"{store}: a run has extended or replaced {name} since it was opened. Open it "
                    "again with `sweep.open`. To keep a result across runs, call its `.load()`."
                ) from None
            raise

    def __contains__(self, path: object) -> bool:
        return path in self._record.files

    def __iter__(self) -> Iterator[str]:
        return iter(self._record.files)

    def __len__(self) -> int:
        return len(self._record.files)
