"""Compute S1 by direct correlation, using symmetry to save 7/8 of the multiplications.

The eight pixels at offsets (±i, ±j) and (±j, ±i) from a centre are called a tap. An even Gabor
filter is unchanged by a turn of 180°, so it needs only four signed sums of a tap's pixels. These
sums are called the tap's folds, and every scale uses the same folds.

A filter is the sum of four parts, one for each fold. Filters that are mirror images share their
parts up to sign, and many parts are zero. The four default orientations need only four parts in
all.

Nothing is subtracted from a running sum and no transform spreads rounding over the image, so a
response is accurate relative to its own square, however bright the rest of the image is.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel
from sweep.vision.hmax.gabor import Filters
from sweep.vision.simd import (
    LANES,
    aligned,
    full,
    item,
    load,
    magnitude,
    multiply_add,
    scratch,
    spread,
    sqrt,
    store,
    where_less,
)

NOISE = 1e-6  # Smaller responses are the rounding error of a flat square, and become 0.
_TILE = 3  # This many parts share a pass over the folds. More would differ too much in size.
_SIGNS = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])


class Plan(NamedTuple):
    """A bank of filters, as products of parts and folds."""

    radii: IntArray  # (scale,)
    n_folds: int  # 3 if no part needs the last fold
    sources: IntArray  # (tile, tap), flat: where each weight's fold is kept
    weights: FloatArray  # (tile, tap, part), flat
    tiles: IntArray  # (tile, 2): its first source, and its least radius
    depths: IntArray  # (tile, radius): the folds that it needs for filters up to that radius
    parts: IntArray  # (scale, orientation, term): where each of a filter's parts is summed
    mix: FloatArray  # (scale, orientation, term): their signs
    corners: FloatArray  # (scale, orientation): the weight of the square's sum


class Spaces(NamedTuple):
    """Scratch arrays that the kernel uses for one row or one vector of pixels."""

    lines: FloatArray  # (3, radius, x): see `_fold_rows`
    folds: FloatArray  # (fold, tap × lane)
    totals: FloatArray  # (radius, lane): the sum of each square
    sums: FloatArray  # (part, lane)


@lru_cache(16)
def _plan(filters: Filters) -> Plan:
    radii = np.array(filters.sizes_px) // 2
    i, j = np.tril_indices(radii.max() + 1)  # Ring by ring, as the kernel visits them.
    repeats = np.where(i == 0, 8, np.where((j == 0) | (j == i), 2, 1))
    mix = np.zeros((len(radii), len(filters.orientations_deg), 4), np.float32)
    corners, split = np.zeros(mix.shape[:2], np.float32), np.zeros((*mix.shape, len(i)))
    for scale, radius in enumerate(radii):
        # Outside its disc a filter is constant. That constant is applied separately, to the sum of
        # the whole square.
        bank = filters.weights(scale)
        corners[scale] = bank[:, 0, 0]
        bank = np.pad(bank - bank[:, :1, :1], [(0, 0), *[(radii.max() - radius,) * 2] * 2])
        places = np.array([[j, j, i, i], [i, -i, j, -j]]) + radii.max()
        split[scale] = _SIGNS @ bank[:, places[0], places[1]] / (4 * repeats)
    split[abs(split) < 1e-13] = 0

    parts = np.zeros(split.shape[:3], np.intp)
    sources: list[IntArray] = []
    tiles: list[tuple[int, int]] = []
    weights, depths = [], []
    for fold in range(4):
        # Sort the taps by the smallest radius that needs them, so that every part uses a prefix of
        # the list.
        needed = np.where(split[:, :, fold].any(axis=1), radii[:, None], np.inf).min(axis=0)
        taps = np.argsort(needed, kind="stable")[: np.isfinite(needed).sum()]
        prefixes = needed[taps].searchsorted(np.arange(radii.max() + 1), "right")

        distinct: list[FloatArray] = []
        reach = []
        for scale in np.argsort(-radii):
            known = len(distinct)
            for orientation, part in enumerate(split[scale, :, fold][:, taps]):
                if part.any():
                    number, mix[scale, orientation, fold] = _find(part, distinct, known)
                    parts[scale, orientation, fold] = (len(tiles) * _TILE + number) * LANES
            reach += [radii[scale]] * (len(distinct) - known)
        for start in range(0, len(distinct), _TILE):
            depth = prefixes[reach[start]]
            tile = np.array(distinct[start : start + _TILE])[:, :depth]
            tiles.append((sum(map(len, sources)), reach[start : start + _TILE][-1]))
            sources.append(np.pad((fold * len(i) + taps[:depth]) * LANES, (0, depth % 2)))
            weights.append(np.pad(tile, [(0, _TILE - len(tile)), (0, depth % 2)]).T.ravel())
            depths.append(prefixes.clip(max=depth))
    terms = np.argsort(mix == 0, kind="stable")[..., : np.count_nonzero(mix, axis=2).max()]
    return Plan(
        radii,
        3 + int(split[:, :, 3].any()),
        np.concatenate(sources),
        np.concatenate(weights, dtype=np.float32),
        np.array(tiles),
        np.array(depths),
        np.take_along_axis(parts, terms, 2),
        np.take_along_axis(mix, terms, 2),
        corners,
    )


def _find(part: FloatArray, distinct: list[FloatArray], start: int) -> tuple[int, int]:
    """The place and sign of `part` in `distinct[start:]`, to which it is added if it is new."""
    for number in range(start, len(distinct)):
        for sign in (1, -1):
            if abs(part - sign * distinct[number]).max() < 1e-12:
                return number, sign
    distinct.append(part)
    return len(distinct) - 1, 1


def respond(image: FloatArray, filters: Filters, rows: IntArray) -> FloatArray:
    """Compute S1 as (row, orientation, x).

    `rows` (scale, y) assigns each row of each scale to an output row. An output row holds the
    maximum of the rows that are assigned to it.
    """
    plan = _plan(filters)
    height, width = image.shape
    radius = int(plan.radii.max())
    first, rooms = _blocks(width, plan.radii)
    # Blocks start on cache lines. A stride of an odd number of cache lines keeps the rows from
    # evicting one another.
    margin = -(-radius // LANES) * LANES
    stride = (len(rooms) + 2 * margin // LANES | 1) * LANES
    pixels = _zeros(height, stride)
    # S1 does not depend on the image's gain. At this gain, squares neither overflow nor become
    # denormal, which would be slow.
    scaled = np.ldexp(image, 50 - np.frexp(abs(image).max())[1])
    np.copyto(pixels[:, margin - first :][:, :width], scaled, where=abs(scaled) > 2.0**-50)

    out = _zeros(rows.max() + 1, plan.mix.shape[1], len(rooms) * LANES)
    spaces = Spaces(
        lines=scratch(3, radius + 1, stride),
        folds=_zeros(plan.n_folds, (radius + 1) * (radius + 2) // 2 * LANES),
        totals=scratch(radius + 1, LANES),
        sums=_zeros(len(plan.tiles) * _TILE, LANES),
    )
    x = np.arange(first, first + out.shape[2])
    clearance = aligned(np.minimum(x - 1, width - 1 - x) + 0.5)
    _correlate(plan, pixels, margin, rooms, clearance, rows, out, spaces)
    return out[..., -first : width - first]


def _zeros(*shape: int) -> FloatArray:
    array = scratch(*shape)
    array[...] = 0
    return array


def _blocks(width: int, radii: IntArray) -> tuple[int, IntArray]:
    """Choose the cheapest way to cover a row with SIMD vectors.

    Returns the x of the first vector, and the largest filter radius that each vector needs.
    """
    x = np.arange(0, width + LANES, LANES) - np.arange(LANES)[:, None]
    room = np.minimum(x + LANES - 2, width - 1 - x).clip(0, radii.max())
    best = (room**2).sum(axis=1).argmin()
    return int(x[best, 0]), room[best]


@inlined
def _fold_rows(pixels: FloatArray, y: int, reach: int, lines: FloatArray) -> None:
    """For each i, store the sum and the difference of rows y + i and y − i.

    Also store the sum of squares of all rows from y − i to y + i.
    """
    stride, spacing = pixels.shape[1], lines[0].size
    for x in range(0, stride, LANES):
        middle = load(pixels, y * stride + x)
        energy = full(0) - middle * middle  # The middle row is counted twice below.
        for i in range(reach + 1):
            below, above = load(pixels, (y + i) * stride + x), load(pixels, (y - i) * stride + x)
            energy = multiply_add(below, below, multiply_add(above, above, energy))
            store(lines, i * stride + x, below + above)
            store(lines, i * stride + x + spacing, below - above)
            store(lines, i * stride + x + 2 * spacing, energy)


@inlined
def _fold(lines: FloatArray, x: int, reach: int, folds: FloatArray, totals: FloatArray) -> None:
    """Fold the taps out to `reach`, and sum the pixels of each square."""
    stride, odd, spacing = lines.shape[2], lines[0].size, folds.shape[1]
    total = load(lines, x) * full(0.5)
    tap = 0
    for i in range(reach + 1):
        ring, first, far = full(0), tap, i * stride + x
        for j in range(i + 1):
            near = j * stride + x
            wide = load(lines, near + i) + load(lines, near - i)
            tall = load(lines, far + j) + load(lines, far - j)
            store(folds, tap, wide + tall)
            store(folds, tap + spacing, wide - tall)
            ring = ring + (wide + tall)
            wide = load(lines, odd + near + i) - load(lines, odd + near - i)
            tall = load(lines, odd + far + j) - load(lines, odd + far - j)
            store(folds, tap + 2 * spacing, wide + tall)
            if len(folds) > 3:
                store(folds, tap + 3 * spacing, wide - tall)
            tap += LANES
        # A ring's first and last taps hold each of their pixels twice.
        total = total + multiply_add(
            load(folds, first) + load(folds, tap - LANES), full(-0.5), ring
        )
        store(totals, i * LANES, total)


@inlined
def _multiply(plan: Plan, reach: int, folds: FloatArray, sums: FloatArray) -> None:
    """Each part's weighted sum of folds."""
    sources, weights, tiles = plan.sources, plan.weights, plan.tiles
    for tile in range(len(tiles)):
        if tiles[tile, 1] <= reach:
            first = tiles[tile, 0]
            # Even and odd taps have separate sums, so that no addition waits for the one before.
            a = b = c = d = e = f = full(0)
            for tap in range(first, first + plan.depths[tile, reach], 2):
                even, odd = load(folds, item(sources, tap)), load(folds, item(sources, tap + 1))
                at = tap * _TILE
                a = multiply_add(even, spread(weights, at), a)
                b = multiply_add(even, spread(weights, at + 1), b)
                c = multiply_add(even, spread(weights, at + 2), c)
                d = multiply_add(odd, spread(weights, at + 3), d)
                e = multiply_add(odd, spread(weights, at + 4), e)
                f = multiply_add(odd, spread(weights, at + 5), f)
            store(sums, tile * _TILE * LANES, a + d)
            store(sums, (tile * _TILE + 1) * LANES, b + e)
            store(sums, (tile * _TILE + 2) * LANES, c + f)


@inlined
def _gain(lines: FloatArray, x: int, radius: int) -> Any:
    """The reciprocal of each square's norm, or 0 where the norm is 0."""
    middle = (2 * lines.shape[1] + radius) * lines.shape[2] + x
    energy = load(lines, middle)
    for j in range(1, radius + 1):
        energy = energy + (load(lines, middle + j) + load(lines, middle - j))
    return where_less(full(0), energy, full(1) / sqrt(energy), full(0))


@kernel
def _correlate(
    plan: Plan,
    pixels: FloatArray,
    margin: int,
    rooms: IntArray,
    clearance: FloatArray,
    rows: IntArray,
    out: FloatArray,
    spaces: Spaces,
) -> None:
    """`clearance` is just over the largest radius that responds at each x."""
    radii, parts, mix = plan.radii, plan.parts, plan.mix
    lines, folds, totals, sums = spaces
    height, (_, orientations, out_stride), terms = len(pixels), out.shape, parts.shape[2]
    least = radii.min()
    gains = np.empty((len(radii), LANES), np.float32)
    for y in range(least + 1, height - least):
        depth = min(len(totals) - 1, y - 1, height - 1 - y)
        _fold_rows(pixels, y, depth, lines)
        for block in range(len(rooms)):
            x, reach = block * LANES, min(rooms[block], depth)
            if reach < least:
                continue
            for scale, radius in enumerate(radii):
                if radius <= reach:
                    gain = _gain(lines, margin + x, radius)
                    gain = where_less(full(radius), load(clearance, x), gain, full(0))
                    store(gains, scale * LANES, gain)
            _fold(lines, margin + x, reach, folds, totals)
            _multiply(plan, reach, folds, sums)

            for scale, radius in enumerate(radii):
                if radius > reach:
                    continue
                total, gain = load(totals, radius * LANES), load(gains, scale * LANES)
                at = item(rows, scale * height + y) * orientations * out_stride + x
                for unit in range(scale * orientations, (scale + 1) * orientations):
                    response = total * spread(plan.corners, unit)
                    for term in range(unit * terms, (unit + 1) * terms):
                        part = load(sums, item(parts, term))
                        response = multiply_add(part, spread(mix, term), response)
                    response, before = magnitude(response) * gain, load(out, at)
                    store(out, at, where_less(before, response, response, before))
                    at += out_stride
