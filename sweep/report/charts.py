"""Draw means of shape (series, x) as curves, dots, rows or a heat map.

The kind of chart depends on how long the two dimensions are and whether they are numeric.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from sweep.report import figures
from sweep.report.figures import COLOURS, GUIDE, MARKERS, short
from sweep.results import groups as grouped
from sweep.results.estimates import Estimate

SERIES = len(COLOURS)
#: The most values that can each get a marker, a name on the x axis, and a name on the y axis.
_MARKED, _NAMED_ACROSS, _NAMED_DOWN = 40, 12, 128


@dataclass(frozen=True)
class Dimension:
    name: str
    #: The values of the parameters that vary along this dimension, or else its own labels.
    settings: dict[str, NDArray[Any]]
    title: str
    #: True if the points are irregularly placed, as with `sample`, so that no line should join
    #: them.
    is_scattered: bool

    @classmethod
    def of(cls, dataset: xr.Dataset, name: str, parameter: str | None = None) -> Dimension:
        """Describe the dimension `name` by all of its parameters, or only by `parameter`."""
        settings, is_scattered = grouped.settings(dataset, name), grouped.is_sampled(dataset, name)
        if parameter and parameter != name:
            settings = {parameter: (values := dataset[parameter].to_numpy())}
            is_scattered |= len(np.unique(values)) < len(values)
        title = ", ".join(figures.axis_label(dataset[each]) for each in settings)
        return cls(name, settings, title, is_scattered)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def values(self) -> NDArray[Any]:
        return next(iter(self.settings.values()))

    @property
    def is_numeric(self) -> bool:
        return len(self.settings) == 1 and self.values.dtype.kind in "iuf"

    @property
    def is_tall(self) -> bool:
        """Whether there are too many names for the x axis, but few enough to give each a row."""
        is_named = not (self.is_numeric or self.is_scattered)
        return is_named and _NAMED_ACROSS < len(self) <= _NAMED_DOWN

    def names(self) -> list[str]:
        return [", ".join(map(short, row)) for row in zip(*self.settings.values(), strict=True)]


@dataclass(frozen=True)
class Panel:
    title: str
    x: Dimension
    #: `found` and `chance` both have the shape (series, x).
    found: Estimate
    chance: NDArray[Any]


def differ_in_scale(means: Sequence[Any] | NDArray[Any]) -> bool:
    """Whether the arrays differ so much in size that one would look flat on a shared axis."""
    peaks = [np.abs(own[np.isfinite(own)]).max(initial=0) for own in map(np.asarray, means)]
    # Fractions and correlations are compared on one scale, however near 0 some lie.
    is_fraction = 0.1 < max(peaks) <= 1
    return not is_fraction and bool(max(peaks) > 10 * min(filter(None, peaks), default=np.inf))


def draw(panels: list[Panel], series: Dimension | None, label: str, ax: Axes | None) -> Any:
    """Draw the panels in a new figure. If `ax` is given, draw the only panel on it."""
    x, is_map = panels[0].x, series is not None and len(series) > SERIES
    means = np.stack([panel.found.mean for panel in panels])
    is_shared = not differ_in_scale(means)
    if ax is None:
        size = _size(panels, series if is_map else None)
        share = {"sharex" if x.is_tall else "sharey": is_shared}
        figure, grid = figures.panels(len(panels), size=size, **share)
    else:
        figure, grid = ax.figure, [ax]  # type: ignore[assignment]

    order = np.arange(len(x))
    # An image-by-image matrix keeps the images' order on both axes.
    is_square = series is not None and series.names() == x.names()
    if is_ranked(x) and not is_square and (x.is_tall or not is_map):
        order = np.argsort(-np.ma.masked_invalid(means).mean((0, 1)).filled(np.nan), kind="stable")

    for axes, panel in zip(grid, panels, strict=True):
        found = Estimate(*(part[..., order] for part in panel.found))
        figures.title(axes, panel.title)
        if series and is_map:
            finite = np.ma.masked_invalid(means if is_shared else found.mean)
            image = _map(axes, found, x, series, order, (finite.min(), finite.max()))
            if not is_shared or axes is grid[-1]:
                figure.colorbar(image, ax=grid if is_shared else axes, label=label, shrink=0.7)
            continue
        lines = [Estimate(*row) for row in zip(*found, strict=True)]
        if x.is_tall:
            _rows(axes, lines, x, order, label)
        else:
            _lines(axes, lines, panel.x, label)
        mark_chance(axes, panel.chance, is_upright=x.is_tall)
        spec = axes.get_subplotspec()
        if ax is None and spec and not spec.is_first_col():
            axes.set_ylabel("")
    if not is_map:
        _legend(ax or figure, series, any(np.isfinite(panel.chance).any() for panel in panels))
    return figure


def _size(panels: list[Panel], rows: Dimension | None) -> tuple[float, float]:
    """The size of one panel in inches, with room for its labels.

    `rows` is the second dimension of a heat map, and None for any other chart.
    """
    x = panels[0].x
    width, height = (3.0, 2.6) if panels[1:] else (5.0, 3.2)
    if x.is_tall:
        width, height = width + 0.05 * max(map(len, x.names())), 1.4 + 0.13 * len(x)
    else:
        height += max(room_for_names(panel.x) for panel in panels)
    if rows and rows.is_tall and x.is_tall:
        margin = 0.05 * max(map(len, rows.names()))
        width, height = 2 + margin + 0.13 * len(rows), height + margin
    return width, height


def room_for_names(x: Dimension) -> float:
    """The extra height, in inches, that slanted labels need below the axis."""
    is_named = _numbers(x) is None and not is_ranked(x)
    return 0.04 * max(map(len, x.names())) if is_named else 0


def is_ranked(x: Dimension) -> bool:
    """Whether the dimension has too many names for the x axis, and so is sorted by value."""
    return not (x.is_numeric or x.is_scattered) and len(x) > _NAMED_ACROSS


def _lines(axes: Axes, lines: list[Estimate], x: Dimension, label: str) -> None:
    """Draw curves over a numeric x, or dots over a few names or sampled values.

    If there are very many names, the values are drawn against their rank.
    """
    is_ranking = is_ranked(x)
    places = np.arange(len(x)) + 1 if is_ranking else lay_out(axes, x)
    is_named = not is_ranking and _numbers(x) is None
    for index, line in enumerate(lines):
        at = places + _nudge(index, len(lines)) * is_named
        if x.is_scattered or is_named:
            small = {"markersize": 1, "rasterized": True} if len(x) > 1000 else {}
            faint = {"alpha": 0.6, "capsize": 0, "elinewidth": 0.4} if x.is_scattered else {}
            style: dict[str, Any] = {"linestyle": "none", **small, **faint}
            figures.curve(axes, at, line, series=index, **style)
        elif len(x) <= _MARKED:
            figures.curve(axes, at, line, series=index)
        else:
            order = np.argsort(at, kind="stable")
            at, mean, low, high = (
                np.asarray(v)[order] for v in (at, line.mean, line.low, line.high)
            )
            style = {"color": COLOURS[index], "rasterized": len(x) > 1000}
            axes.plot(at, mean, **style)
            axes.fill_between(at, low, high, alpha=0.25, linewidth=0, **style)
    axes.set(xlabel=f"{x.title}, by rank" if is_ranking else x.title, ylabel=label)


def _numbers(x: Dimension) -> NDArray[Any] | None:
    return grouped.numbers(x.values) if x.is_numeric or x.is_scattered else None


def lay_out(axes: Axes, x: Dimension) -> NDArray[Any]:
    """Set up the x axis's scale or labels, and return the position of each value on it."""
    if (numbers := _numbers(x)) is not None:
        _scale(axes, numbers)
        return numbers
    names = x.names()
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    figures.name_ticks(axes, list(places))
    axes.set_xlim(-0.5, len(places) - 0.5)
    return np.array([places[name] for name in names])


def _rows(axes: Axes, lines: list[Estimate], x: Dimension, order: Any, label: str) -> None:
    """One named row for each of many values, the highest on top."""
    for index, line in enumerate(lines):
        rows = np.arange(len(x)) + _nudge(index, len(lines))
        errors = figures.error_bars(line)
        style: dict[str, Any] = {"color": COLOURS[index], "ms": 3, "elinewidth": 0.8, "capsize": 0}
        axes.errorbar(line.mean, rows, xerr=errors, fmt=MARKERS[index], **style)
    _name_cells(axes.yaxis, x, order, every=True)
    axes.set(ylim=(len(x), -1), xlabel=label)
    axes.grid(color="0.93")


def _map(
    axes: Axes, found: Estimate, x: Dimension, series: Dimension, order: Any, limits: Any
) -> Any:
    origin: Any = "lower" if series.is_numeric and not x.is_tall else "upper"
    cells = found.mean.T if x.is_tall else found.mean
    image = axes.imshow(cells, aspect="auto", origin=origin, clim=limits, interpolation="nearest")
    every = not series.is_numeric and len(series) <= (_NAMED_DOWN if x.is_tall else _NAMED_ACROSS)
    _name_cells(axes.xaxis if x.is_tall else axes.yaxis, series, every=every)
    every = not x.is_numeric and len(x) <= _NAMED_DOWN
    _name_cells(axes.yaxis if x.is_tall else axes.xaxis, x, order, every=every)
    return image


def mark_chance(axes: Axes, levels: NDArray[Any], *, is_upright: bool = False) -> None:
    for level in np.unique(levels[np.isfinite(levels)]):
        (axes.axvline if is_upright else axes.axhline)(level, **GUIDE)


def _nudge(index: int, count: int) -> float:
    return 0.5 * (index - (count - 1) / 2) / count


def _name_cells(axis: Any, dim: Dimension, order: Any = slice(None), every: bool = False) -> None:
    names = np.array(dim.names())[order]
    step = 1 if every else math.ceil(len(dim) / 8)
    style: dict[str, Any] = {"size": 7} if every else {}
    if axis.axis_name == "x" and max(map(len, names[::step])) > (2 if every else 4):
        style |= {"rotation": 90} if every else {"rotation": 40, "ha": "right"}
    axis.set_ticks(range(0, len(dim), step), names[::step], **style)
    axis.set_label_text(dim.title)


def _scale(axes: Axes, values: NDArray[Any]) -> None:
    """Use a log axis if the values are spaced geometrically. Put ticks at a few values."""
    if not len(distinct := np.unique(values[np.isfinite(values)])):
        return
    low, middle, high = distinct[0], np.median(distinct), distinct[-1]
    if low > 0 and high >= 16 * low and middle < 0.3 * high:
        figures.log_axis(axes)
    spacing = np.diff(np.log(distinct) if axes.get_xscale() == "log" else distinct)
    if 1 < len(distinct) <= 7 and spacing.min() > spacing.sum() / 12:
        axes.set_xticks(distinct, [f"{value:.4g}" for value in distinct])


def _legend(owner: Figure | Axes, series: Dimension | None, has_chance: bool) -> None:
    marks = [
        Line2D([], [], color=colour, marker=marker, label=name)
        for name, colour, marker in zip(
            series.names() if series else [], COLOURS, MARKERS, strict=False
        )
    ]
    marks += [figures.key("chance", **GUIDE)] * has_chance
    figures.legend(owner, marks, series.title if series else None)
