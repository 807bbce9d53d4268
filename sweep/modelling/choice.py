"""Turn the parameter `features` into models: built in, installed, in a file, or combined."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, cast

from pydantic import Field
from pydantic.fields import FieldInfo

from sweep.datasets.image_sets import ImageBlocks, SubsetParameters, is_among, load_images
from sweep.datasets.rows import SUFFIXES
from sweep.datasets.splits import Split
from sweep.engine.graph.experiment import Context, Labels, Parameters, TrainingParameters
from sweep.engine.graph.stages import Node, Nodes, stage
from sweep.engine.spec import plugins
from sweep.engine.spec.documents import label, validate
from sweep.engine.spec.imports import is_ours
from sweep.engine.spec.user_code import load_module
from sweep.errors import SpecError, closest, suggest
from sweep.modelling.checks import EXAMPLE_COUNT, Check, Examples
from sweep.modelling.dissimilarities import Metric, model_rdm, weighted_strips
from sweep.modelling.functions import LAYER_HELP, MARK, FunctionModel, function_model
from sweep.modelling.interface import Fit, Model, Table, Training, joined
from sweep.modelling.named import NAMED
from sweep.modelling.precomputed import Precomputed

#: For each built-in model, its module under `sweep.models` and its class.
MODELS = {
    "c2": "hmax.standard.C2",
    "c1": "hmax.standard.C1",
    "hmax": "hmax.family.Hmax",
    "gabor": "gabor.Gabor",
    "bank": "banks.Bank",
    "learned_bank": "learned_banks.LearnedBank",
    "pixels": "pixels.Pixels",
    "eigenfaces": "pixels.Eigenfaces",
    "sift": "controls.Sift",
    "fragments": "controls.Fragments",
    "grey": "controls.Grey",
    "width": "controls.Width",
    "silhouette": "controls.Silhouette",
}

#: The parameters of an experiment that its model depends on.
_SHARED = "features", "seed"


def built_in(name: str) -> type[Model]:
    module, _, attribute = MODELS[name].rpartition(".")
    found: type[Model] = getattr(import_module(f"sweep.models.{module}"), attribute)
    return found


class Choice(NamedTuple):
    """One model that `features` names, alone or as part of a combination."""

    #: The model's name under `models`, or else the value of `features`.
    name: str
    parameters: type[Parameters]
    build: Callable[[Any], Model]
    #: The settings that `models` gives the model, or None if the model is not named there.
    settings: Mapping[str, Any] | None = None
    weight: float = 1

    def fields(self) -> dict[str, FieldInfo]:
        own = self.parameters.model_fields
        flat = {key: field for key, field in own.items() if key not in (self.settings or ())}
        dotted = {f"{self.name}.{key}": field for key, field in own.items()}
        return flat if self.settings is None else flat | dotted


class ChosenModel(NamedTuple):
    """A model, with the values of its parameters."""

    choice: Choice
    values: Parameters
    model: Model

    @property
    def is_users(self) -> bool:
        """Whether the model runs a user's code, which may change without changing any key."""
        return isinstance(self.model, FunctionModel) or not is_ours(type(self.model).__module__)


@dataclass(frozen=True, eq=False)
class Chosen:
    """The models that `features` names, with the values of their parameters."""

    parts: tuple[ChosenModel, ...]
    #: The value of every parameter of those models, including the defaults.
    values: dict[str, Any]


class ModelParameters(SubsetParameters):
    """The parameters that `sweep.load_features` reads: the images, and the model.

    The chosen model's own parameters are given beside these.

    Examples
    --------
    >>> p, context = sweep.ModelParameters(images="demo", features="width"), sweep.Context()
    >>> sweep.load_features(p, context, sweep.load_images(p, context)).columns
    1
    """

    choice_field: ClassVar[str] = "features"
    #: Whether the experiment lets the model learn from the experiment's training images.
    fits_models: ClassVar[bool] = True

    features: str | Any = "c2"
    """The model: a built-in one, a plug-in, a Python file, a file of precomputed rows, or a name
    under `models`."""
    height_px: int | None = Field(140, ge=1, le=10_000)
    """Resize every image to this height, keeping its aspect; null leaves them as they are."""

    _chosen: Chosen | None = None

    @property
    def chosen(self) -> Chosen:
        """The chosen models. Points with equal settings share this object, to speed up planning."""
        return cast("Chosen", self._chosen)

    @property
    def parts(self) -> tuple[ChosenModel, ...]:
        """The chosen model, or each model of a combination."""
        return chosen.parts if (chosen := self._chosen) else ()

    @classmethod
    def accepted_fields(cls, choice: Any, context: Context) -> Mapping[str, FieldInfo]:
        chosen = choose(choice or cls.model_fields["features"].default, context)
        return {k: f for each in chosen for k, f in each.fields().items()} | cls.model_fields

    @classmethod
    def explain_unknown(cls, key: str, accepted: Mapping[str, FieldInfo]) -> str:
        if own := [name for name in accepted if name.endswith(f".{key}")]:
            return f"the named model sets its own. To change that, write {own[0]!r}."
        if owners := [name for name in MODELS if key in built_in(name).model_fields]:
            repeats = ("split", "dictionary_draw") if key == "bank" else ()
            near = next((name for name in repeats if name in accepted), closest(key, accepted))
            return f"it belongs to `features: {owners[0]}`, which this sweep does not use. " + (
                f"Did you mean {near!r}?" if near else "Remove it, or choose that model."
            )
        return super().explain_unknown(key, accepted)

    @classmethod
    def images_of(
        cls, values: Mapping[str, Any], context: Context, where: Callable[[str], str] = str
    ) -> ImageBlocks:
        """Load the images that a point's values name. An experiment's `choices` may need them."""
        given = {k: f.default for k, f in cls.model_fields.items() if not f.is_required()}
        own = {
            k: v for k, v in (given | dict(values)).items() if k in SubsetParameters.model_fields
        }
        return load_images(validate(SubsetParameters, own, where), context)

    @classmethod
    def all_values(
        cls,
        key: str,
        points: Sequence[Mapping[str, Any]],
        context: Context,
        where: Callable[[str], str],
    ) -> Sequence[Any]:
        """The layers of the model, for `layer: all` or `NAME.layer: all`."""
        if key.rpartition(".")[2] != "layer" or key in cls.model_fields:
            return ()
        found = set()
        for values in points:
            images = cls.images_of(values, context, where)
            features = values.get("features", cls.model_fields["features"].default)
            for choice, _, model in cls._choose(features, values, context, where).parts:
                if key in choice.fields():
                    found.add(tuple(model.layer_names(context, model.view(context, images))))
        if len(found) > 1:
            raise SpecError(
                f"{where(key)}: the models have different layers. Give one of them a name under "
                "`models`, and sweep `NAME.layer`."
            )
        return next(iter(found), ())

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], context: Context, where: Callable[[str], str]
    ) -> Self:
        """Validate a point, ignoring parameters that belong to the model of another point."""
        fields = cls.model_fields
        p = validate(cls, {key: value for key, value in values.items() if key in fields}, where)
        # The cache key leaves out the values of the experiment's own parameters. It keeps their
        # names, because a model may have a parameter of the same name.
        others = [_hashable(v) for k, v in values.items() if k not in fields or k in _SHARED]
        p._chosen = context.cached(
            (cls, *values, *others), lambda: cls._choose(p.features, values, context, where)
        )
        return p

    @classmethod
    def _choose(
        cls, features: Any, given: Mapping[str, Any], context: Context, where: Callable[[str], str]
    ) -> Chosen:
        try:
            choices = choose(features, context)
        except SpecError as error:
            raise SpecError(f"{where('features')}: {error}") from None
        parts = tuple(cls._part(choice, given, where) for choice in choices)
        values = _definitions(features, context)
        for choice, own, _ in parts:
            for key, value in own.resolved_values().items():
                dotted = f"{choice.name}.{key}"
                is_flat = choice.settings is None or (
                    key in given and key not in choice.settings and dotted not in given
                )
                values[key if is_flat else dotted] = value
        return Chosen(parts, values)

    @classmethod
    def _part(
        cls, choice: Choice, values: Mapping[str, Any], where: Callable[[str], str]
    ) -> ChosenModel:
        kind, settings = choice.parameters, choice.settings or {}
        is_fitted = cls.fits_models and issubclass(cls, TrainingParameters)
        given = {} if is_fitted else dict(getattr(kind, "untrained_defaults", {}))
        flat = kind.model_fields.keys() - settings.keys()
        # An experiment may have its own `layer`. It then replaces the `layer` that rfsweep
        # gives to built-in models and to functions, and the model gives its usual features.
        layer = kind.model_fields.get("layer") if "layer" in cls.model_fields else None
        if layer and (is_ours(kind.__module__) or layer.description == LAYER_HELP):
            flat.discard("layer")
        given |= {key: value for key, value in values.items() if key in flat}
        for key in given.keys() & cls.model_fields.keys() - {"seed"}:
            raise SpecError(
                f"{where(key)}: both the experiment and {choice.name} have this parameter. Name "
                f"the model under `models`, with its own `{key}`, or rename the model's."
            )
        prefix = f"{choice.name}."
        dotted = {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}

        def locate(key: str) -> str:
            if key in dotted:
                return where(prefix + key)
            return f"models.{prefix}{key}" if key in settings else where(key)

        found = validate(kind, given | dict(settings) | dotted, locate)
        model = choice.build(found)
        if layer and isinstance(model, FunctionModel) and not model.layer:
            # If the function returns several layers, none may be chosen by default.
            model = model.at_layer("")
        return ChosenModel(choice, found, model)

    def resolved_values(self) -> dict[str, Any]:
        return (self._chosen.values if self._chosen else {}) | super().resolved_values()


@dataclass(frozen=True, eq=False)
class ModelFeatures:
    """The features that a model, or each model of a combination, gives some images.

    Attributes
    ----------
    matrix : a node whose value is (image, feature), with a combination's parts side by side.
    """

    parts: tuple[ChosenModel, ...]
    fits: tuple[Fit, ...]
    tables: tuple[Table, ...]
    #: `columns` and `seconds` are the sums of the tables' estimates.
    columns: int
    seconds: float
    provenance: list[Labels]

    @cached_property
    def matrix(self) -> Node:
        return joined(Nodes(shard for table in self.tables for shard in table.shards))

    @property
    def weights(self) -> list[float]:
        """The weight of each part of a combination. The weights sum to 1."""
        return [part.choice.weight for part in self.parts]

    def rdm(self, image_count: int, metric: Metric) -> Node:
        """A node whose value is the dissimilarity of every pair of images, as a square array.

        For a combination, it is the weighted mean of the dissimilarities in each part.
        """
        if len(self.tables) > 1 and metric == "euclidean":
            raise SpecError("metric: a combination's parts differ in scale. Use `cosine`.")
        parts = Nodes(
            model_rdm(table.matrix, metric).costing(
                table.seconds + image_count * table.columns * (4e-9 + 1e-10 * image_count),
                disk=4 * image_count**2,
                memory=image_count * (20 * table.columns + 40 * image_count),
            )
            for table in self.tables
        )
        return weighted_strips(parts, self.weights)

    def is_copy(self, split: Split) -> Node:
        """Like `Split.is_copy`, but also true for a copy of any other image that the model saw."""
        seen = [node for fit in self.fits for node in fit.seen]
        return is_among(*split.digests, *seen) if seen else split.is_copy


def load_features(
    p: ModelParameters,
    context: Context,
    images: ImageBlocks | Split,
    training: Training | None = None,
) -> ModelFeatures:
    """The features that a point's model gives some images.

    Parameters
    ----------
    p
        A point's parameters, of a subclass of `sweep.ModelParameters`.
    context
        What the experiment's function was given.
    images
        The result of `sweep.load_images` gives a row of features for every image. The result of
        `sweep.split_images` gives a row for each of the split's `rows`, from a model that is fitted
        to the split's training images alone.
    training
        The images that the model may learn from, if they are not the split's training images.

    Returns
    -------
    ModelFeatures
        Its `matrix` is a node whose value is an (image, feature) array.

    Examples
    --------
    >>> @sweep.stage()
    ... def spread(features):
    ...     return {"spread": features.std(axis=0).mean()}
    >>> @sweep.experiment(sweep.ModelParameters)
    ... def variety(p, context):
    ...     return spread(sweep.load_features(p, context, sweep.load_images(p, context)).matrix)
    >>> sweep.evaluate(variety, images="demo", features="width").spread.item()
    0.0
    """
    # `p` was made by calling its class directly, so its model has not been resolved yet.
    if not p.parts:
        p = p.checked({key: getattr(p, key) for key in p.model_fields_set}, context)
    if training:
        found = _features(p.chosen, context, images, training)
    else:
        found = context.once(_features, p.chosen, context, images, None)
    for note in found.provenance:
        context.inputs |= note.provenance
    return found


def features_of(model: Model, context: Context, split: Split, training: Training) -> ModelFeatures:
    """Like `sweep.load_features`, for an experiment that builds its `sweep.Model` by itself."""
    part = ChosenModel(Choice(type(model).__name__, type(model), lambda p: p), model, model)
    return _features(Chosen((part,), {}), context, split, training)


def _features(
    chosen: Chosen, context: Context, images: ImageBlocks | Split, training: Training | None
) -> ModelFeatures:
    rows: Sequence[int]
    if isinstance(images, Split):
        own = Training(images.train, images.train, images.stream, reserved=images.reserved)
        training = training or own
        rows, images = images.rows, images.images
    else:
        rows = range(len(images))
    fits, tables, provenance, columns, seconds = [], [], list[Labels](), 0, 0.0
    for part in chosen.parts:
        view = part.model.view(context, images)
        fits.append(fit := part.model.fit(context, view, training))
        tables.append(table := checked_table(part, context, view, rows, fit))
        provenance += fit.provenance
        columns, seconds = columns + table.columns, seconds + table.seconds
    return ModelFeatures(chosen.parts, tuple(fits), tuple(tables), columns, seconds, provenance)


def checked_table(
    part: ChosenModel, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
) -> Table:
    """Call a model's `transform`. The features of a user's model also wait for its `Check`."""
    if not part.is_users:
        return part.model.transform(context, images, rows, fit)
    check = check_of(part, context, images, fit)
    if isinstance(part.model, FunctionModel):
        return part.model.transform(context, images, rows, fit, check.unchanged)
    # A subclass shares its stages between settings, so they cannot depend on one setting's check.
    table = part.model.transform(context, images, rows, fit)
    return table._replace(shards=Nodes(after(check.behaviour, shard) for shard in table.shards))


def check_of(
    part: ChosenModel, context: Context, images: ImageBlocks, fit: Fit, *, every_layer: bool = True
) -> Check:
    """The check of a fitted model, with the first few of `images` as its examples.

    A store keeps every layer that a pass gives, so by default the check covers them all.
    """
    few = part.model.view(context, context.once(ImageBlocks.first, images, EXAMPLE_COUNT))

    def features(examples: ImageBlocks) -> Node:
        if every_layer:
            return part.model.every_layer(context, examples, fit)
        return part.model.transform(context, examples, range(len(examples)), fit).matrix

    together = features(few)

    def make() -> Check:
        one = replace(few, entries=few.entries[:1], shapes=few.shapes[:1], starts=[0, 1])
        alone = features(replace(one, blocks=Nodes([few.pick([0])])))
        examples = Examples.of(part.choice.name, together, alone, few.blocks)
        # A network is loaded twice, to compare the copies, only for the first setting that uses it.
        first = context.cached(("reloaded by", examples.prepared), lambda: examples)
        reload = first is examples and bool(first.prepared)
        tolerance = part.model.definition.tolerance if isinstance(part.model, FunctionModel) else 0
        columns = part.model.transform(context, few, [0], fit).columns
        return Check.of(examples, columns, tolerance, reload=reload)

    return context.cached(("check", together.key), make)


@stage(version=1, kind="inline")
def after(_requirement: Any, value: Any) -> Any:
    return value


def choose(features: Any, context: Context) -> tuple[Choice, ...]:
    """The model that `features` names, or the parts of the combination."""
    _require_one(features)
    return context.cached(("models", features), lambda: tuple(_choices(features, context, ())))


def _require_one(features: Any) -> None:
    if not isinstance(features, str) and not callable(features):
        raise SpecError(
            f"{label(features)} is not a model. Name one: a list to compare belongs under `grid`, "
            "and a model with settings under `models`."
        )


def _choices(features: Any, context: Context, within: tuple[str, ...]) -> Iterator[Choice]:
    _require_one(features)
    named = {**NAMED, **context.models}
    if features not in named:
        yield Choice(label(features), *_model(features, context))
        return
    if features in (*MODELS, *within, *NAMED.keys() & context.models.keys()):
        raise SpecError(f"models.{features}: it is built in, or refers to itself. Rename it.")
    settings, within = dict(named[features]), (*within, features)
    if "combine" in settings:
        names = settings.pop("combine")
        if (
            settings
            or not isinstance(names, list)
            or len({*map(label, names)}) < max(len(names), 2)
        ):
            raise SpecError(
                f"models.{features}: write only `combine: [...]`, with two or more models."
            )
        for name in names:
            for part in _choices(name, context, within):
                yield part._replace(weight=part.weight / len(names))
        return
    if "features" not in settings:
        raise SpecError(f"models.{features}: say which model it is, with `features` or `combine`.")
    base, *others = _choices(settings.pop("features"), context, within)
    if others:
        raise SpecError(
            f"models.{features}: a combination has no settings. Give them to its parts."
        )
    for key in settings.keys() - base.parameters.model_fields.keys():
        hint = suggest(key, base.parameters.model_fields)
        raise SpecError(f"models.{features}.{key}: {base.name} has no such parameter. {hint}")
    yield base._replace(name=features, settings={**(base.settings or {}), **settings})


def _model(features: Any, context: Context) -> tuple[type[Parameters], Callable[[Any], Model]]:
    if isinstance(features, str):
        file = _file_of(features)
        if features in MODELS:
            features = built_in(features)
        elif Path(file).suffix == ".py":
            features = _in_file(context.path(file), features[len(file) + 1 :], context)
        elif Path(file).suffix.lower() in SUFFIXES:
            return Parameters, lambda p: Precomputed(file=features)
        else:
            features = _in_package(features, context)
    if isinstance(features, type) and issubclass(features, Model):
        return features, lambda p: p
    return context.once(function_model, features)


def _in_package(name: str, context: Context) -> Any:
    if (found := plugins.load("models", name)) is None:
        known = [*context.models, *MODELS, *NAMED, *(p.name for p in plugins.installed("models"))]
        raise SpecError(
            f"{name!r} is not a model, a .py file or a file of features. {suggest(name, known)}"
        )
    if not (issubclass(found, Model) if isinstance(found, type) else callable(found)):
        raise SpecError(f"{name} is not a model. Name a function, or a subclass of sweep.Model.")
    return found


def needs_trust(name: str) -> bool:
    """Whether the name may run code that is neither built in nor an installed entry point."""
    suffix = Path(_file_of(name)).suffix
    is_reference = ":" in name and suffix.lower() not in SUFFIXES
    return suffix == ".py" or (is_reference and not plugins.is_installed("models", name))


def _file_of(features: str) -> str:
    """The file in `file.py:name` or `file.mat:variable`."""
    return re.sub(r"(\.\w+):.*", r"\1", features)


def _in_file(path: Path, name: str, context: Context) -> Any:
    module = context.once(load_module, path)
    found = {
        key: value
        for key, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__
        and (hasattr(value, MARK) or (isinstance(value, type) and issubclass(value, Model)))
    }
    if name in found or (not name and len(found) == 1):
        return found[name or min(found)]
    if not found:
        raise SpecError(f"{path} defines no model. Mark a function with @sweep.model.")
    raise SpecError(f"say which model, as {path.name}:NAME. {suggest(name, found)}")


def _definitions(features: Any, context: Context) -> dict[str, Any]:
    """The `features` or `combine` of each named model that is in use, under dotted keys."""
    found: dict[str, Any] = {}
    names, named = [features], {**NAMED, **context.models}
    for name in names:
        for key in {"features", "combine"} & named.get(name, {}).keys():
            parts = named[name][key]
            names += parts if key == "combine" else [parts]
            found[f"{name}.{key}"] = [*map(label, parts)] if key == "combine" else label(parts)
    return found


def _hashable(value: Any) -> Hashable:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (type(value), value) if isinstance(value, Hashable) else object()
