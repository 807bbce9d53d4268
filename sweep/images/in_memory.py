"""Make an image set from arrays, Pillow images or lists of paths."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sweep.errors import DataError
from sweep.images.decoding import decode
from sweep.images.entries import Listed, Listing, cell_text, plain_text, split_named
from sweep.images.files import DiskFile, Unusable
from sweep.images.hashing import hashed
from sweep.images.pixels import Pixels, on_one_scale, samples_of


class Images:
    """Images that you hold in Python, for use wherever a folder can be given.

    Arrays are copied, and converted to levels from 0 to 255 as files are. The scale is decided
    once for all arrays of a type, and values that fit no scale below are refused.

    ================  ==========================================================
    bool              True is white
    uint16            65535 is white, unless no value exceeds 255
    Other integers    255 is white
    Floating point    1 is white if no value exceeds 1, and otherwise 255
    ================  ==========================================================

    `images[3]` is one image, as a (y, x, RGB) array from 0 to 255. A slice, a list of positions or
    a mask gives `Images`, with the same labels and scale, so scikit-learn can divide the set.

    Parameters
    ----------
    images : array or iterable
        An (image, y, x) stack, one with 3 or 4 channels last or second, or any iterable of
        arrays, PIL images and paths of image files. Sizes may differ.
    labels, conditions, groups : sequences, optional
        Each image's class, its view or pose, and the group that must stay on one side of a
        split. They are kept as text.
    names : sequence, optional
        A unique name for each image. By default, a file's path below the folder that holds all
        the files, and an array's position.
    splits : sequence, optional
        "train", "val" or "test" for each image.
    white : float, optional
        The value of white in the arrays, such as 4095 for a 12-bit camera.

    Raises
    ------
    DataError
        If the shape or the scale is unclear, or a sequence has the wrong length.

    Examples
    --------
    >>> stack = np.random.default_rng(0).random((4, 48, 64))
    >>> images = Images(stack, labels=["cat", "cat", "dog", "dog"])
    >>> len(images), len(images[[0, 3]]), images[0].shape
    (4, 2, (48, 64, 3))
    >>> entry = sweep.images.open_images(images).entries[2]
    >>> entry.name, entry.label, entry.size
    ('2', 'dog', (48, 64))
    """

    def __init__(
        self,
        images: Iterable[Any],
        *,
        labels: Iterable[Any] | None = None,
        names: Iterable[Any] | None = None,
        conditions: Iterable[Any] | None = None,
        groups: Iterable[Any] | None = None,
        splits: Iterable[Any] | None = None,
        white: float | None = None,
    ) -> None:
        given = {
            "name": names,
            "label": labels,
            "condition": conditions,
            "split": splits,
            "group": groups,
        }
        columns = {column: values for column, values in given.items() if values is not None}
        try:
            _check_collection(images)
            self.listing = list_in_memory(images, columns, white)
        except Unusable as cause:
            raise DataError(f"`images` {cause}") from None
        self._digest = hashed("", self.listing).digest
        self._states_white = white is not None

    @property
    def whites(self) -> dict[str, float]:
        """The value of white for each type of array. Types with only black images are omitted."""
        arrays = (item.file for item in self.listing.items if isinstance(item.file, Pixels))
        return {each.kind: float(each.white) for each in arrays if each.kind and each.samples.any()}

    def require_scale(self, whites: Mapping[str, float]) -> None:
        """Raise if the guessed value of white differs from that of a model's training images.

        `whites` holds the training images' values. A value that the user stated is accepted.
        """
        for kind, white in self.whites.items():
            if not self._states_white and (fitted := whites.get(kind, white)) != white:
                raise DataError(
                    f"white was {fitted:g} in the {kind} arrays that the model was fitted to, and "
                    f"seems to be {white:g} in these. Say which: `sweep.Images(..., white=...)`."
                )

    def __len__(self) -> int:
        return len(self.listing.items)

    @property
    def shape(self) -> tuple[int]:
        """The number of images. With a `shape`, scikit-learn selects a subset in one step."""
        return (len(self),)

    def __getitem__(self, index: Any) -> Any:
        places = np.arange(len(self))[index]
        items: dict[str, Listed] = {}
        for place, item in enumerate(self.listing.items[row] for row in places.flat):
            name = f"{item.name}#{place}" if item.name in items else item.name
            items[name] = item._replace(name=name)
        subset = copy(self)
        subset.listing = replace(self.listing, items=list(items.values()))
        subset._digest = (found := hashed("", subset.listing)).digest
        return subset if places.ndim else decode(found.entries[0], colour=True)

    def __repr__(self) -> str:
        return f"Images({len(self)}, {self._digest[:12]})"


def image_source(given: Any) -> Any:
    """Wrap a Python caller's collection of images in `Images`. A path is returned unchanged."""
    return given if isinstance(given, str | os.PathLike | Images) else Images(given)


def list_in_memory(
    images: Iterable[Any], columns: Mapping[str, Iterable[Any]], white: float | None = None
) -> Listing:
    """List images that are held in memory.

    `columns` maps fields of `Listed`, such as `label`, to one value for every image.
    """
    if white is not None and not 0 < white < np.inf:
        raise Unusable(f"cannot have white={white}. Give the positive value that stands for white.")
    files = _files(images, white)
    texts = {name: _column(name, values, len(files)) for name, values in columns.items()}
    names = texts.pop("name", None) or _default_names(files)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise Unusable(f"has {count} images named {name!r}. Give each its own name.")
    items = [
        Listed(name, file, **{column: values[row] for column, values in texts.items()})
        for row, (name, file) in enumerate(zip(names, files, strict=True))
    ]
    return Listing(items, states_order=True)


def _check_collection(images: Any) -> None:
    """Refuse a single image or path, since iterating over it would give rows or letters."""
    if isinstance(images, str | bytes | os.PathLike):
        raise Unusable("is one path. Give a list of files, or use a folder without `Images`.")
    if isinstance(images, Image.Image):
        raise Unusable("is one PIL image. Put it in a list.")
    if isinstance(images, Set | Mapping) or not np.iterable(images):
        raise Unusable(f"is of type {type(images).__name__}. Give a stack or a list.")
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        raise Unusable(
            f"has shape {shape}, which looks like one image. Put one image in a list, and shape a "
            "stack as (image, y, x) or (image, y, x, 3)."
        )


def _files(images: Iterable[Any], white: float | None) -> list[DiskFile | Pixels]:
    paths, arrays = {}, []
    for place, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            paths[place] = DiskFile(str(Path(image).expanduser().absolute()))
            continue
        try:
            arrays.append(samples_of(image))
        except Unusable as cause:
            raise Unusable(f"has an image at position {place} that {cause}") from None
        except (OSError, ValueError) as error:
            raise Unusable(
                f"has an image at position {place} that cannot be read ({error}). Replace it."
            ) from None
    if not paths and not arrays:
        raise Unusable("is empty. Give one image or more.")
    pixels = iter(on_one_scale(arrays, white))
    return [paths.get(place) or next(pixels) for place in range(len(paths) + len(arrays))]


def _default_names(files: Sequence[DiskFile | Pixels]) -> list[str]:
    paths = [Path(file.path) for file in files if isinstance(file, DiskFile)]
    parents = {path.parent for path in paths}
    on_one_drive = len({parent.anchor for parent in parents}) == 1
    depth = len(Path(os.path.commonpath(list(parents))).parts) if on_one_drive else 0
    below = (plain_text(Path(*path.parts[depth:]).as_posix()) for path in paths)
    names: dict[str, None] = {}
    for place, file in enumerate(files):
        name = next(below) if isinstance(file, DiskFile) else str(place)
        names[f"{name}#{place}" if name in names else name] = None
    return list(names)


def _column(name: str, values: Any, count: int) -> list[str]:
    if isinstance(values, str | Set | Mapping) or not isinstance(values, Iterable):
        raise Unusable(f"needs a list of {name}s, one for each image.")
    cells = [np.asarray(value) for value in values]
    if len(cells) != count:
        raise Unusable(f"has {count} images but {len(cells)} {name}s. Give one for each image.")
    if any(cell.size > 1 for cell in cells):
        raise Unusable(f"has several values in one {name}. Give one number or text for each image.")
    texts = [cell_text(cell.item() if cell.size else None) for cell in cells]
    if name != "condition" and "" in texts and any(texts):
        raise Unusable(f"has no {name} at position {texts.index('')}. Fill it in.")
    if name != "split":
        return texts
    if unknown := next((text for text in texts if text and not split_named(text)), None):
        raise Unusable(f"has the split {unknown!r}. Write train, val or test.")
    return list(map(split_named, texts))
