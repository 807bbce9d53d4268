"""`effects` and `compare` as a figure and tables."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from sweep.errors import SpecError
from sweep.report import charts, figures
from sweep.report.exhibits import CaptionedFigure, Exhibit
from sweep.report.figures import COLOURS
from sweep.results import groups as grouped
from sweep.results.comparisons import compare_groups
from sweep.results.effects import Effect, Effects, main_effects
from sweep.results.export import writing
from sweep.results.groups import Groups
from sweep.results.summary import frame_listing

_PANELS, _MOST_COMPARED, _MOST_MARKS = 12, 6, 12


def exhibits(name: str, groups: Groups, rows: int) -> Iterator[Exhibit]:
    """The effects of a sweep's settings, and tests between the values of the strongest."""
    try:
        effects = main_effects(groups)
        if len(effects.found) > 1:
            yield marginals(f"{name}-effects", effects)
            yield frame_listing(f"{name}-shares", effects.frame(), rows)
        measure = grouped.variables(groups)[grouped.measure(groups, None)]
        few = [e.name for e in effects.found if 1 < measure.sizes.get(e.name, 0) <= _MOST_COMPARED]
        if few:
            yield frame_listing(f"{name}-comparisons", compare_groups(groups, few[0]), rows)
    except SpecError:
        pass  # It has no measure, nothing that varies, or no repeats.


def marginals(name: str, effects: Effects) -> CaptionedFigure:
    """One panel for each axis or sampled parameter, the largest effect first."""
    dataset, shown = effects.dataset, effects.found[:_PANELS]
    xs = [charts.Dimension.of(dataset, each.dim, each.name) for each in shown]
    height = 2.5 + max(map(charts.room_for_names, xs))
    figure, grid = figures.panels(len(xs), size=(2.9, height), sharey=True)
    for axes, x, effect in zip(grid, xs, shown, strict=False):
        _draw_effect(axes, x, effect)
        share = f"{effect.share:.0%}" if effects.is_known else "too few trials"
        interval = "" if np.isnan(effect.low) else f" ({effect.low:.0%} to {effect.high:.0%})"
        figures.title(axes, f"{effect.name}: {share}{interval}")
    grid[0].set_ylabel(figures.axis_label(dataset[effects.variable]))
    caption = f"The mean of {effects.variable} at each value, over all the other settings."
    if not effects.is_known:
        caption = f"The {effects.variable} of each trial."
    elif shown[0].band is not None:
        caption += " The means are fitted, with 95% intervals, and the grey dots were observed."
    caption += f" {effects.note}"
    if len(effects.found) > len(shown):
        caption += f" Only {len(shown)} of the {len(effects.found)} parameters are drawn."
    return CaptionedFigure(name, caption, figure)


def _draw_effect(axes: Axes, x: charts.Dimension, effect: Effect) -> None:
    if charts.is_ranked(x):
        places = np.argsort(np.argsort(-effect.means)) + 1
        axes.set_xlabel(f"{x.title}, by rank")
    else:
        places = charts.lay_out(axes, x)
        axes.set_xlabel(x.title)
    if effect.observed is not None:
        is_dense = len(places) > 1000
        axes.plot(places, effect.observed, ".", color="0.65", markersize=3, rasterized=is_dense)
    places, first = np.unique(places, return_index=True)
    is_curve = places.dtype.kind == "f"
    style = ("o-" if len(places) <= _MOST_MARKS else "-") if is_curve else "o"
    axes.plot(places, effect.means[first], style, color=COLOURS[0])
    if effect.band is not None and is_curve:
        axes.fill_between(places, *effect.band[:, first], color=COLOURS[0], alpha=0.25, linewidth=0)
    elif effect.band is not None:
        axes.vlines(places, *effect.band[:, first], color=COLOURS[0])


def write_marginals(effects: Effects, path: Path, *, force: bool) -> None:
    with writing(path, [".png", ".svg"], force=force) as partial, figures.house_style():
        kind = partial.suffix[1:].lower()
        data, lacks_font = figures.render(marginals("", effects).figure, kind)
        partial.write_bytes(data)
    figures.warn_of_boxes([str(path)] * (lacks_font and kind == "png"))
