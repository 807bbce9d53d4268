"""Large variables, and the stages by which workers write them as the chunks of zarr arrays.

Experiments describe the arrays; these stages are added to their graphs by `tasks.graph_of`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sweep.engine.graph.experiment import Labels, Mosaic, Variable
from sweep.engine.graph.stages import Keyed, Node, Nodes, Stage, content_key, stage
from sweep.engine.store import chunks, codec
from sweep.engine.store.chunks import CHUNK_BYTES, FILES, ChunkList, Piece, Shape, chunk_shape
from sweep.engine.store.objects import BLOCKS, DECODED, MAPS, Store

# Reading one block of maps decodes every chunk that it shares, so a chunk is about one block.
_MOST_RAGGED_ROWS = 64
_SECONDS_PER_BYTE = 5e-9


def block_folder(stage: Stage) -> str:
    return f"{DECODED if stage.kind == 'decoded' else BLOCKS}/{stage.name}"


def block_path(node: Node) -> str:
    return f"{block_folder(node.stage)}/{node.key}"


@dataclass(frozen=True, eq=False)
class Stack:
    """One or more arrays of equally many rows, which the values of `tiles` give in order."""

    tiles: Nodes
    shapes: Sequence[Shape]
    dtype: str
    #: The first row of each tile, and then the end. If unknown, one task writes all the chunks.
    starts: Sequence[int] | None = None
    #: If rows differ in shape and are padded: for each array, a shape that holds most of its rows.
    #: A tile is then a list of rows, and a row is an array, or a list of one for each array.
    usual: Sequence[Shape] | None = None

    @classmethod
    def of(cls, mosaic: Mosaic) -> tuple[Stack, int]:
        """The stack that holds a mosaic, and which of its arrays that is."""
        if isinstance(mosaic, Rows):
            return mosaic.stack, mosaic.array
        return cls(mosaic.tiles, [tuple(mosaic.shape)], mosaic.dtype), 0

    @property
    def key(self) -> str:
        return content_key(self.tiles.key, self.shapes, self.dtype, self.starts, self.usual)

    @cached_property
    def chunks(self) -> list[Shape]:
        cells = CHUNK_BYTES // np.dtype(self.dtype).itemsize
        if not self.usual:
            return [chunk_shape(shape, cells) for shape in self.shapes]
        each = [chunk_shape((_MOST_RAGGED_ROWS, *shape), cells) for shape in self.usual]
        return [(min(shape[0] for shape in each), *shape[1:]) for shape in each]

    def chunk_writers(self, among: Container[str] | None = None, **into: list[str]) -> Nodes:
        """Nodes that each write one row of chunks, from all the tiles or only from those `among`.

        `into` may give the `folders` of `chunks.write`.
        """
        rows, step = self.shapes[0][0], self.chunks[0][0]
        if self.starts is None:
            return Nodes([self._writer(self.tiles, None, range(rows), into)])
        found: dict[int, dict[int, Node]] = defaultdict(dict)
        for tile, (start, stop) in zip(self.tiles, pairwise(self.starts), strict=True):
            if among is None or tile.key in among:
                for first in range(start - start % step, stop, step):
                    found[first][start] = tile
        return Nodes(
            self._writer(
                Nodes(own.values()), list(own), range(first, min(first + step, rows)), into
            )
            for first, own in found.items()
        )

    def refer_blocks(self, store: Store, lists: Sequence[ChunkList]) -> None:
        """Replace each block of maps with a reference to the chunks that now hold its rows."""
        rows = {row for listed in lists for row in listed["shapes"]}
        for tile, span in zip(self.tiles, pairwise(self.starts or ()), strict=False):
            if isinstance(tile, MapBlock) and rows.issuperset(range(*span)):
                chunks.refer(store, block_path(tile), range(*span), lists)

    def _writer(
        self, tiles: Nodes, starts: list[int] | None, rows: range, into: dict[str, list[str]]
    ) -> Node:
        own = self.usual or [shape[1:] for shape in self.shapes]
        size = len(rows) * sum(map(math.prod, own)) * np.dtype(self.dtype).itemsize
        exact = None if self.usual else own[0]
        span = rows.start, rows.stop
        node = write_chunks(
            the_store(), tiles, starts, span, exact, self.chunks, self.dtype, **into
        )
        return node.costing(_SECONDS_PER_BYTE * size, disk=size, memory=4 * CHUNK_BYTES)


class Rows(Mosaic):
    """One array of a stack, as a variable of a result."""

    def __init__(self, name: str, variable: Variable, stack: Stack, array: int = 0) -> None:
        super().__init__(name, stack.tiles, stack.shapes[array], stack.dtype)
        self.variable, self.stack, self.array = variable, stack, array


@dataclass(frozen=True, eq=False)
class Maps:
    """Blocks that are kept as a zarr group, whether or not a result shows them."""

    description: str
    arrays: Sequence[Rows]
    labels: Sequence[Labels]
    #: Describes the labels.
    variables: Mapping[str, Variable]

    @property
    def stack(self) -> Stack:
        return self.arrays[0].stack

    def group(self, among: Container[str]) -> tuple[str, Node]:
        """The path of the group that holds the blocks `among`, and the node that completes it.

        Workers write the chunks straight into the group, so its maps are stored once.
        """
        needed = [tile.key in among for tile in self.stack.tiles]
        labels = [each.key for each in self.labels]
        key = content_key(self.stack.key, needed, self.description, labels)
        path = f"{MAPS}/{key}"
        folders = [f"{path}/{each.name}" for each in self.arrays]
        writers = self.stack.chunk_writers(among, folders=folders)
        node = write_maps(the_store(), writers, Keyed(self, key), path)
        return path, node.costing(0.1 + 0.005 * len(writers))


@dataclass(eq=False, slots=True)
class MapBlock(Node):
    """A stored tile of `maps`. After the maps are written to zarr, it only names their chunks."""

    maps: Maps | None = None

    @classmethod
    def of(cls, node: Node) -> MapBlock:
        return cls(**{field.name: getattr(node, field.name) for field in fields(node)})


def pieces(tile: Any, first: int, row_shape: Shape | None) -> Iterator[Piece]:
    """A tile that starts at row `first`, in pieces. With no `row_shape` its rows are ragged."""
    if row_shape is None:
        for row, item in enumerate(tile, first):
            for array, values in enumerate(item if isinstance(item, list) else [item]):
                yield Piece(array, row, values[None])
    elif (values := codec.unmasked(tile)).shape[1:] == tuple(row_shape):
        yield Piece(0, first, values)
    else:
        raise ValueError(f"a mosaic has rows of shape {row_shape}, and a tile {values.shape[1:]}")


def require_rows(found: int, declared: int) -> None:
    if found != declared:
        raise ValueError(f"a mosaic has {declared:,} rows, and its tiles hold {found:,}")


@stage(version=1, kind="inline")
def the_store() -> Store:
    """The store that the run writes to, which the worker supplies."""
    raise NotImplementedError


@stage(version=1)
def write_chunks(
    store: Store,
    tiles: Sequence[Any],
    starts: Sequence[int] | None,
    rows: tuple[int, int],
    row_shape: Shape | None,
    chunk_shapes: Sequence[Shape],
    dtype: str,
    folders: Sequence[str] = (),
) -> ChunkList:
    shapes: dict[int, Shape | list[Shape]] = {}

    def wanted() -> Iterable[Piece]:
        stop = 0
        for place, tile in enumerate(tiles):
            start = stop if starts is None else starts[place]
            first, stop = max(start, rows[0]), start + len(tile)
            own = tile[first - start : max(rows[1] - start, 0)]
            for row, item in enumerate(own if row_shape is None else (), first):
                shapes[row] = [a.shape for a in item] if isinstance(item, list) else item.shape
            yield from pieces(own, first, row_shape)
        if starts is None:
            require_rows(stop, rows[1])

    return chunks.write(store, wanted(), chunk_shapes, dtype, folders) | {"shapes": shapes}


@stage(version=1)
def write_maps(
    store: Store, loading: Sequence[ChunkList], maps: Maps, group: str
) -> dict[str, Any]:
    from sweep.engine.store.arrays import GroupWriter

    lists = list(loading)
    writer = GroupWriter(store, group, {"description": maps.description}, durable=False)
    coordinates = {
        name: (maps.variables[name].dims, values, maps.variables[name].attrs)
        for labels in maps.labels
        for name, values in labels.values.items()
    }
    computed = np.zeros(maps.stack.shapes[0][0], bool)
    computed[[row for listed in lists for row in listed["shapes"]]] = True
    note = {"long_name": "whether the sweep needed this row; the others are NaN"}
    coordinates["computed"] = maps.arrays[0].variable.dims[:1], computed, note
    writer.group("", coordinates)
    for each in maps.arrays:
        dims, attrs = each.variable.dims, each.variable.attrs
        writer.array_of_chunks(each.name, dims, each.shape, attrs, {(): lists}, each.array)
    writer.close()
    maps.stack.refer_blocks(store, lists)
    return {FILES: {f"{group}/{path}": fingerprint for path, fingerprint in writer.files.items()}}
