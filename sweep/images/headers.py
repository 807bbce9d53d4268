"""Read an image file's format, size and number of frames without decoding it."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from sweep.images.files import Unusable
from sweep.images.formats import FORMATS, why_undecoded, why_unidentified
from sweep.images.limits import MAX_PIXELS

_TOO_LARGE = f"has more than the limit of {MAX_PIXELS:,} pixels. Make it smaller."


@contextmanager
def opened(content: bytes, one_frame: bool = True) -> Iterator[ImageFile.ImageFile]:
    """Open an image and check its header.

    Any failure becomes `Unusable`, including a failure inside the `with` block.
    """
    try:
        with Image.open(BytesIO(content), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Unusable(_TOO_LARGE)
            if one_frame and _has_more_frames(image):
                stack = ", or give this file alone as the images" if image.format == "TIFF" else ""
                raise Unusable(f"holds more than one frame. Save each as its own file{stack}.")
            if image.format == "PPM":
                _check_payload(image, content)
            if image.format == "TIFF":
                check_tiff_samples(image)
            yield image
    except (Unusable, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unusable(why_unidentified(content)) from None
    except Image.DecompressionBombError:
        raise Unusable(_TOO_LARGE) from None
    except Exception as error:  # Pillow raises almost any exception for a damaged file.
        raise Unusable(why_undecoded(content, error)) from error


def header_size(content: bytes) -> tuple[int, int]:
    """(height, width) as the image is displayed."""
    if size := _plain_jpeg_size(content):
        return size
    with opened(content) as image:
        # Pillow has already applied a TIFF's orientation to its size.
        turned = image.format != "TIFF" and orientation(image, content) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def orientation(image: Image.Image, content: bytes) -> int:
    """The EXIF orientation, 1 to 8."""
    # Pillow decodes a whole PNG to look for EXIF data after the pixels. Avoid that cost when the
    # bytes show that there is no such data.
    marks = (b"eXIf", b"type exif", b"adobe.xmp")
    if image.format == "PNG" and not any(mark in content for mark in marks):
        return 1
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def pnm_maximum(image: ImageFile.ImageFile) -> int:
    """The value of white in a PGM or PPM that has not been loaded yet."""
    arguments: Any = image.tile[0].args
    if isinstance(arguments, tuple):
        return int(arguments[-1])
    return 65535 if image.mode == "I" else 255


def _plain_jpeg_size(content: bytes) -> tuple[int, int] | None:
    """The size of an ordinary JPEG without EXIF data, or None for any other file.

    This avoids Pillow's parser, which is slow.
    """
    if not content.startswith(b"\xff\xd8"):
        return None
    at, size = 2, None
    while at + 9 <= len(content):
        marker, length, bits, height, width = struct.unpack_from(">HHBHH", content, at)
        if marker == 0xFFDA:  # The scan starts.
            return size
        if marker in (0xFFC0, 0xFFC2) and bits == 8 and 0 < height * width <= MAX_PIXELS:
            size = height, width
        elif marker not in (0xFFE0, 0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE):  # JFIF, tables, a comment
            break
        at += 2 + length
    return None


def _has_more_frames(image: Any) -> bool:
    if image.format == "MPO":
        # Cameras append previews and depth maps to ordinary photographs.
        kinds = (part["Attribute"]["MPType"] for part in image.mpinfo[0xB002])
        return any(kind.startswith("Multi-Frame") for kind in kinds)
    return getattr(image, "is_animated", False) or unlisted_pages(image) > 0


def unlisted_pages(image: Any) -> int:
    """The number of further pages in a TIFF that lists only its first page, as ImageJ may."""
    if image.format != "TIFF" or image.is_animated:
        return 0
    description = str(image.tag_v2.get(ExifTags.Base.ImageDescription))
    if '"truncated": true' in description:
        raise Unusable("lists only the first of its pages. Save it with truncate=False.")
    stated = re.match(r"(?s)ImageJ=.*\nimages=(\d+)", description)
    return max(int(stated[1]) - 1, 0) if stated else 0


def _check_payload(image: ImageFile.ImageFile, content: bytes) -> None:
    """Check the length of a binary PGM's pixel data.

    The format has no checksum, but damage from line-end conversion changes the length.
    """
    if content[:2] == b"P4":
        row = -(-image.width // 8)
    elif content[:2] in (b"P5", b"P6"):
        row = image.width * len(image.getbands()) * (2 if pnm_maximum(image) > 255 else 1)
    else:
        return
    expected, found = row * image.height, len(content) - image.tile[0].offset
    final_newline = found == expected + 1 and content.endswith(b"\n") and b"\r\n" not in content
    if found != expected and not final_newline:
        other = "is truncated" if found < expected else "holds more than one frame"
        raise Unusable(
            f"has {found:,} bytes of pixels where its header says {expected:,}: it was damaged "
            f"by line-end conversion, or {other}. Copy the original again, in binary mode."
        )


def check_tiff_samples(image: Any) -> None:
    """Refuse TIFFs that have no defined white level, or that the decoders silently misread."""
    tags, tag = image.tag_v2, ExifTags.Base
    deep_colour = image.mode.startswith("RGB") and 16 in tags.get(tag.BitsPerSample, ())
    if image.mode == "I" or 2 in tags.get(tag.SampleFormat, ()):
        kind = "signed or 32-bit integers, which have no agreed white"
    elif deep_colour and tags.get(tag.PlanarConfiguration) == 2:
        kind = "16-bit colour in separate planes"
    elif deep_colour and tags.get(tag.ExtraSamples, (2,)) != (2,):
        kind = "16-bit colour with a premultiplied or unnamed fourth channel"
    elif image.mode == "F" and tags.prefix == b"MM" and tags.get(tag.Compression, 1) != 1:
        kind = "compressed big-endian floats"
    else:
        return
    raise Unusable(f"is a TIFF of {kind}. Save it as a PNG with 8 or 16 bits.")
