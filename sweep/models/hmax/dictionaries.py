"""Dictionaries of C1 patches: cut from other images, cut from training images, or read in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from sweep import Context, ImageBlocks, Keyed, Labels, Node, Replicate, content_key, rng, stage
from sweep.errors import SpecError
from sweep.for_models import Source, Stream, images_at, in_block_order
from sweep.images import read_patch_sources, read_patches
from sweep.models.hmax.filters import C1Parameters
from sweep.models.hmax.layers import c1_blocks
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.dictionary import cut_patches, draw_origins
from sweep.vision.hmax.gabor import Filters

#: The value of a dictionary's node, with one dict for each size of patch. `patches` has the shape
#: (patch, orientation, y, x). `source` gives the index of the image that each patch was cut from.
Groups = list[dict[str, Any]]


class PatchParameters(C1Parameters):
    dictionary: str = "specific"
    """`specific` (cut from the training images; in `detection`, the positives), `universal` (cut
    from `dictionary_images`; the default where nothing trains), or a .npz or .mat file."""
    dictionary_images: Source = "photographs"
    """The images of a universal dictionary. None of them may be among the images under test."""
    dictionary_height_px: int | None = Field(140, ge=1, le=10_000)
    """The `height_px` of `dictionary_images`."""
    dictionary_draw: Annotated[int, Replicate()] = Field(0, ge=0)
    """Which random dictionary to draw from the same images."""
    patches: int | None = Field(None, ge=1, le=1_000_000)
    """How many patches to cut, shared evenly among the sizes: by default 10,000 for a universal
    dictionary and 1,000 for a specific one."""
    patch_sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field((4, 8, 12, 16), min_length=1)
    """The patches' sides, in C1 units."""
    patch_bands: tuple[Annotated[int, Field(ge=0)], ...] = Field((1,), min_length=1)
    """The C1 bands, from 0, to cut from. A patch that fits none is cut from band 0."""

    @field_validator("dictionary")
    @classmethod
    def _is_a_kind_or_a_file(cls, value: str) -> str:
        if value not in ("universal", "specific") and not value.lower().endswith((".npz", ".mat")):
            raise ValueError(
                f"{value!r} is not `universal`, `specific`, or a .npz or .mat file. "
                "A folder to cut patches from goes under `dictionary_images`."
            )
        return value

    @field_validator("patch_sizes")
    @classmethod
    def _in_order(cls, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(sizes)))


@dataclass(frozen=True)
class Recipe:
    """How patches are drawn."""

    filters: Filters
    count: int
    sizes: tuple[int, ...]
    bands: tuple[int, ...]
    #: Names the random stream, with the seed first.
    stream: Stream

    def counts(self) -> dict[int, int]:
        each, extra = divmod(self.count, len(self.sizes))
        return {size: each + (i < extra) for i, size in enumerate(self.sizes[: self.count])}

    def origins(self, shapes: Sequence[tuple[int, int]], size: int, *name: str) -> IntArray:
        maps = [self.filters.c1_shapes(*shape) for shape in shapes]
        stream = rng(int(self.stream[0]), "patches", size, *self.stream[1:], *name)
        return draw_origins(maps, stream, count=self.counts()[size], size=size, bands=self.bands)


@dataclass(frozen=True, eq=False)
class Dictionary:
    node: Node
    #: For each group: the most patches that it holds, and their rows and columns.
    groups: Sequence[tuple[int, int, int]]
    provenance: Labels = field(default_factory=Labels)

    def __len__(self) -> int:
        return sum(count for count, _, _ in self.groups)


def universal_dictionary(
    p: PatchParameters, context: Context, skip_bad: bool = False
) -> Dictionary:
    """The dictionary from `dictionary_images`, or from a file."""
    if p.dictionary != "universal":
        orientations = len(p.filters.orientations_deg)
        return context.once(_from_file, context.path(p.dictionary), p.dictionary, orientations)
    images = dictionary_sources(p, context, skip_bad)
    recipe = recipe_of(p, p.patches or 10_000, ())
    return context.once(_cut, context, images, range(len(images)), recipe, None)


def dictionary_sources(p: PatchParameters, context: Context, skip_bad: bool) -> ImageBlocks:
    return images_at(context, p.dictionary_images, p.dictionary_height_px, skip_bad)


def source_digests(p: PatchParameters, context: Context, skip_bad: bool) -> frozenset[str]:
    """The digests of the files that a universal or saved dictionary was cut from, where known."""
    if p.dictionary != "universal":
        return context.once(read_patch_sources, context.path(p.dictionary))
    return frozenset(entry.digest for entry in dictionary_sources(p, context, skip_bad).entries)


def specific_dictionary(
    p: PatchParameters, context: Context, images: ImageBlocks, rows: Sequence[int], stream: Stream
) -> Dictionary:
    """A dictionary from these images alone."""
    recipe = recipe_of(p, p.patches or 1000, stream)
    return context.once(_cut, context, images, tuple(sorted(rows)), recipe, None)


def per_image_dictionary(
    p: PatchParameters,
    context: Context,
    images: ImageBlocks,
    rows: Sequence[int],
    stream: Stream,
    count: int,
) -> Dictionary:
    """Cut `count` patches from each image. An image's patches do not depend on later images."""
    digests = tuple(images.entries[row].digest for row in rows)
    return context.once(_cut, context, images, tuple(rows), recipe_of(p, count, stream), digests)


@stage(version=1)
def dictionary(
    maps: Sequence[Sequence[FloatArray]], shapes: Sequence[tuple[int, int]], recipe: Recipe
) -> Groups:
    return _groups(maps, {size: recipe.origins(shapes, size) for size in recipe.counts()})


@stage(version=1, kind="prepared")
def patches_by_image(
    maps: Sequence[Sequence[FloatArray]],
    shapes: Sequence[tuple[int, int]],
    recipe: Recipe,
    digests: Sequence[str],
) -> Groups:
    origins = {}
    for size in recipe.counts():
        drawn = [
            recipe.origins([shape], size, digest) + np.array([image, 0, 0, 0])
            for image, (shape, digest) in enumerate(zip(shapes, digests, strict=True))
            if size <= _largest_patch(recipe.filters, shape)
        ]
        origins[size] = np.concatenate(drawn)
    return _groups(maps, origins)


@stage(version=1, kind="imported")
def dictionary_file(groups: list[FloatArray]) -> Groups:
    return [{"patches": patches, "source": np.zeros(len(patches), int)} for patches in groups]


def recipe_of(p: PatchParameters, count: int, stream: Stream) -> Recipe:
    if max(p.patch_bands) >= len(p.pool_px):
        raise SpecError(f"patch_bands: the bands are 0 to {len(p.pool_px) - 1}. Choose from those.")
    return Recipe(
        p.filters, count, p.patch_sizes, p.patch_bands, (p.seed, p.dictionary_draw, *stream)
    )


def _groups(maps: Sequence[Sequence[FloatArray]], origins: dict[int, IntArray]) -> Groups:
    """The patches of each size, from one pass over the maps."""
    patches = {n: np.empty((len(at), len(maps[0][0]), n, n), "f4") for n, at in origins.items()}
    for image, bands in in_block_order(maps):
        for size, at in origins.items():
            if (own := at[:, 0] == image).any():
                patches[size][own] = cut_patches([bands], at[own] - [image, 0, 0, 0], size)
    return [{"patches": patches[size], "source": at[:, 0]} for size, at in origins.items()]


def _largest_patch(filters: Filters, shape: tuple[int, int]) -> int:
    return min(filters.c1_shapes(*shape)[0])


def _cut(
    context: Context,
    images: ImageBlocks,
    rows: Sequence[int],
    recipe: Recipe,
    digests: Sequence[str] | None,
) -> Dictionary:
    shapes = [images.shapes[row] for row in rows]
    if max(recipe.sizes) > (largest := _largest_patch(recipe.filters, max(shapes, key=min))):
        raise SpecError(
            f"patch_sizes: {max(recipe.sizes)} is too large for {images.source.name}, "
            f"whose C1 maps hold {largest} at most. Use smaller patches, or a greater height."
        )
    maps = images.pick(rows, c1_blocks(context, images, recipe.filters))
    repeats = 1 if digests is None else len(rows)
    groups = [(count * repeats, size, size) for size, count in recipe.counts().items()]
    size = 4 * len(recipe.filters.orientations_deg) * sum(n * h * w for n, h, w in groups)
    if digests is None:
        node = dictionary(maps, shapes, recipe)
    else:
        node = patches_by_image(maps, shapes, recipe, digests)
    node.costing(4e-4 * len(rows) + 2e-5 * recipe.count, disk=size, memory=4 * size)
    return Dictionary(node, groups, images.provenance)


def _from_file(path: Path, name: str, orientations: int) -> Dictionary:
    groups = read_patches(path, orientations=orientations)
    size, digest = sum(patches.nbytes for patches in groups), content_key(groups)
    node = dictionary_file(Keyed(groups, digest)).costing(0.01, disk=size, memory=3 * size)
    shapes = [(patches.shape[0], patches.shape[2], patches.shape[3]) for patches in groups]
    return Dictionary(node, shapes, Labels({name: {"patches": digest}}))
