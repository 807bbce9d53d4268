"""Any model's layers of a whole image set, as the arrays of a result."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweep.datasets.image_sets import ImageBlocks
from sweep.engine.graph.experiment import Context, Labels, Part, Variable
from sweep.engine.graph.mosaics import MosaicGroup
from sweep.engine.graph.stages import Nodes
from sweep.errors import SpecError
from sweep.modelling.choice import ModelParameters, checked_table
from sweep.modelling.dissimilarities import (
    DISSIMILARITY_VARIABLES,
    Metric,
    kept_rows,
    strips_of,
    weighted_strips,
)
from sweep.modelling.interface import Wanted, joined

LAYER_VARIABLES = {
    "activation": Variable("the model's features", ("image", "feature")),
    "feature": Variable("what the feature is, where the model says", ("feature",)),
    **DISSIMILARITY_VARIABLES,
}
"""The declarations of the variables that `layer_arrays` gives for any model."""


def layer_arrays(
    p: ModelParameters,
    context: Context,
    images: ImageBlocks,
    asked: Mapping[Any, Sequence[str]],
    metric: Metric,
) -> list[Part]:
    """The parts of a result that hold a model's layers, or their dissimilarities, for a whole set.

    `asked` maps each kind of output, such as "layers" or "dissimilarities", to the names of the
    layers for which that output is wanted.

    The layer `activation` is whatever the model, or the combination, gives other experiments.
    """
    model, names = p.parts[0].model, list[str]()
    view = model.view(context, images)
    if len(p.parts) == 1 and any({*layers} - {"activation"} for layers in asked.values()):
        names += model.layer_names(context, view)
    every = names or ["activation"]
    asked = {key: every if "all" in layers else layers for key, layers in asked.items()}
    if absent := {layer for layers in asked.values() for layer in layers} - {"activation", *names}:
        raise SpecError(
            f"this model has no layer {min(absent)}. Ask for {', '.join([*names, 'activation'])}. "
            "`positions` and `keep_dictionary` need `features: c2`."
        )
    parts: list[Part] = []
    for layer in "activation", *names:
        if not (wanted := [key for key, layers in asked.items() if layer in layers]):
            continue
        if layer not in model.shaped_layers:
            parts += _table(p, context, images, layer, wanted, metric)
            continue
        own, blocks, columns = model.shaped_layer(context, view, layer, wanted)
        parts += own
        if blocks and "dissimilarities" in wanted:
            strips = context.once(strips_of, blocks, (len(images), columns), metric)
            parts += context.once(_compared, images, layer, strips)
    return parts


def _table(
    p: ModelParameters,
    context: Context,
    images: ImageBlocks,
    layer: str,
    wanted: Wanted,
    metric: Metric,
) -> list[Part]:
    """A layer as one (image, feature) array, with the parts of a combination side by side."""
    if others := {*wanted} - {"layers", "dissimilarities"}:
        raise SpecError(f"{min(others)}: it needs `features: c2` with global pooling.")
    parts: list[Part] = []
    tiles, strips, names, is_combined = [], [], list[str](), len(p.parts) > 1
    is_named = is_combined
    for part in p.parts:
        model = part.model if layer == "activation" else part.model.at_layer(layer)
        part, view = part._replace(model=model), model.view(context, images)
        fit = model.fit(context, view, None)
        own = model.column_names(fit) or range(model.column_count(context, view, fit))
        names += [f"{part.choice.name}_{name}" if is_combined else str(name) for name in own]
        is_named |= isinstance(own, list)
        parts += fit.provenance
        blocks = [checked_table(part, context, view, rows, fit).matrix for rows in images.spans()]
        if "dissimilarities" in wanted:
            blocks = list(map(kept_rows, blocks))
            strips.append(strips_of(Nodes(blocks), (len(images), len(own)), metric))
        tiles.append(blocks)

    if "layers" in wanted:
        # The prefixes keep a layer named `label`, say, apart from the result's other variables.
        suffix = "" if layer == "activation" else f"_{layer}"
        variable = Variable(f"the model's layer {layer}", ("image", f"feature{suffix}"))
        whole = Nodes(joined(Nodes(block)) for block in zip(*tiles, strict=True))
        name, shape = f"activation{suffix}", (len(images), len(names))
        declared = {name: LAYER_VARIABLES.get(name, variable)}
        parts += MosaicGroup(declared, whole, [shape], "float32", images.starts).mosaics
        parts += [Labels(None, **{f"feature{suffix}": names})] if is_named else []
    if strips:
        if is_combined and metric == "euclidean":
            raise SpecError("metric: a combination's parts differ in scale. Use `cosine`.")
        weights = [part.choice.weight for part in p.parts]
        means = (weighted_strips(Nodes(each), weights) for each in zip(*strips, strict=True))
        parts += _compared(images, layer, Nodes(means))
    return parts


def _compared(images: ImageBlocks, layer: str, strips: Nodes) -> list[Part]:
    name, dims = f"{layer}_dissimilarity", ("image", "other_image")
    variable = Variable(f"dissimilarity of two images in the layer {layer}", dims)
    declared = {name: DISSIMILARITY_VARIABLES.get(name, variable)}
    (matrix,) = MosaicGroup(declared, strips, [(len(images), len(images))], "float32").mosaics
    return [matrix, Labels(other_image=images.labels.values["image"])]
