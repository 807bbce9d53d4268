"""HMAX as models whose layers are S1, C1 and C2 (Serre, Wolf & Poggio 2004)."""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from sweep import Context, Fit, ImageBlocks, Model, Node, Nodes, Part, Table, Training, stage
from sweep.errors import SpecError
from sweep.for_models import OneSizeModel, Picks, RowBlocks, ShapedLayer, Wanted, mapped, matrix
from sweep.models.hmax.best_matches import shaped_c2
from sweep.models.hmax.dictionaries import (
    Dictionary,
    Groups,
    PatchParameters,
    dictionary_sources,
    per_image_dictionary,
    source_digests,
    specific_dictionary,
    universal_dictionary,
)
from sweep.models.hmax.filters import C1Parameters
from sweep.models.hmax.layers import maps_of
from sweep.models.hmax.maps import MapLayer, geometry, image_sizes
from sweep.models.hmax.matching import REGIONS, Curve, c2_blocks, c2_of_all
from sweep.models.hmax.picks import first_picks
from sweep.models.hmax.summaries import summaries
from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.gabor import Filters


class C1(C1Parameters, OneSizeModel):
    """C1 as a vector: by band, then orientation, row and column."""

    layer: MapLayer = "c1"
    """The layer to give. S1 goes by scale, then orientation, row and column."""
    power: float = Field(1, ge=0.1, le=2)
    """Raise each unit to this power; 0.5 is a square root."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        self.fitted_shape(images, rows, fit)
        return _map_table(context, images, rows, self.filters, self.layer, self.power)

    def column_names(self, fit: Fit) -> list[str] | None:
        return _c1_names(self.filters, fit) if self.layer == "c1" else None

    @property
    def shaped_layers(self) -> Sequence[str]:
        return "s1", "c1"

    def shaped_layer(
        self, context: Context, images: ImageBlocks, layer: Any, wanted: Wanted
    ) -> ShapedLayer:
        return _shaped_maps(context, images, self.filters, layer, wanted)


class C2(PatchParameters, Model):
    """How well each patch of a dictionary matches C1, at its best place and scale."""

    untrained_defaults: ClassVar[dict[str, Any]] = {"dictionary": "universal"}

    layer: Literal["s1", "c1", "c2"] = "c2"
    """The layer to give. S1 and C1 need images of one size."""
    response: Literal["exp", "distance_sq", "distance"] = "exp"
    """C2 as exp(−γd²), or as the d² or d that the MATLAB releases return."""
    gamma: float = Field(1, gt=0)
    """The γ of exp(−γd²). Sweeping it computes no new distances."""
    pooling: Literal["global", "regional"] = "global"
    """`regional` keeps 25 values for each patch.

    These are its best match overall, in each cell of a 4×4 grid, and in each cell of a 2×2 grid for
    the fine and for the coarse bands.
    """

    @property
    def curve(self) -> Curve:
        return Curve(self.response, self.gamma if self.response == "exp" else 0)

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        if self.layer != "c2":
            return Fit(info=images.shapes[training.rows[0] if training else 0])
        seen, nested = [], None
        if self.dictionary != "specific":
            found = universal_dictionary(self, context, images.skip_bad)
            if training and self.dictionary == "universal":
                sources = dictionary_sources(self, context, images.skip_bad)
                seen = [context.once(outside_digests, images, sources)]
            elif training and (digests := source_digests(self, context, images.skip_bad)):
                _refuse_tested_sources(self.dictionary, digests, images, training)
        elif training and (nest := training.nest):
            count = nest.patches_per_image
            found = per_image_dictionary(
                self, context, images, nest.sources, training.stream, count
            )
            nested = nest.rows, len(training.sources), len(nest.sources)
        else:
            training = self.require_training(training, "c2 with `dictionary: specific`")
            found = specific_dictionary(self, context, images, training.sources, training.stream)
        info = {"groups": found.groups, "nested": nested}
        return Fit((found.node,), info, (found.provenance,), tuple(seen))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        if self.layer != "c2":
            images.require_shape(
                rows, tuple(fit.info), "Use `features: c1`, which takes a `width_px`."
            )
            return _map_table(context, images, rows, self.filters, self.layer, 1.0)
        groups, nested = tuple(map(tuple, fit.info["groups"])), fit.info["nested"]
        search = self.filters, context.once(Dictionary, fit.nodes[0], groups), self.pooling
        if self.dictionary == "specific":
            blocks = RowBlocks.cut(nested[0] if nested else rows)
            found = context.once(c2_blocks, context, images, blocks, *search)
            picks = [blocks.pick(rows, shard) for shard in found]
        else:
            picks = [images.pick(rows, shard) for shard in c2_of_all(context, images, *search)]
        shards = Nodes(c2_responses(picked, self.curve) for picked in picks)
        columns = len(search[1]) * (REGIONS if self.pooling == "regional" else 1)
        if nested:
            shards = Nodes([from_first_images(shards, fit.nodes[0], nested[1])])
            columns = columns * nested[1] // nested[2]
        return Table(shards, columns, 5e-9 * len(rows) * columns)

    def column_names(self, fit: Fit) -> list[str] | None:
        return _c1_names(self.filters, fit) if self.layer == "c1" else None

    @property
    def shaped_layers(self) -> Sequence[str]:
        return ("s1", "c1", "c2") if self.pooling == "global" else ("s1", "c1")

    def shaped_layer(
        self, context: Context, images: ImageBlocks, layer: Any, wanted: Wanted
    ) -> ShapedLayer:
        if layer != "c2":
            return _shaped_maps(context, images, self.filters, layer, wanted)
        dictionary = self.untrained_dictionary(context, images.skip_bad)
        return shaped_c2(context, images, self.filters, dictionary, self.curve, wanted)

    def untrained_dictionary(self, context: Context, skip_bad: bool) -> Dictionary:
        """The dictionary, where there are no training images."""
        if self.dictionary == "specific":
            raise SpecError(
                "dictionary: `specific` needs training images, and `features` has none. "
                "Name the images to cut patches from in `dictionary_images`."
            )
        return universal_dictionary(self, context, skip_bad)

    def boosting_picks(
        self, context: Context, images: ImageBlocks, table: Table, fit: Fit, picks: Picks
    ) -> Node | None:
        if self.layer != "c2":
            return None
        if self.pooling != "global":
            raise SpecError("`picks` needs one feature for each patch. Leave out `pooling`.")
        return first_picks(context, images, self.filters, table, fit, picks)


def _map_table(
    context: Context,
    images: ImageBlocks,
    rows: Sequence[int],
    filters: Filters,
    layer: MapLayer,
    power: float,
) -> Table:
    """S1 or C1 as a vector for each of `rows`, which are images of one size."""
    group, (height, width) = maps_of(context, images, filters, layer), images.shapes[rows[0]]
    if layer == "c1":
        maps, shapes = images.pick(rows, group.tiles), filters.c1_shapes(height, width)
    else:  # S1 is so large that its blocks hold fewer images than the set's blocks do.
        maps = RowBlocks(starmap(range, pairwise(group.starts or ()))).pick(rows, group.tiles)
        shapes = [(height, width)] * len(filters.sizes_px)
    columns = len(filters.orientations_deg) * sum(h * w for h, w in shapes)
    return Table(Nodes([c1_vectors(maps, power)]), columns, 2e-9 * len(rows) * columns)


def _c1_names(filters: Filters, fit: Fit) -> list[str]:
    return [
        f"{band}_{angle:g}_{row}_{column}"
        for band, shape in enumerate(filters.c1_shapes(*fit.info))
        for angle in filters.orientations_deg
        for row, column in np.ndindex(shape)
    ]


def _shaped_maps(
    context: Context, images: ImageBlocks, filters: Filters, layer: MapLayer, wanted: Wanted
) -> ShapedLayer:
    # Labels that differ between points split the result into groups, so a label is added only when
    # a requested variable needs it.
    parts: list[Part] = []
    if "layers" in wanted:
        parts += (
            context.once(image_sizes, images),
            *maps_of(context, images, filters, layer).mosaics,
        )
    if "summaries" in wanted:
        parts += context.once(summaries, context, images, filters, layer)
    if parts:
        parts.append(context.once(geometry, layer, filters))
    if "dissimilarities" not in wanted:
        return ShapedLayer(parts)
    try:
        context.once(images.common_shape, range(len(images)))
    except SpecError as error:
        raise SpecError(f"for {layer} dissimilarities, {error} C2 works with any sizes.") from None
    group = maps_of(context, images, filters, layer)
    blocks = context.cached((flat_maps, group), lambda: Nodes(map(flat_maps, group.tiles)))
    return ShapedLayer(parts, blocks, sum(math.prod(shape[1:]) for shape in group.shapes))


@stage(version=1, kind="inline")
def flat_maps(block: Sequence[Sequence[FloatArray]]) -> FloatArray:
    return np.concatenate([level.ravel() for image in block for level in image])


@stage(version=1, kind="inline")
def c1_vectors(maps: Sequence[Sequence[FloatArray]], power: float) -> FloatArray:
    return np.array(mapped(lambda bands: np.concatenate(bands, axis=None) ** power, maps))


@stage(version=1, kind="inline")
def c2_responses(rows: Sequence[FloatArray], curve: Curve) -> FloatArray:
    distance_sq: FloatArray = matrix.function(rows)
    # exp(−x) becomes 0 near x = 87 in float32 and x = 708 in float64. A feature that is 0 for every
    # image tells nothing.
    if curve.gamma * distance_sq.min(axis=0).max() > 700:
        raise SpecError(f"at gamma {curve.gamma:g}, some features are 0 for every image. Lower it.")
    return curve(distance_sq.astype(float) if curve.gamma * distance_sq.max() > 80 else distance_sq)


@stage(version=1, kind="inline")
def from_first_images(shards: Sequence[FloatArray], groups: Groups, count: int) -> FloatArray:
    """The columns whose patches were cut from the first `count` of the dictionary's images."""
    values = np.hstack(list(shards))
    kept = np.concatenate([group["source"] for group in groups]) < count
    return values[:, kept.repeat(values.shape[1] // len(kept))]


def outside_digests(images: ImageBlocks, sources: ImageBlocks) -> Node:
    """`Fit.seen` for a dictionary's `sources`, which must share no file with the tested images."""
    digests = {entry.digest for entry in sources.entries}
    if shared := next((entry for entry in images.entries if entry.digest in digests), None):
        raise SpecError(
            f"dictionary_images: {sources.source.name} holds {shared.name} of "
            f"{images.source.name}, which may be tested. Give images that share none with it, or "
            "use `dictionary: specific`."
        )
    return sources.digests(range(len(sources)))


def _refuse_tested_sources(
    file: str, digests: frozenset[str], images: ImageBlocks, training: Training
) -> None:
    """A saved dictionary may hold patches of training images, but of no image that is scored."""
    allowed = {images.entries[row].digest for row in (*training.rows, *training.reserved)}
    for entry in images.entries:
        if entry.digest in digests and entry.digest not in allowed:
            raise SpecError(
                f"dictionary: {file} was cut from {entry.name}, which does not train and so may be "
                "scored. Cut the dictionary from other images, or use `dictionary: specific`."
            )
