"""Convert files, arrays and Pillow images to levels from 0 to 255, all by the same rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from sweep.images.files import Unusable
from sweep.images.limits import MAX_PIXELS

Levels = NDArray[np.float32]
"""From 0 to 255: (y, x) if grey, (y, x, 3) if in colour."""

#: Grey, RGB and RGBA.
CHANNELS = (1, 3, 4)


@dataclass(frozen=True, eq=False)
class Pixels:
    """An image in memory: (y, x), RGB or RGBA samples, and the value that stands for white."""

    samples: NDArray[Any] = field(repr=False)
    white: float
    #: The type of the source array, if one `white` was chosen for all arrays of that type.
    kind: str = ""

    #: Workers read decoded images from the store, so a job need not carry the pixels.
    stays_with_submitter: ClassVar[bool] = True

    @property
    def size(self) -> tuple[int, int]:
        return self.samples.shape[0], self.samples.shape[1]

    def read(self) -> bytes:
        """The bytes from which the image's digest is computed."""
        header = f"{self.samples.dtype.str} {self.samples.shape} {float(self.white)}\n"
        return header.encode() + self.samples.tobytes()

    def levels(self, colour: bool = False) -> Levels:
        samples, white = self.samples, self.white
        if samples.dtype == np.uint8 and white == 255:
            return pillow_levels(Image.fromarray(samples), colour)
        if not np.isfinite(samples).all():
            raise Unusable("holds NaN, infinite or masked values. Replace them with grey levels.")
        if samples.ndim == 2:
            return _flattened(_scaled(samples, white), None, colour)
        opacity = samples[..., 3] / white if samples.shape[2] == 4 else None
        if colour:
            return _flattened(_scaled(samples[..., :3], white), opacity, colour)
        # Integer weights keep the level of a grey pixel exact.
        luma = np.einsum("ijk,k->ij", samples[..., :3], np.array([299, 587, 114], np.int32))
        return _flattened(_scaled(luma, 1000 * white), opacity, colour)


def pillow_levels(image: Image.Image, colour: bool = False) -> Levels:
    """The levels of a Pillow image, as it is stored: EXIF orientation is not applied."""
    if image.mode in ("F", "I") or image.mode.startswith("I;16"):
        samples = np.asarray(image)
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        white = white_of([samples]) if image.mode in ("F", "I") else 2**bits - 1
        grey = Pixels(samples, white).levels() if image.mode == "F" else _scaled(samples, white)
        clear = image.info.get("transparency")
        opacity = None if clear is None else samples != clear
        return _flattened(255 - grey if _zero_is_white(image) else grey, opacity, colour)
    image = _with_plain_channels(image)
    opacity = np.asarray(image.getchannel("A")) / np.float32(255) if image.mode == "RGBA" else None
    return _flattened(np.asarray(image.convert("RGB" if colour else "L")), opacity, colour)


def samples_of(image: object) -> NDArray[Any] | Pixels:
    """Copy an array or a Pillow image.

    The result is `Pixels` if the value of white is known, and a plain array otherwise.
    """
    if isinstance(image, Image.Image):
        return _pillow_samples(image)
    samples = np.asarray(image)
    if samples.dtype.kind not in "biuf":
        raise Unusable(f"holds {samples.dtype} values. Give real numbers, a path or a PIL image.")
    if isinstance(image, np.ma.MaskedArray) and image.mask.any():
        samples = np.where(image.mask, np.nan, samples)
    if samples.ndim == 3 and samples.shape[2] not in CHANNELS and len(samples) in CHANNELS:
        samples = np.moveaxis(samples, 0, 2)
    if samples.ndim == 3 and samples.shape[2] == 1:
        samples = samples[..., 0]
    if not samples.size or samples.ndim < 2 or samples.shape[2:] not in ((), (3,), (4,)):
        raise Unusable(
            f"has shape {samples.shape}. Give (y, x) for grey, and (y, x, 3 or 4) for colour."
        )
    if samples.shape[0] * samples.shape[1] > MAX_PIXELS:
        raise Unusable(f"has more than the limit of {MAX_PIXELS:,} pixels. Make it smaller.")
    # Half precision would overflow when scaled.
    dtype = np.float32 if samples.dtype == np.float16 else samples.dtype.newbyteorder("=")
    return np.array(samples, dtype, order="C")


def on_one_scale(images: Sequence[NDArray[Any] | Pixels], white: float | None) -> list[Pixels]:
    """Give all arrays of one type the same white, so that a dark image stays dark."""

    def kind(samples: NDArray[Any]) -> str:
        return "float" if samples.dtype.kind == "f" else samples.dtype.name

    arrays = [image for image in images if isinstance(image, np.ndarray)]
    whites = {
        name: white_of([array for array in arrays if kind(array) == name], white)
        for name in dict.fromkeys(map(kind, arrays))
    }
    return [i if isinstance(i, Pixels) else _compact(i, whites[kind(i)], kind(i)) for i in images]


def white_of(arrays: Sequence[NDArray[Any]], stated: float | None = None) -> float:
    """The value of white in arrays of one type. Refuses values that leave it unclear."""
    dtype = arrays[0].dtype
    if dtype.kind == "b":
        return 1
    finite = (a[np.isfinite(a)] if dtype.kind == "f" else a for a in arrays)
    lows, highs = np.array([(a.min(), a.max()) if a.size else (0, 0) for a in finite], float).T
    low, high = lows.min(), highs.max()
    found = f"holds {dtype.name} values from {low:.8g} to {high:.8g}"
    if stated is not None:
        if low < 0 or high > stated:
            raise Unusable(f"{found}. Clip them to 0-{stated:g}, or correct `white`.")
        return stated
    if dtype == np.uint16 and high > 255:
        return 65535
    # Floats just above 1 could be a 0-1 image that overshoots, or a nearly black 0-255 image.
    if low < 0 or high > 255 or (dtype.kind == "f" and 1 < high < 2):
        scale = "0-1 or to 0-255" if dtype.kind == "f" else "0-255"
        raise Unusable(
            f"{found}, so black and white are unknown. Undo any standardising, and scale or clip "
            f"them to {scale}."
        )
    if dtype.kind != "f":
        return 255
    if high <= 1:
        return 1
    for place in np.flatnonzero(highs <= 1).tolist():
        if lows[place] < highs[place] and (arrays[place] % 1 > 0).any():
            raise Unusable(
                f"mixes images in 0-1 with images that reach {high:.8g}. Put all on one scale, "
                "or state `white=255` if some really are almost black."
            )
    return 255


def _compact(samples: NDArray[Any], white: float, kind: str) -> Pixels:
    """Store integer levels as uint8, so that digest and luma do not depend on the array's type."""
    if white == 255 and np.isfinite(samples).all():
        whole = samples.astype(np.uint8, copy=False)
        samples = whole if np.array_equal(whole, samples) else samples
    if samples.shape[2:] == (4,) and 0 < samples[..., 3].max() <= 1 < white:
        raise Unusable(f"has alpha in 0-1 and colours in 0-{white:g}. Put both on one scale.")
    return Pixels(samples, white, kind)


def _pillow_samples(image: Image.Image) -> NDArray[Any] | Pixels:
    if image.mode == "I" or (image.mode == "F" and not _zero_is_white(image)):
        return np.array(ImageOps.exif_transpose(image))
    image.load()  # This turns a TIFF upright, and removes its orientation.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I;16"):
        return Pixels(pillow_levels(image), 255)
    return Pixels(np.array(_with_plain_channels(image)), 255)


def _with_plain_channels(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _zero_is_white(image: Image.Image) -> bool:
    return bool(getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0)


def _scaled(samples: NDArray[Any], white: float) -> NDArray[Any]:
    return samples if white == 255 else samples * 255.0 / white


def _flattened(levels: NDArray[Any], opacity: NDArray[Any] | None, colour: bool) -> Levels:
    """Put transparent parts on a white background. With `colour`, expand grey to RGB."""
    if opacity is not None:
        opacity = opacity[..., None] if levels.ndim == 3 else opacity
        levels = levels + (255 - levels) * (1 - opacity)
        if levels.min() == 255 and opacity.min() < opacity.max():
            raise Unusable(
                "is white on a transparent ground, and would be blank on white. "
                "Give it a background."
            )
    if colour and levels.ndim == 2:
        levels = np.dstack([levels] * 3)
    return np.array(levels, np.float32, order="C")
