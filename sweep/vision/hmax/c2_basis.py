"""Prepare a dictionary for the search in `c2_search`.

The choices made here affect only the speed of the search, never its result.
"""

import math
from typing import Any

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.c2_search import Patches
from sweep.vision.hmax.c2_tiles import LEAST_NORM, SIDE, TOP, Basis
from sweep.vision.simd import LANES, aligned, scratch

# The spectra of this many patches fit in the cache. The basis is also chosen from a sample of at
# most this many patches.
_AT_ONCE = 128


def lay_out(patches: FloatArray) -> FloatArray:
    """Rearrange (patch, orientation, row, column) into the layout of `Patches.values`."""
    count, orientations, rows, columns = patches.shape
    depth = rows * orientations
    padded = scratch(count, columns, depth + -depth % LANES)
    padded[..., depth:] = 0
    for orientation in range(orientations):
        padded[..., orientation:depth:orientations] = patches[:, orientation].swapaxes(1, 2)
    return padded


def prepare(padded: FloatArray, shape: tuple[int, ...], cells: int) -> tuple[Basis, Patches]:
    """Choose a basis and encode the patches in it.

    `padded` comes from `lay_out`, and `cells` is the number of cells that the search will fill.
    """
    count, (orientations, rows, columns) = len(padded), shape
    depth, spare = rows * orientations, -rows * orientations % LANES
    values = padded[..., :depth]
    energy = np.einsum("ijk,ijk->i", values, values, dtype=float)

    # On C1 maps, a spatial cosine basis rules out nearly as many windows as principal components
    # would, and it is separable.
    sample = values[:: 1 + count // _AT_ONCE]
    units = sample.reshape(-1, orientations).astype(float)
    rotation = np.linalg.eigh(units.T @ units)[1].astype(np.float32)
    down, across = _cosines(rows), _cosines(columns)
    both = np.einsum("yf,oa->yoaf", down, rotation).reshape(depth, -1)

    def spectra(some: FloatArray) -> Any:
        """Coefficients of shape (patch, horizontal function, plane × vertical function)."""
        return across.T @ (some.reshape(-1, depth) @ both).reshape(len(some), columns, -1)

    # Every window must be projected on every basis function. That cost is repaid sooner when there
    # are more patches or more cells. This number of functions was fastest on photographs.
    wanted = SIDE + 0.6 * values[0].size ** 0.8 * (count * cells) ** 0.125
    power = np.square(spectra(sample)).sum(axis=0).T
    downs, acrosses, order = _strongest(power, min(wanted, 1024))
    places = (acrosses * both.shape[1] + downs[:, None]).ravel()[order]
    used, sources = np.unique(downs // SIDE, return_inverse=True)
    planes, fours = np.divmod(used, down.shape[1] // SIDE)
    ends, slots = _stages(len(order), values[0].size)
    # A bound on the rounding error, in units of float32's precision. Each coefficient and each
    # energy is a sum of `depth` terms followed by a sum of `columns` terms, and a tail sums over
    # the coefficients. The factor 4 is there because both the patch and the window have errors, in
    # both the product and the tail.
    slack = 4 * ((math.sqrt(len(order)) + 1) * (depth + columns + 4) + len(order)) * 2.0**-24
    basis = Basis(
        rotation=rotation,
        planes=planes,
        down=down.reshape(rows, -1, SIDE).swapaxes(0, 1)[fours].copy(),
        sources=sources * SIDE + downs % SIDE,
        across=across[:, acrosses].swapaxes(0, 1).copy(),
        slots=slots[np.argsort(order)],
        ends=ends // 2,
        slack=slack,
        scale=TOP / max(math.sqrt(energy.max() * (1 + slack)), LEAST_NORM),
        error=0.51 * math.sqrt(len(order)),
    )

    codes = np.zeros((count + -count % LANES, ends[-1]), np.int16)
    for start in range(0, count, _AT_ONCE):
        some = slice(start, min(start + _AT_ONCE, count))
        found = np.zeros(codes[some].shape, np.float32)
        found[:, slots] = spectra(values[some]).reshape(len(found), -1).take(places, axis=1)
        codes[some] = -_codes(found, energy[some, None], basis)
    pairs = codes.view(np.int32)
    firsts = pairs[:, : basis.ends[0]].reshape(-1, LANES, basis.ends[0])
    return basis, Patches(
        values=padded,
        mask=aligned(np.arange(LANES) < LANES - spare),
        energy=energy,
        error=basis.error * (np.sqrt(energy) * basis.scale + basis.error) + 1,
        codes=pairs,
        firsts=aligned(firsts.swapaxes(1, 2), np.int32),
    )


def _strongest(power: FloatArray, wanted: float) -> tuple[IntArray, IntArray, IntArray]:
    """Choose the basis functions with the most `power` (vertical, horizontal).

    Returns the chosen vertical functions, four horizontal functions for each of them, and the order
    of these combinations by falling power.
    """
    fours = np.argsort(-power).reshape(len(power), -1, SIDE)
    strength = np.take_along_axis(power[:, None], fours, 2)
    best = np.argsort(-strength.sum(axis=2), axis=None)[: round(wanted / SIDE)]
    downs, which = np.unravel_index(best, fours.shape[:2])
    return downs, fours[downs, which], np.argsort(-strength[downs, which], axis=None)


def _stages(count: int, size: int) -> tuple[IntArray, IntArray]:
    """Where each stage of a code ends, and the place of each of `count` coefficients in it."""
    ends = [8 if size <= 64 else 16]
    while ends[-1] - 2 * len(ends) + 1 < count:
        ends.append(ends[-1] + min(max(ends[-1], 16), 64))
    slots = np.setdiff1d(np.arange(ends[-1]), [*ends, *np.subtract(ends, 1)])[:count]
    ends[-1] = (slots[-1] + 3) // 2 * 2
    return np.array(ends), slots


def _codes(coefficients: FloatArray, energy: FloatArray, basis: Basis) -> FloatArray:
    """Round coefficients that are already in their slots, and insert each stage's tail norm."""
    ends = 2 * basis.ends
    kept = np.add.reduceat(np.square(coefficients), [0, *ends[:-1]], axis=1).cumsum(axis=1)
    tails = np.ceil(np.sqrt((energy - kept).clip(0) + basis.slack * energy) * basis.scale)
    codes: FloatArray = np.rint(coefficients * basis.scale)
    codes[:, ends - 1], codes[:, ends[:-1]] = tails, -tails[:, :-1]
    return codes


def _cosines(length: int) -> FloatArray:
    """The orthonormal DCT-II, shape (position, frequency), with zeros up to a multiple of four."""
    waves = np.cos(np.outer(np.arange(length) + 0.5, np.arange(length)) * np.pi / length)
    waves /= np.linalg.norm(waves, axis=0)
    return np.pad(waves.astype(np.float32), [(0, 0), (0, -length % SIDE)])
