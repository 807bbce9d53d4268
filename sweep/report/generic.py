"""A figure of any measure of any sweep, laid out from its dimensions alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from sweep.errors import SpecError, suggest
from sweep.report import figures
from sweep.report import groups as grouped
from sweep.report.estimates import REPLICATES, Estimate, estimate, replicates
from sweep.report.exhibits import Exhibit, Plate, attempt
from sweep.report.figures import COLOURS, MARKERS, short
from sweep.report.groups import Groups
from sweep.report.summary import at, average, averaging, span

_SERIES, _PANELS = len(COLOURS), 12
#: The most values that get a marker each; a name along x; a name along y.
_MARKED, _NAMED_ACROSS, _NAMED_DOWN = 40, 12, 128


def plot(result: xr.Dataset | xr.DataTree | xr.DataArray, variable: str | None = None) -> Figure:
    """Draw a variable against the sweep's axes, as means with standard errors over replicates.

    `result` comes from `sweep.open`, whole or after a selection. `variable` is by default its
    first measure.

    >>> sweep.plot(results["banks"]).savefig("banks.svg")  # doctest: +SKIP
    """
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    groups = grouped.leaves(result) if isinstance(result, xr.DataTree) else {"": result}
    known = [name for name, each in grouped.variables(groups).items() if grouped.is_numeric(each)]
    variable = variable or next(iter(_drawn(groups)), "")
    if variable not in known:
        raise SpecError(f"name a variable of numbers to plot. {suggest(variable, known)}")
    datasets = list(grouped.take(groups, [variable]).values())
    if len(datasets) > 1:
        raise SpecError(f"{variable} has another shape in each child group. Plot one child.")
    if datasets[0][variable].size > _CELLS:
        raise SpecError(f"{variable} has over {_CELLS:,} cells. Plot a selection of it.")
    with figures.house_style():
        plate = _plate(variable, datasets[0], variable)
        plate.figure.supxlabel(plate.caption, fontsize="small", color="0.35", wrap=True)
    return plate.figure


_CELLS = 2 * grouped.SMALL


def exhibits(name: str, groups: Groups) -> Iterator[Exhibit]:
    """A figure of each measure that is more than one number."""
    for variable in _drawn(groups):
        for path, dataset in grouped.take(groups, [variable]).items():
            if 1 < dataset[variable].size <= _CELLS:
                own = "-".join(filter(None, [name, path, variable]))
                yield attempt(own, _plate, own, dataset, variable)


def _drawn(groups: Groups) -> list[str]:
    """The measures; failing any, the arrays whose dimensions are short enough to be labels."""
    return grouped.measures(groups) or [
        name
        for name, values in grouped.variables(groups).items()
        if grouped.is_numeric(values) and max(values.shape, default=0) <= 2**15
    ]


@dataclass(frozen=True)
class _Dimension:
    name: str
    #: Its parameters, or its own labels.
    settings: dict[str, NDArray[Any]]
    title: str

    @classmethod
    def of(cls, dataset: xr.Dataset, name: str) -> _Dimension:
        settings = grouped.settings(dataset, name)
        return cls(name, settings, ", ".join(figures.axis_label(dataset[n]) for n in settings))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def values(self) -> NDArray[Any]:
        return next(iter(self.settings.values()))

    @property
    def is_numeric(self) -> bool:
        return len(self.settings) == 1 and self.values.dtype.kind in "iuf"

    @property
    def is_cloud(self) -> bool:
        """Many points that set several parameters, as `sample` gives."""
        return len(self.settings) > 1 and len(self) > _NAMED_ACROSS

    def names(self) -> list[str]:
        return [", ".join(map(short, row)) for row in zip(*self.settings.values(), strict=True)]


def _plate(name: str, dataset: xr.Dataset, variable: str) -> Plate:
    values = dataset[variable]
    free = [
        _Dimension.of(dataset, str(dim))
        for dim, length in values.sizes.items()
        if length > 1 and dim not in REPLICATES
    ]
    if not free:
        return _histogram(name, dataset, values)
    x = max(free, key=lambda d: (len(d) > _SERIES, d.is_numeric and len(d) > 2, len(d)))
    others = sorted((dim for dim in free if dim is not x), key=len, reverse=True)
    series = next((d for d in others if len(d) <= _SERIES or not x.is_cloud), None)
    room = 1 if x.is_cloud else _PANELS
    facets: list[_Dimension] = []
    for dim in others:
        if dim is not series and math.prod(map(len, (*facets, dim))) <= room:
            facets.append(dim)
    shown = [dim.name for dim in (*facets, *([series] if series else []), x)]
    pooled = [dim.name for dim in others if dim.name not in shown]
    means = estimate(average(values, pooled))
    # Panel, series, x.
    shape = (-1, len(series) if series else 1, len(x))
    cube = Estimate(
        *(xr.DataArray(part.transpose(..., *shown).to_numpy().reshape(shape)) for part in means)
    )

    label, notes = figures.axis_label(values), [at(dataset), averaging(dataset, pooled)]
    if x.is_cloud:
        figure = _clouds(cube, x, series, label)
    else:
        figure = _facets(cube, x, series, facets, label)
    if replicates(values):
        notes.append(f"n = {span(np.unique(cube.n).tolist())}.")
        if x.is_cloud or (series and len(series) > _SERIES):
            notes.append("Only the means are drawn.")
    return Plate(name, _caption(dataset, values, notes), figure)


def _caption(dataset: xr.Dataset, values: xr.DataArray, notes: Sequence[str]) -> str:
    description = values.attrs.get("long_name")
    about = f"{values.name}: {description}." if description else f"{values.name}."
    return " ".join(filter(None, [about, *notes, grouped.shortfall(dataset.attrs)]))


def _histogram(name: str, dataset: xr.Dataset, values: xr.DataArray) -> Plate:
    figure, (axes,) = figures.panels()
    numbers = values.to_numpy().astype(float)
    axes.hist(numbers[np.isfinite(numbers)], "sturges", edgecolor="white")
    over = " and ".join(replicates(values))
    axes.set(xlabel=figures.axis_label(values), ylabel=f"count over {over}" if over else "count")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    mean = f"Mean and standard error: {estimate(values, values.dims).text()}."
    return Plate(name, _caption(dataset, values, [at(dataset), mean]), figure)


def _grid(count: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    columns = next((c for c in (3, 4, 2) if count % c == 0), min(count, 3))
    figure, panels = figures.panels(math.ceil(count / columns), columns, size=size, **options)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _clouds(cube: Estimate, x: _Dimension, series: _Dimension | None, label: str) -> Figure:
    """The measure against each parameter in turn."""
    figure, panels = _grid(len(x.settings), (3.2, 2.8), sharey=True)
    for axes, (parameter, values) in zip(panels, x.settings.items(), strict=True):
        if values.dtype.kind in "iuf":
            _scale(axes, values)
        else:
            names, values = np.unique([short(value) for value in values], return_inverse=True)
            figures.name_ticks(axes, names)
        for index, means in enumerate(cube.mean[0].to_numpy()):
            size = 4 if len(x) <= 1000 else 1
            axes.plot(values, means, MARKERS[index], markersize=size, rasterized=size == 1)
        axes.set(xlabel=parameter)
    panels[0].set(ylabel=label)
    _legend(figure, series)
    return figure


def _facets(
    cube: Estimate, x: _Dimension, series: _Dimension | None, facets: list[_Dimension], label: str
) -> Figure:
    is_map = series is not None and len(series) > _SERIES
    is_tall = not x.is_numeric and _NAMED_ACROSS < len(x) <= _NAMED_DOWN
    count = cube.mean.shape[0]
    size = (3.0, 2.6) if count > 1 else (5.0, 3.2)
    if is_tall:
        size = (size[0] + 0.5, 1 + 0.13 * len(x))
    figure, panels = _grid(count, size, sharex=True, sharey=True)
    order = np.arange(len(x))
    if not x.is_numeric and len(x) > _NAMED_ACROSS and (is_tall or not is_map):
        order = np.argsort(-estimate(cube.mean, cube.mean.dims[:2]).mean.to_numpy(), kind="stable")

    places = np.ndindex(*map(len, facets))
    for axes, place, *parts in zip(
        panels, places, *(part[..., order] for part in cube), strict=True
    ):
        titles = (f"{d.title} = {d.names()[i]}" for d, i in zip(facets, place, strict=True))
        axes.set_title("\n".join(titles))
        lines = [Estimate(*row) for row in zip(*parts, strict=True)] if not is_map else []
        if series and is_map:
            limits = cube.mean.where(np.isfinite(cube.mean)).pipe(lambda v: (v.min(), v.max()))
            cells = parts[0].T if is_tall else parts[0]
            image = axes.imshow(cells, aspect="auto", clim=tuple(map(float, limits)))
            _name_cells(axes.xaxis if is_tall else axes.yaxis, series)
            _name_cells(axes.yaxis if is_tall else axes.xaxis, x, order, every=is_tall)
        elif is_tall:
            _rows(axes, lines, x, order, label)
        else:
            _lines(axes, lines, x, label)
    for index, axes in enumerate(panels):
        # The last row may be short, and then the panels above its gap are the lowest.
        columns = axes.get_gridspec().ncols  # type: ignore[union-attr]
        if index + columns < count:
            axes.set_xlabel("")
        else:
            axes.tick_params(labelbottom=True)
        if index % columns:
            axes.set_ylabel("")
    if is_map:
        figure.colorbar(image, ax=panels, label=label, shrink=min(1, 4 / size[1]))
    else:
        _legend(figure, series)
    return figure


def _lines(axes: Axes, lines: list[Estimate], x: _Dimension, label: str) -> None:
    """Curves over numbers, dots over a few names, or a ranking of very many names."""
    is_named = not x.is_numeric and len(x) <= _NAMED_ACROSS
    places = x.values if x.is_numeric else np.arange(len(x)) + (not is_named)
    if is_named:
        figures.name_ticks(axes, x.names())
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif x.is_numeric:
        _scale(axes, places)
    for index, line in enumerate(lines):
        if is_named:
            nudge = _nudge(index, len(lines))
            figures.curve(axes, places + nudge, line, series=index, linestyle="none")
        elif len(x) <= _MARKED:
            figures.curve(axes, places, line, series=index)
        else:
            order = np.argsort(places)
            along, mean, se = places[order], line.mean.data[order], line.se.data[order]
            style = {"color": COLOURS[index], "rasterized": len(x) > 1000}
            axes.plot(along, mean, **style)
            axes.fill_between(along, mean - se, mean + se, alpha=0.25, linewidth=0, **style)
    axes.set(xlabel=x.title if x.is_numeric or is_named else f"{x.title}, by rank", ylabel=label)


def _rows(axes: Axes, lines: list[Estimate], x: _Dimension, order: Any, label: str) -> None:
    """One named row for each of many values, the highest on top."""
    for index, (mean, se, _) in enumerate(lines):
        rows = np.arange(len(x)) + _nudge(index, len(lines))
        errors = figures.error_bars(se.data)
        axes.errorbar(mean, rows, xerr=errors, fmt=MARKERS[index], ms=3, elinewidth=0.8, capsize=0)
    _name_cells(axes.yaxis, x, order, every=True)
    axes.set(ylim=(len(x), -1), xlabel=label)
    axes.grid(color="0.93")


def _nudge(index: int, count: int) -> float:
    return 0.5 * (index - (count - 1) / 2) / count


def _name_cells(axis: Any, dim: _Dimension, order: Any = slice(None), every: bool = False) -> None:
    names = np.array(dim.names())[order]
    step = 1 if every else math.ceil(len(dim) / 8)
    is_slanted = axis.axis_name == "x" and max(map(len, names[::step])) > 4
    style = {"rotation": 40, "ha": "right"} if is_slanted else {"size": 7} if every else {}
    axis.set_ticks(range(0, len(dim), step), names[::step], **style)
    axis.set_label_text(dim.title)


def _scale(axes: Axes, values: NDArray[Any]) -> None:
    """Logarithmic where the values are spaced so; ticks at the values where they are few."""
    distinct = np.unique(values)
    low, middle, high = distinct[0], np.median(distinct), distinct[-1]
    if low > 0 and high >= 16 * low and middle < 0.3 * high:
        figures.log_axis(axes)
    spacing = np.diff(np.log(distinct) if axes.get_xscale() == "log" else distinct)
    if len(distinct) > 1 and spacing.min() > spacing.sum() / 12:
        axes.set_xticks(distinct, [grouped.label(value) for value in distinct])


def _legend(figure: Figure, series: _Dimension | None) -> None:
    if series:
        marks = [Line2D([], [], color=COLOURS[i], marker=MARKERS[i]) for i in range(len(series))]
        figure.legend(marks, series.names(), title=series.title, loc="outside right upper")
