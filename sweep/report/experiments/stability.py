"""Stability beside its floor, and variability, against the separation of the lobes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweep.report.cases import image_set
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.experiments.filter_banks import by_separation, error_note
from sweep.report.figures import DOTTED, key, labelled, legend, panels, short, title

if TYPE_CHECKING:
    import xarray as xr

_MOST_PANELS = 12


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if "separation" in result.dims:
        yield attempt(f"{name}-conditions", conditions, f"{name}-conditions", result)


def conditions(name: str, result: xr.Dataset) -> CaptionedFigure:
    """One panel for each condition."""
    # A correlation does not depend on the gain.
    result = result.isel(gain=0, missing_dims="ignore")
    total = result.sizes["condition"]
    count = min(total, _MOST_PANELS)
    figure, grid = panels(count, sharey=True)
    for index, axes in enumerate(grid):
        own = result.isel(condition=index)
        by_separation(axes, own, "stability")
        by_separation(axes, own, "floor", label=None, **DOTTED)
        title(axes, f"{short(own.condition.item())} ({own.people.max().item():g} people)")
        axes.set_ylabel("Pearson's r")
    legend(figure, [*labelled(grid[0]), key("same person"), key("other people", **DOTTED)])
    caption = (
        f"Stability on {image_set(result)}: the correlation between a bank's responses to a "
        "person's reference image and to the same person changed (solid), or to other people "
        f"changed (dotted). {error_note(own, 'stability')}"
    )
    if count < total:
        caption += f" The first {count} of {total} conditions are shown."
    return CaptionedFigure(name, caption, figure)
