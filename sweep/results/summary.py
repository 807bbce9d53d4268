"""What a store holds, as tables for the terminal and the report."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from sweep.engine.store import lock
from sweep.engine.store.objects import Store
from sweep.errors import SpecError
from sweep.results import groups as grouped
from sweep.results.choices import times_chosen
from sweep.results.estimates import estimate, method, number, plural, plus_minus
from sweep.results.groups import Groups
from sweep.results.reader import Results
from sweep.results.replicates import BOOKKEEPING, replicates
from sweep.results.scores import Scores, take_scores

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, slots=True)
class Listing:
    """A table. Cells are shown as `str` gives them, and floats to four figures.

    Examples
    --------
    >>> sweep.Listing("errors", "Errors by class.", ["class", "errors"], [["cat", 2]]).rows
    [['cat', 2]]
    """

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def shape(sizes: dict[Any, int]) -> str:
    return " × ".join(f"{dim} {length:,}" for dim, length in sizes.items())


def summaries(name: str, groups: Groups, rows: int) -> Iterator[Listing]:
    """The measures at each setting, as means over replicates, in about `rows` rows."""
    known = grouped.variables(groups)
    tables: dict[str, list[Scores]] = {}
    # Intervals read every test item, so they are worked out only for the rows that are shown.
    kept = _leading(grouped.first(groups), max(rows, 4))
    leading = {path: dataset.isel(kept, missing_dims="ignore") for path, dataset in groups.items()}
    for measure in grouped.measures(groups):
        if known[measure].size <= grouped.SMALL:
            try:
                taken = take_scores(leading, measure)
            except SpecError as error:
                # A wrong declaration of items must not hide the scores, or the other sweeps.
                plain = grouped.take(leading, [measure])
                taken = {path: Scores(dataset, measure) for path, dataset in plain.items()}
                yield Listing(name, str(error), [], [])
            for path, scores in taken.items():
                tables.setdefault(path, []).append(scores)
    whole = {dim: grouped.first(groups).sizes[dim] for dim in kept}
    for table in tables.values():
        yield _summary(name, table, max(rows // len(tables), 4), whole)
    if grouped.first(groups).attrs.get("select"):
        yield Listing(name, *times_chosen(groups, rows))


def stored_summaries(store: Store, name: str, rows: int) -> list[Listing]:
    """The `summaries` of a stored sweep, each with the result's caveats in its caption."""
    groups = grouped.open_groups(Results(store), name)
    caveats = grouped.caveats(grouped.first(groups).attrs)
    return [
        replace(own, caption=f"{own.caption} {caveats}") for own in summaries(name, groups, rows)
    ]


def _leading(dataset: xr.Dataset, rows: int) -> dict[str, slice]:
    """For each axis of settings, the slice that the first `rows` rows of a summary need."""
    kept = {}
    for dim in reversed(grouped.axes(dataset)):
        if dim in dataset.dims and dim not in replicates(dataset):
            kept[dim], rows = slice(rows), math.ceil(rows / dataset.sizes[dim])
    return kept


def _summary(name: str, table: Sequence[Scores], most: int, whole: dict[str, int]) -> Listing:
    """Make one table of a summary.

    `table` may hold only a part of some axes, and `whole` gives the full lengths of those axes.
    """
    dataset = table[0].dataset
    found = {scores.name: estimate(scores) for scores in table}
    means = xr.Dataset({key: each.mean for key, each in found.items()}, attrs=dataset.attrs)
    order = dict.fromkeys([*grouped.axes(dataset), *map(str, means.dims)])
    sizes = {dim: means.sizes[dim] for dim in order if dim in means.dims}

    def column(values: xr.DataArray | xr.Variable) -> list[Any]:
        cells: list[Any] = xr.as_variable(values).set_dims(sizes).to_numpy().flat[:most].tolist()
        return cells

    columns = {
        parameter: list(map(grouped.label, column(xr.Variable(dim, values))))
        for dim in sizes
        for parameter, values in grouped.settings(means, dim).items()
    }
    for measure, each in found.items():
        units = f" ({units})" if (units := each.mean.attrs.get("units")) else ""
        error = " ± s.e." if each.se.notnull().any() else ""
        columns[measure + units + error] = list(map(plus_minus, column(each.mean), column(each.se)))
        if error and "95% interval" not in columns:
            columns["95% interval"] = list(map(interval, column(each.low), column(each.high)))
    if counts := [column(found[own.name].n) for own in table if replicates(own.values)]:
        columns["n"] = [span(row) for row in zip(*counts, strict=True)]
    rows = list(zip(*columns.values(), strict=True))
    total = math.prod(whole.get(dim, length) for dim, length in sizes.items())
    notes = at(dataset), _means_over(replicates(dataset)), *_methods(table), cut(len(rows), total)
    return Listing(name, " ".join(filter(None, notes)), list(columns), rows)


def _methods(table: Sequence[Scores]) -> list[str]:
    """Notes on which population the intervals generalise to, by measure if they differ."""
    measures: dict[str, list[str]] = {}
    for scores in table:
        measures.setdefault(method(scores), []).append(scores.name)
    if len(measures) == 1:
        return list(measures)
    return [f"{', '.join(names)}: {text}" for text, names in measures.items() if text]


def frame_listing(name: str, frame: pd.DataFrame, most: int) -> Listing:
    """The table of `compare` or `effects`."""
    shown = frame.head(most)
    labels = shown.index.to_frame().itertuples(index=False)
    rows = [
        [*map(grouped.label, own), *("" if np.isnan(value) else number(value) for value in values)]
        for own, values in zip(labels, shown.itertuples(index=False), strict=True)
    ]
    caption = f"{frame.attrs['note']} {cut(len(rows), len(frame))}".strip()
    return Listing(name, caption, [*map(str, frame.index.names), *frame.columns], rows)


def cut(shown: int, total: int) -> str:
    if shown == total:
        return ""
    return (
        f"Only the first {shown:,} of {total:,} rows are shown. "
        "`sweep show` and `sweep compare` give more with --rows."
    )


def interval(low: float, high: float) -> str:
    return "" if np.isnan(low) else f"{number(low)} to {number(high)}"


def span(counts: Iterable[int]) -> str:
    """A range of counts as text, such as `20` or `17 to 20`."""
    distinct = sorted(set(counts))
    return f"{distinct[0]:,}" + (f" to {distinct[-1]:,}" if distinct[1:] else "")


def at(dataset: xr.Dataset) -> str:
    return f"At {title}." if (title := grouped.title(dataset)) else ""


def averaging(scores: Scores, over: Sequence[str] | None = None) -> str:
    """Say which dimensions were averaged, by default the replicates, and describe the intervals."""
    over = replicates(scores.values) if over is None else over
    return f"{_means_over(over)} {method(scores, over)}".strip()


def _means_over(dims: Sequence[str]) -> str:
    return f"Means over {' and '.join(map(plural, dims))}." if dims else ""


def absent_sweeps(results: Results) -> dict[str, str]:
    """Why each sweep that was asked for has no result."""
    status = lock.read_status(results.store)
    reasons = {name: f"Skipped: {why}" for name, why in (status.skipped if status else {}).items()}
    reasons |= dict.fromkeys(results.unfinished, "Unfinished: see `sweep status`, or run it again.")
    deleted = "Its folder was deleted: run it again, or forget it with `sweep remove`."
    reasons |= dict.fromkeys(results.deleted, deleted)
    return {name: reason for name, reason in reasons.items() if name not in results}


def labels_of(name: str, dataset: xr.Dataset) -> Listing:
    swept = [dim for dim in grouped.axes(dataset) if dim in dataset.dims]
    rows = []
    for dim in dict.fromkeys([*swept, *map(str, dataset.dims)]):
        rows.append((dim, f"{dataset.sizes[dim]:,}", _some(dataset.coords.variables.get(dim))))
        rows += [
            (f"  {other}", "", _some(labels.variable))
            for other, labels in dataset.coords.items()
            if labels.dims == (dim,) and other not in (dim, *BOOKKEEPING)
        ]
    return Listing(name, "Dimensions", ["dimension", "length", "values"], rows)


def _some(labels: xr.Variable | None) -> str:
    if labels is None:
        return ""
    parts = [labels] if len(labels) <= 8 else [labels[:3], labels[-1:]]
    return ", …, ".join(", ".join(map(grouped.label, part.to_numpy())) for part in parts)


def variables_of(name: str, dataset: xr.Dataset) -> Listing:
    rows = [
        (own, shape(dict(v.sizes)), v.attrs.get("units", ""), v.attrs.get("long_name", ""))
        for own, v in dataset.data_vars.items()
    ]
    return Listing(name, "Variables", ["variable", "shape", "units", "description"], rows)
