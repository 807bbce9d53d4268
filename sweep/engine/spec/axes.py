"""`grid`, `zip` and `sample` to the dimensions of a sweep."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.engine.spec.distributions import Distribution, Interval, quantile, read_distribution
from sweep.engine.spec.documents import label
from sweep.engine.spec.pipeline import SweepSpec
from sweep.engine.spec.streams import rng
from sweep.errors import SpecError, suggest

MAX_POINTS = 1_000_000


@dataclass(frozen=True)
class Axis:
    """One dimension, and the values along it of each parameter that it sets."""

    name: str
    section: str
    values: dict[str, list[Any]]
    #: For a `sample`, what each parameter is drawn from.
    distributions: dict[str, Distribution] = field(default_factory=dict)
    #: Whether a search proposes the values as it goes. `values` are then only examples.
    is_adaptive: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def where(self, parameter: str) -> str:
        return (
            f"grid.{parameter}"
            if self.section == "grid"
            else f"{self.section}.{self.name}.{parameter}"
        )

    def converted(self, convert: Callable[[str, Any], Any]) -> "Axis":
        """The same axis, with `convert(parameter, value)` in place of each value."""
        values = {key: [convert(key, v) for v in column] for key, column in self.values.items()}
        distributions = {
            key: distribution
            if isinstance(distribution, Interval)
            else [convert(key, v) for v in distribution]
            for key, distribution in self.distributions.items()
        }
        return replace(self, values=values, distributions=distributions)

    def options(self, parameter: str) -> list[Any]:
        """The values that a parameter may take here."""
        distribution = self.distributions.get(parameter)
        return (
            distribution
            if self.is_adaptive and isinstance(distribution, list)
            else self.values.get(parameter, [])
        )

    def coordinates(self) -> dict[str, NDArray[Any]]:
        labelled = {parameter: labels(values) for parameter, values in self.values.items()}
        return {self.name: np.arange(len(self)), **labelled}


def read_axes(
    name: str, spec: SweepSpec, seed: int, every: Callable[[str], Any], whole: Collection[str] = ()
) -> list[Axis]:
    """The axes of a sweep.

    `every` gives the values of a parameter whose axis is `all`. The parameters in `whole` take only
    whole numbers, so any range draws whole numbers for them.
    """
    axes = []
    for parameter, given in spec.grid.items():
        where = f"{name}.grid.{parameter}"
        is_all = isinstance(given, str) and given == "all"
        values = _values(every(parameter) if is_all else given, where)
        axes.append(Axis(parameter, "grid", {parameter: values}))
    axes += [_zipped(key, body, f"{name}.zip.{key}") for key, body in spec.zip.items()]
    axes += [
        _sampled(key, body, f"{name}.sample.{key}", seed, whole)
        for key, body in spec.sample.items()
    ]

    taken = set(spec.fixed)
    for axis in axes:
        if not is_name(axis.name):
            raise SpecError(f"{name}: an axis cannot be named {axis.name!r}. Use letters and _.")
        for key in {axis.name, *axis.values}:
            if key in taken:
                raise SpecError(f"{name}: {key!r} is given twice. Keep one, or rename the axis.")
            taken.add(key)
    _check_count(math.prod(map(len, axes)), name)
    return axes


def is_name(name: Any) -> bool:
    """Whether it can name a dimension or a variable. A named model's parameters have a dot."""
    return isinstance(name, str) and all(part.isidentifier() for part in name.split("."))


def points(axes: Sequence[Axis]) -> Iterator[dict[str, Any]]:
    """The swept parameters of each point, last axis fastest."""
    steps = [[settings(axis, index) for index in range(len(axis))] for axis in axes]
    for choice in product(*steps):
        yield {key: value for step in choice for key, value in step.items()}


def settings(axis: Axis, index: int) -> dict[str, Any]:
    return {parameter: values[index] for parameter, values in axis.values.items()}


def settings_at(axes: Sequence[Axis], position: int) -> dict[str, Any]:
    """The swept parameters of the point at that place in the order of `points`."""
    index = np.unravel_index(position, [len(axis) for axis in axes]) if axes else ()
    steps = (settings(axis, int(i)) for axis, i in zip(axes, index, strict=True))
    return {key: value for step in steps for key, value in step.items()}


def settings_label(values: Mapping[str, Any]) -> str:
    """Such as `sigma=2, bank=7`."""
    return ", ".join(f"{key}={label(value)}" for key, value in values.items())


def point_label(axes: Sequence[Axis], position: int) -> str:
    return settings_label(settings_at(axes, position))


def labels(values: Sequence[Any]) -> NDArray[Any]:
    """Numbers or truth values as they are; anything else as canonical text."""
    kinds = set(map(type, values))
    if kinds == {bool} or kinds <= {int, float}:
        return np.array(values)
    return np.array([label(value) for value in values])


def _values(given: Any, where: str) -> list[Any]:
    if isinstance(given, dict) and set(given) == {"range"}:
        bounds = given["range"] if isinstance(given["range"], list) else [given["range"]]
        given = _range(bounds, where)
    if not isinstance(given, list) or not given:
        raise SpecError(f"{where}: give a list of one or more values, or {{range: N}}.")
    if any(isinstance(value, np.ndarray) for value in given):
        raise SpecError(f"{where}: arrays cannot label an axis. Give each as `sweep.Images(...)`.")
    return list(given)


def _range(bounds: list[Any], where: str) -> list[Any]:
    """As Python's `range`. Decimal arithmetic makes the third step of 0.1 exactly 0.3."""
    is_number = all(isinstance(b, int | float) and math.isfinite(b) for b in bounds)
    if not is_number or not 1 <= len(bounds) <= 3 or bounds[2:] == [0]:
        raise SpecError(f"{where}: `range` takes a count, or the numbers [start, stop, step].")
    kind = int if all(isinstance(bound, int) for bound in bounds) else float
    given = [Decimal(str(kind(bound))) for bound in bounds]
    start, stop, step = ([Decimal(0)] * (len(given) == 1) + given + [Decimal(1)])[:3]
    _check_count(count := math.ceil((stop - start) / step), where)
    return [kind(start + index * step) for index in range(count)]


def _zipped(name: str, body: Any, where: str) -> Axis:
    if not isinstance(body, dict) or not body or name in body:
        raise SpecError(f"{where}: write `zip: {{DIMENSION: {{PARAMETER: [values], ...}}}}`.")
    values = {key: _values(given, f"{where}.{key}") for key, given in body.items()}
    if len({len(column) for column in values.values()}) > 1:
        lengths = ", ".join(f"{key} has {len(column)}" for key, column in values.items())
        raise SpecError(f"{where}: {lengths}. Give each the same number of values.")
    return Axis(name, "zip", values)


def _sampled(name: str, body: Any, where: str, seed: int, whole: Collection[str]) -> Axis:
    given = dict(body) if isinstance(body, dict) else {}
    count = given.pop("n", None)
    # A parameter named `method` would be sampled from a list, so text names the sampling method.
    method = given.pop("method") if isinstance(given.get("method"), str) else "random"
    if count is None or not given or name in given:
        raise SpecError(
            f"{where}: write `sample: {{DIMENSION: {{n: 50, PARAMETER: {{uniform: [1, 8]}}}}}}`."
        )
    if type(count) is not int or count < 1:
        raise SpecError(f"{where}.n: give a whole number above 0, without quotes, not {count!r}.")
    if method not in ("random", "tpe"):
        raise SpecError(f"{where}.method: {suggest(method, ['random', 'tpe'])}")
    _check_count(count, where)
    distributions = {
        key: read_distribution(own, f"{where}.{key}", is_whole=key in whole)
        for key, own in given.items()
    }
    # Each parameter has its own random stream, so a larger `n` keeps the stored points.
    values = {
        key: [
            quantile(distribution, level) for level in rng(seed, "sample", name, key).random(count)
        ]
        for key, distribution in distributions.items()
    }
    return Axis(name, "sample", values, distributions, is_adaptive=method == "tpe")


def _check_count(count: int, where: str) -> None:
    if count > MAX_POINTS:
        raise SpecError(
            f"{where}: {count:,} points is over the limit of {MAX_POINTS:,}. "
            "Use `sample`, or split the sweep."
        )
