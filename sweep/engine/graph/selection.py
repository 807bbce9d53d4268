"""Choose settings by validation, and only then build the points that test them.

A selection goes in steps. Each step asks for some validation points. Their scores decide what the
next step asks for: more trials of an adaptive search, or else the points of the result. Only the
last step builds on test data, and the last step chooses nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.engine.graph import tpe
from sweep.engine.graph.experiment import Labels, Part
from sweep.engine.graph.search_space import Asked, Scored, SearchSpace, Settings, Values
from sweep.engine.graph.stages import Node, stage, walk
from sweep.engine.spec.axes import labels, settings_label
from sweep.engine.spec.distributions import Distribution, Interval
from sweep.errors import RunError, SpecError

#: Scores that differ by less than this fraction are equal, apart from the rounding of their sums.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Selection:
    """One step of a search. The engine uses only `nodes`, `after`, `note` and `later_nodes`.

    `history` and `asked` have one entry for each of the search space's groups.
    """

    space: SearchSpace
    history: list[list[Scored]]
    asked: list[list[Asked]]

    @classmethod
    def start(cls, space: SearchSpace) -> Selection:
        history: list[list[Scored]] = [[] for _ in space.groups]
        first = cls(space, history, [space.ask(group, []) for group in space.groups])
        # If every trial failed, building this fold also explains why.
        if all(
            [part.key for part in space.build(settings, 0)] == [part.key for part in tested]
            for settings, tested in space.examples()
        ):
            raise SpecError(
                f"{space.given.name}.select: {space.given.experiment.name} would choose on its "
                "test data. Take its images from `sweep.split_images`."
            )
        return first

    @cached_property
    def nodes(self) -> list[Node]:
        """The validation points that this step needs."""
        folds = (fold for own in self.asked for each in own for one in each.folds for fold in one)
        return list({node.key: node for nodes in folds for node in nodes}.values())

    def after(self, values: Values) -> tuple[list[tuple[Part, ...]], Selection | None]:
        """The points that come next, given the values of `nodes`, and the next step if any."""
        space = self.space
        history = [
            past + [Scored(t, [space.score(one, values) for one in folds]) for t, folds in own]
            for past, own in zip(self.history, self.asked, strict=True)
        ]
        if len(history[0]) == space.trials:
            return Selection(space, history, [])._test_points(), None
        step = Selection(space, history, list(map(space.ask, space.groups, history)))
        return [(node,) for node in step.nodes], step

    def _scores(self, group: int) -> NDArray[np.float64]:
        """The validation scores so far, of shape (candidate, trial)."""
        return np.array([each.scores for each in self.history[group]]).T

    def _best(self, group: int) -> list[tuple[int, int]]:
        """Each candidate and trial that shares the best score, starting with the chosen pair.

        The list is empty if every score is NaN.
        """
        scores = self._scores(group) * (-1 if self.space.select.minimize else 1)
        is_best = np.isclose(scores, np.fmax.reduce(scores, axis=None), _ROUNDING, 0)
        pairs = [(candidate, trial) for candidate, trial in np.argwhere(is_best).tolist()]
        return sorted(pairs, key=lambda pair: -scores[pair])

    def _settings(self, group: int) -> Settings:
        """The settings with the best score so far."""
        candidate, trial = self._best(group)[0]
        drawn = tpe.settings_of(self.history[group][trial].trial, self.space.distributions)
        return self.space.candidates[candidate] | drawn

    @property
    def note(self) -> str:
        """The best trial so far, for the first point of the result."""
        if not (self.space.adaptive and self.history[0] and self._best(0)):
            return ""
        scores, best = self._scores(0), self._settings(0)
        rounded = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in best.items()}
        at = settings_label(self.space.results[0]) if len(self.history) > 1 else ""
        return (
            f"best of {scores.shape[1]} of {self.space.trials} trials{f' at {at}' * bool(at)}: "
            f"validation {self.space.measure} {scores[self._best(0)[0]]:.4g}, with "
            f"{settings_label(rounded)}"
        )

    def _test_points(self) -> list[tuple[Part, ...]]:
        """The result's points. Every point tests its chosen settings, and records the choice."""
        space = self.space
        coordinates = {k: v for axis in space.inner for k, v in axis.coordinates().items()}
        if space.adaptive:
            coordinates[space.adaptive.name] = np.arange(space.trials)
        named = Labels(None, **coordinates)
        failure = no_choice(space.measure, space.select.over).costing(0)
        built: list[tuple[Part, ...]] = [(failure, named)] * len(space.results)
        for group, places in enumerate(space.groups):
            if not self._best(group):
                continue
            record, settings = selection(self._record(group)).costing(0), self._settings(group)
            for place in places:
                built[place] = (*space.build(space.results[place] | settings), record, named)
        return built

    def later_nodes(self) -> Iterator[tuple[Node, float]]:
        """Example nodes for the later steps, with how often each will recur. Only for estimates."""
        space, trials = self.space, list(zip(*self.asked, strict=True))
        used = [
            walk(node for asked in trial for own in asked.folds for fold in own for node in fold)
            for trial in trials
        ]
        # A node that two trials share will be shared by the later trials too.
        users = Counter(node.key for nodes in used for node in nodes)
        if left := space.trials - len(self.history[0]) - len(trials):
            own = (node for nodes in used for node in nodes if users[node.key] == 1)
            yield from ((node, left / len(trials)) for node in own)

        possible = (
            candidate | tpe.settings_of(asked.trial, space.distributions)
            for asked in self.asked[0]
            for candidate, folds in zip(space.candidates, asked.folds, strict=True)
            if folds
        )
        for settings in islice(possible, 1):
            with suppress(SpecError):
                parts = (part for each in space.results for part in space.build(each | settings))
                tested = walk(part for part in parts if isinstance(part, Node))
                yield from ((node, 1) for node in tested if node.key not in users)

    def _record(self, group: int) -> dict[str, Any]:
        space, (candidates, trials) = self.space, np.array(self._best(group)).T
        shape = [len(axis) for axis in space.inner]
        cells: dict[str, Any] = {}
        # Each parameter's values among the best candidates, starting with the chosen value.
        best: dict[str, NDArray[Any]] = {}
        places = np.unravel_index(candidates, shape) if shape else ()
        for axis, place in zip(space.inner, places, strict=True):
            best |= {key: column[place] for key, column in axis.coordinates().items()}
        if space.adaptive:
            shape.append(space.trials)
            best[space.adaptive.name] = trials
            for key, own in space.distributions.items():
                cells[key] = _column(own, [each.trial.get(key) for each in self.history[group]])
                best[key] = cells[key][trials]
        for key, values in best.items():
            cells[f"selected_{key}"], cells[f"tied_{key}"] = values[0], len(np.unique(values)) > 1
        return {f"validation_{space.measure}": self._scores(group).reshape(shape), **cells}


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
