"""Preparing a dictionary for the search in `c2_search`. No choice here can change a result."""

import math

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.c2_search import Basis, Patches
from sweep.vision.vectors import LANES, aligned

PLAN = {}


def prepare(patches: FloatArray) -> tuple[Basis, Patches, IntArray]:
    """Lay out (patch, orientation, row, column) for the search, and give each patch's place."""
    count, orientations, rows, columns = patches.shape
    depth = rows * orientations
    stages, width = _stages(count, depth * columns)
    values = patches.transpose(0, 3, 2, 1).reshape(count, columns, depth)
    down, across = _leading_cosines(values, orientations, stages * width)

    flat = values.reshape(count, -1).astype(float)
    coefficients = flat @ (across[:, None] * down).reshape(flat.shape[1], -1)
    energy = np.einsum("ij,ij->i", flat, flat)
    # A window's coefficient is a sum of `depth` terms and then of `columns`; a bound sums all
    # the coefficients, and an energy sums the window one vector at a time.
    terms = math.sqrt(stages * width) * (depth + columns + 2) + stages * width + flat.shape[1] / 16
    slack = 4 * (terms + 16) * 2.0**-24
    left = energy[:, None] - np.cumsum(coefficients**2, axis=1)[:, width - 1 :: width]
    tails = np.sqrt(left.clip(0) + 2 * slack * energy[:, None])

    order = _similar_together(coefficients[:, :LANES], np.arange(count))
    slots = np.pad(order, (0, -count % LANES), "edge")
    spare = -depth % LANES
    return (
        Basis(_by_lane(down.T), _by_lane(across.T), slack),
        Patches(
            values=aligned(np.pad(values[slots], [(0, 0), (0, 0), (0, spare)])),
            mask=aligned(np.arange(LANES) < LANES - spare),
            energy=energy[slots],
            coefficients=_by_lane(-coefficients[slots]).reshape(-1, stages, width, LANES),
            tails=_by_lane(-tails[slots]),
        ),
        np.argsort(order),
    )


def _stages(count: int, size: int) -> tuple[int, int]:
    """How many stages pay for `count` patches of `size` values, and the coefficients of each."""
    return PLAN.get(size, (1 + size // 256, 16 if size < 256 else 32))


def _cosines(length: int) -> FloatArray:
    """The orthonormal DCT-II, shape (position, frequency)."""
    waves = np.cos(np.outer(np.arange(length) + 0.5, np.arange(length)) * np.pi / length)
    return np.asarray(waves / np.linalg.norm(waves, axis=0))


def _leading_cosines(
    values: FloatArray, orientations: int, count: int
) -> tuple[FloatArray, FloatArray]:
    """The factors (row × orientation, count) and (column, count) of the strongest 3-D cosines.

    On C1 maps they prune nearly as well as principal components, and they are separable.
    """
    _, columns, depth = values.shape
    down = np.kron(_cosines(depth // orientations), _cosines(orientations))
    across = _cosines(columns)
    sample = values[:: -(-len(values) // 200)]
    power = np.square(across.T @ sample @ down).sum(axis=0)
    x, y = np.unravel_index(np.argsort(-power, axis=None)[:count], power.shape)
    unused = [(0, 0), (0, count - len(x))]
    return np.pad(down[:, y], unused), np.pad(across[:, x], unused)


def _similar_together(points: FloatArray, indices: IntArray) -> IntArray:
    """`indices` in an order that makes compact blocks of `LANES`: the leaves of a PCA tree."""
    if len(indices) <= LANES:
        return indices
    centred = points[indices] - points[indices].mean(axis=0)
    axis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    indices = indices[np.argsort(centred @ axis)]
    half = math.ceil(len(indices) / (2 * LANES)) * LANES
    return np.concatenate([_similar_together(points, i) for i in (indices[:half], indices[half:])])


def _by_lane(rows: FloatArray) -> FloatArray:
    """(block × lane, n) as (block, n, lane)."""
    return aligned(rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))
