"""The compiled search for each patch's nearest window.

In an orthonormal basis, split a patch p and a window w into their first few coefficients and
the rest, their tails. By Cauchy-Schwarz, with |p|² left out as it is the same for all windows,

    (d² - |p|²) / 2  >=  |w|² / 2  -  first(p) · first(w)  -  |tail(p)| |tail(w)|.

A code holds the coefficients as 16-bit integers, divided into stages. Each stage ends with the norm
of the remaining tail, and the next stage begins with a term that cancels it. So the bound after any
stage is the dot product of the two codes up to that point.

A patch skips a tile of windows as soon as all their bounds exceed its best distance so far. Windows
that pass the last stage are measured by `_distance_sq`. Every distance comes from that function,
and the bounds allow for all rounding. The result is therefore the same as if every window were
measured, whatever the basis and the other patches.
"""

from typing import Any, NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import kernel, uncounted
from sweep.vision.hmax.c2_tiles import GROUP, Basis, Canvas, Windows, window_of
from sweep.vision.simd import (
    LANES,
    add_pair_products,
    at_most,
    first_lane,
    full,
    full_integers,
    item,
    load,
    multiply_add,
    spread,
    store,
    total,
    where_less,
)

BATCH = 256  # The codes and sums of this many patches fit in the cache together.
_UNDERFLOW = 1e-30  # More than all the squares that float32 can lose to underflow.
_NEVER = 2**31 - 1  # A bound that is above every limit.


class Patches(NamedTuple):
    values: FloatArray  # (patch, column, row × orientation), rounded up to whole vectors
    mask: FloatArray  # (lane,): 0 in the lanes of a column's last vector that are padding
    energy: FloatArray  # (patch,): |p|², float64
    error: FloatArray  # (patch,): the most that rounding a window's code can add to a bound
    codes: IntArray  # (patch, pair), negated
    firsts: IntArray  # (block, pair, lane): the first stage again, with a patch in each lane


class Spaces(NamedTuple):
    """Scratch arrays for the search of one batch of patches. All but `live` are int32."""

    bounds: IntArray  # (tile, patch): the tile's lowest bound after the first stage
    lowest: IntArray  # (group, patch): the lowest of `bounds` over the group's tiles
    limits: IntArray  # (cell, patch): the greatest bound of a window that could equal the best
    limit: IntArray  # (patch,): the greatest of `limits` over the current tile's cells
    sums: IntArray  # (patch, lane): the current tile's bounds so far
    live: IntArray  # The patches for which the current tile is not yet ruled out


@uncounted
def _distance_sq(patches: Patches, patch: int, canvas: FloatArray, start: int) -> Any:
    values, keep, length = patches.values, load(patches.mask, 0), patches.values.shape[2]
    ours, last = patch * values.shape[1] * length, length - LANES
    even = odd = full(0)
    for _ in range(values.shape[1]):
        for at in range(0, last, LANES):
            gap = load(canvas, start + at) - load(values, ours + at)
            even, odd = odd, multiply_add(gap, gap, even)
        gap = load(canvas, start + last) * keep - load(values, ours + last)
        even, odd = odd, multiply_add(gap, gap, even)
        start, ours = start + canvas.shape[1], ours + length
    return total(even + odd)


@uncounted
def _products(
    sums: Any, vectors: IntArray, at: int, depth: int, pairs: IntArray, rows: Any, step: int
) -> Any:
    """Add to four `sums` the products of `depth` vectors with the pairs that start at `rows`."""
    a, b, c, d = sums
    for k in range(depth):
        vector = load(vectors, at + k * LANES)
        a = add_pair_products(a, vector, spread(pairs, rows[0] + k * step))
        b = add_pair_products(b, vector, spread(pairs, rows[1] + k * step))
        c = add_pair_products(c, vector, spread(pairs, rows[2] + k * step))
        d = add_pair_products(d, vector, spread(pairs, rows[3] + k * step))
    return a, b, c, d


@uncounted
def _least(a: Any, b: Any) -> Any:
    return where_less(a, b, a, b)


@uncounted
def _first_bounds(firsts: IntArray, windows: Windows, tile: int, spaces: Spaces) -> None:
    """Fill in a tile's `bounds`.

    Each lane holds one patch, which makes the minimum over the tile's windows cheap.
    """
    half, codes, depth = windows.half_energy, windows.codes, firsts.shape[1]
    for block in range(len(firsts)):
        least = full_integers(_NEVER)
        for lane in range(0, LANES, 4):
            i, at = tile * LANES + lane, tile * codes.shape[1] * LANES + lane
            sums = spread(half, i), spread(half, i + 1), spread(half, i + 2), spread(half, i + 3)
            rows = at, at + 1, at + 2, at + 3
            a, b, c, d = _products(sums, firsts, block * depth * LANES, depth, codes, rows, LANES)
            least = _least(least, _least(_least(a, b), _least(c, d)))
        store(spaces.bounds, tile * BATCH + block * LANES, least)
        at = windows.tiles[tile, GROUP] * BATCH + block * LANES
        store(spaces.lowest, at, _least(load(spaces.lowest, at), least))


@uncounted
def _select(
    tile: int, group: int, cells: IntArray, count: int, is_seeding: bool, spaces: Spaces
) -> int:
    """List in `live` the patches that must be compared with a tile, and return their count.

    The seeding pass takes the patches for which this tile has the lowest bound in its group. The
    second pass takes the other patches.
    """
    bounds, lowest, limits, limit, _, live = spaces
    alive = 0
    for start in range(0, count, 64):
        chosen = 0
        for i in range(start, min(start + 64, count), LANES):
            most = load(limits, item(cells, group * cells.shape[1]) * BATCH + i)
            for k in range(1, cells.shape[1]):
                other = load(limits, item(cells, group * cells.shape[1] + k) * BATCH + i)
                most = where_less(most, other, other, most)
            store(limit, i, most)
            bound = load(bounds, tile * BATCH + i)
            seeds = at_most(bound, load(lowest, group * BATCH + i))
            chosen |= (at_most(bound, most) & (seeds if is_seeding else ~seeds)) << i - start
        while chosen:
            live[np.uintp(alive)] = start + first_lane(chosen)
            chosen, alive = chosen & chosen - 1, alive + 1
    return alive


@uncounted
def _cascade(
    ends: IntArray, ours: IntArray, windows: Windows, tile: int, alive: int, spaces: Spaces
) -> int:
    """Take the `live` patches through the stages, keep those that pass, and give their count."""
    sums, live, width, pair = spaces.sums, spaces.live, ours.shape[1], 0
    half = load(windows.half_energy, tile * LANES)
    for stage in range(min(1, len(ends) - 1), len(ends)):
        depth, at, kept = ends[stage] - pair, (tile * width + pair) * LANES, 0
        for start in range(0, alive, 64):
            # Test many patches before compacting the list, so that stores need not wait for tests.
            passed, last = 0, min(start + 64, alive) - 1
            for i in range(start, last + 1, 4):
                p, q = item(live, i), item(live, min(i + 1, last))
                r, s = item(live, min(i + 2, last)), item(live, min(i + 3, last))
                a = b = c = d = half
                if pair:
                    a, b = load(sums, p * LANES), load(sums, q * LANES)
                    c, d = load(sums, r * LANES), load(sums, s * LANES)
                rows = p * width + pair, q * width + pair, r * width + pair, s * width + pair
                more = _products((a, b, c, d), windows.codes, at, depth, ours, rows, 1)
                for j, patch in enumerate((p, q, r, s)):
                    store(sums, patch * LANES, more[j])
                    passed |= (at_most(more[j], spread(spaces.limit, patch)) != 0) << i - start + j
            passed &= (2 << last - start) - 1
            while passed:
                live[np.uintp(kept)] = item(live, start + first_lane(passed))
                passed, kept = passed & passed - 1, kept + 1
        alive, pair = kept, ends[stage]
        if not alive:
            break
    return alive


@uncounted
def _lowest_lane(sums: IntArray, patch: int, lanes: int) -> Any:
    lowest = first_lane(lanes)
    while lanes:
        lane, lanes = first_lane(lanes), lanes & lanes - 1
        lowest = lane if sums[patch, np.uintp(lane)] < sums[patch, np.uintp(lowest)] else lowest
    return lowest


@kernel
def search(
    basis: Basis,
    patches: Patches,
    canvas: Canvas,
    windows: Windows,
    scale: float,
    cells: IntArray,
    batches: IntArray,
    best: FloatArray,
    where: IntArray,
    spaces: Spaces,
) -> None:
    """Lower `best` (cell, patch) to the least d² in each cell, and note the window in `where`.

    `cells` (group, k) lists the cells of each group of windows. `scale` is from `project`.
    `batches` (batch, 2) holds each batch's first patch, which is a multiple of `LANES`, and its
    number of patches, which is at most `BATCH`. A tie goes to the earliest window.
    """
    _, lowest, limits, limit, sums, live = spaces
    tiles, searched, energy, error = windows.tiles, windows.lanes, patches.energy, patches.error
    # Any float32 sum that `_distance_sq` makes is within this factor of the true one.
    rounding = 1 + (patches.values[0].size / LANES + 16) * 2.0**-24

    def limit_of(cell: int, patch: int) -> Any:
        half = (best[cell, patch] * rounding + _UNDERFLOW - energy[patch]) / 2
        return min(max(half * scale * basis.scale + error[patch], -_NEVER), _NEVER - 1)

    for batch in range(len(batches)):
        first, count = batches[batch, 0], batches[batch, 1]
        ours, firsts = patches.codes[first:], patches.firsts[first // LANES :][: -(-count // LANES)]
        lowest[:], limits[:] = _NEVER, -_NEVER
        for cell, i in np.ndindex(len(best), count):
            limits[cell, i] = limit_of(cell, first + i)
        for tile in range(len(tiles)):
            if searched[tile]:
                _first_bounds(firsts, windows, tile, spaces)

        # In each group, search the tile with the lowest bound first, because the match found there
        # rules out most other tiles.
        for is_seeding in (True, False):
            for tile in range(len(tiles)):
                if not searched[tile]:
                    continue
                group = tiles[tile, GROUP]
                alive = _select(tile, group, cells, count, is_seeding, spaces)
                for place in range(_cascade(basis.ends, ours, windows, tile, alive, spaces)):
                    i = live[place]
                    lanes = searched[tile] & at_most(load(sums, i * LANES), spread(limit, i))
                    while lanes:
                        lane, patch = _lowest_lane(sums, i, lanes), first + i
                        number, start = window_of(canvas, tiles, tile, lane)
                        found = _distance_sq(patches, patch, canvas.values, start), number
                        limit[i] = -_NEVER
                        for k in range(cells.shape[1]):
                            cell = cells[group, k]
                            if found < (best[cell, patch], where[cell, patch]):
                                best[cell, patch], where[cell, patch] = found
                                limits[cell, i] = limit_of(cell, patch)
                            limit[i] = max(limit[i], limits[cell, i])
                        lanes &= at_most(load(sums, i * LANES), spread(limit, i)) & ~(1 << lane)
