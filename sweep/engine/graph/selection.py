"""Choose settings by validation, and only then build the points that test them.

A selection goes in steps. Each asks for some validation points, and their scores decide the next:
more trials of an adaptive search, or else the points of the result. No step but the last builds
on test data, and the last chooses nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.engine.graph import tpe
from sweep.engine.graph.experiment import Labels, Part, TrainingParameters, Validation, Variable
from sweep.engine.graph.points import Points
from sweep.engine.graph.stages import Node, stage
from sweep.engine.spec.axes import Axis, labels, points, settings_label
from sweep.engine.spec.distributions import Distribution, Interval, quantile
from sweep.engine.spec.pipeline import Select
from sweep.errors import RunError, SpecError, suggest

_MOST_EXAMPLES = 64
#: Scores that differ by less than this fraction are equal, apart from the rounding of their sums.
_ROUNDING = 1e-9

Settings = dict[str, Any]
#: The variables of point nodes, by key.
Values = Mapping[str, Mapping[str, Any]]


class Asked(NamedTuple):
    """A trial, and for each candidate of the other axes, the nodes of each of its folds."""

    trial: tpe.Trial
    folds: list[list[list[Node]]]


class Scored(NamedTuple):
    trial: tpe.Trial
    #: For each candidate of the other axes. NaN where the settings are impossible.
    scores: list[float]


@dataclass(frozen=True, eq=False)
class Choices:
    """What a sweep's `select` chooses among, and for which points."""

    given: Points
    select: Select
    measure: str
    #: The axes that the result keeps.
    outer: list[Axis]
    #: Those chosen over, whose values are known beforehand.
    inner: list[Axis]
    #: The one chosen over whose values are proposed as the search goes, if any.
    adaptive: Axis | None

    @classmethod
    def of(cls, given: Points, select: Select) -> Choices:
        where, experiment = f"{given.name}.select", given.experiment
        kind, axes = experiment.parameters, {axis.name: axis for axis in given.axes}
        if not issubclass(kind, TrainingParameters):
            raise SpecError(
                f"{where}: {experiment.name} has no training data to choose on. An experiment of "
                "your own gets them from `sweep.split_images`."
            )
        for name in select.over:
            if name not in axes:
                raise SpecError(f"{where}.over: there is no axis {name!r}. {suggest(name, axes)}")
            for key in axes[name].values.keys() & kind.dividing_fields():
                raise SpecError(
                    f"{where}.over: `{key}` changes which data are tested, so one candidate's test "
                    "data could choose another. Leave it out of `over`."
                )
        adaptive = [axis for axis in given.axes if axis.is_adaptive]
        if len(adaptive) > 1 or any(axis.name not in select.over for axis in adaptive):
            raise SpecError(
                f"{where}.over: list the axis that has `method: tpe`; there can be one."
            )
        if select.reserve:
            if "reserve" not in given.fields:
                raise SpecError(f"{where}.reserve: {experiment.name} keeps no reserve. Remove it.")
            if (
                "reserve" in axes
                or given.fixed.setdefault("reserve", select.reserve) != select.reserve
            ):
                raise SpecError(f"{where}.reserve: the parameter `reserve` differs. Remove that.")
        measures = experiment.headline or [*experiment.variables][: len(experiment.variables) == 1]
        if not (measure := select.measure or next(iter(measures), "")):
            raise SpecError(f"{where}.measure: name the variable to choose by.")
        if experiment.variables and measure not in experiment.variables:
            raise SpecError(f"{where}.measure: {suggest(measure, experiment.variables)}")
        outer = [axis for axis in given.axes if axis.name not in select.over]
        inner = [axis for axis in given.axes if axis.name in select.over and not axis.is_adaptive]
        return cls(given, select, measure, outer, inner, next(iter(adaptive), None))

    @cached_property
    def groups(self) -> list[list[int]]:
        """The places of the result's points that share one choice."""
        pooled = self.given.replicates() if self.select.reserve else {}
        shape = [len(axis) for axis in self.outer]
        found = defaultdict(list)
        for place, index in enumerate(np.ndindex(*shape)):
            own = (i for i, axis in zip(index, self.outer, strict=True) if axis.name not in pooled)
            found[tuple(own)].append(place)
        return list(found.values())

    @cached_property
    def results(self) -> list[Settings]:
        return list(points(self.outer))

    @cached_property
    def candidates(self) -> list[Settings]:
        return list(points(self.inner))

    @property
    def distributions(self) -> Mapping[str, Distribution]:
        return self.adaptive.distributions if self.adaptive else {}

    @property
    def trials(self) -> int:
        return len(self.adaptive) if self.adaptive else 1

    def build(self, settings: Settings, fold: int | None = None) -> tuple[Part, ...]:
        p = self.given.parameters(settings)
        if fold is not None and isinstance(p, TrainingParameters):
            p = p.for_validation(Validation(fold, self.select.folds, self.select.reserve))
        return self.given.parts(p, settings)

    def examples(self, level: float = 0.5) -> Iterator[tuple[Settings, tuple[Part, ...]]]:
        """Test points that the choice might lead to. They are only looked at, never computed."""
        options = [
            [quantile(distribution, level)] if isinstance(distribution, Interval) else distribution
            for distribution in self.distributions.values()
        ]
        # Each choice at least once, and all their combinations where those are few.
        turns = range(max(map(len, options), default=0))
        rows = [[own[turn % len(own)] for own in options] for turn in turns]
        rows += map(list, islice(product(*options), _MOST_EXAMPLES))
        errors = []
        for result, candidate, row in product(self.results, self.candidates, rows):
            settings = result | candidate | dict(zip(self.distributions, row, strict=True))
            try:
                yield settings, self.build(settings)
            except SpecError as error:
                errors.append(error)
                if not self.adaptive or len(errors) == len(self.results) * len(
                    self.candidates
                ) * len(rows):
                    raise errors[0] from None

    def ask(self, group: list[int], history: list[Scored]) -> list[Asked]:
        """The validation points of a group's next round."""
        trials: list[tpe.Trial] = [{}]
        if self.adaptive:
            sign = -1 if self.select.minimize else 1
            scores = [
                (each.trial, np.fmax.reduce(sign * np.array(each.scores))) for each in history
            ]
            own = self.results[group[0]]
            # The model is drawn first, since it decides which other parameters there are.
            chooser = self.given.experiment.parameters.choice_field
            distributions = {
                key: self.distributions[key]
                for key in sorted(self.distributions, key=lambda k: k != chooser)
            }
            trials = tpe.propose(
                distributions, scores, lambda t: self._applies(own, t), self.given.seed
            )
        return [
            Asked(trial, [self._folds(group, each, trial) for each in self.candidates])
            for trial in trials[: self.trials - len(history)]
        ]

    def _applies(self, result: Settings, trial: tpe.Trial) -> Collection[str]:
        chooser = self.given.experiment.parameters.choice_field
        drawn = self.given.fixed | result | tpe.settings_of(trial, self.distributions)
        return self.given.accepted([(drawn | each).get(chooser) for each in self.candidates])

    def _folds(self, group: list[int], candidate: Settings, trial: tpe.Trial) -> list[list[Node]]:
        settings = candidate | tpe.settings_of(trial, self.distributions)
        try:
            built = [
                self.build(self.results[place] | settings, fold)
                for place in group
                for fold in range(self.select.folds)
            ]
        except SpecError:
            if not self.adaptive:
                raise
            return []  # A search may stray into settings that cannot go together.
        return [[part for part in parts if isinstance(part, Node)] for parts in built]

    def score(self, folds: list[list[Node]], values: Values) -> float:
        scores = []
        for nodes in folds:
            found = {name: value for node in nodes for name, value in values[node.key].items()}
            if self.measure not in found:
                hint = suggest(self.measure, found)
                raise SpecError(f"{self.given.name}.select.measure: a point lacks it. {hint}")
            own = np.asarray(found[self.measure], float)
            scores.append(own[~np.isnan(own)].mean() if not np.isnan(own).all() else np.nan)
        return float(np.mean(scores)) if scores else np.nan


@dataclass(frozen=True, eq=False)
class Selection:
    """How far a choice has come, for each group of points."""

    choices: Choices
    history: list[list[Scored]]
    asked: list[list[Asked]]
    #: The validation points of earlier steps.
    earlier: tuple[Node, ...] = ()

    @classmethod
    def start(cls, choices: Choices) -> Selection:
        history: list[list[Scored]] = [[] for _ in choices.groups]
        first = cls(choices, history, [choices.ask(group, []) for group in choices.groups])
        # If every trial failed, building this fold also explains why.
        if all(
            [part.key for part in choices.build(settings, 0)] == [part.key for part in tested]
            for settings, tested in choices.examples()
        ):
            raise SpecError(
                f"{choices.given.name}.select: {choices.given.experiment.name} would choose on its "
                "test data. Take its images from `sweep.split_images`."
            )
        return first

    @cached_property
    def nodes(self) -> list[Node]:
        """The validation points that this step needs."""
        folds = (fold for own in self.asked for each in own for one in each.folds for fold in one)
        return list({node.key: node for nodes in folds for node in nodes}.values())

    @property
    def is_over(self) -> bool:
        return len(self.history[0]) == self.choices.trials

    def advanced(self, values: Values) -> Selection:
        """The next step, given the values of `nodes`."""
        choices = self.choices
        history = [
            past + [Scored(t, [choices.score(one, values) for one in folds]) for t, folds in own]
            for past, own in zip(self.history, self.asked, strict=True)
        ]
        after = replace(self, history=history, asked=[], earlier=(*self.earlier, *self.nodes))
        if after.is_over:
            return after
        return replace(after, asked=list(map(choices.ask, choices.groups, history)))

    def scores(self, group: int) -> NDArray[np.float64]:
        """The validation scores so far, of shape (candidate, trial)."""
        return np.array([each.scores for each in self.history[group]]).T

    def best(self, group: int) -> list[tuple[int, int]]:
        """Each candidate and trial that shares the best score, starting with the chosen pair.

        The list is empty if every score is NaN.
        """
        scores = self.scores(group) * (-1 if self.choices.select.minimize else 1)
        is_best = np.isclose(scores, np.fmax.reduce(scores, axis=None), _ROUNDING, 0)
        pairs = [(candidate, trial) for candidate, trial in np.argwhere(is_best).tolist()]
        return sorted(pairs, key=lambda pair: -scores[pair])

    def settings(self, group: int) -> Settings:
        """The settings with the best score so far."""
        candidate, trial = self.best(group)[0]
        drawn = tpe.settings_of(self.history[group][trial].trial, self.choices.distributions)
        return self.choices.candidates[candidate] | drawn

    @property
    def note(self) -> str:
        """The best trial so far, for the first point of the result."""
        if not (self.choices.adaptive and self.history[0] and self.best(0)):
            return ""
        scores = self.scores(0)
        rounded = {
            k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in self.settings(0).items()
        }
        at = settings_label(self.choices.results[0]) if len(self.history) > 1 else ""
        return (
            f"best of {scores.shape[1]} of {self.choices.trials} trials{f' at {at}' * bool(at)}: "
            f"validation {self.choices.measure} {scores[self.best(0)[0]]:.4g}, with "
            f"{settings_label(rounded)}"
        )

    def points(self) -> list[tuple[Part, ...]]:
        """The result's points. Every point tests its chosen settings, and records the choice."""
        choices = self.choices
        coordinates = {k: v for axis in choices.inner for k, v in axis.coordinates().items()}
        if choices.adaptive:
            coordinates[choices.adaptive.name] = np.arange(choices.trials)
        named = Labels(None, **coordinates)
        failure = no_choice(choices.measure, choices.select.over).costing(0)
        built: list[tuple[Part, ...]] = [(failure, named)] * len(choices.results)
        for group, places in enumerate(choices.groups):
            if not self.best(group):
                continue
            record, settings = selection(self._record(group)).costing(0), self.settings(group)
            for place in places:
                built[place] = (*choices.build(choices.results[place] | settings), record, named)
        return built

    def variables(self) -> dict[str, Variable]:
        """The variables that record the choice."""
        choices = self.choices
        over = [*choices.inner, *filter(None, [choices.adaptive])]
        dims = tuple(axis.name for axis in over)
        # The outcomes of the validation items are not kept, so this score declares no `items`.
        found = {f"validation_{choices.measure}": Variable(f"validation {choices.measure}", dims)}
        for axis in over:
            for key in dict.fromkeys([axis.name, *axis.values]):
                found[key] = Variable("", (axis.name,))
                found[f"selected_{key}"] = Variable(f"the {key} that validation chose")
                found[f"tied_{key}"] = Variable(f"whether another {key} had the same best score")
        return found

    def _record(self, group: int) -> dict[str, Any]:
        choices, (candidates, trials) = self.choices, np.array(self.best(group)).T
        shape = [len(axis) for axis in choices.inner]
        cells: dict[str, Any] = {}
        # Each parameter's values among the best candidates, starting with the chosen value.
        best: dict[str, NDArray[Any]] = {}
        places = np.unravel_index(candidates, shape) if shape else ()
        for axis, place in zip(choices.inner, places, strict=True):
            best |= {key: column[place] for key, column in axis.coordinates().items()}
        if choices.adaptive:
            shape.append(choices.trials)
            best[choices.adaptive.name] = trials
            for key, own in choices.distributions.items():
                cells[key] = _column(own, [each.trial.get(key) for each in self.history[group]])
                best[key] = cells[key][trials]
        for key, values in best.items():
            cells[f"selected_{key}"], cells[f"tied_{key}"] = values[0], len(np.unique(values)) > 1
        return {f"validation_{choices.measure}": self.scores(group).reshape(shape), **cells}


@stage(version=1)
def selection(cells: dict[str, Any]) -> dict[str, Any]:
    return cells


@stage(version=1)
def no_choice(measure: str, over: list[str]) -> dict[str, Any]:
    """Fail a point for which nothing could be chosen, and let the sweep's other points finish."""
    raise RunError(
        f"no {' or '.join(over)} was chosen, because the validation {measure} of every candidate "
        "is NaN. Check that the candidates' settings can go together and that every fold has "
        "enough data, or choose by another `select.measure`."
    )


def _column(distribution: Distribution, numbers: list[float | None]) -> NDArray[Any]:
    """A parameter's value in each trial: NaN or "" in those whose model does not have it."""
    if isinstance(distribution, Interval):
        return np.array(numbers, float)
    known = labels(distribution)
    if None in numbers:
        known = np.append(known, np.nan if known.dtype.kind in "if" else "")
    return np.asarray(known[[-1 if number is None else int(number) for number in numbers]])
