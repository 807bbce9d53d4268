"""Group an image's windows into 4×4 tiles, and encode the windows as integers.

`c2_search` computes its lower bounds from these codes.

A tile fills one SIMD vector. Lane 4i + j holds the window that is i columns to the right of the
tile's corner and j rows below it.
"""

from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import kernel, uncounted
from sweep.vision.hmax.windows import Grid, Shapes, cached, regions, shapes_of
from sweep.vision.simd import (
    LANES,
    full,
    item,
    load,
    load_quarters,
    multiply_add,
    pack,
    spread,
    sqrt,
    store,
    where_less,
)

SIDE = 4
TOP = 32_000  # The norm of the largest code, so that sums of products fit 31 bits.
LEAST_NORM = 1e-12  # Keeps scales finite.
_RUN = 16  # This many tiles of one row share a pass of the vertical filters.

#: The columns of a table of tiles. The last two columns hold the number of the window at the tile's
#: corner, and the width of the tile's band.
GROUP, _BAND, _Y, _X, _HEIGHT, _WIDTH, _NUMBER, _STEP = range(8)


class Basis(NamedTuple):
    """A separable orthonormal basis for windows, and the layout of a window's code.

    The functions are applied in sets of four, which the axis `four` counts.
    """

    rotation: FloatArray  # (orientation, plane)
    planes: IntArray  # (four,): the plane that each of `down` filters
    down: FloatArray  # (four, row, function)
    sources: IntArray  # (four,): the function of `down` whose output each of `across` filters
    across: FloatArray  # (four, column, function)
    slots: IntArray  # (four × function,): each coefficient's place in a code
    ends: IntArray  # (stage,): where each stage ends, counted in pairs of numbers
    slack: float  # The most that float32 rounding can add to a bound, relative to its terms.
    scale: float  # The factor from a patch's coefficients to its code.
    error: float  # The most that rounding to integers can move a code.


class Canvas(NamedTuple):
    """An image's padded bands, side by side."""

    values: FloatArray  # (x, y × orientation)
    planes: FloatArray  # (plane, x, y): the orientations rotated, and then their energy
    edges: IntArray  # (band,): the x at which each band begins


class Windows(NamedTuple):
    """Some tiles, as `project` fills them in."""

    tiles: IntArray  # (tile, column)
    lanes: IntArray  # (tile,): a bit for each window that is to be searched
    half_energy: IntArray  # (tile, lane): |w|² / 2 in the units of a bound, less all errors
    codes: IntArray  # (tile, pair, lane)


@cached
def tiles_of(shapes: Shapes, grids: tuple[Grid, ...] | None) -> tuple[IntArray, IntArray]:
    """A table of tiles, and the cells of each group. No tile spans two groups of `regions`."""
    groups, members = regions(shapes, grids)
    tiles, first = [], 0
    for band, (height, width) in enumerate(shapes):
        own = groups[first : first + height * width].reshape(height, width)
        for (y, rows), (x, columns) in product(_cuts(own), _cuts(own.T)):
            tiles.append((own[y, x], band, y, x, rows, columns, first + y * width + x, width))
        first += own.size
    cells = [np.resize(np.flatnonzero(own), members.sum(axis=0).max()) for own in members.T]
    return np.array(tiles, np.intp), np.array(cells)


def _cuts(groups: IntArray) -> list[tuple[int, int]]:
    """The first row and the height of each row of tiles."""
    edges = [0, *np.flatnonzero(np.diff(groups, axis=0).any(axis=1)) + 1, len(groups)]
    return [(y, min(SIDE, b - y)) for a, b in pairwise(edges) for y in range(a, b, SIDE)]


def canvas_of(bands: list[FloatArray], basis: Basis) -> Canvas:
    flat = np.concatenate(bands, axis=None, dtype=np.float32)
    size = basis.down.shape[1], basis.across.shape[1]
    return Canvas(*_paint(flat, np.array(shapes_of(bands)), basis.rotation, *size))


@kernel
def _paint(
    bands: FloatArray, shapes: IntArray, rotation: FloatArray, rows: int, columns: int
) -> tuple[FloatArray, FloatArray, IntArray]:
    orientations, sizes = len(rotation), shapes[:, 1] + columns - 1
    edges = sizes.cumsum() - sizes
    # The kernels read up to two tiles, or a vector of values, past the last window.
    width, height = sizes.sum() + 2 * SIDE + LANES, shapes[:, 0].max() + rows + SIDE
    values = np.zeros((width, height * orientations), np.float32)
    planes = np.zeros((orientations + 1, width, height), np.float32)
    lines, first = np.zeros((orientations, height + LANES), np.float32), 0
    top = (rows - 1) // 2
    for band in range(len(shapes)):
        tall, wide = shapes[band]
        lines[:] = 0
        for column in range(wide):
            x = edges[band] + (columns - 1) // 2 + column
            for o, y in np.ndindex(orientations, tall):
                value = bands[np.uintp(first + (o * tall + y) * wide + column)]
                lines[o, y] = values[np.uintp(x), np.uintp((top + y) * orientations + o)] = value
            # Zeros written past the end of a column land on padding, or are overwritten by the next
            # column.
            for y, plane in np.ndindex(-(-tall // LANES), orientations + 1):
                total = full(0)
                for o in range(orientations):
                    line = load(lines, o * lines.shape[1] + y * LANES)
                    is_energy = plane == orientations
                    weight = line if is_energy else spread(rotation, o * orientations + plane)
                    total = multiply_add(line, weight, total)
                store(planes, (plane * width + x) * height + top + y * LANES, total)
        first += orientations * tall * wide
    return values, planes, edges


@uncounted
def window_of(canvas: Canvas, tiles: IntArray, tile: int, lane: int) -> tuple[int, int]:
    """A window's number, and where it starts among the canvas's values."""
    x, y = lane // SIDE, lane % SIDE
    left, top = canvas.edges[tiles[tile, _BAND]] + tiles[tile, _X] + x, tiles[tile, _Y] + y
    number = tiles[tile, _NUMBER] + y * tiles[tile, _STEP] + x
    return number, left * canvas.values.shape[1] + top * (len(canvas.planes) - 1)


@uncounted
def _filtered(source: FloatArray, at: int, across: int, step: int, weights: Any, four: int) -> Any:
    """Four weighted sums of tiles that lie `step` apart in `source`.

    The columns of a tile lie `across` apart.
    """
    taps = weights.shape[1]
    a = b = c = d = full(0)
    for tap in range(taps):
        tile, first = load_quarters(source, at + tap * step, across), (four * taps + tap) * SIDE
        a = multiply_add(tile, spread(weights, first), a)
        b = multiply_add(tile, spread(weights, first + 1), b)
        c = multiply_add(tile, spread(weights, first + 2), c)
        d = multiply_add(tile, spread(weights, first + 3), d)
    return a, b, c, d


@uncounted
def _run(tiles: IntArray, start: int) -> int:
    """The end of the run of adjacent tiles that begins at `start`."""
    stop = start + 1
    while stop < min(start + _RUN, len(tiles)) and tiles[stop, _X] > 0:
        stop += 1
    return stop


@uncounted
def _energies(
    canvas: Canvas, tiles: IntArray, rows: int, columns: int, sums: FloatArray, out: FloatArray
) -> None:
    planes, height = canvas.planes, canvas.planes.shape[2]
    for tile in range(len(tiles)):
        x = (len(planes) - 1) * planes.shape[1] + canvas.edges[tiles[tile, _BAND]] + tiles[tile, _X]
        for i in range(0, columns + SIDE - 1, SIDE):
            total = full(0)
            for y in range(tiles[tile, _Y], tiles[tile, _Y] + rows):
                total = total + load_quarters(planes, (x + i) * height + y, height)
            store(sums, i * SIDE, total)
        total = full(0)
        for i in range(columns):
            total = total + load(sums, i * SIDE)
        store(out, tile * LANES, total)


@uncounted
def _choose(canvas: Canvas, windows: Windows, energy: FloatArray, blanks: IntArray) -> None:
    """Choose the windows to search, and give the rest an energy of -1.

    All blank windows are at the same distance from a patch, so no bound could rule them out. A
    blank window is therefore kept only if it is the earliest so far in its group.
    """
    tiles = windows.tiles
    for tile in range(len(tiles)):
        lanes, group = 0, tiles[tile, GROUP]
        for lane in range(LANES):
            is_kept = lane // SIDE < tiles[tile, _WIDTH] and lane % SIDE < tiles[tile, _HEIGHT]
            if is_kept and energy[tile, lane] == 0:
                number, _ = window_of(canvas, tiles, tile, lane)
                is_kept, blanks[group] = number < blanks[group], min(number, blanks[group])
            if is_kept:
                lanes |= 1 << lane
            else:
                energy[tile, lane] = -1
        windows.lanes[tile] = lanes


@kernel
def project(
    basis: Basis, canvas: Canvas, blanks: IntArray, windows: Windows, found: FloatArray
) -> float:
    """Fill in `windows`, and give the scale from their coefficients to their codes.

    `blanks` holds each group's earliest blank window so far. `found` is zeros, (slot, lane).
    """
    _, planes, down, sources, across, slots, ends, slack, patch_scale, error = basis
    tiles, lanes, half_energy, codes = windows
    _, width, height = canvas.planes.shape
    energy = np.empty((len(tiles), LANES), np.float32)
    length = (_RUN * SIDE + across.shape[1] + SIDE) * SIDE
    columns = np.empty((len(down) * SIDE, length), np.float32)
    _energies(canvas, tiles, down.shape[1], across.shape[1], columns, energy)
    _choose(canvas, windows, energy, blanks)
    scale = TOP / np.sqrt(max(energy.max() * (1 + slack), LEAST_NORM**2))

    stop = 0
    while stop < len(tiles):
        start, stop = stop, _run(tiles, stop)
        if not lanes[start:stop].any():
            continue
        left = canvas.edges[tiles[start, _BAND]] + tiles[start, _X]
        for four in range(len(down)):
            at = (planes[four] * width + left) * height + tiles[start, _Y]
            for x in range(0, tiles[stop - 1, _X] - tiles[start, _X] + across.shape[1] + 3, SIDE):
                sums = _filtered(canvas.planes, at + x * height, height, 1, down, four)
                for i in range(SIDE):
                    store(columns, (four * SIDE + i) * length + x * SIDE, sums[i])

        for tile in range(start, stop):
            at = (tiles[tile, _X] - tiles[start, _X]) * SIDE
            for four in range(len(across)):
                sums = _filtered(
                    columns, item(sources, four) * length + at, SIDE, SIDE, across, four
                )
                for i in range(SIDE):
                    store(found, item(slots, four * SIDE + i) * LANES, sums[i])

            whole = load(energy, tile * LANES)
            gain = where_less(whole, full(0), full(0), full(scale))
            whole = where_less(whole, full(0), full(0), whole)
            rest, tail, pair = whole, full(0), 0
            for end in ends:
                for at in range(pair, end):
                    a, b = load(found, 2 * at * LANES), load(found, (2 * at + 1) * LANES)
                    rest = rest - multiply_add(a, a, b * b)
                    a, b = a * gain, b * gain
                    if at == pair > 0:
                        a = tail
                    if at == end - 1:
                        tail = where_less(rest, full(0), full(0), rest) + full(slack) * whole
                        b = tail = multiply_add(sqrt(tail), gain, full(0.5))
                    store(codes, (tile * codes.shape[1] + at) * LANES, pack(a, b))
                pair = end
            for lane in range(LANES):
                norm = np.sqrt(np.float64(abs(energy[tile, lane]))) * scale
                half = norm * (norm * (1 - slack) * patch_scale / scale / 2 - error) - 1
                half_energy[tile, lane] = min(half, 2**30) if energy[tile, lane] >= 0 else 2**30
    return float(scale)
