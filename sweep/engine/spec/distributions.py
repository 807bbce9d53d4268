"""What a `sample` draws a parameter from: a list, or a range of numbers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sweep.errors import SpecError

#: Each kind of range over real numbers, and the same kind over whole numbers.
_WHOLE = {"uniform": "integers", "log_uniform": "log_integers"}
KINDS = (*_WHOLE, *_WHOLE.values())


class Interval(NamedTuple):
    #: One of `KINDS`.
    kind: str
    low: Any
    high: Any

    @property
    def is_log(self) -> bool:
        return self.kind.startswith("log_")

    @property
    def is_whole(self) -> bool:
        return self.kind not in _WHOLE


Distribution = Interval | list[Any]


def read_distribution(given: Any, where: str, *, is_whole: bool = False) -> Distribution:
    """Check what the pipeline gives. If `is_whole`, the parameter takes only whole numbers."""
    match given:
        case [_, *_]:
            return list(given)
        case Mapping() if len(given) == 1:
            match next(iter(given.items())):
                case str(kind), [int(low) | float(low), int(high) | float(high)] if kind in KINDS:
                    kind = _WHOLE.get(kind, kind) if is_whole else kind
                    return _checked(Interval(kind, low, high), where)
    raise SpecError(
        f"{where}: give a list to choose from, or a range such as {{uniform: [1, 8]}}, whose ends "
        f"are numbers without quotes. The kinds of range are {', '.join(KINDS)}."
    )


def _checked(interval: Interval, where: str) -> Interval:
    kind, low, high = interval
    is_ordered = low <= high if interval.is_whole else low < high
    if not is_ordered or high - low == float("inf"):
        raise SpecError(f"{where}: give the range as two finite numbers, the lower one first.")
    if interval.is_log and low <= 0:
        raise SpecError(f"{where}: a log range must start above 0, and this one starts at {low}.")
    if interval.is_whole and (low % 1 or high % 1):
        raise SpecError(f"{where}: this range draws whole numbers, so its ends must be whole too.")
    number = int if interval.is_whole else float
    return Interval(kind, number(low), number(high))


def quantile(distribution: Distribution, level: float) -> Any:
    """The value at a `level` from 0 up to, but not including, 1."""
    match distribution:
        case Interval("uniform", low, high):
            return float(low + (high - low) * level)
        case Interval("log_uniform", low, high):
            return float(low * (high / low) ** level)
        case Interval("log_integers", low, high):
            # Each whole number stands for the real numbers that round to it, as in Optuna.
            return int(quantile(Interval("log_uniform", low - 0.5, high + 0.5), level) + 0.5)
        case Interval(_, low, high):
            return low + int((high - low + 1) * level)
    return distribution[int(level * len(distribution))]
