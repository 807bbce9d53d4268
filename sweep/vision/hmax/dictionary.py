"""Dictionaries of patches, cut at random places from C1 maps (Serre, Wolf & Poggio 2004)."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray


def draw_origins(
    shapes: Sequence[Sequence[tuple[int, int]]],
    rng: np.random.Generator,
    *,
    count: int,
    size: int,
    bands: Sequence[int] = (1,),
) -> IntArray:
    """Where to cut `count` square patches: rows of (image, band, top, left).

    `shapes[image][band]` is a map's (rows, columns), and `bands` count from 0. Each patch comes
    from a map that is drawn uniformly from the maps of `bands` that are large enough. If none is
    large enough, the map is drawn from the images' finest bands. A smaller `count` gives the first
    rows of a larger one.
    """
    if count < 0 or size < 1:
        raise ValueError(f"cannot draw {count} patches of size {size}; both must be positive")
    if len(shapes) == 0:
        raise ValueError("there are no images to cut patches from")
    n_bands = len(shapes[0])
    if len(bands) == 0 or not all(0 <= band < n_bands for band in bands):
        raise ValueError(f"bands must be one or more of 0 to {n_bands - 1}, not {list(bands)}")

    def fitting(among: Sequence[int]) -> list[tuple[int, int, int, int]]:
        maps = ((image, band, *own[band]) for image, own in enumerate(shapes) for band in among)
        return [each for each in maps if min(each[2:]) >= size]

    if not (maps := fitting(sorted(set(bands))) or fitting([0])):
        raise ValueError(
            f"a {size}×{size} patch fits in no image's C1 map: the most that fits is "
            f"{max(min(own[0]) for own in shapes)}; use smaller patches or larger images"
        )
    draws = rng.random((count, 3))
    origins: IntArray = np.array(maps)[(draws[:, 0] * len(maps)).astype(int)]
    origins[:, 2:] = draws[:, 1:] * (origins[:, 2:] - size + 1)
    return origins


def cut_patches(maps: Sequence[Sequence[FloatArray]], origins: IntArray, size: int) -> FloatArray:
    """The patches at `origins`, shape (patch, orientation, size, size), float32.

    `maps[image][band]` is (orientation, y, x). Each image that is needed is read once, in order,
    so `maps` may load them on demand.
    """
    patches, rows = {}, origins.tolist()
    for image, indices in groupby(
        sorted(range(len(rows)), key=rows.__getitem__), lambda i: rows[i][0]
    ):
        bands = maps[image]
        for index in indices:
            _, band, top, left = rows[index]
            patch = bands[band][:, top : top + size, left : left + size]
            if min(rows[index]) < 0 or patch.shape[1:] != (size, size):
                raise ValueError(
                    f"a {size}×{size} patch at ({top}, {left}) is outside band {band} of "
                    f"image {image}; draw the origins from these maps' shapes"
                )
            patches[index] = np.array(patch, np.float32)
    if not patches:
        return np.empty((0, len(maps[0][0]), size, size), np.float32)
    return np.array([patches[index] for index in range(len(rows))])


def sample_patches(
    maps: Sequence[Sequence[FloatArray]],
    rng: np.random.Generator,
    *,
    count: int,
    size: int,
    bands: Sequence[int] = (1,),
) -> tuple[FloatArray, IntArray]:
    """Cut square patches from C1 maps at random positions.

    Parameters
    ----------
    maps : sequence
        What `c1` gives for each image.
    rng : numpy.random.Generator
    count, size : int
        How many patches, and their side in C1 units.
    bands : sequence of int
        The bands to cut from, counted from 0. If a patch fits none, it comes from band 0.

    Returns
    -------
    patches : (patch, orientation, size, size) float32 array
    origins : (patch, 4) array
        Each patch's image, band, top row and left column.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> maps = [sweep.vision.c1(rng.random((48, 48)))]
    >>> patches, origins = sample_patches(maps, rng, count=5, size=4)
    >>> patches.shape, origins.shape
    ((5, 4, 4, 4), (5, 4))
    """
    shapes = [[(band.shape[1], band.shape[2]) for band in image] for image in maps]
    origins = draw_origins(shapes, rng, count=count, size=size, bands=bands)
    return cut_patches(maps, origins, size), origins
