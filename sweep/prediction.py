"""Fit a model with its classifier, save it, and label new images with it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.image_sets import ImageBlocks, images_at, load_images
from sweep.datasets.splits import Split, SplitParameters
from sweep.engine.graph.experiment import Context
from sweep.engine.graph.keys import caching_code_keys
from sweep.engine.spec.documents import plain_copy
from sweep.engine.store import codec
from sweep.errors import DataError, SpecError
from sweep.experiments.categorization import CategorizationParameters
from sweep.images import Images, decode, resize
from sweep.images.in_memory import image_source
from sweep.modelling import fitted
from sweep.modelling.choice import MODELS, needs_trust
from sweep.modelling.classifiers import gram_matrices
from sweep.modelling.interface import Training
from sweep.modelling.named import NAMED
from sweep.models.hmax.filters import C1Parameters
from sweep.vision import classifiers
from sweep.vision.arrays import FloatArray
from sweep.vision.neighbours import distance_blocks

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]

SUFFIX, _FORMAT = ".model", 2
_IMAGES_AT_ONCE = 2000
#: Evidence is mapped on a grid with this many cells a side, by hiding 2×2 cells at a time.
_CELLS = 8
#: These parameters choose the training images, so they do not apply to `predict`.
_SUBSET_PARAMETERS = {"classes", "images_per_class", "skip_bad_images"}
#: These parameters divide or perturb images for a test, so they do not apply to `fit`.
_TEST_PARAMETERS = SplitParameters.model_fields.keys() - {"seed", "height_px", *_SUBSET_PARAMETERS}


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A fitted model, with the labelled features on which its classifier is trained. See `fit`."""

    params: dict[str, Any]
    models: dict[str, dict[str, Any]]
    #: The folder that the paths in `params` start from, if the model is a user's code.
    folder: str
    learned: fitted.Learned
    #: For each part of the model, (training image, feature).
    features: list[FloatArray]
    labels: list[str]
    #: In the order of the image set, which decides ties as it does in a sweep.
    classes: list[str]
    #: `Images.whites` of the training images, if they were arrays.
    whites: dict[str, float]

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write a `.model` file, which holds only numbers and text."""
        from sweep.results.export import writing

        try:
            data = codec.encode({"format": _FORMAT, **vars(self)})
        except TypeError:
            raise SpecError(
                "a model that is a Python object cannot be saved. Put it in a file, and give that "
                "as `features`."
            ) from None
        with writing(path, [SUFFIX], force=force) as partial:
            partial.write_bytes(data)

    @classmethod
    def load(cls, path: PathLike, *, trust: bool = False) -> Classifier:
        """Read a file that `save` wrote.

        `trust` is needed if the model is Python code other than an installed plug-in.
        """
        try:
            saved = codec.decode(Path(path).expanduser().read_bytes())
            if (version := saved.pop("format")) == 1:
                _from_format_1(saved)
            found = cls(**saved) if version <= _FORMAT else None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise DataError(
                f"{path} is damaged, or is not from `sweep fit`. Fit it again."
            ) from None
        if found is None:
            raise DataError(f"{path} is from a later rfsweep. Upgrade rfsweep.")
        if not trust:
            _refuse_unknown_code(path, _code_files(found.params, found.models), found.folder)
        return found

    def __repr__(self) -> str:
        return f"<Classifier of {len(self.classes):,} classes, from {len(self.labels):,} images>"


@caching_code_keys()
def fit(
    images: Any,
    *,
    source: tuple[PathLike, str] | None = None,
    where: Sequence[str] = (),
    trust: bool = False,
    models: Mapping[str, Mapping[str, Any]] | None = None,
    data: Mapping[str, PathLike] | None = None,
    **params: Any,
) -> Classifier:
    """Fit a model and a classifier to labelled images, for labelling new images later.

    Every image trains, except those that the set marks as `test`.

    Parameters
    ----------
    images
        A folder, a table, a stack, a named set or `sweep.Images`.
    source
        A store, and the name of a `categorization` sweep in it whose settings to use. If the sweep
        has `select`, these are the settings that it selected. They include its `classes` and
        `images_per_class`.
    where
        Conditions such as `"cost=10"` that pick one of that sweep's settings.
    trust
        Allow that sweep to run the Python file or module that it names as its model.
    models, data
        As in a pipeline, and in `sweep.run`.
    **params
        The parameters of `categorization` and its model. They override the sweep's settings.

    Returns
    -------
    Classifier
        Give it to `sweep.predict`, or keep it with its `save` method.

    Examples
    --------
    >>> model = sweep.fit("demo", features="grey", classifier="ridge")
    >>> model.save("demo.model")
    >>> sweep.predict("demo.model", "demo").predicted.values[0]
    'china1'
    """
    if tested := params.keys() & _TEST_PARAMETERS:
        raise SpecError(
            f"{min(tested)}: `fit` tests nothing, and trains on every image. Remove it."
        )
    context = Context.at(Path.cwd(), data)
    context.models = plain_copy(models or {}, "models")
    notes: dict[str, Any] = {}
    if source:
        params, notes = _from_sweep(*source, where, params, context, trust)
    params = plain_copy(params, "the parameters")
    p = CategorizationParameters.checked(params | {"images": image_source(images)}, context)
    blocks = load_images(p, context)
    rows = [row for row, entry in enumerate(blocks.entries) if entry.split != "test"]
    labels = [blocks.entries[row].label for row in rows]
    if "" in labels or len({*labels}) < 2:
        raise SpecError(
            f"{blocks.source.name} needs a class for each image, and two or more classes. Put each "
            "image in its class's folder, or list them in a table with a `label` column."
        )
    Split.refuse_large_training_set(len(rows))
    training = Training(rows, rows, (0,))
    learned, provenance = fitted.learn(p, context, blocks, training, check_built_in=True)
    for name, note in provenance.items():
        if name != blocks.source.name and notes.get(name, note) != note:
            raise SpecError(f"{name} has changed since that sweep ran. Run the sweep again.")
    params = {k: v for k, v in params.items() if k not in _SUBSET_PARAMETERS}
    in_use = {key.rpartition(".")[0] for key in p.resolved_values()}
    used = {name: dict(settings) for name, settings in context.models.items() if name in in_use}
    trained = {*labels}
    return Classifier(
        params,
        used,
        str(context.base) if _code_files(params, used) else "",
        learned,
        fitted.apply(p, context, learned, blocks, rows),
        labels,
        list(dict.fromkeys(entry.label for entry in blocks.entries if entry.label in trained)),
        p.images.whites if isinstance(p.images, Images) else {},
    )


@caching_code_keys()
def predict(
    model: Classifier | PathLike,
    images: Any,
    *,
    evidence: bool = False,
    trust: bool = False,
    skip_bad_images: bool = False,
    data: Mapping[str, PathLike] | None = None,
) -> xr.Dataset:
    """Label images with a model from `sweep.fit`.

    Parameters
    ----------
    model
        A `Classifier`, or its file. Loading a built-in model runs no code.
    images
        A folder, a table, a stack, a named set or `sweep.Images`.
    evidence
        Also find where in each image the decision came from: how far the predicted class's score
        falls when each part of the image is hidden. It takes 50 times as long.
    trust
        Allow a saved model to run the Python file or module that it names.
    skip_bad_images, data
        As in a sweep.

    Returns
    -------
    xarray.Dataset
        `predicted` (image), `score` (image, class) and, if asked, `evidence` (image, row, column).
        The predicted class has the highest score. The SVM's score is the number of other classes
        that a class beats, with a fraction that settles ties.

    Examples
    --------
    >>> dark, light = np.zeros((20, 20), np.uint8), np.full((20, 20), 200, np.uint8)
    >>> model = sweep.fit(sweep.Images([dark, light], labels=["night", "day"]), features="grey")
    >>> sweep.predict(model, [dark + 10]).predicted.item()
    'night'
    """
    import xarray as xr

    saved = model if isinstance(model, Classifier) else Classifier.load(model, trust=trust)
    context = Context(Path(saved.folder) if saved.folder else Path.cwd(), models=saved.models)
    if isinstance(images := image_source(images), Images):
        images.require_scale(saved.whites)
    given = {"images": images, "skip_bad_images": skip_bad_images}
    p = CategorizationParameters.checked(saved.params | given, context)
    # A model that was fitted on a GPU is applied on the CPU, since this machine may have no GPU.
    for choice, own, _ in p.parts:
        if isinstance(own, C1Parameters) and own.device != "cpu":
            given["device" if choice.settings is None else f"{choice.name}.device"] = "cpu"
            p = CategorizationParameters.checked(saved.params | given, context)

    blocks = load_images(p, Context.at(Path.cwd(), data))
    codes, scores = map(np.concatenate, zip(*_decisions(saved, p, context, blocks), strict=True))
    predicted = np.array(saved.classes, object)[codes]
    result = xr.Dataset(
        {"predicted": ("image", predicted), "score": (("image", "class"), scores)},
        {"image": [entry.name for entry in blocks.entries], "class": saved.classes},
        {"inputs": blocks.provenance.provenance},
    )
    if any(labels := [entry.label for entry in blocks.entries]):
        result.coords["label"] = "image", labels
    if evidence:
        maps = _evidence(saved, p, context, blocks, codes)
        result["evidence"] = ("image", "row", "column"), maps
    return result


def _from_sweep(
    store: PathLike,
    name: str,
    where: Sequence[str],
    given: dict[str, Any],
    context: Context,
    trust: bool,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A sweep's parameters, and the digests of its inputs. Its models are added to `context`."""
    from sweep.api import open
    from sweep.results.groups import first, open_groups
    from sweep.results.settings import chosen_settings

    groups = open_groups(open(store), name)
    if (attrs := first(groups).attrs)["experiment"] != "categorization":
        raise SpecError(f"{name} is a sweep of {attrs['experiment']}. Name one of categorization.")
    params, models = chosen_settings(groups, where, [*_TEST_PARAMETERS, *given])
    # A built-in named model takes its settings as dotted parameters.
    for own in models.keys() & NAMED.keys():
        params |= {f"{own}.{key}": value for key, value in models.pop(own).items()}
    callers = _code_files(given, context.models)
    context.models = {**models, **context.models}
    if not trust:
        _refuse_unknown_code(
            store, _code_files(params | given, context.models) - callers, Path.cwd()
        )
    accepted = CategorizationParameters.accepted_fields((params | given).get("features"), context)
    kept = {k: v for k, v in params.items() if k in accepted and k not in _TEST_PARAMETERS}
    return kept | given, attrs["inputs"]


def _refuse_unknown_code(file: PathLike, code: set[str], folder: PathLike) -> None:
    """Refuse to run code that a saved model or a store names, as it may come from a stranger."""
    if names := sorted(filter(needs_trust, code)):
        raise SpecError(
            f"{file} would run {', '.join(names)}, in {folder}. If that is code that you trust, "
            "add --trust."
        )


def _code_files(params: Mapping[str, Any], models: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """The names among a model's parts that are neither built in nor defined under `models`."""
    names = [str(params.get("features") or "c2")]
    for name in names:  # The list grows as named models lead to their parts.
        own = models.get(name, {})
        names += {str(part) for part in (own.get("features"), *own.get("combine", ())) if part} - {
            *names
        }
    return {*names} - {*MODELS, *NAMED, *models}


def _from_format_1(saved: dict[str, Any]) -> None:
    """Upgrade a model that was saved in format 1.

    That format checked the model by its features for one image of noise, with all parts side by
    side. It also sorted the classes by name.
    """
    shape, features = saved.pop("probe")
    noise = (np.arange(3 * shape[0] * shape[1]) ** 2 % 251).reshape(1, *shape, 3).astype(np.uint8)
    edges = np.cumsum([part.shape[1] for part in saved["features"]])
    for part, own in zip(saved["learned"], np.split(features, edges[:-1], axis=1), strict=True):
        behaviour = {"features": own, "tolerance": 0.0}
        part["examples"] = {"images": noise, "shape": shape, "behaviour": behaviour}
    saved["classes"] = sorted({*saved["labels"]})


def _decisions(
    saved: Classifier,
    p: CategorizationParameters,
    context: Context,
    images: ImageBlocks,
    *,
    smooth: bool = False,
) -> Iterator[tuple[NDArray[Any], FloatArray]]:
    """For each batch of new images, yield their class numbers and their scores (image, class).

    With `smooth`, the SVM's scores are mean margins and not votes.
    """
    code = {label: place for place, label in enumerate(saved.classes)}
    known = np.array([code[label] for label in saved.labels])
    weights = [part.choice.weight for part in p.parts]
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        rows = range(len(images))[start : start + _IMAGES_AT_ONCE]
        new = fitted.apply(p, context, saved.learned, images, rows)
        parts = [[np.vstack(both)] for both in zip(saved.features, new, strict=True)]
        if p.classifier == "nearest":
            counts = len(known), len(rows)
            for block in distance_blocks(parts, weights, counts, p.distance, p.standardize):
                least = [block[:, known == place].min(axis=1) for place in code.values()]
                yield known[block.argmin(axis=1)], -np.column_stack(least)
            continue
        sizes = len(known), len(known) + len(rows)
        grams = (gram_matrices.function(shards, *sizes, p.standardize) for shards in parts)
        kernels = classifiers.final_kernels(grams, weights, p.kernel_gamma)
        rule = p.classifier, kernels, known, p.cost if p.classifier == "svm" else p.alpha
        codes, scores = classifiers.predict_with_scores(*rule)
        yield codes, classifiers.class_scores(*rule) if smooth else scores


def _evidence(
    saved: Classifier,
    p: CategorizationParameters,
    context: Context,
    images: ImageBlocks,
    predicted: NDArray[Any],
) -> FloatArray:
    """Map the evidence by occlusion (Zeiler & Fergus 2014), which works for any model.

    The shape is (image, row, column).
    """
    corners = list(product(range(_CELLS - 1), repeat=2))
    covered = np.zeros((len(corners), _CELLS, _CELLS))
    for cells, (row, column) in zip(covered, corners, strict=True):
        cells[row : row + 2, column : column + 2] = 1

    def hidden(row: int) -> list[FloatArray]:
        image = resize(decode(images.entries[row], colour=True), images.shapes[row][0])
        down, across = (np.arange(side) * _CELLS // side for side in image.shape[:2])
        masks = covered[:, down][:, :, across, None]
        return [image, *np.where(masks, image.mean((0, 1)), image).astype(np.float32).clip(0, 255)]

    maps = []
    for start in range(0, len(images), step := 10):
        rows = range(len(images))[start : start + step]
        own = Context(context.base, models=context.models)
        variants = Images([each for row in rows for each in hidden(row)], white=255)
        blocks = images_at(own, variants, p.height_px, False)
        ((_, scores),) = _decisions(saved, p, own, blocks, smooth=True)
        scores = scores.reshape(len(rows), 1 + len(corners), -1)
        lead = scores[np.arange(len(rows)), :, predicted[rows]] - scores.mean(axis=2)
        maps.append(np.tensordot(lead[:, :1] - lead[:, 1:], covered, 1) / covered.sum(axis=0))
    return np.concatenate(maps)
