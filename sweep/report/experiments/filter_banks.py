"""Measures of a bank against the separation of its lobes, and what a learned bank chose."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes

from sweep.report import learned_banks
from sweep.report.cases import cases, image_set
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import COLOURS, ERROR_BAR_NOTE, GUIDE, curve, labelled, legend, panels
from sweep.results.estimates import estimate, method
from sweep.results.replicates import replicates
from sweep.results.scores import scores_of

if TYPE_CHECKING:
    import xarray as xr


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if "kurtosis" in result and "separation" in result.kurtosis.dims:
        yield attempt(f"{name}-kurtosis", kurtosis, f"{name}-kurtosis", result)
    if "bank_weights" in result:
        figures = {"operators": learned_banks.on_the_mean_image, "choices": learned_banks.choices}
        if "bank_size" in result.dims:
            figures = {"sizes": learned_banks.by_size} | figures
        for suffix, draw in figures.items():
            yield attempt(f"{name}-{suffix}", draw, f"{name}-{suffix}", result)


def kurtosis(name: str, *results: xr.Dataset) -> CaptionedFigure:
    """How sparse the responses are, with one panel for each result."""
    figure, grid = panels(len(results))
    for axes, result in zip(grid, results, strict=True):
        by_separation(axes, result, "kurtosis")
        axes.axhline(0, **GUIDE)
        axes.set(title=image_set(result), ylabel="excess kurtosis of responses")
    legend(figure, labelled(grid[0]))
    caption = (
        "Kurtosis of a bank's responses, pooled over images and operators. A sparse code lies "
        "above the dashed line, which marks a normal distribution. "
        f"{error_note(results[0], 'kurtosis')}"
    )
    return CaptionedFigure(name, caption, figure)


def by_separation(
    axes: Axes, result: xr.Dataset, measure: str, *, percent: bool = False, **options: Any
) -> None:
    """Draw a curve for each setting of the other axes, up to the number of colours."""
    scores, values = scores_of(result, measure), result[measure]
    lines = cases(values, besides=["separation", *replicates(values)], most=len(COLOURS))
    for series, (label, at) in enumerate(lines.items()):
        found, style = estimate(scores.isel(at)), {"label": label} | options
        curve(
            axes, values.separation, found.percent() if percent else found, series=series, **style
        )
    if values.sizes["separation"] <= 10:
        axes.set_xticks(values.separation)
    axes.set_xlabel("separation of the lobes, in σ")


def error_note(result: xr.Dataset, measure: str) -> str:
    """The caption's note on the means and error bars that `by_separation` draws."""
    scores = scores_of(result, measure)
    found = estimate(scores)
    count, lines = found.n.max().item(), found.n.size // found.n.sizes.get("separation", 1)
    note = f"Means of {count} banks." if count > 1 else "One bank each."
    if found.low.notnull().any():
        note += f" {ERROR_BAR_NOTE} {method(scores)}"
    return note + (f" {len(COLOURS)} of {lines} curves are shown." if lines > len(COLOURS) else "")
