"""Files that hold many images: arrays, MATLAB cells and structs, and multi-page TIFFs."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from sweep.errors import DataError, suggest
from sweep.images.array_files import ArrayFile, is_within, read_array_file
from sweep.images.choices import check_choices
from sweep.images.decoding import deep_white
from sweep.images.entries import Listing
from sweep.images.files import DiskFile, Unusable, check_length
from sweep.images.headers import check_tiff_samples, opened, unlisted_pages
from sweep.images.in_memory import list_in_memory
from sweep.images.limits import MAX_ARRAY_BYTES, MAX_FILES
from sweep.images.pixels import CHANNELS

#: For each column, the names of the variables beside the images that supply it by default.
_COLUMN_VARIABLES = {
    "name": ("name", "names", "filename", "filenames"),
    "label": ("label", "labels", "class", "classes", "category", "categories"),
    "condition": ("condition", "conditions"),
    "split": ("split", "splits"),
    "group": ("group", "groups"),
}
#: If only one end axis is shorter than this, that axis is taken to count the images.
_SHORTEST_SIDE = 16


def list_stack(path: Path, choices: Mapping[str, str]) -> Listing:
    """The images of a .npy, .npz, .mat or HDF5 file, in its order."""
    check_choices(path, choices, ["variable", "axis", "shape", "white", *_COLUMN_VARIABLES])
    try:
        found, name = _with_images(path, choices)
        if "shape" in choices:
            images = _unflattened(path, name, found.arrays[name], choices)
        else:
            images = _images(path, name, found.arrays[name], choices.get("axis"))
        columns = _columns(path, found, name, len(images), choices)
        return list_in_memory(images, columns, _white(choices))
    except Unusable as cause:
        raise DataError(f"{path}: {cause}") from None


def list_pages(path: Path) -> Listing | None:
    """The pages of a TIFF, or None if the file is not a TIFF with several."""
    is_stack = False
    try:
        content = DiskFile(str(path)).read(MAX_ARRAY_BYTES)
        with opened(content, one_frame=False) as image:
            is_stack = image.format == "TIFF" and (
                getattr(image, "is_animated", False) or unlisted_pages(image) > 0
            )
            return list_in_memory(_pages(image, content), {}) if is_stack else None
    except Unusable as cause:
        if is_stack:
            raise DataError(f"{path}: {cause}") from None
        return None


def _pages(image: Any, content: bytes) -> Iterator[ImageFile.ImageFile]:
    description = str(image.tag_v2.get(ExifTags.Base.ImageDescription))
    if re.search(r'(?m)(^channels=|\bSizeC=")(?!1\b)', description) and image.mode != "RGB":
        raise Unusable("keeps each channel on a page of its own. Save it as RGB or as grey.")
    size = 0
    for page in range(image.n_frames):
        image.seek(page)
        if image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:  # A thumbnail.
            continue
        check_tiff_samples(image)
        if deep_white(image):
            raise Unusable("has pages of 16-bit colour. Save each as its own file, or all as .npy.")
        size += image.width * image.height * Image.getmodebands(image.mode)
        check_length(size, MAX_ARRAY_BYTES)
        yield image
    if image.tag_v2.next:  # Pillow mistakes a truncated page directory for the last page.
        raise Unusable("is truncated. Copy it again.")
    # ImageJ puts the pages that it does not list straight after the first, with no compression.
    for page in range(1, 1 + unlisted_pages(image)):
        with opened(content, one_frame=False) as later:
            shift = page * sum(image.tag_v2[ExifTags.Base.StripByteCounts])
            later.tile = [tile._replace(offset=tile.offset + shift) for tile in later.tile]
            if later.tile[0].codec_name != "raw" or later.tile[0].offset >= len(content):
                raise Unusable("has fewer pages than its description says. Save it again.")
            later.load()
            yield later


def _with_images(path: Path, choices: Mapping[str, str]) -> tuple[ArrayFile, str]:
    """Read the arrays that are needed, and find the name of the array that holds the images."""
    chosen = choices.get("variable", "").strip("/")
    usual = [key for column in _COLUMN_VARIABLES for key in _beside(chosen, column, choices)]
    found = read_array_file(path, [chosen, *usual] if chosen else ())
    arrays = found.arrays
    within = [key for key in [*arrays, *found.unread] if not chosen or is_within(key, chosen)]
    if chosen and not within:
        raise _no_variable(path, chosen)
    could_be = _is_matrix if "shape" in choices else _could_be_images
    stacks = [key for key in within if key in arrays and could_be(arrays[key])]
    if len(stacks) > 1:
        raise Unusable(
            f"could have its images in {' or '.join(stacks)}. Name one, as in "
            f"{path.name}:{stacks[0]}"
        )
    if not stacks:
        _check_read(found, within)
        listed = ", ".join(f"{key} {arrays[key].shape}" for key in within[:20]) or "nothing"
        raise Unusable(
            f"has no stack of images, but only {listed}. If the images are flattened, give their "
            f"height and width, as in {path.name}:shape=28x28. Otherwise save them as one "
            "(image, y, x) or (image, y, x, 3) array, or in MATLAB as a cell."
        )
    return found, stacks[0]


def _no_variable(path: Path, name: str) -> Unusable:
    return Unusable(f"has no variable {name!r}. {suggest(name, read_array_file(path).arrays)}")


def _check_read(found: ArrayFile, keys: Iterable[str]) -> None:
    for key in keys:
        if key in found.unread:
            raise Unusable(f"{key} {found.unread[key]}")


def _is_matrix(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and values.ndim == 2 and min(values.shape) > 1


def _unflattened(
    path: Path, name: str, values: NDArray[Any], choices: Mapping[str, str]
) -> NDArray[Any]:
    """Reshape the rows or the columns of a matrix into images.

    In a .mat file, each image is taken to have been flattened column by column, as MATLAB does.
    """
    shape = [int(side) for side in re.findall(r"\d+", choices["shape"])]
    ends = {"first": values, "last": values.T}
    fitting = [
        rows
        for end, rows in ends.items()
        if rows.shape[1] == math.prod(shape) and choices.get("axis", end) == end
    ]
    if len(fitting) != 1 or len(shape) not in (2, 3):
        raise Unusable(
            f"{name} has shape {values.shape}, and exactly one axis must hold the pixels of an "
            f"image of shape={choices['shape']}. Write shape=HEIGHTxWIDTH or shape=3xHEIGHTxWIDTH "
            "or shape=HEIGHTxWIDTHx3, and axis=first or axis=last if both axes fit."
        )
    order: Literal["C", "F"] = "F" if path.suffix.lower() == ".mat" else "C"
    return _images(path, name, fitting[0].reshape(-1, *shape, order=order), "first")


def _could_be_images(values: NDArray[Any]) -> bool:
    def is_real(array: Any, dimensions: tuple[int, int]) -> bool:
        return bool(array.dtype.kind in "biuf" and array.ndim in dimensions)

    if values.dtype == object:
        return any(is_real(item, (2, 3)) and min(item.shape[:2]) > 1 for item in values.flat)
    return is_real(values, (3, 4))


def _images(path: Path, name: str, values: NDArray[Any], axis: str | None) -> NDArray[Any]:
    """Rearrange an array so that its first axis counts the images."""
    if axis not in (None, "first", "last"):
        raise Unusable(f"has no axis {axis!r}. Write axis=first or axis=last.")
    if values.dtype == object:
        return values.ravel("F")
    axis = axis or _image_axis(values.shape, "last" if path.suffix.lower() == ".mat" else "first")
    if axis is None:
        raise Unusable(
            f"{name} has shape {values.shape}, so it is unclear which axis counts the images. "
            f"Write {path.name}:{name},axis=first or {path.name}:{name},axis=last"
        )
    images = values if axis == "first" else values.transpose(-1, *range(values.ndim - 1))
    if len(images) > MAX_FILES:
        raise Unusable(f"holds more than the limit of {MAX_FILES:,} images. Split it.")
    return images


def _image_axis(shape: tuple[int, ...], usual: str) -> str | None:
    """Whether the "first" or the "last" axis counts the images. None if the shape is ambiguous.

    `usual` is the file format's convention.
    """
    if len(shape) == 4:
        fits = {"first": shape[1] in CHANNELS or shape[3] in CHANNELS, "last": shape[2] in CHANNELS}
        ends = [end for end in fits if fits[end]]
        return ends[0] if len(ends) == 1 else None
    if shape[2] in (3, 4):  # It may be one image in colour.
        return None
    sides = {"first": shape[1:], "last": shape[:2]}
    ends = [end for end in sides if min(sides[end]) >= _SHORTEST_SIDE]
    if len(ends) == 1:
        return ends[0]
    return usual if len(set(sides[usual])) == 1 else None


def _beside(name: str, column: str, choices: Mapping[str, str]) -> list[str]:
    """The variables that could give a column for the images in `name`."""
    parent = re.sub(r"[^./]*$", "", name, count=1)
    if column in choices:
        return [choices[column], parent + choices[column]] if choices[column] else []
    return [own + word for own in (parent, f"{name}.") for word in _COLUMN_VARIABLES[column]]


def _columns(
    path: Path,
    found: ArrayFile,
    name: str,
    count: int,
    choices: Mapping[str, str],
) -> dict[str, Iterable[Any]]:
    columns: dict[str, Iterable[Any]] = {}
    arrays = found.arrays
    for column in _COLUMN_VARIABLES:
        _check_read(found, _beside(name, column, choices))
        keys = [key for key in _beside(name, column, choices) if key in arrays]
        if not (chosen := choices.get(column)):
            keys = [key for key in keys if arrays[key].size == count]
        elif not keys:
            raise _no_variable(path, chosen)
        if len(keys) > 1 and not chosen:
            raise Unusable(
                f"could have its {column}s in {' or '.join(keys)}. Name one, as in "
                f"{path.name}:{name},{column}={keys[0]}"
            )
        if keys:
            columns[column] = arrays[keys[0]].ravel("F")
    return columns


def _white(choices: Mapping[str, str]) -> float | None:
    try:
        return float(choices["white"]) if "white" in choices else None
    except ValueError:
        raise Unusable(f"cannot have white={choices['white']}. Give a number.") from None
