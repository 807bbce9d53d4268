"""Resize images to a common height."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sweep.errors import DataError
from sweep.images.limits import MAX_RESIZED_PIXELS
from sweep.images.pixels import Levels


def resized_shape(size: tuple[int, int], height: int, width: int | None = None) -> tuple[int, int]:
    """The (height, width) that `resize` gives to an image of this (height, width)."""
    rows, columns = size
    if width is None:
        width = max(1, round(columns * height / rows))
    if min(height, width) < 1:
        raise DataError(f"cannot resize to {height}×{width}. Give 1 pixel or more.")
    if (height, width) != size and height * width > MAX_RESIZED_PIXELS:
        raise DataError(
            f"an image of {rows}×{columns} pixels would become {height}×{width}, past the limit "
            f"of {MAX_RESIZED_PIXELS:,} pixels. Crop it, or choose a smaller height."
        )
    return height, width


def resize(image: ArrayLike, height: int, width: int | None = None) -> Levels:
    """Resize an image with antialiased bicubic interpolation. Levels are not rounded.

    Parameters
    ----------
    image : (y, x) or (y, x, 3) array
        Levels from 0 to 255, as `decode` gives them.
    height : int
        In pixels.
    width : int, optional
        Stretch to this width. By default the aspect is kept.

    Returns
    -------
    float32 array, clipped to 0-255

    Examples
    --------
    >>> resize(np.zeros((48, 64, 3)), 24).shape
    (24, 32, 3)
    """
    pixels = np.asarray(image, np.float32)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or not pixels.size:
        raise DataError(f"expected a (y, x) or (y, x, 3) image, not one of shape {pixels.shape}.")
    rows, columns = resized_shape((pixels.shape[0], pixels.shape[1]), height, width)
    if pixels.shape[:2] == (rows, columns):
        return pixels
    if pixels.ndim == 3:
        return np.dstack([resize(plane, rows, columns) for plane in pixels.transpose(2, 0, 1)])
    resized = Image.fromarray(pixels).resize((columns, rows), Image.Resampling.BICUBIC)
    # The cubic overshoots at sharp edges.
    return np.asarray(resized, np.float32).clip(0, 255)
