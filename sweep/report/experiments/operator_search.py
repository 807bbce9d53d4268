"""The best operators of a search: what they look like, and how they fare on new people."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from sweep.report.cases import cases, image_set
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import COLOURS, GUIDE, key, labelled, legend, log_axis, panels, title
from sweep.results.replicates import replicates
from sweep.vision.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    import xarray as xr

_MOST_DRAWN, _MOST_PANELS = 100, 4
# The longer side of each operator's picture is about this many pixels.
_TILE_PX = 66
_LOBES = {"added box": COLOURS[4], "subtracted box": COLOURS[0], "both": "white"}


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if replicates(result):
        yield attempt(f"{name}-spread", spread, f"{name}-spread", result)
    else:
        yield attempt(f"{name}-top", gallery, f"{name}-top", result)
        yield attempt(f"{name}-ranks", ranks, f"{name}-ranks", result)


def gallery(name: str, result: xr.Dataset) -> CaptionedFigure:
    """The best operators on the mean image, with their counts by shape."""
    searches, note = _searches(result)
    figure, grid = panels(
        2 * len(searches), len(searches), size=(4.6, 3.2), height_ratios=[6, 1], sharey="row"
    )
    count = min(result.sizes["rank"], _MOST_DRAWN)
    for column, (label, search) in enumerate(searches.items()):
        above, below = grid[column :: len(searches)]
        above.imshow(_sheet(search.isel(rank=slice(count))), interpolation="nearest")
        title(above, label)
        above.set_axis_off()
        drawn = below.barh(search.shape_class.to_numpy().tolist(), search.shape_count)
        below.bar_label(drawn, padding=2)
        below.yaxis.set_inverted(True)
        below.set(xlim=(0, 1.08 * result.sizes["rank"]), xlabel="operators among the best")
    legend(figure, [Patch(facecolor=c, edgecolor="0.5", label=n) for n, c in _LOBES.items()])
    caption = (
        f"The best {count} operators on {image_set(result)}, row by row, over the mean image. "
        "Each operator subtracts the mean under its blue box from the mean under its orange box; "
        f"where the boxes overlap, they are white. Bars count the best {result.sizes['rank']} by "
        f"shape.{note}"
    )
    return CaptionedFigure(name, caption, figure)


def ranks(name: str, result: xr.Dataset) -> CaptionedFigure:
    """Plot two-box, one-box and held-out scores by rank, above a histogram of all scores."""
    searches, note = _searches(result)
    figure, grid = panels(2 * len(searches), len(searches), size=(3.8, 2.7), sharey="row")
    for column, (label, search) in enumerate(searches.items()):
        above, below = grid[column :: len(searches)]
        singles, rank = best_singles(search), search["rank"]
        above.plot(rank, search.top_aprime, label="two boxes")
        above.plot(rank[: len(singles)], singles, label="one box")
        above.plot(rank, search.top_held_out_aprime, ".", label="two boxes, held out")
        above.axhline(0.5, **GUIDE)
        title(above, label)
        above.set(xlabel="rank in the search", ylabel="A′")
        width = 0.5 / search.sizes["bin"]
        below.bar(search["bin"], search.histogram, width)
        log_axis(below, "y")
        counted = "sampled operators" if _sample(search) else "two-box operators"
        below.set(xlim=(0.5, 1), xlabel="A′ in the search", ylabel=counted)
    legend(figure, [*labelled(grid[0]), key("chance", **GUIDE)])
    first = next(iter(searches.values()))
    held_out = first.held_out_note.item() or (
        f"{first.held_out_identities.item():g} other identities are held out, "
        "with each operator's direction fixed by the search"
    )
    caption = (
        f"Above: A′ of the best operators on {_people(first)} identities of {image_set(result)}; "
        f"{held_out}. The dashed line is chance. "
        f"Below: {'; '.join(dict.fromkeys(map(_counted, searches.values())))}.{note}"
    )
    return CaptionedFigure(name, caption, figure)


def spread(name: str, result: xr.Dataset) -> CaptionedFigure:
    """Search and held-out scores of every repeat, or the permutation test if there is one."""
    repeats = ["shuffle"] if "shuffle" in result.dims else replicates(result)
    groups = cases(result.best_aprime, besides=repeats, most=_MOST_PANELS)
    figure, grid = panels(len(groups))
    for axes, (label, at) in zip(grid, groups.items(), strict=True):
        (draw_null if repeats == ["shuffle"] else draw_repeats)(axes, result.isel(at))
        title(axes, label)
    count = math.prod(result.sizes[dim] for dim in repeats)
    caption = f"{count} searches on {image_set(result)}, one for each {' and '.join(repeats)}."
    if (total := result.best_aprime.size // count) > len(groups):
        caption += f" {len(groups)} of {total} such sets are shown."
    caption += "".join(
        f" {n.capitalize()}." for n in set(result.held_out_note.to_numpy().flat) if n
    )
    return CaptionedFigure(name, caption, figure)


def draw_repeats(axes: Axes, result: xr.Dataset, *, label: str = "") -> None:
    """Draw a dot for each search: its best operators' mean A′ in the search and on new people."""
    searched, tested = (
        result[own].to_numpy().ravel() for own in ("top_mean_aprime", "held_out_aprime")
    )
    if np.isnan(tested).all():
        axes.hist(searched)
        axes.set_ylabel("searches (nobody is held out)")
    else:
        axes.plot(searched, tested, "o", alpha=0.7, label=label)
        axes.axhline(0.5, **GUIDE)
        axes.set_ylabel("mean A′ on held-out identities")
    axes.set_xlabel(f"mean A′ of the best {result.sizes['rank']} in the search")


def draw_null(axes: Axes, result: xr.Dataset) -> None:
    """The best scores under shuffled labels, their threshold, and the real best score."""
    null = null_scores(result)
    axes.hist(null, color="0.7", label=f"{len(null)} permutations")
    if (level := threshold(null)) is not None:
        axes.axvline(level, label=f"5% threshold, {level:.3f}", **GUIDE)
    if 0 in result["shuffle"]:
        real = result.best_aprime.sel(shuffle=0).item()
        axes.axvline(real, color=COLOURS[1], label=f"real labels, {real:.3f}")
    axes.set(xlabel="A′ of the best rectified operator", ylabel="searches")
    axes.margins(y=0.4)  # Room for the legend.
    axes.legend(loc="upper center", fontsize="small")


def null_scores(result: xr.Dataset) -> FloatArray:
    """The best A′ under each permutation of the labels, in rising order."""
    null = result.best_aprime.drop_sel(shuffle=0, errors="ignore").dropna("shuffle")
    return np.sort(null.to_numpy())


def threshold(null: FloatArray) -> float | None:
    """The score that must be exceeded for p ≤ 0.05, or None with fewer than 19 permutations."""
    allowed = (len(null) + 1) // 20
    return float(null[-allowed]) if allowed else None


def best_singles(search: xr.Dataset) -> FloatArray:
    """A′ of as many of the best single boxes as the search has ranks, best first."""
    return np.sort(search.single_aprime.dropna("box").to_numpy())[::-1][: search.sizes["rank"]]


def _searches(result: xr.Dataset) -> tuple[dict[str, xr.Dataset], str]:
    """The first few searches that finished, and a sentence if there are more."""
    first = cases(result.best_aprime, most=_MOST_PANELS)
    found = {label: result.isel(at) for label, at in first.items()}
    found = {label: search for label, search in found.items() if search.best_aprime.notnull()}
    total = result.best_aprime.size
    return found, f" {len(found)} of {total} searches are shown." if len(found) < total else ""


def _counted(search: xr.Dataset) -> str:
    """Which operators the histogram counts."""
    return _sample(search) or f"all {search.histogram.sum().item():,.0f} operators"


def _sample(search: xr.Dataset) -> str:
    return str(search.histogram_note.item()) if "histogram_note" in search else ""


def _people(search: xr.Dataset) -> int:
    return sum(map(bool, search.identity.to_numpy().tolist()))


def _sheet(search: xr.Dataset) -> FloatArray:
    """Every operator's tile, in a square array with white gutters, as RGB."""
    grid = search.boxes.to_numpy().max(axis=0)[[1, 3]]
    mean = search.mean_image.to_numpy()
    cell = np.maximum(np.rint(np.array(mean.shape) / grid * _TILE_PX / max(mean.shape)), 1)
    height, width = size = (cell * grid).astype(int)
    rows, columns = (np.arange(n) * full // n for n, full in zip(size, mean.shape, strict=True))
    backdrop = mean[np.ix_(rows, columns)] / max(mean.max(), 1)
    count = search.sizes["rank"]
    across = math.ceil(math.sqrt(count))
    sheet = np.ones((math.ceil(count / across), height + 3, across, width + 3, 3))
    for rank, lobes in enumerate(search.top_boxes.to_numpy() * cell.repeat(2)):
        row, column = divmod(rank, across)
        sheet[row, :height, column, :width] = _tile(backdrop, lobes.astype(int))
    return sheet.reshape(-1, across * (width + 3), 3)


def _tile(backdrop: FloatArray, lobes: IntArray) -> FloatArray:
    under = np.zeros(backdrop.shape, int)
    for bit, (top, bottom, left, right) in enumerate(lobes):
        under[top:bottom, left:right] += 1 << bit
    tints = np.array([to_rgb(colour) for colour in ("black", *_LOBES.values())])
    opacity = np.where(under, 0.75, 0.2)[..., None]
    tile: FloatArray = opacity * tints[under] + (1 - opacity) * backdrop.clip(0, 1)[..., None]
    return tile
