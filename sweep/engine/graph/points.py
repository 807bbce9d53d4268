"""From a sweep's spec to its points: which parameters it may set, and the nodes of each point."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic.fields import FieldInfo

from sweep.engine.graph.experiment import (
    Context,
    Experiment,
    Labels,
    Mosaic,
    Parameters,
    Part,
    Replicate,
)
from sweep.engine.graph.stages import Node
from sweep.engine.spec.axes import labels, read_axes, settings_at, settings_label
from sweep.engine.spec.documents import as_typed, label, takes_only_whole_numbers
from sweep.engine.spec.pipeline import Pipeline
from sweep.engine.spec.streams import rng
from sweep.errors import SpecError, closest


class Points:
    """The fixed parameters and axes of one sweep, checked against its experiment."""

    def __init__(
        self, name: str, pipeline: Pipeline, experiment: Experiment, context: Context
    ) -> None:
        self.name, self.experiment, self.context = name, experiment, context
        self._spec = spec = pipeline.sweeps[name]
        self.seed = pipeline.seed
        self.fixed = {"seed": pipeline.seed, **spec.fixed}
        self.axes = read_axes(name, spec, pipeline.seed, self._every)
        self._places = {key: axis.where(key) for axis in self.axes for key in axis.values}

        chooser = experiment.parameters.choice_field
        swept = [value for axis in self.axes for value in axis.options(chooser)]
        self.fields = self.accepted(swept or ([self.fixed.get(chooser)] if chooser else [None]))
        # The axes decide which model's fields apply, and the fields' types decide what ranges draw.
        sampled = {key for axis in self.axes for key in axis.distributions} & self.fields.keys()
        if whole := {k for k in sampled if takes_only_whole_numbers(self.fields[k].annotation)}:
            self.axes = read_axes(name, spec, pipeline.seed, self._every, whole)
        overridden = pipeline.overridden.get(name, {})
        if chooser in overridden:
            former = self.accepted(overridden[chooser] or [None])
            self._drop(former.keys() - self.fields.keys() - overridden.keys())
        for key in (*self.fixed, *self._places):
            if key not in self.fields:
                problem = experiment.parameters.explain_unknown(key, self.fields)
                raise SpecError(f"{self.where(key)}: {problem}")

        self.fixed = {key: self._as_typed(key, value) for key, value in self.fixed.items()}
        self.axes = [axis.converted(self._as_typed) for axis in self.axes]
        self._check_axes()
        self._notes = Labels()

    def where(self, key: str) -> str:
        default = key if key in ("", "images") else f"params.{key}"
        return f"{self.name}.{self._places.get(key, default)}"

    def parameters(self, settings: Mapping[str, Any]) -> Parameters:
        """The validated parameters of the point with these values on the axes."""
        found = self.experiment.parameters.from_values(
            {**self.fixed, **settings}, self.context, self.where
        )
        if "images" in self.fixed:
            # Images given as arrays are converted once, and not for every point.
            self.fixed["images"] = getattr(found, "images", None)
        return found

    def parts(self, parameters: Parameters, settings: Mapping[str, Any]) -> tuple[Part, ...]:
        (inputs := self.context.inputs).clear()
        try:
            built = self.experiment.build(parameters, self.context)
        except SpecError as error:
            at = f" ({settings_label(settings)})" if settings else ""
            raise SpecError(f"{self.name}{at}: {error}") from None
        parts = tuple(built) if isinstance(built, Iterable) else (built,)
        for part in parts:
            if isinstance(part, Labels):
                for name in part.provenance:
                    inputs.pop(name, None)
            elif not isinstance(part, (Node, Mosaic)):
                raise SpecError(
                    f"{self.name}: {self.experiment.name} returned a {type(built).__name__}. Do "
                    "the work in a function marked @sweep.stage(), and return a call of that."
                )
        if inputs and inputs != self._notes.provenance:
            self._notes = Labels(inputs)
        return (*parts, self._notes) if inputs else parts

    def replicates(self) -> dict[str, Replicate]:
        """The axes along which only replicate parameters change."""
        found = {}
        for axis in self.axes:
            marks = [mark for key in axis.values if (mark := _replicate(self.fields[key]))]
            if axis.section == "grid" and marks:
                found[axis.name] = marks[0]
            elif len(marks) == len(axis.values) and all(m.reference is None for m in marks):
                found[axis.name] = Replicate(resamples=any(mark.resamples for mark in marks))
        return found

    def refuse_idle_axes(self) -> None:
        """Refuse a swept parameter that changes no point. Its values would pass for repeats."""
        # In a random order, a point that reads the parameter comes soon.
        order = rng(0, "probes").permutation(math.prod(map(len, self.axes))).tolist()
        for axis in self.axes:
            for key, column in axis.values.items():
                values = list(dict(zip(labels(column).tolist(), column, strict=True)).values())
                if len(values) > 1 and not any(
                    self._is_read(place, key, values) for place in order
                ):
                    raise SpecError(
                        f"{self.where(key)}: every value gives the same result, since nothing in "
                        f"this sweep reads it. {self._likely(key)}Remove the axis, or change the "
                        "setting that it depends on."
                    )

    def _is_read(self, place: int, key: str, values: list[Any]) -> bool:
        settings = settings_at(self.axes, place)
        changed = settings | {key: values[(values.index(settings[key]) + 1) % len(values)]}
        try:
            a, b = ([p.key for p in self.parts(self.parameters(s), s)] for s in (settings, changed))
        except SpecError:
            return True
        return a != b

    def accepted(self, choices: Iterable[Any]) -> dict[str, FieldInfo]:
        kind = self.experiment.parameters
        try:
            found = [
                kind.accepted_fields(choice, self.context)
                for choice in {label(c): c for c in choices}.values()
            ]
        except SpecError as error:
            raise SpecError(f"{self.where(kind.choice_field)}: {error}") from None
        return {key: field for fields in found for key, field in fields.items()}

    def _drop(self, keys: set[str]) -> None:
        def without(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in values.items() if key not in keys}

        self.fixed, self._places = without(self.fixed), without(self._places)
        axes = (
            replace(axis, values=without(axis.values), distributions=without(axis.distributions))
            for axis in self.axes
        )
        self.axes = [axis for axis in axes if axis.values]

    def _likely(self, key: str) -> str:
        others = [name for name in self.fields if name not in self._places]
        if _replicate(self.fields[key]):
            repeats = [name for name in others if _replicate(self.fields[name])]
            hint = "If the set fixes which images train, set `train_images` to draw some of them. "
            listed = " or ".join(f"`{name}`" for name in repeats)
            return f"Repeats are numbered by {listed}. " + hint * ("train_images" in others)
        return f"Did you mean {near!r}? " if (near := closest(key, others)) else ""

    def _every(self, parameter: str) -> list[Any]:
        if parameter not in self.experiment.choices:
            return self._every_of_choice(parameter)
        own = self.experiment.parameters.model_fields
        fixed = {k: as_typed(v, own[k].annotation) for k, v in self.fixed.items() if k in own}
        return list(self.experiment.choices[parameter](fixed, self.context))

    def _every_of_choice(self, parameter: str) -> list[Any]:
        """`all` for a model's parameter, with each other axis at its first value."""
        kind = self.experiment.parameters
        axes = read_axes(self.name, self._spec, self.seed, lambda _: [...])
        self._places = {key: axis.where(key) for axis in axes for key in axis.values}
        first = {k: v for k, v in settings_at(axes, 0).items() if v is not ...}
        swept = [{kind.choice_field: v} for axis in axes for v in axis.options(kind.choice_field)]
        points = [self.fixed | first | each for each in swept or [{}]]
        if values := kind.all_values(parameter, points, self.context, self.where):
            return list(values)
        raise SpecError(f"{self.name}.grid.{parameter}: `all` does not apply. List the values.")

    def _as_typed(self, key: str, value: Any) -> Any:
        return as_typed(value, self.fields[key].annotation)

    def _check_axes(self) -> None:
        variables = self.experiment.variables
        own = {*variables, *(dim for variable in variables.values() for dim in variable.dims)}
        if clash := own & {*self._places, *(axis.name for axis in self.axes)}:
            raise SpecError(
                f"{self.name}: the result has its own {min(clash)!r}. Rename that axis."
            )
        for axis in self.axes:
            if axis.section == "grid" and len(set(axis.coordinates()[axis.name])) < len(axis):
                raise SpecError(f"{self.where(axis.name)}: a value is repeated. List each once.")


def _replicate(field: FieldInfo) -> Replicate | None:
    return next((mark for mark in field.metadata if isinstance(mark, Replicate)), None)
