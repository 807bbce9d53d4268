"""What an experiment declares: its parameters, its result's variables, and how to build them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sweep.engine.graph.stages import Node, Nodes, content_key
from sweep.engine.spec.documents import label, plain_copy, validate
from sweep.errors import SpecError, suggest

P = ParamSpec("P")
R = TypeVar("R")

_ABSENT: Any = object()


@dataclass(frozen=True)
class Replicate:
    """Marks a parameter that numbers repeats of one measurement, such as random draws.

    Summaries and figures average over an axis of such a parameter, and over no other.

    Parameters
    ----------
    reference
        A value that is not a repeat of the others and is kept apart, such as the real labels
        among shuffled ones.
    resamples
        The repeats divide one set of images again and again, so they are not independent.

    Examples
    --------
    >>> from typing import Annotated
    >>> class Settings(sweep.Parameters):
    ...     repeat: Annotated[int, sweep.Replicate()] = 0
    """

    reference: int | None = None
    resamples: bool = False


class Parameters(BaseModel):
    """The settings of one point of a sweep, as pydantic fields. Any field may be an axis.

    Examples
    --------
    >>> class Settings(sweep.Parameters):
    ...     blur_px: float = 1
    ...     '''The σ of the blur.'''
    >>> Settings(blur_px=2).blur_px
    2.0
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        use_attribute_docstrings=True,
        # So that a default of 1 and a given 1.0 make the same key.
        validate_default=True,
    )

    seed: Annotated[int, Replicate()] = 0
    """Seeds every random stream; the pipeline's `seed` unless set here."""

    #: The name of a field whose value adds further parameters, as choosing a model does.
    choice_field: ClassVar[str] = ""

    @classmethod
    def accepted_fields(cls, choice: Any, context: Context) -> Mapping[str, FieldInfo]:
        """Every parameter of a point whose `choice_field` is `choice`."""
        return cls.model_fields

    @classmethod
    def explain_unknown(cls, key: str, accepted: Mapping[str, FieldInfo]) -> str:
        """The error message for a parameter that is not accepted."""
        return f"unknown key. {suggest(key, accepted)}"

    @classmethod
    def all_values(
        cls,
        key: str,
        points: Sequence[Mapping[str, Any]],
        context: Context,
        where: Callable[[str], str],
    ) -> Sequence[Any]:
        """The values of an axis given as `all`, for a parameter that `choice_field` brings.

        `points` has the other parameters of one point for each value of `choice_field`.
        """
        return ()

    @classmethod
    def refuse_unknown(cls, values: Mapping[str, Any], context: Context) -> None:
        """Raise `SpecError` if any of these parameters is not accepted."""
        accepted = cls.accepted_fields(values.get(cls.choice_field), context)
        for key in values.keys() - accepted.keys():
            raise SpecError(f"{key}: {cls.explain_unknown(key, accepted)}")

    @classmethod
    def checked(cls, values: Mapping[str, Any], context: Context) -> Self:
        """Validate a point that is not part of a sweep."""
        cls.refuse_unknown(values := plain_copy(values, "the parameters"), context)
        return cls.from_values(values, context, str)

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], context: Context, where: Callable[[str], str]
    ) -> Self:
        """Validate a point. `where` locates a parameter in the pipeline, for errors."""
        return validate(cls, values, where)

    def resolved_values(self) -> dict[str, Any]:
        """The value of every parameter, given or not, in JSON's types."""
        values: dict[str, Any] = to_jsonable_python(self.model_dump(), fallback=label)
        return values


class Validation(NamedTuple):
    """Asks for a score on one fold of a point's training data, and not on its test data."""

    fold: int
    folds: int
    #: If not 0, the folds divide this many reserved images of each class instead.
    reserve: int = 0


class TrainingParameters(Parameters):
    """The parameters of an experiment that has training data, on which `select` can choose."""

    #: Parameters that decide which data train and which test. A subclass lists only its own.
    divides: ClassVar[tuple[str, ...]] = ("seed",)

    _validation: Validation | None = None

    @classmethod
    def dividing_fields(cls) -> set[str]:
        """The parameters that `select` cannot choose."""
        return {name for kind in cls.__mro__ for name in vars(kind).get("divides", ())}

    @property
    def validation(self) -> Validation | None:
        """Set on the points by which `select` chooses. They must not touch the test data."""
        return self._validation

    def for_validation(self, validation: Validation) -> Self:
        copy = self.model_copy()
        copy._validation = validation
        return copy


@dataclass(frozen=True, slots=True)
class Items:
    """The test items that a score is a mean over, so that its interval can hold for new items.

    Give it to the score's `sweep.Variable`. Every field but `sample` and `same_items` is the
    name of another variable, which the experiment must declare too.

    Parameters
    ----------
    outcomes
        The variable that holds each item's outcome, such as 1 for a right answer and 0 for a wrong
        one. It has the score's dimensions, and then one dimension of items. NaN marks an item that
        was not tested. If the score is not a mean, store its jackknife pseudo-values.
    index
        The variable that holds each item's place along the dimension `image`. It is needed if
        points test different images.
    classes
        The variable that holds the class of each item, or of each image. It is needed if the score
        is the mean of the classes' means.
    unit
        The variable that names each item's person or group, if whole people or groups were sampled.
        With `index`, it lies along `image`. An item whose unit is empty text stands alone.
    sample
        The word for one unit in captions and for `--over`.
    training
        The variable that lists the places of the training images along `image`, or the names of the
        units that trained. Without it, every split is taken to train on all the other items.
    drawn
        The variable that counts the training images that were drawn at random, or is 0 if the
        training set is fixed. A single split's interval then allows for another draw.
    same_items
        Say that every split lists the same items in the same order. An experiment that has splits
        needs this, `index` or `unit`, so that an item which is tested twice counts once.

    Examples
    --------
    >>> variables = {
    ...     "accuracy": sweep.Variable("fraction correct", items=sweep.Items("correct")),
    ...     "correct": sweep.Variable("whether the answer was right", ("test",)),
    ... }
    """

    outcomes: str
    index: str = ""
    classes: str = ""
    unit: str = ""
    sample: str = "image"
    training: str = ""
    drawn: str = ""
    same_items: bool = False

    def check(self, declared: Collection[str], has_splits: bool) -> None:
        """Refuse a declaration that would silently give too narrow an interval."""
        for key, named in asdict(self).items():
            if named and key not in ("sample", "same_items") and named not in declared:
                raise SpecError(
                    f"sweep.Items: `{key}` must name a declared variable, and {named!r} is not "
                    f"declared. {suggest(str(named), declared)}"
                )
        if has_splits and not (self.index or self.unit or self.same_items):
            raise SpecError(
                f"sweep.Items: splits may test different images, so say which image each value of "
                f"{self.outcomes!r} belongs to. Return the test images' rows as a variable, and "
                "name it with `index`. If every split tests the same images, give same_items=True."
            )


@dataclass(frozen=True, slots=True)
class Variable:
    """One variable of a result.

    Parameters
    ----------
    description, units
        What the variable is and how it is measured, for figures and tables.
    dims
        The variable's own dimensions. In a result they come after the sweep's axes.
    ragged
        Pad the variable if its length differs between points. Otherwise, different lengths split
        the result into groups.
    optional
        Allow a point not to return the variable. Otherwise such a point fails.
    index
        The variable holds indices along another dimension, and so stays an integer when padded.
    items
        For a score, the test items that it is a mean over. See `sweep.Items`.

    Examples
    --------
    >>> sweep.Variable("response time", ("image",), "s").attrs
    {'long_name': 'response time', 'units': 's'}
    """

    description: str
    dims: tuple[str, ...] = ()
    units: str = ""
    ragged: bool = False
    optional: bool = False
    index: bool = False
    items: Items | None = None

    @property
    def attrs(self) -> dict[str, str]:
        """The attributes that the variable has in a result."""
        # The items are JSON text, since an attribute in a NetCDF file cannot be a mapping.
        items = json.dumps(asdict(self.items)) if self.items else ""
        optional = {"units": self.units, "items": items}
        return {"long_name": self.description} | {k: text for k, text in optional.items() if text}


class Mosaic:
    """A variable too large for memory: the arrays of `tiles`, joined along their first axis.

    Parameters
    ----------
    name
        The variable, whose dimensions the experiment declares with `sweep.Variable`.
    tiles
        Nodes whose values are consecutive rows of the array.
    shape, dtype
        The shape and type of the whole array.

    Examples
    --------
    >>> row = sweep.stage()(lambda n: np.full((1, 3), n, "int32"))
    >>> @sweep.experiment(sweep.Parameters, {"table": sweep.Variable("table", ("y", "x"))})
    ... def tiled(p, context):
    ...     return [sweep.Mosaic("table", sweep.Nodes([row(1), row(2)]), (2, 3), "int32")]
    >>> sweep.evaluate(tiled).table.values.tolist()
    [[1, 1, 1], [2, 2, 2]]
    """

    def __init__(self, name: str, tiles: Nodes, shape: tuple[int, ...], dtype: str) -> None:
        self.name, self.tiles, self.shape, self.dtype = name, tiles, shape, dtype
        self.key = content_key(name, tiles.key)


class Labels:
    """Coordinates that are known before anything is computed, and notes on their source.

    Parameters
    ----------
    provenance
        Entries for the result's attribute `inputs`.
    **values
        The coordinates, each declared with `sweep.Variable`.

    Examples
    --------
    >>> powers = sweep.stage()(lambda: {"power": np.array([1, 4])})
    >>> variables = {name: sweep.Variable(name, ("band",)) for name in ("power", "band")}
    >>> @sweep.experiment(sweep.Parameters, variables)
    ... def spectrum(p, context):
    ...     return [powers(), sweep.Labels(band=["low", "high"])]
    >>> sweep.evaluate(spectrum).power.sel(band="high").item()
    4
    """

    def __init__(self, provenance: Mapping[str, Any] | None = None, **values: ArrayLike) -> None:
        self.provenance = dict(provenance or {})
        self.values = {name: np.asarray(value) for name, value in values.items()}
        self.keys = {name: content_key(value) for name, value in self.values.items()}
        self.key = content_key(self.keys, self.provenance)


Part = Node | Mosaic | Labels
"""An item in the list that an experiment returns. A node's value must be a dict of variables."""


@dataclass(eq=False)
class Context:
    """What the submitting machine knows while it plans. An experiment's function is given one.

    Parameters
    ----------
    base
        The pipeline's folder, from which relative paths start.
    data
        Where named image sets already lie.

    Examples
    --------
    >>> context = sweep.Context()
    >>> context.once(np.eye, 3) is context.once(np.eye, 3)
    True
    """

    base: Path = field(default_factory=Path.cwd)
    data: Mapping[str, Path] = field(default_factory=dict)
    #: The pipeline's `models` section.
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: Notes on the images and files that the point being built has read, for its result.
    inputs: dict[str, Any] = field(default_factory=dict, repr=False)
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def at(cls, base: Path, data: Mapping[str, Any] | None) -> Self:
        """A context for the folder `base`. `data` gives the folders of named image sets."""
        copies = {name: Path(path).expanduser().resolve() for name, path in (data or {}).items()}
        return cls(base, copies)

    def path(self, name: str | os.PathLike[str]) -> Path:
        """A user's file, whose name may be relative to the pipeline's folder."""
        return (self.base / Path(name).expanduser()).resolve()

    def once(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call a function once for each set of arguments, however many points ask."""
        # The key includes the types, because 1, 1.0 and True are equal in Python.
        key = function, args, *map(type, args), *kwargs.items(), *map(type, kwargs.values())
        return self.cached(key, lambda: function(*args, **kwargs))

    def cached(self, key: Hashable, make: Callable[[], R]) -> R:
        """Call `make` the first time that `key` is given, and afterwards return the same value."""
        result: R = self._cache.get(key, _ABSENT)
        if result is _ABSENT:
            result = self._cache[key] = make()
        return result


#: The functions that `lasting` has marked.
LASTING: set[Callable[..., Any]] = set()


def lasting(function: Callable[P, R]) -> Callable[P, R]:
    """Let `context.once` keep a function's result from one call of `sweep.evaluate` to the next.

    This only saves time. The function must read no file, and add nothing to `context.inputs`.
    """
    LASTING.add(function)
    return function


Build = Callable[[Any, Context], Node | Sequence[Part]]
#: From a name and an `xarray.Dataset` to figures and tables.
Figures = Callable[[str, Any], Iterable[Any]]
#: Gives the values of an axis that is written as `all`, from the fixed parameters.
AxisValues = Callable[[Mapping[str, Any], Context], Sequence[Any]]


@dataclass(frozen=True)
class Experiment:
    """See `experiment`."""

    build: Build
    parameters: type[Parameters]
    variables: Mapping[str, Variable]
    headline: tuple[str, ...]
    choices: Mapping[str, AxisValues]
    replicates: tuple[str, ...]
    figures: Figures | str | None = None
    generic_figures: bool = True

    @property
    def name(self) -> str:
        return self.build.__name__

    @property
    def is_built_in(self) -> bool:
        return self.build.__module__.startswith("sweep.")

    @property
    def summary(self) -> str:
        return (self.build.__doc__ or "").strip().partition("\n")[0]


def experiment(
    parameters: type[Parameters],
    variables: Mapping[str, Variable] | None = None,
    *,
    headline: Sequence[str] = (),
    choices: Mapping[str, AxisValues] | None = None,
    replicates: Sequence[str] = (),
    figures: Figures | str | None = None,
    generic_figures: bool = True,
) -> Callable[[Build], Experiment]:
    """Make an experiment of a function from one point's parameters to the parts of its result.

    The function runs on the submitting machine for every point, so it only calls stages. It
    raises `SpecError` for a point that cannot be run.

    Parameters
    ----------
    variables
        Descriptions and dimensions, by name. A single number needs no entry.
    headline
        The variables that summaries show; by default, every single number.
    choices
        For an axis given as `all`, a function from the fixed parameters to its values.
    replicates
        The variables' own dimensions that summaries average over, such as subjects.
    figures
        A function for the report, or its `package.module:name`. It is called as
        `figures(name, result)` for each dataset of a sweep, and yields `sweep.CaptionedFigure` and
        `sweep.Listing` objects, whose names should start with `name`.
    generic_figures
        Whether the report also plots the headline variables against the sweep's axes.

    Examples
    --------
    >>> class Settings(sweep.Parameters):
    ...     x: float = 1
    >>> @sweep.stage()
    ... def square(x):
    ...     return {"y": x * x}
    >>> @sweep.experiment(Settings)
    ... def squares(p, context):
    ...     return square(p.x)
    >>> sweep.evaluate(squares, x=3).y.item()
    9.0
    """
    marks = [mark for own in parameters.model_fields.values() for mark in own.metadata]
    has_splits = any(isinstance(mark, Replicate) and mark.resamples for mark in marks)
    for variable in (variables or {}).values():
        if variable.items:
            variable.items.check(variables or {}, has_splits)
    return lambda build: Experiment(
        build,
        parameters,
        dict(variables or {}),
        tuple(headline),
        dict(choices or {}),
        tuple(replicates),
        figures,
        generic_figures,
    )
