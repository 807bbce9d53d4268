"""Weighted sums under Gaussian lobes, visiting only the pixels that matter.

A lobe is stored as one run of weights for each image row. It is cut off where the remaining weights
sum to less than float32's precision. Images are processed in tiles, with one image in each SIMD
lane. A tile is read one row at a time, so each row stays in the fastest cache while every run that
crosses it is applied.

An operator always adds its runs in the same order, and lanes never mix. A response therefore does
not depend on the other operators or images.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel
from sweep.vision.simd import LANES, Memory, index, inline, scratch, shuffle

# A fraction exp(-c) of a Gaussian's sum lies beyond the contour exp(-c). This cutoff makes that
# fraction 2⁻²⁴.
_CUTOFF = 24 * np.log(2)
_WEIGHTS_AT_ONCE = 2**21
# Five independent sums hide the latency of a multiply-add, and a row of them still fits the cache.
_TILE = 5 * LANES
# The shuffles that transpose 8×8 values, keyed by the distance between the two rows that they mix.
# Each shuffle is one AVX2 instruction.
_ZIPS = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
_EXCHANGES = {4: ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]), 2: _ZIPS, 1: _ZIPS}


class Grid(NamedTuple):
    """Where images are sampled: every `spacing` pixels, after a Gaussian `blur` of that width.

    The first pixel lies at sample `margin` of each axis. An image of ones comes out as the outer
    product of `row_cover` and `column_cover`.
    """

    row_cover: FloatArray
    column_cover: FloatArray
    spacing: float = 1.0
    blur: float = 0.0
    margin: float = 0.0

    @classmethod
    def of_pixels(cls, shape: tuple[int, int]) -> "Grid":
        return cls(np.ones(shape[0]), np.ones(shape[1]))


class Runs(NamedTuple):
    """The runs of some operators.

    `table` has a row (row, left, length, lobe) for each run, and `weights` holds the runs' weights
    end to end.

    Operator `first` + k owns lobes 2k and 2k + 1.
    """

    first: int
    table: IntArray
    weights: FloatArray


def lobe_runs(lobes: FloatArray, grid: Grid, unit_sum: bool) -> Iterator[Runs]:
    """Yield the runs of successive operators, a bounded number of weights at a time.

    `lobes` (operator, lobe, 7) holds each lobe's row, column, two widths, angle, order and scale.
    The scale is the Gaussian's peak, or with `unit_sum` its sum inside the image. A scale of 0
    leaves the lobe out. The Gaussian is then differentiated `order` times along the angle, in units
    of its width in that direction.
    """
    lobes, first = lobes.reshape(-1, lobes.shape[-1]), 0
    # Visit lobes from left to right, so that successive runs reuse cached pixels even when a whole
    # row does not fit in the cache.
    order = lobes[:, 1].argsort(kind="stable")
    while first < len(lobes):
        count, table, weights = _first_runs(lobes[first:], order - first, *grid, unit_sum)
        yield Runs(first // 2, table, weights)
        first += count


def apply_runs(parts: Iterable[tuple[FloatArray, Runs]], images: int, size: int) -> FloatArray:
    """Responses (image, operator): the sum of each part's runs on its own float32 samples.

    The samples are a stack (image, row, column), or the result of `tiled` or `resampled`.
    """
    sums = scratch(-(-images // _TILE), size, _TILE)
    sums[:] = 0
    for samples, runs in parts:
        if samples.ndim == 3:
            stack = _padded(samples)
            _apply(stack, *runs, scratch(stack.shape[2], _TILE), sums)
        else:
            _apply_tiled(samples, *runs, sums)
    return np.ascontiguousarray(sums.transpose(0, 2, 1).reshape(len(sums) * _TILE, size)[:images])


def tiled(images: Sequence[FloatArray] | FloatArray) -> FloatArray:
    """Rearrange images of one size as (tile, row, column, lane), ready for `apply_runs`."""
    height, width = images[0].shape
    tiles = scratch(-(-len(images) // _TILE), height, max(width, LANES), _TILE)
    for number, tile in enumerate(tiles):
        _turn(_padded(np.array(images[number * _TILE : (number + 1) * _TILE], np.float32)), tile)
    return tiles


def resampled(tiles: FloatArray, down: FloatArray, across: FloatArray) -> FloatArray:
    """`down @ image @ across.T` for each `tiled` image. The matrices must be banded."""
    result = scratch(len(tiles), len(down), len(across), _TILE)
    half_way = scratch(len(across), tiles.shape[1], _TILE)
    bands = [
        (matrix.astype(np.float32), (matrix != 0).argmax(axis=1), np.count_nonzero(matrix, axis=1))
        for matrix in (across, down)
    ]
    for tile, out in zip(tiles, result, strict=True):
        half_way[:] = out[:] = 0
        _resample_rows(tile, *bands[0], half_way)
        _resample_rows(half_way, *bands[1], out)
    return result


def _padded(images: FloatArray) -> FloatArray:
    if images.shape[2] < LANES:
        images = np.pad(images, ((0, 0), (0, 0), (0, LANES - images.shape[2])))
    return np.ascontiguousarray(images)


@kernel
def _first_runs(
    lobes: FloatArray,
    order: IntArray,
    row_cover: FloatArray,
    column_cover: FloatArray,
    spacing: float,
    blur: float,
    margin: float,
    unit_sum: bool,
) -> tuple[int, IntArray, FloatArray]:
    """Build the runs of as many leading lobes as fit in one part.

    Returns the number of lobes, the table of runs and the weights.
    """
    # The parameters of each Gaussian once the grid's own blur is taken out, and the rows that the
    # Gaussian spans.
    gaussians, spans = np.empty((len(lobes), 8)), np.empty((len(lobes), 2), np.int32)
    count = n_runs = n_weights = 0
    for lobe in range(len(lobes)):
        if lobe % 2 == 0 and n_weights > _WEIGHTS_AT_ONCE:
            break
        count += 1
        y, x, length, breadth, angle, _, scale = lobes[lobe]
        if scale == 0:
            continue
        along, across = (length**2 - blur**2) / spacing**2, (breadth**2 - blur**2) / spacing**2
        if not unit_sum:
            scale *= length * breadth / np.sqrt(along * across)
        sine, cosine = np.sin(angle), np.cos(angle)
        # Every row of a tilted Gaussian is a Gaussian of the same width, whose centre shifts from
        # row to row.
        row_variance = along * sine**2 + across * cosine**2
        slope = (along - across) * sine * cosine / row_variance
        col_variance = along * across / row_variance
        # The second term keeps the precision of a lobe so narrow that no pixel is near its peak.
        cutoff = _CUTOFF + 0.25 / min(along, across)
        y, x, decay = y / spacing + margin, x / spacing + margin, np.exp(-1 / col_variance)
        for i, value in enumerate((y, x, row_variance, col_variance, slope, decay, cutoff, scale)):
            gaussians[lobe, i] = value
        down, sideways = np.sqrt(2 * cutoff * row_variance), np.sqrt(2 * cutoff * col_variance)
        top, bottom = int(max(y - down, 0)), int(min(y + down + 1, len(row_cover)))
        spans[lobe, 0], spans[lobe, 1] = top, bottom
        n_runs += bottom - top
        n_weights += (bottom - top) * int(min(2 * sideways + 2, len(column_cover)))
    table, weights = np.empty((n_runs, 4), np.int32), np.empty(n_weights, np.float32)
    kept = 0
    for lobe in order:
        if 0 <= lobe < count and lobes[lobe, -1]:
            order[kept] = lobe
            kept += 1
    n_runs = _fill_runs(
        gaussians, spans, order[:kept], row_cover, column_cover, unit_sum, table, weights
    )
    table = table[:n_runs]
    _differentiate(lobes, table, weights)
    return count, table, weights


@inlined
def _fill_runs(
    lobes: FloatArray,
    spans: IntArray,
    order: IntArray,
    row_cover: FloatArray,
    column_cover: FloatArray,
    unit_sum: bool,
    table: IntArray,
    weights: FloatArray,
) -> int:
    n_runs = start = 0
    totals, width = np.zeros(len(lobes)), len(column_cover)
    for row in range(len(row_cover)):
        for lobe in order:
            if not spans[lobe, 0] <= row < spans[lobe, 1]:
                continue
            y, x, row_variance, col_variance, slope, decay, cutoff, scale = lobes[lobe]
            depth = (row - y) ** 2 / (2 * row_variance)
            if depth > cutoff:
                continue
            middle, half = x + slope * (row - y), np.sqrt(2 * (cutoff - depth) * col_variance)
            left = int(np.ceil(max(middle - half, 0)))
            length = int(min(middle + half + 1, width)) - left
            if length <= 0:
                continue
            for column, value in enumerate((row, left, length, lobe)):
                table[n_runs, column] = value
            # The ratio of neighbouring weights falls geometrically, so a run needs only two exps.
            weight = scale * np.exp(-depth - (left - middle) ** 2 / (2 * col_variance))
            ratio = np.exp((middle - left - 0.5) / col_variance)
            run, cover, total = weights[start : start + length], column_cover[left:], 0.0
            for i in range(length):
                run[i] = weight
                total += weight * cover[i]
                weight *= ratio
                ratio *= decay
            totals[lobe] += total * row_cover[row]
            n_runs += 1
            start += length
    if unit_sum:
        start = 0
        for _, _, length, lobe in table[:n_runs]:
            run, factor = weights[start : start + length], lobes[lobe, -1] / totals[lobe]
            for i in range(length):
                run[i] *= factor
            start += length
    return n_runs


@inlined
def _differentiate(lobes: FloatArray, table: IntArray, weights: FloatArray) -> None:
    """Differentiate each Gaussian, up to sign, by multiplying it by a Hermite polynomial."""
    start = 0
    for row, left, length, lobe in table:
        if lobes[lobe, 5]:
            y, x, width, _, angle, order, _ = lobes[lobe]
            per_row, per_column = np.sin(angle) / width, np.cos(angle) / width
            for i in range(length):
                u = (row - y) * per_row + (left + i - x) * per_column
                weights[start + i] *= u if order == 1 else 1 - u * u
        start += length


@inline
def _transpose(
    builder: Any, images: Memory, start: Any, stride: Any, last: Any, line: Memory, target: Any
) -> None:
    """Transpose a vector of pixels from each of `LANES` images into a vector for each pixel."""
    starts = []
    for _ in range(LANES):
        starts.append(builder.select(builder.icmp_signed("<", start, last), start, last))
        start = builder.add(start, stride)

    def square(rows: list[Any], pixel: int) -> list[Any]:
        vectors = [shuffle(builder, row, row, [*range(pixel, pixel + 8)]) for row in rows]
        for step, picks in _EXCHANGES.items():
            for low in (i for i in range(8) if not i & step):
                a, b = vectors[low], vectors[low + step]
                vectors[low], vectors[low + step] = (shuffle(builder, a, b, own) for own in picks)
        return vectors

    for pixel in 0, 8:
        halves = (square([*map(images.load, own)], pixel) for own in (starts[:8], starts[8:]))
        for place, (a, b) in enumerate(zip(*halves, strict=True), pixel):
            line.store(shuffle(builder, a, b, [*range(LANES)]), target, place * _TILE)


@inline
def _add_run(
    builder: Any,
    sums: Memory,
    target: Any,
    line: Memory,
    left: Any,
    weights: Memory,
    start: Any,
    length: Any,
) -> None:
    """Add the weighted sum of `length` pixels of `line` to one operator's `sums`."""
    slots = {lane: cgutils.alloca_once(builder, line.vector) for lane in range(0, _TILE, LANES)}
    for slot in slots.values():
        builder.store(line.constant(0), slot)
    with cgutils.for_range(builder, length) as loop:
        weight = weights.broadcast(start, loop.index)
        pixel = builder.mul(builder.add(left, loop.index), index(_TILE))
        for lane, slot in slots.items():
            product = builder.fmul(weight, line.load(pixel, lane), flags=["contract"])
            builder.store(builder.fadd(builder.load(slot), product, flags=["contract"]), slot)
    for lane, slot in slots.items():
        sums.store(builder.fadd(sums.load(target, lane), builder.load(slot)), target, lane)


@inline
def _prefetch(builder: Any, images: Memory, start: Any, length: Any) -> None:
    """Prefetch `length` pixels into the cache."""
    with cgutils.for_range_slice(builder, index(0), length, index(LANES)) as (pixel, _):
        images.prefetch(start, pixel)
    images.prefetch(start, length, -1)


@inlined
def _turn_row(images: FloatArray, first: int, row: int, line: FloatArray) -> None:
    """Copy one row of the tile of images that starts at `first`, with one image in each lane."""
    count, height, width = images.shape
    area = height * width
    for lane in range(0, _TILE, LANES):
        for block in range(0, width, LANES):
            column = min(block, width - LANES)
            pixel = row * width + column
            source, last = (first + lane) * area + pixel, (count - 1) * area + pixel
            _transpose(images, source, area, last, line, column * _TILE + lane)


@kernel
def _turn(images: FloatArray, tile: FloatArray) -> None:
    for row in range(len(tile)):
        _turn_row(images, 0, row, tile[row])


@kernel
def _resample_rows(
    tile: FloatArray, matrix: FloatArray, lefts: IntArray, lengths: IntArray, out: FloatArray
) -> None:
    """Multiply each row by `matrix`, and add it to a column of `out`."""
    for row in range(len(tile)):
        for sample in range(len(matrix)):
            left, start = row * tile.shape[1] + lefts[sample], sample * matrix.shape[1]
            target = (sample * len(tile) + row) * _TILE
            _add_run(out, target, tile, left, matrix, start + lefts[sample], lengths[sample])


@kernel
def _apply_tiled(
    tiles: FloatArray, operator: int, table: IntArray, weights: FloatArray, sums: FloatArray
) -> None:
    _, height, width, _ = tiles.shape
    for tile in range(len(tiles)):
        start = 0
        for run in range(len(table)):
            row, left, length, lobe = table[run, 0], table[run, 1], table[run, 2], table[run, 3]
            target = (tile * sums.shape[1] + operator + lobe // 2) * _TILE
            pixel = (tile * height + row) * width + left
            _add_run(sums, target, tiles, pixel, weights, start, length)
            start += length


@kernel
def _apply(
    images: FloatArray,
    operator: int,
    table: IntArray,
    weights: FloatArray,
    line: FloatArray,
    sums: FloatArray,
) -> None:
    count, height, width = images.shape
    area = height * width
    per_run = _TILE * height // max(len(table), 1) + 1
    for tile in range(len(sums)):
        first, stop = tile * _TILE, min((tile + 1) * _TILE, count)
        loaded, start, fetched = -1, 0, first
        for run in range(len(table)):
            row, left, length, lobe = table[run]
            if row != loaded:
                loaded, fetched = row, first
                _turn_row(images, first, row, line)
            # The hardware prefetcher cannot follow this many images, so prefetch the next row for a
            # few images at a time.
            for image in range(fetched, min(fetched + per_run, stop)):
                _prefetch(images, image * area + min(row + 1, height - 1) * width, width)
            fetched += per_run
            target = (tile * sums.shape[1] + operator + lobe // 2) * _TILE
            _add_run(sums, target, line, left, weights, start, length)
            start += length
