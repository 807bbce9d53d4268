"""C2 as variables of a result: each patch's response, and where it matched best."""

from collections.abc import Iterable, Sequence

import numpy as np

from sweep import Context, ImageBlocks, Labels, Mosaic, Node, Nodes, Part, Variable, stage
from sweep.for_models import MosaicGroup, ShapedLayer, Wanted
from sweep.models.hmax.dictionaries import Dictionary, Groups
from sweep.models.hmax.maps import geometry, image_sizes, unit_centres
from sweep.models.hmax.matching import Curve, Pooling, c2_of_all
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.gabor import Filters

_DIMS = ("image", "patch")
#: Indices along the `field` axis of a block that has `located` pooling. Index 0 is d².
_BAND, _ROW, _COLUMN = 1, 2, 3

MATCH_VARIABLES = {
    "c2": Variable("C2 response", _DIMS),
    "c2_band": Variable("the C1 band of the best match", _DIMS),
    "c2_row": Variable("the row of the best match in its band", _DIMS),
    "c2_column": Variable("the column of the best match in its band", _DIMS),
    "c2_y": Variable("the best match's centre, down the resized image", _DIMS, "px"),
    "c2_x": Variable("the best match's centre, across the resized image", _DIMS, "px"),
    "patch_size": Variable("the patch's height, in C1 units", ("patch",)),
    "patch_width": Variable("the patch's width, in C1 units", ("patch",)),
    "dictionary_patches": Variable("patches, flat: patch, orientation, y, x", ("patch_value",)),
}


def shaped_c2(
    context: Context,
    images: ImageBlocks,
    filters: Filters,
    dictionary: Dictionary,
    curve: Curve,
    wanted: Wanted,
) -> ShapedLayer:
    """C2 of every image, as `Model.shaped_layer` gives it."""
    search = context, images, filters, dictionary
    pooling: Pooling = "located" if "positions" in wanted else "global"
    c2 = context.once(responses, *search, curve, pooling)
    parts: list[Part] = [context.once(patch_labels, dictionary)]
    if "layers" in wanted:
        parts.append(c2)
    if "keep_dictionary" in wanted:
        parts += context.once(kept_patches, dictionary, filters)
    if "positions" in wanted:
        parts += context.once(positions, *search)
        parts += context.once(image_sizes, images), context.once(geometry, "c1", filters)
    return ShapedLayer(parts, c2.tiles, len(dictionary))


def patch_labels(dictionary: Dictionary) -> Labels:
    counts, heights, _ = zip(*dictionary.groups, strict=True)
    return Labels(dictionary.provenance.provenance, patch_size=np.repeat(heights, counts))


def kept_patches(dictionary: Dictionary, filters: Filters) -> tuple[Mosaic, Labels]:
    """The dictionary as a flat array, and the labels that help to restore its shape."""
    counts, _, widths = zip(*dictionary.groups, strict=True)
    angles = np.array(filters.orientations_deg, float)
    shape = (len(angles) * int(np.prod(dictionary.groups, axis=1).sum()),)
    mosaic = Mosaic("dictionary_patches", Nodes([flat_patches(dictionary.node)]), shape, "float32")
    return mosaic, Labels(orientation=angles, patch_width=np.repeat(widths, counts))


def responses(
    context: Context,
    images: ImageBlocks,
    filters: Filters,
    dictionary: Dictionary,
    curve: Curve,
    pooling: Pooling,
) -> Mosaic:
    """The C2 responses. With `located` pooling they reuse the search that `positions` runs."""
    rows = _rows(context, images, filters, dictionary, pooling)
    return _by_image("c2", (c2_tile(row, curve) for row in rows), images, dictionary, "float32")


def positions(
    context: Context, images: ImageBlocks, filters: Filters, dictionary: Dictionary
) -> list[Mosaic]:
    """Each patch's best band, and its place there in C1 units and in pixels."""
    rows = _rows(context, images, filters, dictionary, "located")
    counts, heights, widths = zip(*dictionary.groups, strict=True)
    mosaics = [
        _by_image(name, (c2_places(row, field) for row in rows), images, dictionary, "int32")
        for name, field in (("c2_band", _BAND), ("c2_row", _ROW), ("c2_column", _COLUMN))
    ]
    for axis, (name, field, sides) in enumerate(
        (("c2_y", _ROW, heights), ("c2_x", _COLUMN, widths))
    ):
        tiles = (
            c2_centres(row, field, sides, counts, filters, [images.shapes[i][axis] for i in span])
            for row, span in zip(rows, images.spans(), strict=True)
        )
        mosaics.append(_by_image(name, tiles, images, dictionary, "float32"))
    return mosaics


@stage(version=1, kind="inline")
def flat_patches(groups: Groups) -> FloatArray:
    return np.concatenate([group["patches"].ravel() for group in groups])


@stage(version=1, kind="inline")
def c2_tile(shards: Sequence[FloatArray], curve: Curve) -> FloatArray:
    return curve(np.hstack([shard if shard.ndim == 2 else shard[:, 0] for shard in shards]))


@stage(version=1, kind="inline")
def c2_places(shards: Sequence[FloatArray], field: int) -> IntArray:
    return np.hstack([shard[:, field] for shard in shards]).astype(np.int32)


@stage(version=2, kind="inline")
def c2_centres(
    shards: Sequence[FloatArray],
    field: int,
    sides: Sequence[int],
    counts: Sequence[int],
    filters: Filters,
    lengths_px: Sequence[int],
) -> FloatArray:
    """The pixel at the centre of each best match.

    This is the centre of the window's middle unit, or midway between the two middle units if the
    side is even.

    A window may overhang the map, and the last squares are cut by the image's edge. Only units
    and pixels that exist count, so the centre always lies in the image.
    """
    band, place = (c2_places.function(shards, each) for each in (_BAND, field))
    step, pool = np.take(filters.steps_px, band), np.take(filters.pool_px, band)
    length = np.array(lengths_px)[:, None]
    after = np.minimum(place + 1 - np.repeat(sides, counts) % 2, (length - 1) // step)
    first, second = (unit_centres(units, step, pool, length) for units in (place, after))
    return ((first + second) / 2).astype(np.float32)


def _by_image(
    name: str, tiles: Iterable[Node], images: ImageBlocks, dictionary: Dictionary, dtype: str
) -> Mosaic:
    declared, shape = {name: MATCH_VARIABLES[name]}, (len(images), len(dictionary))
    return MosaicGroup(declared, Nodes(tiles), [shape], dtype, images.starts).mosaics[0]


def _rows(
    context: Context,
    images: ImageBlocks,
    filters: Filters,
    dictionary: Dictionary,
    pooling: Pooling,
) -> list[Nodes]:
    """For each block of images, a node for each shard of the dictionary."""
    shards = c2_of_all(context, images, filters, dictionary, pooling)
    return [Nodes(row) for row in zip(*shards, strict=True)]
