"""Chunks of zarr arrays, and the blocks that refer to them.

Workers write the chunks of a large array in parallel. The block that such a task stores is a small
note of where the chunks lie, with the size and checksum of each chunk. A result gets copies of the
chunks, so no block depends on a file that a user may edit.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.engine.store import codec
from sweep.engine.store.objects import CHUNKS, Store
from sweep.errors import DamageError

CHUNK_BYTES = 4 * 2**20
#: In a block's value: the fingerprint of each file that the block depends on, by path.
FILES = "__files__"

Shape = tuple[int, ...]
#: The value of a block that lists chunks; see `write`.
ChunkList = dict[str, Any]
#: Some rows of one array: the array's number, the first row, and the values. The values may be
#: smaller than the array along its other dimensions.
PlacedRows = tuple[int, int, NDArray[Any]]


def chunk_shape(shape: Sequence[int], cells: int) -> Shape:
    """A chunk of at most `cells` values that spans as many whole trailing dimensions as it can."""
    steps: list[int] = []
    for length in reversed(shape):
        steps.insert(0, max(1, min(length, cells // math.prod(steps))))
    return tuple(steps)


def fill_value(dtype: np.dtype[Any]) -> Any:
    return {"f": np.nan, "U": "", "b": False}.get(dtype.kind, 0)


def chunk_name(place: Sequence[int]) -> str:
    """The name that zarr gives to the chunk at this place in an array's grid of chunks."""
    return ".".join(map(str, ["c", *place]))


def write(
    store: Store,
    rows: Iterable[PlacedRows],
    chunks: Sequence[Shape],
    dtype: str,
    folders: Sequence[str] = (),
) -> ChunkList:
    """Store rows, which must come in order, as chunks of the given shapes.

    If each array's folder is given, the chunks are written there. Otherwise they are named by
    their digests. The list's `cells` has the path of each chunk, by the number of its array and
    its place in that array's grid.
    """
    written: ChunkList = {FILES: {}, "cells": {}, "chunks": list(chunks), "dtype": dtype}
    held: dict[Shape, NDArray[Any]] = {}

    def flush(before_row: float) -> None:
        for cell in [cell for cell in held if (cell[1] + 1) * chunks[cell[0]][0] <= before_row]:
            data = _encoded(held.pop(cell))
            path = (
                f"{folders[cell[0]]}/{chunk_name(cell[1:])}"
                if folders
                else f"{CHUNKS}/{hashlib.sha256(data).hexdigest()[:32]}"
            )
            written["cells"][cell], written[FILES][path] = path, codec.fingerprint(data)
            store.write(path, data, durable=True)

    latest = 0
    for array, first, values in rows:
        if first > latest:
            flush(latest := first)
        for cell, own, within in _overlaps(first, values.shape, chunks[array]):
            if (array, *cell) not in held:
                held[array, *cell] = np.full(chunks[array], fill_value(np.dtype(dtype)), dtype)
            np.copyto(held[array, *cell][within], values[own])
    flush(math.inf)
    return written


def refer(store: Store, path: str, rows: range, lists: Sequence[ChunkList]) -> None:
    """Replace the block at `path` by a note that its value is these rows of the listed chunks.

    Each list has `shapes`, which gives the shape of every row. A row of several arrays has a list
    of shapes.
    """
    own = [listed for listed in lists if not listed["shapes"].keys().isdisjoint(rows)]
    note = dict(own[0])
    for part in FILES, "cells", "shapes":
        note[part] = {key: value for listed in own for key, value in listed[part].items()}
    store.save(path, note | {"rows": [rows.start, rows.stop]})


def load_block(store: Store, path: str) -> tuple[Any, int]:
    """A block's value and its size in bytes. A block that refers to chunks is read from them."""
    value = store.decode(path, data := store.read(path))
    if not (references(value) and "rows" in value):
        return value, len(data)
    size = 0

    @cache
    def chunk(cell: Shape) -> NDArray[Any]:
        from numcodecs import blosc

        file = value["cells"][cell]
        raw = blosc.decompress(codec.unsealed(store.read_checked(file, value[FILES][file])))
        return np.frombuffer(raw, value["dtype"]).reshape(value["chunks"][cell[0]])

    def array(index: int, row: int, shape: Shape) -> NDArray[Any]:
        nonlocal size
        values = np.empty((1, *shape), value["dtype"])
        for cell, own, within in _overlaps(row, values.shape, value["chunks"][index]):
            values[own] = chunk((index, *cell))[within]
        values.flags.writeable = False
        size += values.nbytes
        return values[0, ...]

    def item(row: int) -> Any:
        if isinstance(shapes := value["shapes"][row], list):
            return [array(index, row, shape) for index, shape in enumerate(shapes)]
        return array(0, row, shapes)

    return list(map(item, range(*value["rows"]))), size


def references(value: Any) -> Mapping[str, list[int]]:
    """The files that a block with this stored value depends on."""
    return value.get(FILES, {}) if isinstance(value, dict) else {}


def is_sound(store: Store, path: str) -> bool:
    """Whether a block, and each file that it depends on, is as it was written."""
    with suppress(DamageError):
        return all(store.holds(*file) for file in references(store.load(path)).items())
    return False


def _overlaps(start: int, shape: Shape, chunk: Shape) -> Iterator[tuple[Any, ...]]:
    """Find the chunks that overlap values of this shape, whose first row is the row `start`.

    Yields each chunk's place in the grid, and the overlap as slices of the values and of the chunk.
    """
    spans = []
    for length, step in zip(shape, chunk, strict=True):
        edges = range(-(start % step), length, step) if length else ()
        spans.append(
            [
                (
                    (start + edge) // step,
                    slice(max(edge, 0), edge + step),
                    slice(max(-edge, 0), min(length - edge, step)),
                )
                for edge in edges
            ]
        )
        start = 0
    for meeting in product(*spans):
        yield tuple(zip(*meeting, strict=True))


def _encoded(values: NDArray[Any]) -> bytes:
    """Encode a chunk just as zarr does with the codecs of `arrays.GroupWriter`, but faster."""
    from numcodecs import Blosc, VLenUTF8

    raw = VLenUTF8().encode(values.astype(object)) if values.dtype.kind == "U" else values
    return codec.sealed(Blosc("lz4", 3, Blosc.SHUFFLE).encode(raw))
