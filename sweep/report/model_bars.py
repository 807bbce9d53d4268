"""Models as bars under a noise ceiling, beside their baselines."""

from collections.abc import Hashable, Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sweep.report.cases import Cases, cases
from sweep.report.figures import COLOURS, name_ticks
from sweep.results import groups as grouped
from sweep.results.estimates import estimate, method
from sweep.results.replicates import replicates
from sweep.results.scores import scores_of

#: Parameters that change the question, and with it the ceiling or the baselines.
_QUESTION = {
    *("images", "classes", "images_per_class", "target", "method", "metric"),
    *("control_models", "control_rdms", "hold_out", "folds", "shuffle_images", "baselines"),
}
_MOST_PANELS, MOST_BARS = 6, 24


def questions(result: xr.Dataset, measure: str) -> Iterator[tuple[str, xr.Dataset]]:
    """Yield the first few parts of a result within which models can fairly be compared."""
    axes = grouped.axes(result)
    besides = [dim for dim in result[measure].dims if not _QUESTION & {*axes.get(str(dim), ())}]
    for label, at in cases(result[measure], besides=besides, most=_MOST_PANELS).items():
        yield label, result.isel(at)


def models(result: xr.Dataset, scores: xr.DataArray, most: int = MOST_BARS) -> Cases:
    """The settings along the dimensions of `scores`, in order. Only the best `most` are kept."""
    found = list(cases(scores).items())
    best = np.argsort(-scores.to_numpy().ravel(), kind="stable")[:most]
    alone = str(grouped.fixed(result).get("features", "model"))
    alone = f"selected {alone}" if result.attrs.get("select") else alone
    return {found[i][0].replace("features = ", "") or alone: found[i][1] for i in sorted(best)}


def averaged(result: xr.Dataset, name: str) -> xr.DataArray:
    """A variable's mean over the replicates."""
    return result[name].mean(replicates(result[name]))


def with_intervals(result: xr.Dataset, name: str) -> xr.Dataset:
    """A variable's mean over the replicates, and the ends of its 95% interval."""
    found = estimate(scores_of(result, name))
    return xr.Dataset({"score": found.mean, "low": found.low, "high": found.high})


def draw_bars(axes: Axes, ours: Cases, values: xr.Dataset, baselines: xr.Dataset | None) -> None:
    """Draw a bar for each model and each baseline.

    `values` and `baselines` each hold a `score`, and the `low` and `high` ends of its error bar.
    """
    bars = [(name, values.isel(at), COLOURS[0]) for name, at in ours.items()]
    if baselines is not None:
        others: list[Hashable] = [dim for dim in baselines.dims if dim != "baseline"]
        for name, own in baselines.mean(others).groupby("baseline"):
            bars.append((str(name), own, "0.65"))
    for place, (_, own, colour) in enumerate(bars):
        axes.bar(place, own.score.item(), 0.75, color=colour)
        axes.vlines(place, own.low.item(), own.high.item(), color="black", linewidth=0.9)
    axes.axhline(0, color="black", linewidth=0.6)
    name_ticks(axes, [name for name, *_ in bars])


def caveats(result: xr.Dataset, name: str) -> str:
    """The caveats for the caption of a bar chart of the measure `name`."""
    scores, notes = averaged(result, name), []
    if sampled := method(scores_of(result, name)):
        notes.append(f"Lines are 95% intervals. {sampled}")
    if f"baseline_{name}" in result:
        notes.append("Grey bars are baselines.")
        if not result[f"baseline_{name}"].notnull().groupby("baseline").any(...).all():
            notes.append("A baseline has no bar if its features are the same for every image.")
    if scores.size > MOST_BARS:
        notes.append(
            f"The best {MOST_BARS} of {scores.size:,} settings are shown, so their scores are "
            "biased upward."
        )
    return " ".join([*notes, grouped.caveats(result.attrs)]).strip()
