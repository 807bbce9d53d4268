"""Recognise images by name and by first bytes, and explain why a file cannot be read."""

import re
import warnings
from io import BytesIO

from PIL import ExifTags, TiffImagePlugin

# Without this list Pillow would try all its plugins, and the EPS plugin runs Ghostscript. The
# formats that Pillow loads by default come first, because naming any other format imports every
# plugin.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF")

#: This includes image formats that cannot be read, so that such files are reported as errors
#: instead of being silently ignored.
IMAGE_SUFFIX = re.compile(
    r"""\.( png|jpe?g|jpe|jfif|tiff?|bmp|gif|webp|p[bgpn]m|avif
          | hei[cf]|jp2|jxl|tga|pcx|exr|dcm|eps|svg|psd|dng|cr[23]|nef|arw )$""",
    re.I | re.X,
)
SIGNATURE_BYTES = 16
SIGNATURE = re.compile(
    rb"""\xff\xd8\xff | \x89PNG | GIF8[79]a | II[*+]\0 | MM\0[*+] | BM.{4}\0{4} | P[1-6f]\s+[\d#]
    | RIFF.{4}WEBP | .{4}ftyp(avi[fs]|hei[cxms]|hev[cx]|m[is]f1)""",
    re.S | re.X,
)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: TIFF codes for no compression, fax, LZW, JPEG, Deflate and PackBits.
_USUAL_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)


def why_unidentified(content: bytes) -> str:
    """The cause and the remedy, for a file that Pillow does not recognise."""
    if not content:
        return "is empty. Copy it again."
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the image. Run `git lfs pull`."
    if content.startswith(_TIFF):
        return _unsupported_tiff(content) or "is a truncated or damaged TIFF. Copy it again."
    if not SIGNATURE.match(content):
        return (
            "is not a PNG, JPEG, TIFF, BMP, GIF, WebP, AVIF, PGM or PPM image. "
            "Convert it or move it away."
        )
    if content[4:8] == b"ftyp" and b"avi" not in content[8:40]:
        return (
            "is a HEIC image, which needs a decoder that is not included. Convert it to PNG or "
            "JPEG: on a Mac with `sips -s format png`, elsewhere with `heif-convert`."
        )
    return "is truncated or damaged in its header. Copy it again."


def why_undecoded(content: bytes, error: Exception) -> str:
    """The cause and the remedy, for a file that Pillow recognises and then fails on."""
    unsupported = content.startswith(_TIFF) and _unsupported_tiff(content, only_compression=True)
    return unsupported or f"is truncated or damaged ({error}). Copy it again."


def _unsupported_tiff(content: bytes, only_compression: bool = False) -> str | None:
    """Say which feature of a TIFF is unsupported. Return None if the file is just damaged."""
    tag, file = ExifTags.Base, BytesIO(content)
    try:
        # Pillow only warns about a truncated tag directory.
        with warnings.catch_warnings(action="error"):
            header = content[: 16 if content[2:3] == b"+" else 8]
            tags = TiffImagePlugin.ImageFileDirectory_v2(header)
            file.seek(tags.next)
            tags.load(file)
            starts = tags.get(tag.StripOffsets) or tags[tag.TileOffsets]
            lengths = tags.get(tag.StripByteCounts) or tags[tag.TileByteCounts]
            if max(map(sum, zip(starts, lengths, strict=True))) > len(content):
                return None
            number = {2: "signed integer", 3: "floating-point"}.get(
                tags.get(tag.SampleFormat, (1,))[0], "integer"
            )
            bits, channels = tags.get(tag.BitsPerSample, (1,))[0], tags.get(tag.SamplesPerPixel, 1)
            compression = tags.get(tag.Compression, 1)
    except Exception:  # Pillow raises almost any exception for a damaged file.
        return None
    if compression not in _USUAL_COMPRESSIONS:
        return (
            f"is a TIFF with a compression (code {compression}) that cannot be read. "
            "Save it with LZW or none, or as a PNG."
        )
    if only_compression:
        return None
    return (
        f"is a valid TIFF, but of a kind that cannot be read: {channels} channel(s) of {bits}-bit "
        f"{number} samples. Save it as grey or RGB with 8 or 16 bits."
    )
