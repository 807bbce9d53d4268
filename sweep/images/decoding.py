"""Image files to grey arrays on a 0-255 scale, whatever their depth and colour model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from sweep.images.entries import Entry, GreyImage, read_each
from sweep.images.files import Unusable
from sweep.images.headers import header_size, opened, orientation, pnm_maximum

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


def decode(entry: Entry) -> GreyImage:
    """The image as displayed: float32 (row, column), ITU-R 601 luma from 0 to 255.

    Transparent parts lie on white. Raises `BadImages`, with the file, the cause and the remedy.
    """
    return decode_all([entry])[0]


def decode_all(entries: Iterable[Entry]) -> list[GreyImage]:
    """`decode` of each entry. One `BadImages` lists every file that fails."""
    return read_each(entries, grey_pixels)


def image_size(entry: Entry) -> tuple[int, int]:
    """The (height, width) that `decode` gives, from the header alone."""
    return sizes([entry])[0]


def sizes(entries: Iterable[Entry]) -> list[tuple[int, int]]:
    """`image_size` of each entry. One `BadImages` lists every bad header."""
    entries = list(entries)
    # Sizes were noted while hashing, so only bad files are read again, for their causes.
    late = iter(read_each((entry for entry in entries if not entry.size), header_size))
    return [entry.size or next(late) for entry in entries]


def grey_pixels(content: bytes) -> GreyImage:
    """`decode` for the bytes of a file."""
    if content.startswith(b"\x89PNG"):
        with opened(content) as image:
            image.verify()  # Loading skips the checksums.
    with opened(content) as image:
        grey, opacity = _grey_and_opacity(image, content)
        # Both decoders turn a TIFF themselves.
        turn = 1 if image.format == "TIFF" else orientation(image, content)
    if opacity is not None:
        grey = _on_white(grey, opacity)
    transpose, down, across = _UPRIGHT[turn]
    return np.ascontiguousarray((grey.T if transpose else grey)[::down, ::across], np.float32)


def _grey_and_opacity(
    image: ImageFile.ImageFile, content: bytes
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    tags = getattr(image, "tag_v2", {})
    if image.mode == "F" or image.mode.startswith("I;16"):
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
        samples = np.asarray(image)
        grey = _scale_floats(samples) if image.mode == "F" else samples * 255.0 / white
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
            grey = 255 - grey
        clear = image.info.get("transparency")
        return grey, None if clear is None else samples != clear
    if image.format == "PPM" and (white := pnm_maximum(image)) > 255:
        return _deep_samples(content, white)
    deep_png = image.format == "PNG" and ";16" in str(image.tile[0].args)
    deep_tiff = 16 in tags.get(ExifTags.Base.BitsPerSample, ()) and image.mode != "CMYK"
    if deep_png or deep_tiff:
        image.load()  # Pillow says what is wrong with a damaged file; OpenCV does not.
        return _deep_samples(content, 65535)
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        return np.asarray(rgba.convert("L")), np.asarray(rgba.getchannel("A")) / np.float32(255)
    plain: Image.Image = image if image.mode in ("L", "RGB") else image.convert("RGB")
    return np.asarray(plain.convert("L")), None


def _deep_samples(content: bytes, white: int) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 4 bits of a 12-bit camera."""
    import cv2

    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        raise ValueError("its 16-bit samples cannot be decoded")
    if samples.ndim == 2:
        return samples * 255.0 / white, None
    # Whole weights (blue first) keep a grey pixel exact.
    luma = np.einsum("ijk,k->ij", samples[..., :3], np.array([114, 587, 299], np.int32))
    return luma * 255.0 / (1000 * white), samples[..., 3] / white if samples.shape[2] > 3 else None


def _scale_floats(samples: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(samples).all():
        raise Unusable("holds NaN or infinite values. Replace them with grey levels.")
    low, high = samples.min(), samples.max()
    # Just above 1, an image might be an overshoot of one scale or nearly black on the other.
    if low < 0 or high > 255 or 1 < high < 2:
        raise Unusable(
            f"holds floating-point values from {low:.8g} to {high:.8g}. "
            "Scale them to 0-1 or to 0-255."
        )
    return samples * np.float32(255) if high <= 1 else samples


def _on_white(grey: NDArray[Any], opacity: NDArray[Any]) -> NDArray[Any]:
    flattened: NDArray[Any] = grey + (255 - grey) * (1 - opacity)
    if flattened.min() == 255 and opacity.min() < opacity.max():
        raise Unusable(
            "is white on a transparent ground, and would be blank on white. Give it a background."
        )
    return flattened
