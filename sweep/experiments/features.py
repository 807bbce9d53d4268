"""A model's features of a set of images, and for HMAX, each of its layers."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from sweep.datasets.image_sets import IMAGE_VARIABLES, ImageBlocks, load_images
from sweep.engine.graph.experiment import Context, Labels, Part, Variable, experiment
from sweep.engine.graph.stacks import Rows, Stack
from sweep.engine.graph.stages import Nodes
from sweep.errors import SpecError
from sweep.models.choice import ModelParameters, checked_table, joined
from sweep.models.dissimilarities import (
    DISSIMILARITY_VARIABLES,
    Metric,
    dissimilarity_matrix,
    flat_maps,
    kept_rows,
    strips_of,
    weighted_strips,
)
from sweep.models.hmax.best_matches import (
    MATCH_VARIABLES,
    kept_patches,
    patch_labels,
    positions,
    responses,
)
from sweep.models.hmax.dictionaries import Dictionary, universal_dictionary
from sweep.models.hmax.layers import maps_of
from sweep.models.hmax.maps import MAP_VARIABLES, MapLayer, geometry
from sweep.models.hmax.matching import Pooling
from sweep.models.hmax.standard import C1, C2
from sweep.models.hmax.summaries import SUMMARY_VARIABLES, summaries

Layer = Literal["s1", "c1", "c2", "activation"]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_OneOrMore = BeforeValidator(_listed)


class FeatureParameters(ModelParameters):
    fits_models: ClassVar[bool] = False
    hmax_layers: ClassVar[tuple[Layer, ...]] = ("c1", "c2")

    layers: Annotated[tuple[Layer, ...], _OneOrMore] = hmax_layers
    """What to keep: HMAX's layers, or `activation`, which any model gives and is the default for
    all but `c2` with global pooling. S1 takes about 7 MB an image, and C1 85 kB."""
    positions: bool = False
    """Keep the band and the place at which each of C2's patches matches best."""
    keep_dictionary: bool = False
    """Keep C2's patches too, for `sweep.patches`; 10,000 take 19 MB."""
    summaries: Annotated[tuple[MapLayer, ...], _OneOrMore] = ()
    """Layers, of `s1` and `c1`, for which to keep each map's mean and maximum."""
    dissimilarities: Annotated[tuple[Layer, ...], _OneOrMore] = ()
    """Layers for which to compare every pair of images. `s1` and `c1` need images of one size."""
    metric: Metric = "correlation"
    """A dissimilarity is 1 − Pearson's r, 1 − the cosine, or the Euclidean distance."""

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        if not (self.layers or self.positions or self.summaries or self.dissimilarities):
            raise ValueError("nothing is asked for. Name one or more `layers`.")
        return self

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], context: Context, where: Callable[[str], str]
    ) -> Self:
        p = super().from_values(values, context, where)
        usual = cls.hmax_layers if "c2" in p.model_layers else ("activation",)
        return p if "layers" in values else p.model_copy(update={"layers": usual})

    @property
    def model_layers(self) -> tuple[Layer, ...]:
        """The layers that the chosen model has."""
        model = self.parts[0].model if len(self.parts) == 1 else None
        if isinstance(model, C2) and model.pooling == "global":
            return "s1", "c1", "c2", "activation"
        return ("s1", "c1", "activation") if isinstance(model, C1 | C2) else ("activation",)


VARIABLES = {
    "activation": Variable("the model's features", ("image", "feature")),
    "feature": Variable("what the feature is, where the model says", ("feature",)),
    **MATCH_VARIABLES,
    **MAP_VARIABLES,
    **SUMMARY_VARIABLES,
    **DISSIMILARITY_VARIABLES,
    **IMAGE_VARIABLES,
    "file_height": Variable("height before resizing", ("image",), "px"),
    "file_width": Variable("width before resizing", ("image",), "px"),
}


@experiment(FeatureParameters, VARIABLES)
def features(p: FeatureParameters, context: Context) -> list[Part]:
    """Any model's features of every image; for HMAX, its S1, C1 and C2."""
    asked = {*p.layers, *p.summaries, *p.dissimilarities}
    if p.positions or (p.keep_dictionary and "c2" not in p.model_layers):
        asked.add("c2")
    if absent := asked - {*p.model_layers}:
        raise SpecError(
            f"this model has no layer {min(absent)}. Ask for {', '.join(p.model_layers)}, or use "
            "`features: c2` with global pooling, which `positions` and `keep_dictionary` need too."
        )
    images, model = load_images(p, context), p.parts[0].model
    parts = _activations(p, context, images) if "activation" in asked else []
    if isinstance(model, C1 | C2):
        parts += _maps(p, context, model.view(context, images), model)
    if isinstance(model, C2) and "c2" in asked:
        parts += _matches(p, context, images, model)
    return [*parts, images.labels]


def dictionary_of(model: C2, context: Context, skip_bad: bool) -> Dictionary:
    if model.dictionary == "specific":
        raise SpecError(
            "dictionary: `specific` needs training images, and `features` has none. "
            "Name the images to cut patches from in `dictionary_images`."
        )
    return universal_dictionary(model, context, skip_bad)


def _activations(p: FeatureParameters, context: Context, images: ImageBlocks) -> list[Part]:
    parts: list[Part] = []
    tiles, strips, names, is_combined = [], [], list[str](), len(p.parts) > 1
    is_named = is_combined
    for part in p.parts:
        choice, _, model = part
        view = model.view(context, images)
        fit = model.fit(context, view, None)
        own = model.column_names(fit) or range(model.column_count(context, view, fit))
        names += [f"{choice.name}_{name}" if is_combined else str(name) for name in own]
        is_named |= isinstance(own, list)
        parts += fit.provenance
        blocks = [
            joined(checked_table(part, context, view, rows, fit).shards) for rows in images.spans()
        ]
        if "activation" in p.dissimilarities:
            blocks = list(map(kept_rows, blocks))
            strips.append(strips_of(Nodes(blocks), (len(images), len(own)), p.metric))
        tiles.append(blocks)

    if "activation" in p.layers:
        whole = Nodes(joined(Nodes(block)) for block in zip(*tiles, strict=True))
        stack = Stack(whole, [(len(images), len(names))], "float32", images.starts)
        parts.append(Rows("activation", VARIABLES["activation"], stack))
        parts += [Labels(feature=names)] if is_named else []
    if strips:
        if is_combined and p.metric == "euclidean":
            raise SpecError("metric: a combination's parts differ in scale. Use `cosine`.")
        weights = [part.choice.weight for part in p.parts]
        means = (weighted_strips(Nodes(each), weights) for each in zip(*strips, strict=True))
        parts += _compared(images, "activation", Nodes(means))
    return parts


def _maps(
    p: FeatureParameters, context: Context, images: ImageBlocks, model: C1 | C2
) -> list[Part]:
    parts: list[Part] = []
    # Labels that differ along an axis split the result, so each comes only with what needs it.
    if p.positions or {"s1", "c1"} & {*p.layers}:
        parts.append(context.once(_sizes, images))
    layer: MapLayer
    for layer in ("s1", "c1"):
        if layer in p.layers:
            parts += maps_of(context, images, model.filters, layer).arrays
        if layer in p.summaries:
            parts += context.once(summaries, context, images, model.filters, layer)
        if layer in (*p.layers, *p.summaries) or (layer == "c1" and p.positions):
            parts.append(context.once(geometry, layer, model.filters))
        if layer in p.dissimilarities:
            context.once(_require_one_size, images, layer)
            stack = maps_of(context, images, model.filters, layer).stack
            length = sum(math.prod(shape[1:]) for shape in stack.shapes)
            tiles = context.once(_flattened, stack.tiles)
            strips = context.once(strips_of, tiles, (len(images), length), p.metric)
            parts += context.once(_compared, images, layer, strips)
    return parts


def _matches(p: FeatureParameters, context: Context, images: ImageBlocks, model: C2) -> list[Part]:
    dictionary = dictionary_of(model, context, p.skip_bad_images)
    search = context, images, model.filters, dictionary
    pooling: Pooling = "located" if p.positions else "global"
    c2 = context.once(responses, *search, model.curve, pooling)
    parts: list[Part] = [context.once(patch_labels, dictionary)]
    if "c2" in p.layers:
        parts.append(c2)
    if p.keep_dictionary:
        parts += context.once(kept_patches, dictionary, model.filters)
    if p.positions:
        parts += context.once(positions, *search)
    if "c2" in p.dissimilarities:
        strips = context.once(strips_of, c2.tiles, (len(images), len(dictionary)), p.metric)
        parts += context.once(_compared, images, "c2", strips)
    return parts


def _require_one_size(images: ImageBlocks, layer: MapLayer) -> None:
    try:
        images.common_shape(range(len(images)))
    except SpecError as error:
        raise SpecError(f"for {layer} dissimilarities, {error} C2's suit any sizes.") from None


def _sizes(images: ImageBlocks) -> Labels:
    heights, widths = zip(*images.shapes, strict=True)
    rows, columns = zip(*(entry.size for entry in images.entries if entry.size), strict=True)
    return Labels(height=heights, width=widths, file_height=rows, file_width=columns)


def _flattened(blocks: Nodes) -> Nodes:
    return Nodes(map(flat_maps, blocks))


def _compared(images: ImageBlocks, name: str, strips: Nodes) -> list[Part]:
    others = Labels(other_image=images.labels.values["image"])
    return [dissimilarity_matrix(name, strips, len(images)), others]
