"""Models against the noise ceiling, and the score of each unit."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import GUIDE, labelled, legend, panels, short, title
from sweep.report.model_bars import averaged, caveats, draw_bars, models, questions, with_intervals

_MOST_MODELS, _MOST_UNITS = 5, 2000


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if "r" not in result:
        return
    yield attempt(f"{name}_models", _bars, f"{name}_models", result)
    label, first = next(questions(result, "r"))
    yield attempt(f"{name}_units", _units, f"{name}_units", first, label)


def _bars(name: str, result: xr.Dataset) -> CaptionedFigure:
    # Earlier releases stored the baselines and the ceiling for each unit, but not their medians.
    for median, each in ("baseline_median_r", "baseline_r"), ("median_ceiling", "ceiling"):
        if each in result and median not in result:
            result = result.assign({median: result[each].median("unit")})
    parts = list(questions(result, "r"))
    scores = averaged(parts[0][1], "median_r")
    figure, grid = panels(len(parts), size=(2.6 + 0.3 * len(models(result, scores)), 3.6))
    for axes, (label, part) in zip(grid, parts, strict=True):
        values = with_intervals(part, "median_r")
        baselines = with_intervals(part, "baseline_median_r") if "baseline_r" in part else None
        draw_bars(axes, models(part, values.score), values, baselines)
        if "ceiling" in part and part.ceiling.notnull().any():
            ceiling = with_intervals(part, "median_ceiling").mean()
            axes.axhspan(ceiling.low, ceiling.high, color="0.88", lw=0, zorder=0)
            axes.axhline(ceiling.score.item(), **GUIDE)
        axes.set_ylabel("r on held-out images")
        title(axes, label)
    band = " The median noise ceiling is marked, with its interval as a band." * (
        "ceiling" in result
    )
    caption = (
        f"The median r of {result.sizes['unit']:,} units.{band} {caveats(parts[0][1], 'median_r')}"
    )
    return CaptionedFigure(name, caption.strip(), figure)


def _units(name: str, result: xr.Dataset, label: str) -> CaptionedFigure:
    r = averaged(result, "r")
    shown = {m: r.isel(at) for m, at in models(result, r.median("unit"), _MOST_MODELS).items()}
    order = np.argsort(-np.mean(list(shown.values()), axis=0))
    places = np.arange(0, len(order), -(-len(order) // _MOST_UNITS))
    figure, (axes,) = panels(size=(6, 3.2))
    if "ceiling" in result:
        ceiling = result.ceiling.mean([dim for dim in result.ceiling.dims if dim != "unit"])
        axes.plot(places + 1, ceiling[order[places]], "_", color="0.45", label="noise ceiling")
    for model, own in shown.items():
        axes.plot(places + 1, own[order[places]], ".", label=short(model, 48))
    axes.axhline(0, **GUIDE)
    axes.set(xlabel="unit, ranked by its mean r", ylabel="r on held-out images")
    legend(figure, labelled(axes))
    caption = f"Each unit's score, for up to {_MOST_MODELS} of the best models. {label}".strip()
    if len(places) < len(order):
        caption += f" {len(places):,} of {len(order):,} units are shown, evenly spaced in rank."
    return CaptionedFigure(name, caption, figure)
