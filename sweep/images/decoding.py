"""Decode images to arrays on a 0-255 scale, whatever their bit depth and colour model."""

from collections.abc import Iterable

import numpy as np
from PIL import ExifTags, ImageFile

from sweep.images.entries import Entry, read_each
from sweep.images.headers import header_size, opened, orientation, pnm_maximum
from sweep.images.pixels import Levels, Pixels, pillow_levels

# For each EXIF orientation: whether to transpose, then the steps along rows and columns.
_UPRIGHT = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def decode(entry: Entry, *, colour: bool = False) -> Levels:
    """The image as displayed, in float32 from 0 to 255. Transparent parts lie on white.

    Parameters
    ----------
    entry : Entry
        One of the entries that `open_images` lists.
    colour : bool
        Return RGB instead of grey (ITU-R 601 luma). A grey image gets three equal channels.

    Returns
    -------
    (y, x) or (y, x, 3) array

    Raises
    ------
    BadImages
        With the file, the cause and the remedy.

    Examples
    --------
    >>> entry = sweep.images.open_images("demo").entries[0]
    >>> decode(entry).shape, decode(entry, colour=True).shape
    ((88, 72), (88, 72, 3))
    """
    return decode_all([entry], colour=colour)[0]


def decode_all(entries: Iterable[Entry], *, colour: bool = False) -> list[Levels]:
    """Decode every entry. If any files fail, a single `BadImages` error lists them all."""
    return read_each(entries, lambda entry: entry_levels(entry, colour))


def entry_levels(entry: Entry, colour: bool) -> Levels:
    """Like `decode`, but raises `Unusable`, for `read_each` to collect."""
    if isinstance(entry.file, Pixels):
        return entry.file.levels(colour)
    return file_levels(entry.verified_bytes(), colour)


def image_size(entry: Entry) -> tuple[int, int]:
    """The (height, width) that `decode` gives, from the header alone."""
    return sizes([entry])[0]


def sizes(entries: Iterable[Entry]) -> list[tuple[int, int]]:
    """The `image_size` of every entry. A single `BadImages` error lists all bad headers."""
    # Sizes were recorded while hashing. Only bad files are read again, to report what is wrong.
    return read_each(entries, lambda entry: entry.size or header_size(entry.verified_bytes()))


def file_levels(content: bytes, colour: bool = False) -> Levels:
    """`decode` for the bytes of a file."""
    if content.startswith(b"\x89PNG"):
        with opened(content) as image:
            image.verify()  # Loading skips the checksums.
    with opened(content) as image:
        if white := deep_white(image):
            levels = _deep_pixels(image, content, white).levels(colour)
        else:
            levels = pillow_levels(image, colour)
        # Pillow and OpenCV both apply a TIFF's orientation themselves.
        turn = 1 if image.format == "TIFF" else orientation(image, content)
    transpose, down, across = _UPRIGHT[turn]
    return np.ascontiguousarray((levels.swapaxes(0, 1) if transpose else levels)[::down, ::across])


def deep_white(image: ImageFile.ImageFile) -> int | None:
    """The value of white, if the file has more bits than Pillow would keep."""
    if image.mode == "F" or image.mode.startswith("I;16"):
        return None
    if image.format == "PPM" and (white := pnm_maximum(image)) > 255:
        return white
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    deep_png = image.format == "PNG" and ";16" in str(image.tile[0].args)
    return 65535 if deep_png or (16 in bits and image.mode != "CMYK") else None


def _deep_pixels(image: ImageFile.ImageFile, content: bytes, white: int) -> Pixels:
    """Decode 16-bit colour with OpenCV.

    Pillow keeps only the high byte, which would leave 4 bits of a 12-bit camera's image.
    """
    import cv2

    if image.format != "PPM":
        image.load()  # Pillow says what is wrong with a damaged file; OpenCV does not.
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        raise ValueError("its 16-bit samples cannot be decoded")
    if samples.ndim == 3:  # OpenCV puts blue first.
        samples = samples[..., [2, 1, 0, 3][: samples.shape[2]]]
    return Pixels(samples, white)
