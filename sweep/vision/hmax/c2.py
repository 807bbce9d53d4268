"""HMAX's S2 and C2 layers: each patch's nearest window in an image's C1 maps.

A patch meets the window at every position of every band, the map padded with zeros:
(n - 1) // 2 before and n // 2 after. C2 is exp(-γ d²) of the least squared distance d².
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.c2_basis import prepare
from sweep.vision.hmax.c2_search import TILE, Windows, project, search
from sweep.vision.hmax.gabor import Filters
from sweep.vision.hmax.layers import c1
from sweep.vision.hmax.windows import (
    Grid,
    checked_bands,
    checked_patches,
    locate,
    regions,
    shapes_of,
)
from sweep.vision.simd import LANES, scratch

WINDOWS_PER_TILE = 8192  # Bounds the memory of a search, and keeps its sums in cache.


class Matches(NamedTuple):
    """Each patch's nearest window. Every field has shape (patch,).

    An n×n window at (y, x) has its top left corner at (y, x) - (n - 1) // 2 in the band's map.
    """

    distance_sq: FloatArray
    band: IntArray
    y: IntArray
    x: IntArray


class Matcher:
    """Finds the window of an image's C1 maps that is nearest to each patch.

    Make one for a dictionary and use it for every image, from any thread. A patch's result is
    the same to the bit whichever patches share its `Matcher`.

    Parameters
    ----------
    patches : (patch, orientation, row, column) array

    Examples
    --------
    >>> band = np.arange(12.0).reshape(1, 3, 4)
    >>> found = Matcher(np.full((1, 1, 1, 1), 6.25)).nearest([band])
    >>> found.distance_sq.item(), found.y.item(), found.x.item()
    (0.0625, 1, 2)
    """

    def __init__(self, patches: FloatArray) -> None:
        patches = checked_patches(patches)
        self._shape = patches.shape[1:]
        self._basis, self._patches, self._slots = prepare(patches)
        self._blank = np.zeros_like(self._patches.values[:1])

    def nearest(self, bands: Sequence[FloatArray]) -> Matches:
        """The least d² of each patch to `bands` of (orientation, y, x), and where it is.

        A tie goes to the first band, then row, then column.
        """
        bands = checked_bands(bands, self._shape[0])
        one_group = np.zeros(sum(band[0].size for band in bands), np.intp)
        (best,), (where,) = self._search(bands, one_group)
        return Matches(best, *locate(where, shapes_of(bands)))

    def regional(
        self, bands: Sequence[FloatArray], grids: Sequence[Grid] | None = None
    ) -> FloatArray:
        """The least d² in each cell of some grids, shape (patch, cell), cells in reading order.

        Each grid is (cells per side, first band, last band). The default gives 25 cells: the
        whole image, 4×4 over all bands, and 2×2 over the fine and over the coarse half of the
        bands. A cell that holds no window takes the value of the whole image.
        """
        bands = checked_bands(bands, self._shape[0])
        cells = regions(shapes_of(bands), None if grids is None else tuple(map(tuple, grids)))
        return cells.pool(self._search(bands, cells.groups)[0])

    def _search(self, bands: list[FloatArray], groups: IntArray) -> tuple[FloatArray, IntArray]:
        """The least d² and its window's number, each (group, patch), from each window's group."""
        n_groups = groups.max() + 1
        best = np.full((n_groups, len(self._patches.values)), np.inf, np.float32)
        where = np.full(best.shape, -1, np.intp)
        for windows in self._tiles(bands):
            ours = groups[windows.first :][: len(windows.starts)]
            # Blank windows all tie, so no bound could drop them: search only one in each group.
            wanted = windows.half_energy > 0
            (blank,) = np.nonzero(~wanted)
            wanted[blank[np.unique(ours[blank], return_index=True)[1]]] = True
            (order,) = np.nonzero(wanted)
            order = order[ours[order].argsort(kind="stable")]
            edges = ours[order].searchsorted(np.arange(n_groups + 1))
            sums = scratch(len(order) + TILE, LANES)
            search(self._patches, windows, order, edges, best, where, sums)
        return best[:, self._slots], where[:, self._slots]

    def _tiles(self, bands: list[FloatArray]) -> Iterator[Windows]:
        """All the windows in order, some whole rows of them at a time."""
        canvas, row_starts, lengths = _side_by_side(bands, *self._shape[1:])
        stages = len(self._basis.down)
        firsts = lengths.cumsum() - lengths
        tiles = firsts // WINDOWS_PER_TILE
        columns = scratch(lengths.max() + self._shape[2] + TILE, LANES)
        for tile in np.unique(tiles):
            rows = tiles == tile
            first, count, step = firsts[rows][0], lengths[rows].sum(), canvas.shape[1]
            starts = np.repeat((row_starts - firsts * step)[rows], lengths[rows])
            starts += np.arange(first, first + count) * step
            spaces = scratch(count), scratch(stages, count, LANES), scratch(stages, count)
            windows = Windows(canvas, starts, first, *spaces)
            project(self._basis, self._blank, self._patches.mask, lengths[rows], windows, columns)
            yield windows


def c2_distances(
    images: Iterable[FloatArray] | FloatArray,
    patches: Sequence[FloatArray] | FloatArray,
    filters: Filters = Filters(),
) -> FloatArray:
    """The least squared distance d² from each patch to any window of each image's C1 maps.

    HMAX's C2 response is exp(-γ d²).

    Parameters
    ----------
    images : iterable of (y, x) arrays
        Grey levels. The images may differ in shape, and are not resized.
    patches : (patch, orientation, row, column) array, or a list with one for each size
    filters : Filters
        Those that the patches were cut with.

    Returns
    -------
    (image, patch) float32 array

    References
    ----------
    Serre, Wolf & Poggio (2004). A new biologically motivated framework for robust object
    recognition. MIT AI Memo 2004-026.

    Examples
    --------
    A patch lies at distance 0 from the image that it was cut from.

    >>> images = np.random.default_rng(0).random((2, 48, 48))
    >>> patch = c1(images[0])[1][:, 2:6, 2:6]
    >>> (c2_distances(images, patch[None]) == 0).tolist()
    [[True], [False]]
    """
    groups = [patches] if isinstance(patches, np.ndarray) else patches
    matchers = [Matcher(group) for group in groups]
    if not matchers:
        raise ValueError("there are no patches to match")
    found = [
        np.concatenate([matcher.nearest(bands).distance_sq for matcher in matchers])
        for bands in (c1(image, filters) for image in images)
    ]
    return np.array(found, np.float32).reshape(-1, sum(map(len, groups)))


def _side_by_side(
    bands: list[FloatArray], rows: int, columns: int
) -> tuple[FloatArray, IntArray, IntArray]:
    """The padded bands as (x, y × orientation), and each row of windows' start and length."""
    orientations = len(bands[0])
    heights, widths = np.array([band.shape[1:] for band in bands]).T
    edges = np.cumsum([0, *(widths + columns - 1)])
    # The kernels read up to a tile of columns, or a vector of values, past the last window.
    spare = TILE + LANES // orientations
    canvas = np.zeros((edges[-1] + spare, heights.max() + rows - 1, orientations), np.float32)
    starts = []
    for band, edge in zip(bands, edges, strict=False):
        inside = canvas[edge + (columns - 1) // 2 :, (rows - 1) // 2 :]
        inside[: band.shape[2], : band.shape[1]] = band.T
        starts.append((edge * canvas.shape[1] + np.arange(band.shape[1])) * orientations)
    return canvas.reshape(len(canvas), -1), np.concatenate(starts), widths.repeat(heights)
