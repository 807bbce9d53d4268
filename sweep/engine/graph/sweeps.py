"""Expand a sweep's spec into the nodes of every point."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from sweep.engine.graph.experiment import (
    Context,
    Experiment,
    Labels,
    Mosaic,
    Part,
    Replicate,
    Variable,
)
from sweep.engine.graph.keys import caching_code_keys
from sweep.engine.graph.points import Points
from sweep.engine.graph.search_space import SearchSpace, Values
from sweep.engine.graph.selection import Selection
from sweep.engine.graph.stages import Node, Nodes, content_key, walk
from sweep.engine.spec.axes import Axis, points
from sweep.engine.spec.distributions import Interval
from sweep.engine.spec.documents import label, validate
from sweep.engine.spec.imports import importing_as
from sweep.engine.spec.pipeline import Pipeline, Select
from sweep.engine.spec.user_code import blaming, load_module
from sweep.errors import MissingDataError, SpecError


@dataclass(frozen=True)
class Request:
    """What a sweep asks for. It stays the same through the steps of a search."""

    key: str
    #: A later run must still ask for all of these, or it would drop or change stored values. For a
    #: plain grid they are the points' keys. A search may gain candidates, since that loses nothing.
    claims: list[str]
    # The rest lets `upgrades` recognise the sweep when a new release has changed its keys.
    #: `Sweep.inputs` of all the test points that the sweep may come to.
    inputs: dict[str, Any]
    #: The axes that `select` chooses over, except an adaptive one.
    candidates: Sequence[Axis] = ()
    #: The claims of an adaptive axis's trials, which depend on no stage.
    trials: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Sweep:
    """All that it takes to compute and label one result."""

    name: str
    axes: list[Axis]
    points: list[tuple[Part, ...]]
    variables: Mapping[str, Variable]
    attrs: dict[str, Any]
    #: For a built-in experiment, the default of each parameter that has one.
    defaults: Mapping[str, Any] | None = None
    #: Set while `points` are only validation points, which are never assembled into a result.
    search: Selection | None = None
    #: Other nodes that the store must keep: a search's inputs and its earlier validation points.
    kept: tuple[Node, ...] = ()
    #: The `request`, where it does not follow from `points`.
    searched_for: Request | None = None

    def next_step(self, values: Values) -> "Sweep":
        """The sweep with the points that come next, given the values of the search's nodes."""
        assert self.search
        with caching_code_keys():
            points, search = self.search.after(values)
        return replace(self, points=points, search=search, kept=(*self.kept, *self.search.nodes))

    @cached_property
    def point_keys(self) -> list[str]:
        """What each point computes. Labels are left out: renaming changes no value."""
        return [
            content_key(*[part.key for part in parts if not isinstance(part, Labels)])
            for parts in self.points
        ]

    @cached_property
    def request(self) -> Request:
        if self.searched_for:
            return self.searched_for
        labels = [part.key for part in self.parts() if isinstance(part, Labels)]
        key = content_key(self.point_keys, labels, self.axes, dict(self.variables), self.attrs)
        return Request(key, self.point_keys, self.inputs)

    @property
    def key(self) -> str:
        """Equal for two sweeps only if their results are the same in every respect."""
        return self.request.key

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def inputs(self) -> dict[str, Any]:
        """The digest of each image set and file that the sweep reads, by its name."""
        notes = (part.provenance for part in self.parts() if isinstance(part, Labels))
        return {name: value for note in notes for name, value in note.items()}

    def parts(self) -> Iterator[Part]:
        """Each distinct part once."""
        return iter(self._parts)

    @cached_property
    def _parts(self) -> list[Part]:
        return list({part.key: part for parts in self.points for part in parts}.values())

    def roots(self) -> list[Node | Nodes]:
        return [
            part.tiles if isinstance(part, Mosaic) else part
            for part in self.parts()
            if not isinstance(part, Labels)
        ]


@caching_code_keys()
def expand(
    pipeline: Pipeline, context: Context, find: Callable[[str], Experiment]
) -> tuple[list[Sweep], dict[str, str]]:
    """The sweeps that can run, and the reason for each optional one that cannot."""
    context.models = pipeline.models
    sweeps, skipped = [], {}
    for name, spec in pipeline.sweeps.items():
        try:
            with _experiment(name, spec.experiment, context, find) as experiment:
                sweeps.append(_expand(Points(name, pipeline, experiment, context), pipeline))
        except MissingDataError as error:
            skipped[name] = str(error)
            if not spec.optional or len(skipped) == len(pipeline.sweeps):
                raise
    return sweeps, skipped


@contextmanager
def _experiment(
    name: str, given: Any, context: Context, find: Callable[[str], Experiment]
) -> Iterator[Experiment]:
    if isinstance(given, Experiment):
        with blaming(given.name):
            yield given
    elif label(given).endswith(".py"):
        with blaming(path := context.path(given)):
            found = context.once(load_experiment, path)
            with importing_as(inspect.unwrap(found.build).__globals__):
                yield found
    else:
        try:
            found = find(label(given))
        except SpecError as error:
            raise SpecError(f"{name}.experiment: {error}") from None
        with nullcontext() if found.is_built_in else blaming(given):
            yield found


def load_experiment(path: Path) -> Experiment:
    """The one experiment that the file defines."""
    module = load_module(path)
    found = [
        value
        for value in vars(module).values()
        if isinstance(value, Experiment) and value.build.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise SpecError(f"{path} defines {len(found)} experiments. Mark one with @experiment.")
    return found[0]


def _expand(given: Points, pipeline: Pipeline) -> Sweep:
    spec = pipeline.sweeps[given.name]
    if spec.select:
        select = validate(Select, spec.select, f"{given.name}.select.{{}}".format)
        return _selecting(SearchSpace.of(given, select), pipeline)
    if adaptive := next((axis.name for axis in given.axes if axis.is_adaptive), None):
        raise SpecError(
            f"{given.name}.sample.{adaptive}: a search must not see test scores. "
            f"Add `select: {{over: [{adaptive}]}}`, so that it sees validation scores."
        )
    built = [(each, given.parts(given.parameters(each), each)) for each in points(given.axes)]
    return _described(given, pipeline, given.axes, built)


def _selecting(space: SearchSpace, pipeline: Pipeline) -> Sweep:
    given, examples = space.given, list(space.examples())
    sweep, step = _described(given, pipeline, space.outer, examples), Selection.start(space)
    imports = _imports(examples)
    is_continuous = any(isinstance(own, Interval) for own in space.distributions.values())
    if is_continuous and not _imports(space.examples(0.9)).keys() <= imports.keys():
        raise SpecError(
            f"{given.name}.sample: the images are read before the search starts, so list the "
            "choices of a parameter such as `height_px`, and do not give it a range."
        )
    axes = {axis.name: list(axis.values) for axis in given.axes if axis not in space.outer}
    select = space.select.model_dump() | {"measure": space.measure, "parameters": axes}
    headline = [name for name in sweep.attrs["headline"] if not name.startswith("validation_")]
    attrs = sweep.attrs | {"select": select, "headline": headline}
    rule = (
        space.select.model_dump(exclude={"over"}),
        to_jsonable_python(space.distributions, fallback=label),
    )
    claims = [content_key(key, rule) for key in dict.fromkeys(sweep.point_keys)]
    trials = [content_key(rule, n) for n in range(space.trials)] if space.adaptive else []
    claims += trials or [node.key for node in step.nodes]
    inner = [axis.coordinates() for axis in space.inner]
    key = content_key(sweep.key, claims, [node.key for node in step.nodes], inner, attrs)
    return replace(
        sweep,
        points=[(node,) for node in step.nodes],
        variables={**sweep.variables, **space.variables()},
        attrs=attrs,
        search=step,
        kept=tuple(imports.values()),
        searched_for=Request(key, claims, sweep.inputs, _labelled(space.inner), trials),
    )


def _labelled(axes: list[Axis]) -> list[Axis]:
    """A sweep travels to the workers, which need only the labels of images and models."""
    return [axis.converted(lambda _, v: to_jsonable_python(v, fallback=label)) for axis in axes]


def _imports(examples: Iterable[tuple[Any, tuple[Part, ...]]]) -> dict[str, Node]:
    nodes = walk(part for _, parts in examples for part in parts if isinstance(part, Node))
    return {node.key: node for node in nodes if node.stage.is_input}


def _described(
    given: Points,
    pipeline: Pipeline,
    axes: list[Axis],
    built: list[tuple[dict[str, Any], tuple[Part, ...]]],
) -> Sweep:
    """A sweep along `axes`, from the settings and parts of its points."""
    given.refuse_idle_axes()
    spec, experiment = pipeline.sweeps[given.name], given.experiment
    chooser = experiment.parameters.choice_field
    models = {settings.get(chooser): settings for settings, _ in built}.values()
    found = [given.parameters(each).resolved_values() for each in models]
    # Two models may give one name different defaults, and then it has no one value.
    values = {k: v for own in found for k, v in own.items() if all(f.get(k, v) == v for f in found)}
    swept = {key for axis in given.axes for key in axis.values}
    replicates = {axis.name: mark for axis in axes if (mark := given.replicates().get(axis.name))}
    replicates |= dict.fromkeys(experiment.replicates, Replicate())
    resolved: dict[str, Any] = {
        "experiment": spec.experiment if isinstance(spec.experiment, str) else experiment.name,
        "params": {key: value for key, value in values.items() if key not in swept},
        "axes": {axis.name: list(axis.values) for axis in axes},
        "sampled": [axis.name for axis in given.axes if axis.section == "sample"],
    }
    drawn = (pair for axis in given.axes for pair in axis.distributions.items())
    if ranges := {key: list(own) for key, own in drawn if isinstance(own, Interval)}:
        resolved["ranges"] = ranges
    attrs = {
        "experiment": experiment.name,
        "description": spec.description,
        "title": pipeline.title,
        "paper": pipeline.paper,
        "seed": pipeline.seed,
        "headline": list(experiment.headline),
        "replicates": {name: asdict(mark) for name, mark in replicates.items()},
        "spec": resolved,
    }
    defaults = {
        key: to_jsonable_python(field.default, fallback=label)
        for key, field in given.fields.items()
        if not field.is_required()
    }
    is_built_in = experiment.is_built_in
    if not is_built_in and experiment.figures:
        attrs["has_figures"] = 1  # So that a report that cannot find the experiment says so.
    axes = _labelled(axes)
    every = [parts for _, parts in built]
    return Sweep(
        given.name, axes, every, experiment.variables, attrs, defaults if is_built_in else None
    )
