"""Mosaics are variables too large for memory. Workers write them as the chunks of zarr arrays.

Experiments only describe the arrays. `missing_work.Graph` adds this module's stages to a sweep.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sweep.engine.graph.experiment import Labels, Mosaic, Variable
from sweep.engine.graph.stages import Keyed, Node, Nodes, content_key, stage
from sweep.engine.graph.task import block_path
from sweep.engine.store import chunks, codec
from sweep.engine.store.chunks import CHUNK_BYTES, FILES, ChunkList, PlacedRows, Shape, chunk_shape
from sweep.engine.store.objects import MAPS, Store

# Loading a block of maps decodes every chunk that holds any of its rows, so a chunk should have
# about as many rows as a block.
_MOST_RAGGED_ROWS = 64
_SECONDS_PER_BYTE = 5e-9


@dataclass(frozen=True, eq=False)
class MosaicGroup:
    """One or more mosaics with the same rows, which the same nodes give, such as C1's bands."""

    #: The name and declaration of each mosaic.
    variables: Mapping[str, Variable]
    #: Nodes whose values are consecutive rows.
    tiles: Nodes
    shapes: Sequence[Shape]
    dtype: str
    #: The first row of each tile, and then the end. If unknown, one task writes all the chunks.
    starts: Sequence[int] | None = None
    #: Given if rows differ in shape and are padded: for each mosaic, a shape that most rows fit.
    #: A tile is then a list of rows, and a row is an array, or a list of one array per mosaic.
    usual: Sequence[Shape] | None = None
    # The rest describes the zarr group that keeps the mosaics if they are not part of a result.
    description: str = ""
    labels: Sequence[Labels] = ()
    label_variables: Mapping[str, Variable] = field(default_factory=dict)

    @classmethod
    def of(cls, mosaic: Mosaic) -> tuple[MosaicGroup, int]:
        """The group that a mosaic belongs to, and the mosaic's number in that group."""
        if isinstance(mosaic, GroupedMosaic):
            return mosaic.group, mosaic.number
        return cls({}, mosaic.tiles, [tuple(mosaic.shape)], mosaic.dtype), 0

    def kept_as_maps(self) -> MosaicGroup:
        """The same group, whose stored tiles are kept as a zarr group for `sweep.maps` to read."""
        tiles = Nodes(MapBlock.of(tile) if tile.is_stored else tile for tile in self.tiles)
        maps = replace(self, tiles=tiles)
        for tile in tiles:
            if isinstance(tile, MapBlock):
                tile.maps = maps
        return maps

    @cached_property
    def mosaics(self) -> list[Mosaic]:
        """The mosaics, as parts of a result."""
        return [GroupedMosaic(name, self, number) for number, name in enumerate(self.variables)]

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
        """Nodes that each write one row of chunks. If `among` is given, only those tiles are used.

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

    def as_zarr_group(self, among: Container[str]) -> tuple[str, Node]:
        """The path of a zarr group for the tiles `among`, and the node that completes that group.

        Workers write the chunks straight into the group, so its maps are stored only once.
        """
        needed = [tile.key in among for tile in self.tiles]
        key = content_key(self.key, needed, self.description, [each.key for each in self.labels])
        path = f"{MAPS}/{key}"
        writers = self.chunk_writers(among, folders=[f"{path}/{name}" for name in self.variables])
        node = write_maps(the_store(), writers, Keyed(self, key), path)
        return path, node.costing(0.1 + 0.005 * len(writers))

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


class GroupedMosaic(Mosaic):
    """One mosaic of a `MosaicGroup`."""

    def __init__(self, name: str, group: MosaicGroup, number: int) -> None:
        super().__init__(name, group.tiles, group.shapes[number], group.dtype)
        self.group, self.number = group, number


@dataclass(eq=False, slots=True)
class MapBlock(Node):
    """A stored tile of `maps`, which are kept as a zarr group even if no result shows them.

    After the maps are written to zarr, this block stores only the names of their chunks.
    """

    maps: MosaicGroup | None = None

    @classmethod
    def of(cls, node: Node) -> MapBlock:
        return cls(**{each.name: getattr(node, each.name) for each in fields(node)})


def placed_rows(tile: Any, first: int, row_shape: Shape | None) -> Iterator[PlacedRows]:
    """The values of a tile that starts at row `first`. With no `row_shape`, its rows are ragged."""
    if row_shape is None:
        for row, item in enumerate(tile, first):
            for array, values in enumerate(item if isinstance(item, list) else [item]):
                yield array, row, values[None]
    elif (values := codec.unmasked(tile)).shape[1:] == tuple(row_shape):
        yield 0, first, values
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
    """Write the chunks that hold the range `rows` of a group of mosaics, and list those chunks."""
    shapes: dict[int, Shape | list[Shape]] = {}

    def wanted() -> Iterable[PlacedRows]:
        stop = 0
        for place, tile in enumerate(tiles):
            start = stop if starts is None else starts[place]
            first, stop = max(start, rows[0]), start + len(tile)
            own = tile[first - start : max(rows[1] - start, 0)]
            for row, item in enumerate(own if row_shape is None else (), first):
                shapes[row] = [a.shape for a in item] if isinstance(item, list) else item.shape
            yield from placed_rows(own, first, row_shape)
        if starts is None:
            require_rows(stop, rows[1])

    return chunks.write(store, wanted(), chunk_shapes, dtype, folders) | {"shapes": shapes}


@stage(version=1)
def write_maps(
    store: Store, loading: Sequence[ChunkList], maps: MosaicGroup, group: str
) -> dict[str, Any]:
    """Add the metadata and coordinates that make the workers' chunks of maps a zarr group."""
    from sweep.engine.store.arrays import GroupWriter

    lists = list(loading)
    writer = GroupWriter(store, group, {"description": maps.description}, durable=False)
    coordinates = {
        name: (maps.label_variables[name].dims, values, maps.label_variables[name].attrs)
        for labels in maps.labels
        for name, values in labels.values.items()
    }
    computed = np.zeros(maps.shapes[0][0], bool)
    computed[[row for listed in lists for row in listed["shapes"]]] = True
    note = {"long_name": "whether the sweep needed this row; the others are NaN"}
    coordinates["computed"] = next(iter(maps.variables.values())).dims[:1], computed, note
    writer.group("", coordinates)
    for number, (name, own) in enumerate(maps.variables.items()):
        writer.array_of_chunks(name, own.dims, maps.shapes[number], own.attrs, {(): lists}, number)
    writer.close()
    maps.refer_blocks(store, lists)
    return {FILES: {f"{group}/{path}": fingerprint for path, fingerprint in writer.files.items()}}
