"""S1 and C1 as labelled arrays with one row for each image. Smaller images are padded with NaN."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal

import numpy as np

from sweep import Context, ImageBlocks, Labels, Node, Nodes, Variable
from sweep.for_models import MosaicGroup
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.gabor import Filters

MapLayer = Literal["s1", "c1"]

MAP_VARIABLES = {
    "s1": Variable("S1 response", ("image", "scale", "orientation", "y", "x")),
    "c1_band0": Variable(
        "C1 response in the finest band; likewise `c1_band1` and on",
        ("image", "orientation", "y0", "x0"),
    ),
    "orientation": Variable("orientation", ("orientation",), "degrees"),
    "scale": Variable("S1 scale", ("scale",)),
    "scale_size": Variable("side of the scale's filters", ("scale",), "px"),
    "band": Variable("C1 band", ("band",)),
    "band_pool": Variable("side of the square that a C1 unit pools", ("band",), "px"),
    "band_step": Variable("distance between neighbouring C1 units", ("band",), "px"),
    "height": Variable("height after resizing", ("image",), "px"),
    "width": Variable("width after resizing", ("image",), "px"),
}
_VARIABLES = {
    **MAP_VARIABLES,
    **ImageBlocks.VARIABLES,
    "perturbed": Variable("whether this is the perturbed copy of the image", ("image",)),
}


def geometry(layer: MapLayer, filters: Filters) -> Labels:
    """The coordinates of a layer's scales or bands, and of its orientations."""
    angles = np.array(filters.orientations_deg, float)
    if layer == "s1":
        sizes = filters.sizes_px
        return Labels(orientation=angles, scale=range(len(sizes)), scale_size=sizes)
    pools, steps = filters.pool_px, filters.steps_px
    return Labels(orientation=angles, band=range(len(pools)), band_pool=pools, band_step=steps)


def image_sizes(images: ImageBlocks) -> Labels:
    """Each image's size, after and before resizing."""
    heights, widths = zip(*images.shapes, strict=True)
    rows, columns = zip(*(entry.size for entry in images.entries if entry.size), strict=True)
    return Labels(height=heights, width=widths, file_height=rows, file_width=columns)


def unit_centres(
    units: IntArray, step_px: IntArray | int, pool_px: IntArray | int, length_px: IntArray | int
) -> FloatArray:
    """The centres of C1 units in pixels from 0, allowing for units cut off by the image's edge."""
    first = units * step_px
    return np.asarray((first + np.minimum(first + pool_px, length_px) - 1) / 2)


def as_maps(
    context: Context,
    images: ImageBlocks,
    filters: Filters,
    layer: MapLayer,
    blocks: Sequence[Node],
    starts: Sequence[int],
) -> MosaicGroup:
    """Describe the zarr arrays that these blocks of a layer form, and in which they are stored."""
    depth = len(filters.orientations_deg)
    largest: Sequence[tuple[int, ...]]
    usual: Sequence[tuple[int, ...]]
    if layer == "s1":
        variables = {"s1": MAP_VARIABLES["s1"]}
        largest, usual = (
            [(len(filters.sizes_px), depth, *s)] for s in context.once(_sizes, images)
        )
    else:
        variables = {
            f"c1_band{b}": Variable(
                f"C1 response in band {b}", ("image", "orientation", f"y{b}", f"x{b}")
            )
            for b in range(len(filters.pool_px))
        }
        largest, usual = (
            [(depth, *band) for band in filters.c1_shapes(*size)]
            for size in context.once(_sizes, images)
        )
    shapes = [(len(images), *shape) for shape in largest]
    labels = [context.once(_rows, images), geometry(layer, filters)]
    about = _description(images, filters, layer)
    return MosaicGroup(
        variables, Nodes(blocks), shapes, "float32", starts, usual, about, labels, _VARIABLES
    ).kept_as_maps()


def _sizes(images: ImageBlocks) -> tuple[tuple[int, int], tuple[int, int]]:
    """The greatest height and width, and a rounded height and width that most images fit in.

    The rounded size decides the chunks, and seldom changes when images are added.
    """
    largest = np.max(images.shapes, axis=0)
    usual = np.minimum(largest, 2 ** np.ceil(np.log2(1.25 * np.median(images.shapes, axis=0))))
    return (int(largest[0]), int(largest[1])), (int(usual[0]), int(usual[1]))


def _rows(images: ImageBlocks) -> Labels:
    heights, widths = zip(*images.shapes, strict=True)
    names, labels = zip(*((entry.name, entry.label) for entry in images.entries), strict=True)
    perturbed = np.arange(len(images)) >= len(images.source.entries)
    return Labels(image=names, label=labels, height=heights, width=widths, perturbed=perturbed)


def _description(images: ImageBlocks, filters: Filters, layer: MapLayer) -> str:
    """The layer, the set, and the settings that are not the defaults."""
    settings = {"height_px": images.height_px} if images.height_px else {}
    for given in filters, *(images.perturbation or ())[:1]:
        usual = asdict(type(given)())
        settings |= {name: value for name, value in asdict(given).items() if value != usual[name]}
    listed = (f"{name}={value}" for name, value in settings.items())
    return ", ".join([f"{layer.upper()} of {images.source.name}", *listed])
