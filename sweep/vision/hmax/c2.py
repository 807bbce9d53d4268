"""HMAX's S2 and C2 layers: each patch's nearest window in an image's C1 maps.

Each patch is compared with the window at every position of every band. For a patch of side n, the
map is padded with (n - 1) // 2 zeros before and n // 2 zeros after. C2 is exp(-γ d²), where d² is
the least squared distance.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.c2_basis import lay_out, prepare
from sweep.vision.hmax.c2_search import BATCH, Patches, Spaces, search
from sweep.vision.hmax.c2_tiles import Basis, Windows, canvas_of, project, tiles_of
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

Grids = tuple[Grid, ...] | None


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

    Make one `Matcher` for a dictionary and use it for every image, from any thread. A patch's
    result is bit for bit the same, whichever other patches share the `Matcher`.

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
        self._shape, self._all = patches.shape[1:], range(len(patches))
        self._values = lay_out(patches)
        self._prepared: dict[int, tuple[Basis, Patches]] = {}

    def nearest(self, bands: Sequence[FloatArray]) -> Matches:
        """The least d² from each patch to any window of `bands`, and that window's position.

        Each band has shape (orientation, y, x).

        A tie goes to the first band, then row, then column.
        """
        return self._nearest(bands, [self._all])[0]

    def regional(
        self, bands: Sequence[FloatArray], grids: Sequence[Grid] | None = None
    ) -> FloatArray:
        """The least d² in each cell of some grids, shape (patch, cell), cells in reading order.

        Each grid is (cells per side, first band, last band). The default gives 25 cells: the
        whole image, 4×4 over all bands, and 2×2 over the fine and over the coarse half of the
        bands. A cell that holds no window takes the value of the whole image.
        """
        chosen = None if grids is None else tuple((side, a, b) for side, a, b in grids)
        return self._regional(bands, [self._all], chosen)[0]

    def _nearest(self, bands: Sequence[FloatArray], spans: list[range]) -> list[Matches]:
        bands = checked_bands(bands, self._shape[0])
        (best,), (where,) = self._search(bands, spans, ((1, 0, len(bands) - 1),))
        found = best, *locate(where, shapes_of(bands))
        return [Matches._make(field[s.start : s.stop] for field in found) for s in spans]

    def _regional(
        self, bands: Sequence[FloatArray], spans: list[range], grids: Grids = None
    ) -> list[FloatArray]:
        best, _ = self._search(checked_bands(bands, self._shape[0]), spans, grids)
        return [best[:, span.start : span.stop].T.copy() for span in spans]

    def _search(
        self, bands: list[FloatArray], spans: list[range], grids: Grids
    ) -> tuple[FloatArray, IntArray]:
        """The least d² and its window's number, both (cell, patch), for the patches in `spans`."""
        tiles, cells = tiles_of(shapes_of(bands), grids)
        if (count := int(cells.max()) + 1) not in self._prepared:
            self._prepared[count] = prepare(self._values, self._shape, count)
        basis, patches = self._prepared[count]
        canvas, best = canvas_of(bands, basis), np.full((count, len(self._all)), np.inf, np.float32)
        where, blanks = np.zeros(best.shape, np.intp), np.full(len(cells), sys.maxsize, np.intp)

        batches = np.array([(at, min(BATCH, s.stop - at)) for s in spans for at in s[::BATCH]])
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
            search(basis, patches, canvas, windows, scale, cells, batches, best, where, spaces)
        return best, where


def match_all(searches: Sequence[tuple[Matcher, Sequence[FloatArray], bool]]) -> list[Any]:
    """Run several searches, each given as (matcher, bands, whether it is regional).

    Each result is what the matcher's `regional` or `nearest` method would return.

    Matchers with the same shape of patch are joined, so that the same `bands` are projected only
    once.
    """
    found: dict[int, Any] = {}
    kinds: dict[Any, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (matcher, bands, is_regional) in enumerate(searches):
        kinds[matcher._shape, is_regional][id(bands)].append(number)
    for (_, is_regional), images in kinds.items():
        whole, spans = _join([*dict.fromkeys(searches[n][0] for n in chain(*images.values()))])
        match = whole._regional if is_regional else whole._nearest
        for numbers in images.values():
            parts = match(searches[numbers[0]][1], [spans[searches[n][0]] for n in numbers])
            found.update(zip(numbers, parts, strict=True))
    return [found[number] for number in range(len(searches))]


def _join(matchers: list[Matcher]) -> tuple[Matcher, dict[Matcher, range]]:
    """Join several matchers into one, and give the range of patches that came from each.

    Every range starts at a multiple of `LANES`.
    """
    if len(matchers) == 1:
        return matchers[0], {matchers[0]: matchers[0]._all}
    orientations, rows, columns = matchers[0]._shape
    spans, start = {}, 0
    for matcher in matchers:
        spans[matcher] = range(start, start + len(matcher._all))
        start = spans[matcher].stop + -spans[matcher].stop % LANES
    values = np.zeros((start, columns, rows * orientations), np.float32)
    for matcher, span in spans.items():
        values[span.start : span.stop] = matcher._values[..., : rows * orientations]
    return Matcher(values.reshape(-1, columns, rows, orientations).transpose(0, 3, 2, 1)), spans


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
        The filters that made the C1 maps from which the patches were cut.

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
