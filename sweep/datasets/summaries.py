"""Refuse a subject or a unit whose values were computed from the others, such as their mean."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.number_files import NumberFile
from sweep.vision.arrays import FloatArray

#: The share of a column's variance that rounding may leave unexplained.
_ROUNDING = 0.004
#: Fewer values than this could agree by chance.
_FEWEST = 10
#: A wider table is not checked for a mean, which would be one unit among very many.
_MOST_COLUMNS = 2000
#: A larger table is judged by a sample of its rows.
_MOST_VALUES = 2**22


def check_summaries(
    file: NumberFile, values: NDArray[Any], headers: Sequence[str], what: str
) -> None:
    """Raise if a column of `values` was computed from the others. `what` is "subject" or "unit".

    Neighbouring voxels may be copies or mixtures of each other, so a unit is refused only if it is
    the mean or the sum of all the others.
    """
    if not 1 < len(headers) <= _MOST_COLUMNS:
        return
    columns: Any = np.ma.masked_invalid(values[:: 1 + values.size // _MOST_VALUES].astype(float))
    places = set(_mixtures(columns)) if what == "subject" else set()
    if places := places or set(_totals(columns)):
        # A mean is often followed by a standard deviation or a standard error.
        for place in range(len(headers))[max(places) + 1 :][:2]:
            rest = columns[:, [at for at in range(len(headers)) if at not in {place, *places}]]
            own, spread = columns[:, place].anom(), rest.std(axis=1).anom()
            if (own * spread).mean() > 0.99 * own.std() * spread.std():
                places.add(place)
    kept = file.listed("keep")
    if keys := "+".join(headers[at] for at in sorted(places) if headers[at] not in kept):
        raise file.error(
            f"has values in {keys} that follow from the other {what}s' values, as a mean, a sum or "
            f"a copy does. To leave them out, write {file.spelled(f'ignore={keys}')}, and add any "
            f"other summary. If they are a {what}'s own measurements, write `keep={keys}`."
        )


def _totals(columns: Any) -> Iterator[int]:
    """The columns that are the mean or the sum of the values present in the other columns."""
    # Such a column is also the mean, or half the sum, of all the columns.
    for total in columns.mean(axis=1), columns.sum(axis=1) / 2:
        errors = ((columns.T - total) ** 2).mean(axis=1) / columns.var(axis=0)
        # A total must not merely repeat the only value in its row.
        errors[(~columns[columns.count(axis=1) > 2].mask).sum(axis=0) < _FEWEST] = np.ma.masked
        best, second = np.sort(errors.filled(np.inf))[:2]
        # If all the columns are nearly alike, each of them is close to the mean.
        if best < min(_ROUNDING, second / 100):
            yield int(errors.argmin())


def _mixtures(columns: Any) -> Iterator[int]:
    """The columns that a regression on the other columns predicts, up to rounding."""
    places = np.flatnonzero(columns.std(axis=0).filled(0)).tolist()[::-1]
    complete: FloatArray = columns.data[:, places][~columns.mask[:, places].any(axis=1)]
    if len(complete) < 2 * len(places) + _FEWEST or not np.ptp(complete, axis=0).all():
        return
    while len(places) > 1:
        likeness = np.corrcoef(complete.T) + 1e-9 * np.eye(len(places))
        unexplained = 1 / np.linalg.inv(likeness).diagonal()
        if unexplained.min() > _ROUNDING:
            return
        # A mean is predicted better than its parts. Of two copies, the later one comes first here.
        worst = int(np.argmax(unexplained < 1.01 * unexplained.min()))
        complete = np.delete(complete, worst, axis=1)
        yield places.pop(worst)
