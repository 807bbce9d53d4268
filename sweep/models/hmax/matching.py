"""C2 distances, as blocks of images × shards of a dictionary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sweep import Context, ImageBlocks, Nodes, stage
from sweep.models.hmax import costs
from sweep.models.hmax.dictionaries import Dictionary, Groups
from sweep.models.hmax.filters import GpuFilters, require_torch
from sweep.models.hmax.layers import c1_blocks, c1_units
from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.gabor import Filters

if TYPE_CHECKING:
    from sweep.vision.hmax import gpu
    from sweep.vision.hmax.c2 import Matcher

#: `located` pools like `global`, and also keeps the place of each patch's best match.
Pooling = Literal["global", "regional", "located"]
#: Rows of (group, start, stop).
Spans = list[tuple[int, int, int]]

REGIONS = 25
_SHARD_PATCHES = {"global": 2500, "located": 2500, "regional": 600}


@dataclass(frozen=True)
class Curve:
    """The function that turns a patch's least squared distance into a C2 response."""

    kind: str
    gamma: float

    def __call__(self, distance_sq: FloatArray) -> FloatArray:
        if self.kind == "exp":
            return np.asarray(np.exp(-self.gamma * distance_sq))
        return np.sqrt(distance_sq) if self.kind == "distance" else distance_sq


def c2_blocks(
    context: Context,
    images: ImageBlocks,
    blocks: Sequence[Sequence[int]],
    filters: Filters,
    dictionary: Dictionary,
    pooling: Pooling,
) -> list[Nodes]:
    """For each shard of the dictionary, a node for each block. `blocks` lists each block's rows."""
    c1, units = c1_blocks(context, images, filters), context.once(c1_units, images, filters)
    maps = [images.pick(rows, c1) for rows in blocks]
    positions = [sum(units[row] for row in rows) for rows in blocks]
    is_gpu, shards = isinstance(filters, GpuFilters), []
    prepare, match = (gpu_matcher, gpu_c2) if is_gpu else (matchers, hmax_c2)
    # Shards are larger on a GPU, because the maps are copied to the GPU once for each shard.
    most = _SHARD_PATCHES[pooling] * (4 if is_gpu and pooling != "regional" else 1)
    for spans in _shards(dictionary, most):
        counts = np.array([stop - start for _, start, stop in spans])
        lengths = np.prod([dictionary.groups[group][1:] for group, _, _ in spans], axis=1)
        lengths *= len(filters.orientations_deg)
        held = 12 * int(counts @ lengths)
        prepared = prepare(dictionary.node, spans).costing(0, memory=held)
        nodes = []
        for picked, rows, windows in zip(maps, blocks, positions, strict=True):
            size = len(rows) * int(counts.sum()) * _BYTES_PER_MATCH[pooling]
            seconds = windows * _seconds_per_window(counts, lengths, pooling)
            node = match(picked, prepared, pooling)
            nodes.append(node.costing(**costs.on_device(filters, seconds, size, held + 4 * size)))
        shards.append(Nodes(nodes))
    return shards


def c2_of_all(
    context: Context,
    images: ImageBlocks,
    filters: Filters,
    dictionary: Dictionary,
    pooling: Pooling,
) -> list[Nodes]:
    """`c2_blocks` in the set's own blocks, which every sweep with this dictionary shares."""
    blocks = context.cached((images, "spans"), lambda: tuple(images.spans()))
    return context.once(c2_blocks, context, images, blocks, filters, dictionary, pooling)


@stage(version=1, kind="prepared")
def matchers(groups: Groups, spans: Spans) -> list[Matcher]:
    from sweep.vision.hmax.c2 import Matcher

    return [Matcher(patches) for patches in _patches(groups, spans)]


@stage(version=1)
def hmax_c2(
    maps: Sequence[Sequence[FloatArray]], shard: Sequence[Matcher], pooling: Pooling
) -> FloatArray:
    """Least d², (image, patch), or (image, patch × region) if regional.

    If located, (image, field, patch), whose fields are d², band, y and x.
    """
    return _hmax_c2_together([(maps, shard, pooling)])[0]


def _hmax_c2_together(calls: Sequence[Sequence[Any]]) -> list[FloatArray]:
    """Several calls of `hmax_c2`. Dictionaries that meet the same image share its projection."""
    from sweep.vision.hmax.c2 import match_all

    distinct: dict[Any, Sequence[FloatArray]] = {}
    searches = []
    for maps, shard, pooling in calls:
        for bands in maps:
            key = tuple((band.shape, sha256(band.tobytes()).digest()) for band in bands)
            searches += [(m, distinct.setdefault(key, bands), pooling == "regional") for m in shard]
    found = iter(match_all(searches))

    def row(count: int, pooling: Pooling) -> FloatArray:
        parts = islice(found, count)
        if pooling == "regional":
            return np.hstack([part.ravel() for part in parts])
        return np.hstack([part if pooling == "located" else part[0] for part in parts])

    return [
        np.array([row(len(shard), pooling) for _ in range(len(maps))], np.float32)
        for maps, shard, pooling in calls
    ]


hmax_c2.together = _hmax_c2_together


@stage(version=1, kind="prepared")
def gpu_matcher(groups: Groups, spans: Spans) -> gpu.Matcher:
    require_torch()
    from sweep.vision.hmax import gpu

    return gpu.Matcher(_patches(groups, spans))


@stage(version=1)
def gpu_c2(
    maps: Sequence[Sequence[FloatArray]], shard: gpu.Matcher, pooling: Pooling
) -> FloatArray:
    """As `hmax_c2`."""
    if pooling == "regional":
        return shard.regional(list(maps)).reshape(len(maps), -1)
    return shard.nearest(list(maps)) if pooling == "located" else shard.least(list(maps))


def _patches(groups: Groups, spans: Spans) -> list[FloatArray]:
    parts = (groups[group]["patches"][start:stop] for group, start, stop in spans)
    return [patches for patches in parts if len(patches)]


_BYTES_PER_MATCH = {"global": 4, "located": 16, "regional": 4 * REGIONS}


def _seconds_per_window(counts: Any, lengths: Any, pooling: Pooling) -> float:
    """The time to project a window and bound each patch's distance, as timed on natural images."""
    bounds = counts @ (2.5e-10 + 1.6e-12 * lengths) * (4 if pooling == "regional" else 1)
    return float(3e-10 * lengths.sum() + bounds)


def _shards(dictionary: Dictionary, most: int) -> list[Spans]:
    """Divide a dictionary into shards. A small dictionary is a single shard.

    A large dictionary is divided by patch size first, because different sizes share no work.
    """
    counts = [count for count, _, _ in dictionary.groups]
    if len(dictionary) <= most:
        return [[(group, 0, count) for group, count in enumerate(counts)]]
    return [
        [(group, start, min(start + most, count))]
        for group, count in enumerate(counts)
        for start in range(0, count, most)
    ]
