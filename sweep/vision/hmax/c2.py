"""HMAX's S2 and C2 layers: each patch's nearest window in an image's C1 maps.

A patch meets the window at every position of every band, the map padded with zeros:
(n - 1) // 2 before and n // 2 after. C2 is exp(-γ d²) of the least squared distance d².
"""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.c2_basis import prepare
from sweep.vision.hmax.c2_search import BATCH, Spaces, search
from sweep.vision.hmax.c2_tiles import Windows, canvas_of, project, tiles_of
from sweep.vision.hmax.gabor import Filters
from sweep.vision.hmax.layers import c1
from sweep.vision.hmax.windows import (
    Grid,
    checked_bands,
    checked_patches,
    locate,
    shapes_of,
)
from sweep.vision.simd import LANES, aligned, scratch

TILES_AT_ONCE = 512  # Bounds the memory of a search.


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
        self._orientations = patches.shape[1]
        self._basis, self._patches = prepare(patches)

    def nearest(self, bands: Sequence[FloatArray]) -> Matches:
        """The least d² of each patch to `bands` of (orientation, y, x), and where it is.

        A tie goes to the first band, then row, then column.
        """
        bands = checked_bands(bands, self._orientations)
        (best,), (where,) = self._search(bands, ((1, 0, len(bands) - 1),))
        return Matches(best, *locate(where, shapes_of(bands)))

    def regional(
        self, bands: Sequence[FloatArray], grids: Sequence[Grid] | None = None
    ) -> FloatArray:
        """The least d² in each cell of some grids, shape (patch, cell), cells in reading order.

        Each grid is (cells per side, first band, last band). The default gives 25 cells: the
        whole image, 4×4 over all bands, and 2×2 over the fine and over the coarse half of the
        bands. A cell that holds no window takes the value of the whole image.
        """
        bands = checked_bands(bands, self._orientations)
        chosen = None if grids is None else tuple((side, a, b) for side, a, b in grids)
        return self._search(bands, chosen)[0].T

    def _search(
        self, bands: list[FloatArray], grids: tuple[Grid, ...] | None
    ) -> tuple[FloatArray, IntArray]:
        """The least d² and its window's number, each (cell, patch)."""
        basis, patches = self._basis, self._patches
        canvas, (tiles, cells) = canvas_of(bands, basis), tiles_of(shapes_of(bands), grids)
        best = np.full((cells.max() + 1, len(patches.values)), np.inf, np.float32)
        where, blanks = np.full(best.shape, -1, np.intp), np.full(len(cells), sys.maxsize, np.intp)

        room, pairs = min(len(tiles), TILES_AT_ONCE), patches.codes.shape[1]
        integers = partial(scratch, dtype=np.int32)
        filled = np.empty(room, np.intp), integers(room, LANES), integers(room, pairs, LANES)
        spaces = Spaces(
            bounds=integers(room, BATCH),
            lowest=integers(len(cells), BATCH),
            limits=integers(len(best), BATCH),
            limit=integers(BATCH),
            sums=integers(BATCH, LANES),
            live=np.empty(BATCH, np.intp),
        )
        found = aligned(np.zeros((2 * pairs, LANES)))
        for start in range(0, len(tiles), room):
            windows = Windows(tiles[start : start + room], *filled)
            scale = project(basis, canvas, blanks, windows, found)
            search(basis, patches, canvas, windows, scale, cells, best, where, spaces)
        return best, where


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
