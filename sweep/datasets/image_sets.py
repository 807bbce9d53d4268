"""Image sets as blocks in the store, and ways to hand some of their images to a stage."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf, PositiveInt

from sweep.datasets.near_copies import SIDE_PX, find_near_copies, thumbnails
from sweep.datasets.picked_items import Picked, in_block_order, mapped
from sweep.engine.graph.experiment import Context, Labels, Parameters, Variable, lasting
from sweep.engine.graph.stages import Keyed, Node, Nodes, Stage, content_key, stage
from sweep.engine.spec.streams import rng
from sweep.errors import DataError, SpecError, suggest
from sweep.images import Entry, Images, ImageSet, open_images, resize, resized_shape, sizes
from sweep.images.decoding import entry_levels
from sweep.images.entries import read_each
from sweep.images.files import MemoryFile
from sweep.images.pixels import Pixels
from sweep.vision.arrays import BoolArray, FloatArray, IntArray
from sweep.vision.perturb import Perturbation

# Where possible a block ends where a class ends, so that changing one class changes few blocks.
_FEWEST_IMAGES, _MOST_IMAGES, _MOST_PIXELS = 32, 96, 2_500_000
#: A block whose files are larger than this is stored as resized pixels, which take far less room.
_MOST_FILE_BYTES = 32 * 2**20


def _as_source(value: Any) -> Any:
    if isinstance(value, os.PathLike | int | float):
        return str(value)
    is_arrays = (
        isinstance(value, np.ndarray | list | tuple) and len(value) and np.ndim(value[0]) > 0
    )
    return Images(value) if is_arrays else value


Source = Annotated[str | InstanceOf[Images], BeforeValidator(_as_source)]
"""The type of a parameter that names a set of images, as `images` does."""


class ImageParameters(Parameters):
    """The parameters that `sweep.load_images` reads.

    Examples
    --------
    >>> class Settings(sweep.ImageParameters):
    ...     blur_px: float = 1
    >>> Settings(images="demo", height_px=64).height_px
    64
    """

    images: Source
    """A named set, a folder, a zip archive, a table or a stack; in Python, also `sweep.Images`."""
    height_px: int | None = Field(None, ge=1, le=10_000)
    """Resize every image to this height, keeping its aspect; null leaves them as they are."""
    skip_bad_images: bool = False
    """Leave out files that cannot be read, and list them in the result."""


class SubsetParameters(ImageParameters):
    classes: PositiveInt | tuple[str, ...] | None = None
    """Use only the first this many classes, or those listed."""
    images_per_class: PositiveInt | None = None
    """Use only the first this many images of each class, in each part of a fixed split."""


@dataclass(frozen=True, eq=False)
class ImageBlocks:
    """A set of images, as `sweep.load_images` gives it: names, sizes, and nodes for the pixels.

    A *row* is an image's place in the set. The pixels are stored in *blocks* of consecutive rows.

    Examples
    --------
    >>> images = sweep.load_images(sweep.ImageParameters(images="demo"), sweep.Context())
    >>> images.common_shape(range(10))
    (88, 72)
    """

    source: ImageSet
    entries: tuple[Entry, ...]
    #: (rows, columns) of each image, after resizing.
    shapes: list[tuple[int, int]]
    #: Each block's value is a list of images. Block `i` holds `starts[i]` up to `starts[i + 1]`.
    blocks: Nodes
    starts: list[int]
    #: The set that `source` is a subset of, or else `source`.
    whole: ImageSet
    height_px: int | None
    skip_bad: bool
    #: If the second half of the images are perturbed copies of the first: how, and with what seed.
    perturbation: tuple[Perturbation, int] | None = None
    #: The most central rows and columns that were kept of each image.
    crop_px: int | None = None
    #: In an experiment that tests people, all their images. A model must not have seen these
    #: people. Many points of such an experiment read the same rows.
    tested_people: tuple[Entry, ...] = ()

    #: The declarations of the coordinates in `labels`, for an experiment that returns them.
    VARIABLES: ClassVar = {
        "image": Variable("the image's path within its set", ("image",)),
        "label": Variable("the image's class", ("image",)),
        "condition": Variable("the image's condition", ("image",)),
        "group": Variable("the image's group, or empty text if it has none", ("image",)),
    }

    def __len__(self) -> int:
        return len(self.entries)

    def spans(self) -> Iterator[range]:
        """The rows of each block."""
        return (range(start, stop) for start, stop in pairwise(self.starts))

    def pixels(self, rows: Iterable[int]) -> int:
        """How many pixels these images have in all, for estimates of time and memory."""
        return sum(self.shapes[row][0] * self.shapes[row][1] for row in rows)

    def pick(self, rows: Iterable[int] | None = None, blocks: Nodes | None = None) -> Node:
        """Some images, or all, as a sequence that loads blocks on demand.

        `blocks` may be those of any stage that gives one value an image, such as C1.
        """
        wanted = range(len(self)) if rows is None else tuple(rows)
        if (places := self._places.get(wanted)) is None:
            places = self._places[wanted] = locate(self._edges, np.fromiter(wanted, int))
        return pick(self.blocks if blocks is None else blocks, places)

    def stack(self, rows: Sequence[int] | None = None) -> Node:
        """Some images, or all, as one (image, row, column) array that each worker loads once."""
        rows = range(len(self)) if rows is None else rows
        self.common_shape(rows)
        return stacked(self.pick(rows)).costing(0, memory=4 * self.pixels(rows))

    def require_shape(self, rows: Iterable[int], shape: tuple[int, int], remedy: str) -> None:
        """Refuse any of `rows` that lacks the shape which a model was fitted to."""
        if (odd := next((row for row in rows if self.shapes[row] != shape), None)) is not None:
            name, (height, width) = self.entries[odd].name, self.shapes[odd]
            raise DataError(
                f"image {name} is {height}×{width}, and this model needs all to be "
                f"{shape[0]}×{shape[1]}, as the first is. {remedy}"
            )

    def common_shape(self, rows: Iterable[int]) -> tuple[int, int]:
        """The height and width that these images share. Raises `SpecError` if they differ."""
        examples = {self.shapes[row]: self.entries[row].name for row in rows}
        if len(examples) > 1:
            found = [f"{name} is {h}×{w}" for (h, w), name in examples.items()]
            raise SpecError(
                f"the images of {self.source.name} must be of one size, but {found[0]} and "
                f"{found[1]}. Crop them alike, or set `height_px` if their aspect is the same."
            )
        return next(iter(examples))

    def with_perturbed(self, perturbation: Perturbation, seed: int) -> ImageBlocks:
        """These images, and after them a perturbed copy of each."""
        copies = [
            perturbed(block, perturbation, seed, [self.entries[row].digest for row in rows])
            for block, rows in zip(self.blocks, self.spans(), strict=True)
        ]
        return replace(
            self,
            entries=self.entries * 2,
            shapes=self.shapes * 2,
            blocks=Nodes([*self.blocks, *copies]),
            starts=self.starts + [start + len(self) for start in self.starts[1:]],
            perturbation=(perturbation, seed),
        )

    def in_colour(self) -> ImageBlocks:
        """The same images as (row, column, RGB) arrays."""
        plain = self._loaded(self.source, colour=True)
        return plain.with_perturbed(*self.perturbation) if self.perturbation else plain

    def first(self, count: int) -> ImageBlocks:
        """The first few distinct images, unperturbed and grey, in blocks of their own."""
        distinct = list({entry.digest: entry for entry in self.source.entries}.values())
        return self.only(distinct[:count])

    def only(self, entries: Iterable[Entry]) -> ImageBlocks:
        """Some of the images as a set of their own, plain and grey."""
        return self._loaded(replace(self.source, entries=tuple(entries)), colour=False)

    def _loaded(self, source: ImageSet, *, colour: bool) -> ImageBlocks:
        """Images of the same set, at the same height and with the same crop."""
        found = _in_blocks(source, self.whole, self.height_px, self.skip_bad, colour)
        if not (side := self.crop_px):
            return found
        shapes = [(min(height, side), min(width, side)) for height, width in found.shapes]
        blocks = Nodes(central_crops(block, side) for block in found.blocks)
        return replace(found, shapes=shapes, blocks=blocks, crop_px=side)

    def with_width(self, width_px: int) -> ImageBlocks:
        """The same images, stretched or squeezed to one width."""
        blocks = Nodes(stretched(block, width_px) for block in self.blocks)
        return replace(self, shapes=[(rows, width_px) for rows, _ in self.shapes], blocks=blocks)

    def digests(self, rows: Iterable[int]) -> Node:
        """A digest of the pixels of each of `rows`, from before any perturbation."""
        if self.perturbation:
            rows = [row % len(self.source.entries) for row in rows]
        return self.pick(rows, self._digests)

    def copies(self, rows: Iterable[int], *seen: Node) -> Node:
        """For each of `rows`, whether its pixels are among the `digests` in `seen`."""
        return is_among(self.digests(rows), *seen)

    def near_copies(self, train: Sequence[int], test: Sequence[int], is_copy: Node) -> Node:
        """A part of a result: `Split.NEAR_COPY_VARIABLES`, from before any perturbation."""
        places = np.array([*train, *test], np.int32) % len(self.source.entries)
        node = find_near_copies(self.pick(places.tolist(), self._thumbnails), places, is_copy)
        seconds = len(places) * 3e-6 + len(train) * len(test) * 1e-8
        return node.costing(seconds, disk=100, memory=12 * SIDE_PX**2 * len(places))

    @cached_property
    def _edges(self) -> IntArray:
        return np.array(self.starts)

    @cached_property
    def _places(self) -> dict[Sequence[int], Places]:
        """The places of rows that were picked before, so that many stages share the same arrays."""
        return {}

    @cached_property
    def _digests(self) -> Nodes:
        return self._describe(pixel_digests, 40)

    @cached_property
    def _thumbnails(self) -> Nodes:
        return self._describe(thumbnails, 4 * SIDE_PX**2)

    def _describe(self, describe: Stage, bytes_each: int) -> Nodes:
        """Apply a quick stage to each block of unperturbed images."""
        return Nodes(
            describe(block).costing(4e-9 * self.pixels(rows), disk=bytes_each * len(rows))
            for block, rows in zip(self.blocks, self.spans(), strict=True)
            if rows.start < len(self.source.entries)
        )

    @cached_property
    def provenance(self) -> Labels:
        """Notes the set's digest, and any skipped files, in the result."""
        note = {
            "sha256": self.whole.digest,
            "images": len(self.whole.entries),
            "skipped": dict(self.source.skipped),
        }
        return Labels({self.source.name: note})

    @cached_property
    def labels(self) -> Labels:
        """The notes of `provenance`, and the coordinates of an `image` dimension."""
        entries = self.source.entries
        return Labels(
            self.provenance.provenance,
            image=[entry.name for entry in entries],
            label=[entry.label for entry in entries],
            condition=[entry.condition for entry in entries],
            group=[entry.group for entry in entries],
        )


class Places(NamedTuple):
    """Where some items lie. Item `i` is at `offset[i]` in the block `needed[block[i]]`."""

    needed: tuple[int, ...]
    block: IntArray
    offset: IntArray


def locate(starts: IntArray, wanted: IntArray) -> Places:
    """Find items by their place in the concatenation of blocks."""
    holder = starts[1:].searchsorted(wanted, side="right")
    (needed,) = np.bincount(holder).nonzero()
    return Places(tuple(needed.tolist()), needed.searchsorted(holder), wanted - starts[holder])


def pick(blocks: Nodes, places: Places) -> Node:
    """Some items of the blocks. It depends only on the blocks that it reads."""
    return picked(blocks.take(places.needed), places.block, places.offset)


def load_images(p: ImageParameters, context: Context) -> ImageBlocks:
    """The images that a point's parameters name, as blocks that stages can take.

    Parameters
    ----------
    p
        A point's parameters, of a subclass of `sweep.ImageParameters`.
    context
        What the experiment's function was given.

    Returns
    -------
    ImageBlocks
        `entries` has their names and labels. `pick(rows)`, `stack(rows)` and `blocks` are nodes
        whose values are grey (row, column) arrays from 0 to 255.

    Examples
    --------
    >>> images = sweep.load_images(sweep.ImageParameters(images="demo"), sweep.Context())
    >>> len(images), images.shapes[0]
    (240, (88, 72))
    """
    subset = (p.classes, p.images_per_class) if isinstance(p, SubsetParameters) else ()
    found = images_at(context, p.images, p.height_px, p.skip_bad_images, *subset)
    context.inputs |= found.provenance.provenance
    return found


def images_at(
    context: Context,
    source: str | Images,
    height_px: int | None,
    skip_bad: bool,
    classes: int | tuple[str, ...] | None = None,
    images_per_class: int | None = None,
) -> ImageBlocks:
    """Load a further set of images, such as the images that a model cuts its dictionary from.

    The arguments are as for the parameters `images`, `height_px`, `skip_bad_images`, `classes` and
    `images_per_class`. Put the set's `provenance` in the model's `sweep.Fit`.
    """
    whole = context.once(list_images, context, source, skip_bad)
    chosen = context.once(_subset, whole, classes, images_per_class)
    return context.once(_in_blocks, chosen, whole, height_px, skip_bad)


def list_images(context: Context, source: str | Images, skip_bad: bool) -> ImageSet:
    return open_images(source, base=context.base, data=context.data, skip_bad=skip_bad)


class _LocalEntries(tuple[Entry, ...]):
    """Entries that only the submitting machine can read. They are not sent to the workers."""

    stays_with_submitter: ClassVar[bool] = True


@stage(version=1, kind="imported")
def image_files(entries: Sequence[Entry]) -> list[list[Any]]:
    """Each image's name and digest, with its file's bytes, or its samples and their white level."""

    def copy(entry: Entry) -> list[Any]:
        content, file = entry.verified_bytes(), entry.file
        data = [file.samples, file.white] if isinstance(file, Pixels) else content
        return [entry.name, entry.digest, data]

    return read_each(entries, copy)


@stage(version=1, kind="decoded")
def images(
    files: Sequence[list[Any]], height_px: int | None, colour: bool = False
) -> list[FloatArray]:
    """Decode and resize a block of `image_files`."""

    def entry(name: str, digest: str, data: Any) -> Entry:
        file = MemoryFile(data) if isinstance(data, bytes) else Pixels(*data)
        return Entry(name, "", "", "", "", digest, None, 0, file)

    return _decode([entry(*file) for file in files], height_px, colour)


@stage(version=1, kind="imported")
def large_images(
    entries: Sequence[Entry], height_px: int | None, colour: bool = False
) -> list[FloatArray]:
    """The same as `images`, for files that are too large to copy into the store."""
    return _decode(entries, height_px, colour)


def _decode(entries: Sequence[Entry], height_px: int | None, colour: bool) -> list[FloatArray]:
    # Each image is resized at once, so only one photograph is ever in memory at full size.
    def resized(entry: Entry) -> FloatArray:
        image = entry_levels(entry, colour)
        return resize(image, height_px) if height_px else image

    return read_each(entries, resized)


@stage(version=1)
def pixel_digests(block: Sequence[FloatArray]) -> list[str]:
    return [content_key(image) for image in block]


@stage(version=1, kind="inline")
def is_among(digests: Sequence[str], *seen: Sequence[str]) -> BoolArray:
    known = set[str]().union(*seen)
    return np.array(mapped(known.__contains__, digests), bool)


@stage(version=1, kind="inline")
def stretched(block: Sequence[FloatArray], width_px: int) -> list[FloatArray]:
    return [resize(image, len(image), width_px) for image in block]


@stage(version=3, kind="inline")
def central_crops(block: Sequence[FloatArray], side_px: int) -> list[FloatArray]:
    crops = []
    for image in block:
        top, left = (max(length - side_px, 0) // 2 for length in image.shape[:2])
        # It is copied, so that a small crop does not keep a large image in memory.
        crops.append(image[top : top + side_px, left : left + side_px].copy())
    return crops


@stage(version=1, kind="inline")
def picked(blocks: Sequence[Any], block: IntArray, offset: IntArray) -> Sequence[Any]:
    return Picked(blocks, block, offset)


@stage(version=1, kind="prepared")
def stacked(chosen: Sequence[FloatArray]) -> FloatArray:
    stack = np.empty((len(chosen), *chosen[0].shape), np.float32)
    for index, image in in_block_order(chosen):
        stack[index] = image
    stack.flags.writeable = False
    return stack


@stage(version=1, kind="inline")
def perturbed(
    block: Sequence[FloatArray], perturbation: Perturbation, seed: int, digests: Sequence[str]
) -> list[FloatArray]:
    def apply(image: FloatArray, digest: str) -> FloatArray:
        if image.ndim == 3:
            # Each channel meets the same draws, and so changes as the grey image does.
            return np.dstack([apply(channel, digest) for channel in image.transpose(2, 0, 1)])
        return perturbation.apply(image, rng(seed, "perturbation", digest))

    return [apply(image, digest) for image, digest in zip(block, digests, strict=True)]


@lasting
def _subset(source: ImageSet, classes: int | tuple[str, ...] | None, each: int | None) -> ImageSet:
    if classes is None and each is None:
        return source
    known = list(source.classes)
    if isinstance(classes, int):
        if classes > len(known):
            raise SpecError(f"classes: {source.name} has only {len(known)}. Ask for fewer.")
        classes = tuple(known[:classes])
    for label in classes or ():
        if label not in known:
            raise SpecError(f"classes: {source.name} has no {label!r}. {suggest(label, known)}")
    wanted, counts, kept = set(classes or known), Counter[tuple[str, str]](), []
    for entry in source.entries:
        counts[part := (entry.label, entry.split)] += 1
        if entry.label in wanted and (each is None or counts[part] <= each):
            kept.append(entry)
    return replace(source, entries=tuple(kept))


@lasting
def _in_blocks(
    source: ImageSet, whole: ImageSet, height_px: int | None, skip_bad: bool, colour: bool = False
) -> ImageBlocks:
    entries = source.entries
    if not all(entry.size for entry in entries):
        # One file is known to be bad. Decode them all, so that a single error lists every bad file.
        _decode(entries, 1, colour=False)
    shapes = originals = sizes(entries)
    if height_px:
        shapes = [_resized(e, size, height_px) for e, size in zip(entries, shapes, strict=True)]
    starts, pixels = [0], 0
    for row, (entry, (height, width)) in enumerate(zip(entries, shapes, strict=True)):
        count = row - starts[-1]
        is_full = count >= _MOST_IMAGES or (count and pixels + height * width > _MOST_PIXELS)
        if is_full or (count >= _FEWEST_IMAGES and entry.label != entries[row - 1].label):
            starts.append(row)
            pixels = 0
        pixels += height * width
    starts.append(len(entries))

    def block(start: int, stop: int) -> Node:
        own = entries[start:stop]
        size = (12 if colour else 4) * sum(h * w for h, w in shapes[start:stop])
        node = _pixels_of(own, height_px, *[True] * colour)
        areas = [h * w for h, w in originals[start:stop]]
        seconds = 3e-4 * len(own) + 1.2e-8 * sum(areas)
        return node.costing(seconds, disk=size, memory=3 * size + 24 * max(areas))

    blocks = Nodes(block(*span) for span in pairwise(starts))
    return ImageBlocks(source, entries, shapes, blocks, starts, whole, height_px, skip_bad)


def _pixels_of(entries: Sequence[Entry], *settings: Any) -> Node:
    """A block of decoded images. Its key depends on the files' digests and on `settings` alone.

    So the keys of all that is computed from the images do not depend on how the store keeps them.
    """
    local = Keyed(_LocalEntries(entries), [entry.digest for entry in entries])
    key, file_bytes = images(local, *settings).key, sum(entry.length for entry in entries)
    if file_bytes > _MOST_FILE_BYTES:
        return replace(large_images(local, *settings), key=key)
    files = image_files(local).costing(5e-5 * len(entries), disk=file_bytes)
    return replace(images(files, *settings), key=key)


def _resized(entry: Entry, size: tuple[int, int], height_px: int) -> tuple[int, int]:
    try:
        return resized_shape(size, height_px)
    except DataError as error:
        raise DataError(f"{entry.name}: {error}") from None
