"""The candidates that `select` chooses among, and the validation points that score them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from sweep.engine.graph import tpe
from sweep.engine.graph.experiment import Part, TrainingParameters, Validation, Variable
from sweep.engine.graph.points import Points
from sweep.engine.graph.stages import Node
from sweep.engine.spec.axes import Axis, points
from sweep.engine.spec.distributions import Distribution, Interval, quantile
from sweep.engine.spec.pipeline import Select
from sweep.errors import SpecError, suggest

_MOST_EXAMPLES = 64

Settings = dict[str, Any]
#: The variables of point nodes, by key.
Values = Mapping[str, Mapping[str, Any]]


class Asked(NamedTuple):
    """A trial to be scored. `folds[candidate][fold]` lists the nodes of one validation point."""

    trial: tpe.Trial
    folds: list[list[list[Node]]]


class Scored(NamedTuple):
    trial: tpe.Trial
    #: For each candidate of the other axes. NaN where the settings are impossible.
    scores: list[float]


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """What a sweep's `select` chooses among, and for which points."""

    given: Points
    select: Select
    measure: str
    #: The axes that the result keeps.
    outer: list[Axis]
    #: The axes to choose along whose values are known beforehand.
    inner: list[Axis]
    #: The adaptive axis, if the sweep has one.
    adaptive: Axis | None

    @classmethod
    def of(cls, given: Points, select: Select) -> SearchSpace:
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

    def variables(self) -> dict[str, Variable]:
        """The variables of the result that record the choice."""
        over = [*self.inner, *filter(None, [self.adaptive])]
        dims = tuple(axis.name for axis in over)
        # The outcomes of the validation items are not kept, so this score declares no `items`.
        found = {f"validation_{self.measure}": Variable(f"validation {self.measure}", dims)}
        for axis in over:
            for key in dict.fromkeys([axis.name, *axis.values]):
                found[key] = Variable("", (axis.name,))
                found[f"selected_{key}"] = Variable(f"the {key} that validation chose")
                found[f"tied_{key}"] = Variable(f"whether another {key} had the same best score")
        return found

    def examples(self, level: float = 0.5) -> Iterator[tuple[Settings, tuple[Part, ...]]]:
        """Test points that the choice might lead to. They are only looked at, never computed."""
        options = [
            [quantile(distribution, level)] if isinstance(distribution, Interval) else distribution
            for distribution in self.distributions.values()
        ]
        # Every listed value appears at least once, and so do their first few combinations.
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
