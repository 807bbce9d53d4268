"""S1 by direct correlation, with an eighth of the products.

Around a pixel, the eight pixels (±i, ±j) and (±j, ±i) make one tap. A Gabor filter is the same
when turned by 180°, so four signed sums of them, the tap's folds, carry all that it needs, and
they serve every scale. A filter is the sum of four parts, one for each fold. Filters that mirror
each other share their parts up to sign, and many parts are zero: the four default orientations
need four parts in all.

Nothing is subtracted from a running sum and no transform spreads rounding over the image, so a
response is accurate relative to its own square, however bright the rest of the image is.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel
from sweep.vision.gabor import Filters
from sweep.vision.vectors import (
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

NOISE = 1e-6  # A response below this is what rounding makes of a flat square, and is 0.
_TILE = 3  # Parts that share a pass over the folds; more would differ too much in size.
_SIGNS = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])


class Plan(NamedTuple):
    """A bank of filters, as products of parts and folds."""

    radii: IntArray  # (scale,)
    n_folds: int  # 3 if no part needs the last fold
    sources: IntArray  # (tile, tap), flat: where each weight's fold is kept
    weights: FloatArray  # (tile, tap, part), flat
    tiles: IntArray  # (tile, 2): its first source, and its least radius
    depths: IntArray  # (tile, radius): the folds that it needs for filters up to that radius
    parts: IntArray  # (scale, orientation, 4): a filter's part for each fold
    mix: FloatArray  # (scale, orientation, 5): their signs, and the weight of the square's sum


@lru_cache(16)
def _plan(filters: Filters) -> Plan:
    radii = np.array(filters.sizes_px) // 2
    i, j = np.tril_indices(radii.max() + 1)  # Ring by ring, as the kernel visits them.
    repeats = np.where(i == 0, 8, np.where((j == 0) | (j == i), 2, 1))
    mix = np.zeros((len(radii), len(filters.orientations_deg), 5), np.float32)
    split = np.zeros((*mix.shape[:2], 4, len(i)))
    for scale, radius in enumerate(radii):
        # Outside its disc a filter is constant, which the sum of the square takes care of.
        bank = filters.weights(scale)
        mix[scale, :, 4] = bank[:, 0, 0]
        bank = np.pad(bank - bank[:, :1, :1], [(0, 0), *[(radii.max() - radius,) * 2] * 2])
        places = np.array([[j, j, i, i], [i, -i, j, -j]]) + radii.max()
        split[scale] = _SIGNS @ bank[:, places[0], places[1]] / (4 * repeats)
    split[abs(split) < 1e-13] = 0

    parts = np.zeros(split.shape[:3], np.intp)
    sources: list[IntArray] = []
    tiles: list[tuple[int, int]] = []
    weights, depths = [], []
    for fold in range(4):
        # With taps in order of the least radius that needs them, each part is a prefix.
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
    flat = np.concatenate(weights, dtype=np.float32)
    return Plan(
        radii,
        3 + int(split[:, :, 3].any()),
        np.concatenate(sources),
        flat,
        np.array(tiles),
        np.array(depths),
        parts,
        mix,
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
    """S1 as (row, orientation, x), each row the maximum of the (scale, y) that `rows` sends there.

    The result is wider than the image, with zeros.
    """
    plan = _plan(filters)
    height, width = image.shape
    margin = int(plan.radii.max())
    # An odd number of cache lines keeps the rows of a square from evicting one another.
    stride = ((width + 2 * margin) // LANES + 2 | 1) * LANES
    pixels = np.zeros((height, stride), np.float32)
    # S1 ignores gain. With this one, squares neither overflow nor turn denormal, and slow.
    scaled = np.ldexp(image, 50 - np.frexp(abs(image).max())[1])
    np.copyto(pixels[:, margin : margin + width], scaled, where=abs(scaled) > 2.0**-50)

    out = np.zeros((rows.max() + 1, plan.mix.shape[1], width + LANES), np.float32)
    spaces = (
        aligned(np.zeros((plan.n_folds, (margin + 1) * (margin + 2) // 2 * LANES))),
        aligned(np.zeros((len(plan.tiles) * _TILE, LANES))),
        scratch(margin + 1, 2, LANES),
    )
    _correlate(
        plan,
        pixels,
        width,
        _blocks(width, plan.radii),
        np.arange(LANES, dtype=np.float32),
        rows,
        out,
        *spaces,
    )
    return out


def _blocks(width: int, radii: IntArray) -> IntArray:
    """Cover a row with vectors at the least cost: each one's x, and the largest radius it needs."""
    x = np.arange(-LANES, width, LANES) + np.arange(LANES)[:, None]
    room = np.minimum(x + LANES - 2, width - 1 - x).clip(0, radii.max())
    best = (room**2).sum(axis=1).argmin()
    blocks: IntArray = np.column_stack([x[best].clip(0), room[best]])[room[best] >= radii.min()]
    return blocks


@inlined
def _fold(
    pixels: FloatArray,
    centre: int,
    reach: int,
    folds: FloatArray,
    squares: FloatArray,
) -> None:
    """Fold the taps out to `reach`, and sum the pixels of each square and their squares."""
    stride, spacing = pixels.shape[1], folds.shape[1]
    total = energy = full(0)
    tap = 0
    for i in range(reach + 1):
        ring = ring_energy = full(0)
        for j in range(i + 1):
            near, far = j * stride, i * stride
            a, b = load(pixels, centre + near + i), load(pixels, centre - near - i)
            c, d = load(pixels, centre + near - i), load(pixels, centre - near + i)
            e, f = load(pixels, centre + far + j), load(pixels, centre - far - j)
            g, h = load(pixels, centre + far - j), load(pixels, centre - far + j)
            power = multiply_add(a, a, multiply_add(b, b, multiply_add(c, c, d * d)))
            power = multiply_add(
                e, e, multiply_add(f, f, multiply_add(g, g, multiply_add(h, h, power)))
            )
            a, c, e, g = a + b, c + d, e + f, g + h
            wide, tall, wide_odd, tall_odd = a + c, e + g, a - c, e - g
            store(folds, tap, wide + tall)
            store(folds, tap + spacing, wide - tall)
            store(folds, tap + 2 * spacing, wide_odd + tall_odd)
            if len(folds) > 3:
                store(folds, tap + 3 * spacing, wide_odd - tall_odd)
            share = full(0.5 if j == 0 or j == i else 1.0)
            ring = multiply_add(wide + tall, share, ring)
            ring_energy = multiply_add(power, share, ring_energy)
            tap += LANES
        share = full(1.0 if i else 0.25)
        total, energy = multiply_add(ring, share, total), multiply_add(ring_energy, share, energy)
        store(squares, 2 * i * LANES, total)
        store(squares, (2 * i + 1) * LANES, energy)


@kernel
def _correlate(
    plan: Plan,
    pixels: FloatArray,
    width: int,
    blocks: IntArray,
    lanes: FloatArray,
    rows: IntArray,
    out: FloatArray,
    folds: FloatArray,
    sums: FloatArray,
    squares: FloatArray,
) -> None:
    radii, _, sources, weights, tiles, depths, parts, mix = plan
    height, stride = pixels.shape
    _, orientations, out_stride = out.shape
    margin, least = len(squares) - 1, radii.min()
    zero = full(0)
    for y in range(least + 1, height - least):
        for x, room in blocks:
            reach = min(room, y - 1, height - 1 - y)
            _fold(pixels, y * stride + margin + x, reach, folds, squares)

            for tile in range(len(tiles)):
                if tiles[tile, 1] <= reach:
                    first = tiles[tile, 0]
                    # Even and odd taps have their own sums, so that none waits for another.
                    a = b = c = d = e = f = zero
                    for tap in range(first, first + depths[tile, reach], 2):
                        even, odd = (
                            load(folds, item(sources, tap)),
                            load(folds, item(sources, tap + 1)),
                        )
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

            for scale in range(len(radii)):
                radius = radii[scale]
                if radius > reach:
                    continue
                total = load(squares, 2 * radius * LANES)
                energy = load(squares, (2 * radius + 1) * LANES)
                gain = where_less(zero, energy, full(1) / sqrt(energy), zero)
                gain = where_less(full(radius - x), load(lanes, 0), gain, zero)
                gain = where_less(load(lanes, 0), full(width - radius - x), gain, zero)
                row = rows[scale, y] * orientations
                for orientation in range(orientations):
                    at = (scale * orientations + orientation) * 5
                    response = total * spread(mix, at + 4)
                    for fold in range(4):
                        part = load(sums, parts[scale, orientation, fold])
                        response = multiply_add(part, spread(mix, at + fold), response)
                    response = magnitude(response) * gain
                    at = (row + orientation) * out_stride + x
                    before = load(out, at)
                    store(out, at, where_less(before, response, response, before))
