"""What a fitted model learned, as plain data that needs none of its training images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sweep.datasets.image_sets import ImageBlocks, images_at
from sweep.engine.graph.experiment import Context
from sweep.engine.graph.keys import content_key
from sweep.engine.graph.stages import Keyed, Node, stage
from sweep.engine.runtime.in_process import evaluate
from sweep.errors import ModelChangedError, SpecError
from sweep.images import Images, resize
from sweep.images.demo import photographs
from sweep.modelling.checks import has_changed
from sweep.modelling.choice import ModelParameters, check_of
from sweep.modelling.interface import Fit, Model, Training
from sweep.modelling.precomputed import Precomputed
from sweep.vision.arrays import FloatArray

#: For each part of a model, its fit's `info` and the `values` of its nodes. A part that is checked
#: also has `examples`, which holds some `images`, their `shape`, and the part's `behaviour`.
Learned = list[dict[str, Any]]

#: The example images are kept at this size, and stretched to the size of the training images.
_EXAMPLE_PX = 96


def learn(
    p: ModelParameters,
    context: Context,
    images: ImageBlocks,
    training: Training,
    *,
    check_built_in: bool = False,
) -> tuple[Learned, dict[str, Any]]:
    """Fit a point's model in this process. Returns what it learned, and notes on the files it read.

    A user's model is always checked for changes. A built-in model can change only if it outlives
    this process, so it is checked only with `check_built_in`.
    """
    if any(isinstance(model, Precomputed) for *_, model in p.parts):
        raise SpecError(
            "features: a file of rows cannot describe new images. Give the model's code."
        )
    learned, provenance = [], dict[str, Any]()
    for part in p.parts:
        fit = part.model.fit(context, part.model.view(context, images), training)
        own: dict[str, Any] = {"info": fit.info}
        nodes = list(fit.nodes)
        if check_built_in or part.is_users:
            # The examples are public photographs, so a shared model reveals no training image.
            small = (resize(each, _EXAMPLE_PX, _EXAMPLE_PX) for each in photographs(True).values())
            shape = images.shapes[training.rows[0]]
            own["examples"] = {"images": np.array([*small], np.uint8), "shape": shape}
            examples = _example_images(context, own["examples"])
            nodes.append(check_of(part, context, examples, fit, every_layer=False).behaviour)
        own["values"] = list(evaluate(nodes))
        if "examples" in own:
            own["examples"]["behaviour"] = own["values"].pop()
        learned.append(own)
        for note in fit.provenance:
            provenance |= note.provenance
    return learned, provenance


def restore(learned: Learned) -> tuple[Fit, ...]:
    return tuple(
        Fit(tuple(constant(Keyed(v, content_key(v))) for v in part["values"]), part["info"])
        for part in learned
    )


def apply(
    p: ModelParameters, context: Context, learned: Learned, images: ImageBlocks, rows: Sequence[int]
) -> list[FloatArray]:
    """The (image, feature) array of each part of a fitted model, for training or new images."""

    def features(model: Model, fit: Fit, images: ImageBlocks, rows: Sequence[int]) -> Node:
        return model.transform(context, model.view(context, images), rows, fit).matrix

    checked, examples, wanted = [], [], []
    for (choice, _, model), fit, own in zip(p.parts, restore(learned), learned, strict=True):
        if kept := own.get("examples"):
            checked.append((choice.name, kept["behaviour"]))
            blocks = _example_images(context, kept)
            examples.append(features(model, fit, blocks, range(len(blocks))))
        wanted.append(features(model, fit, images, rows))
    # In one evaluation, the copy of the model that is checked is the copy that is used.
    values = evaluate([*examples, *wanted])
    for name, behaviour in checked:
        if has_changed(behaviour, next(values)):
            raise ModelChangedError(
                f"the model {name} no longer gives the features that it gave when it was fitted. "
                "Its code, its weights or a package that it uses has changed. Restore them, or fit "
                "the model again."
            )
    return list(values)


@stage(version=1, kind="inline")
def constant(value: Any) -> Any:
    return value


def _example_images(context: Context, examples: dict[str, Any]) -> ImageBlocks:
    pixels = [resize(image, *examples["shape"]) for image in examples["images"]]
    return images_at(context, Images(pixels, white=255), None, False)
