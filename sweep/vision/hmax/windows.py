"""Input checks, window positions and regions, shared by the CPU and GPU searches for C2.

There is a window at each position of C1. The windows are numbered by band, then row, then column.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from sweep.vision.arrays import BoolArray, FloatArray, IntArray

P = ParamSpec("P")
R = TypeVar("R")

_LARGEST = 1e12  # Sums of squares must fit float32.

#: The (rows, columns) of each band.
Shapes = tuple[tuple[int, ...], ...]
#: Cells per side, first band, last band.
Grid = tuple[int, int, int]


class Regions(NamedTuple):
    """Windows that share their cell in every grid form a group, which is searched once."""

    #: (window,) the group of each window.
    groups: IntArray
    #: (cell, group) whether the group is in the cell. A cell that holds no window is given every
    #: group.
    members: BoolArray

    def pool(self, least: FloatArray) -> FloatArray:
        """Reduce the least d² of each group (group, patch) to that of each cell (patch, cell)."""
        return np.column_stack([least[groups].min(axis=0) for groups in self.members])


def cached(function: Callable[P, R]) -> Callable[P, R]:
    """Cache a function of `Shapes`, keeping many results for small images and few for large."""
    small, large = lru_cache(256)(function), lru_cache(2)(function)

    @wraps(function)
    def call(shapes: Shapes, *rest: Any) -> R:
        return (small if sum(map(math.prod, shapes)) < 20_000 else large)(shapes, *rest)

    return cast("Callable[P, R]", call)


@cached
def regions(shapes: Shapes, grids: tuple[Grid, ...] | None = None) -> Regions:
    """The cells of some grids; see `Matcher.regional`."""
    last, half = len(shapes) - 1, len(shapes) // 2
    if grids is None:
        grids = (1, 0, last), (4, 0, last), (2, 0, half - 1), (2, half, last)
    elif not (grids and all(side > 0 and 0 <= a <= b <= last for side, a, b in grids)):
        raise ValueError(
            "each grid must be (cells per side, first band, last band), "
            f"with bands from 0 to {last}, not {grids}"
        )
    band, y, x = locate(np.arange(np.prod(shapes, axis=1).sum()), shapes)
    rows, columns = np.array(shapes)[band].T
    groups, cells = np.zeros_like(band), []
    for side, first, last in grids:
        cell = y * side // rows * side + x * side // columns
        cells.append(np.where((first <= band) & (band <= last), cell, side**2))
        pairs = groups * (side**2 + 1) + cells[-1]
        groups = np.cumsum(np.bincount(pairs) > 0)[pairs] - 1

    examples = np.empty(groups.max() + 1, np.intp)
    examples[groups] = np.arange(len(groups))
    members = np.vstack(
        [
            cell[examples] == np.arange(side**2)[:, None]
            for cell, (side, _, _) in zip(cells, grids, strict=True)
        ]
    )
    return Regions(groups, members | ~members.any(axis=1, keepdims=True))


def shapes_of(bands: Sequence[FloatArray]) -> Shapes:
    return tuple(band.shape[1:] for band in bands)


def locate(windows: IntArray, shapes: Shapes) -> tuple[IntArray, IntArray, IntArray]:
    """The band, y and x of numbered windows."""
    sizes, widths = np.array([(rows * columns, columns) for rows, columns in shapes]).T
    firsts = sizes.cumsum() - sizes
    band = firsts.searchsorted(windows, "right") - 1
    y, x = np.divmod(windows - firsts[band], widths[band])
    return band, y, x


def checked_patches(patches: FloatArray) -> FloatArray:
    axes = "patch", "orientation", "row", "column"
    return _finite(_real(patches, "patches", axes), "patches").astype(np.float32, copy=False)


def checked_bands(bands: Sequence[FloatArray], orientations: int) -> list[FloatArray]:
    checked = [_real(band, "each C1 band", ("orientation", "y", "x")) for band in bands]
    if not checked:
        raise ValueError("there are no C1 bands to match the patches in")
    _finite(np.concatenate(checked, axis=None), "each C1 band")
    for band in checked:
        if len(band) != orientations:
            raise ValueError(
                f"the patches were made for {orientations} orientations, but C1 has "
                f"{len(band)}; use the filters that the patches were made with"
            )
    return checked


def _real(values: FloatArray, name: str, axes: tuple[str, ...]) -> FloatArray:
    array = np.asarray(values)
    if array.ndim != len(axes) or array.size == 0 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be real numbers of shape ({', '.join(axes)}), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return array


def _finite(array: FloatArray, name: str) -> FloatArray:
    if not np.maximum(float(array.max()), -float(array.min())) < _LARGEST:
        raise ValueError(f"{name} must be finite, and less than {_LARGEST:g} in size")
    return array
