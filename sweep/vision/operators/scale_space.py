"""Images blurred and sampled ahead of time, so that a lobe of any width takes few samples.

A Gaussian of variance σ² is the convolution of a Gaussian of variance b² with a Gaussian of
variance σ² − b². The first of these is applied to the images once. The second is then a sum over
samples that lie h apart. By Poisson's summation formula, this sampling changes each pixel's weight
by a fraction of at most 4 exp(−2π² s² / h²), where s² = b² (σ² − b²) / σ². With b = 1.61 h and σ ≥
2 h, that fraction is 2⁻²⁴, the precision of float32.

Each lobe uses the coarsest grid that its own width allows, so no other lobe affects its result.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import kernel
from sweep.vision.operators.lobes import Grid, resampled, tiled

# In units of a grid's spacing. The margin holds all that the blur spreads beyond the image.
_BLUR, _NARROWEST, _MARGIN = 1.61, 2, 9


class ScaleSpace:
    """Images of one size, made ready for many calls of `bank_responses`.

    It keeps a copy of the images, and makes blurred and coarser copies as lobes need them.

    Parameters
    ----------
    images : (image, y, x) array, or a sequence of (y, x) arrays
    """

    def __init__(self, images: Sequence[FloatArray] | FloatArray) -> None:
        if not len(images) or np.ndim(images[0]) != 2 or not np.size(images[0]):
            raise ValueError("expected a stack of images (image, y, x)")
        height, width = images[0].shape
        self.shape: tuple[int, int, int] = len(images), height, width
        # Level k has a spacing of √2 to the power k, and level 0 is the pixels themselves.
        self._levels = {0: (tiled(images), Grid.of_pixels(self.shape[1:]))}

    def divide(self, lobes: FloatArray) -> list[tuple[FloatArray, Grid, FloatArray]]:
        """For each level that serves some of `lobes`: its samples, its grid and those lobes."""
        levels = _levels(lobes)
        shares = []
        for level in sorted(used := set(levels.ravel().tolist())):
            own = lobes * (levels == level)[..., None] if len(used) > 1 else lobes
            shares.append((*self._level(level), own))
        return shares

    def magnitudes(self) -> "ScaleSpace":
        """The `ScaleSpace` of the images' absolute values."""
        return self._unsigned or self

    @cached_property
    def _unsigned(self) -> "ScaleSpace | None":
        tiles, (count, _, width) = self._levels[0][0], self.shape
        if tiles.min() >= 0:
            return None
        return ScaleSpace(abs(np.concatenate(tiles.transpose(0, 3, 1, 2))[:count, :, :width]))

    def _level(self, level: int) -> tuple[FloatArray, Grid]:
        if level not in self._levels:
            spacing = 2 ** (level / 2)
            down, across = (_blur_matrix(length, spacing) for length in self.shape[1:])
            grid = Grid(down.sum(1), across.sum(1), spacing, _BLUR * spacing, float(_MARGIN))
            self._levels[level] = resampled(self._levels[0][0], down, across), grid
        return self._levels[level]


@kernel
def _levels(lobes: FloatArray) -> IntArray:
    levels = np.empty(lobes.shape[:2], np.int64)
    for k in range(len(lobes)):
        for lobe in range(2):
            _, _, length, breadth, _, order, _ = lobes[k, lobe]
            # Derivative lobes use the original pixels. Some comparisons need the absolute values of
            # the weights, and a blur would change those.
            ratio = 1.0 if order else max(min(length, breadth) / _NARROWEST, 1.0)
            levels[k, lobe] = 2 * np.log2(ratio)
    return levels


def _blur_matrix(length: int, spacing: float) -> FloatArray:
    """The weight of each pixel of a line in each sample, (sample, pixel)."""
    samples = np.arange(-_MARGIN, (length - 1) / spacing + _MARGIN + 0.5)
    gaps = samples[:, None] - np.arange(length) / spacing
    density = np.exp(-((gaps / _BLUR) ** 2) / 2) / (np.sqrt(2 * np.pi) * _BLUR * spacing)
    return np.where(abs(gaps) <= _MARGIN + 0.5, density, 0)
