"""Confusion matrices."""

from collections.abc import Iterator

import xarray as xr

from sweep.report.cases import Cases, cases
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import panels, short, title
from sweep.results import groups as grouped
from sweep.results.estimates import estimate
from sweep.results.replicates import replicates
from sweep.results.scores import scores_of
from sweep.results.summary import averaging

_MOST_PANELS, _MOST_NAMES = 4, 128


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if "confusion" not in result:
        return
    besides = [*replicates(result), "true_class", "predicted_class"]
    arms = cases(result.confusion, besides=besides, most=_MOST_PANELS + 1)
    if len(arms) <= _MOST_PANELS:
        yield attempt(f"{name}_confusion", _confusion, f"{name}_confusion", result, arms)


def _confusion(name: str, result: xr.Dataset, arms: Cases) -> CaptionedFigure:
    classes = [short(label, 24) for label in result.true_class.to_numpy()]
    is_named = len(classes) <= _MOST_NAMES
    side = max(3.2, 0.12 * len(classes)) + 0.05 * max(map(len, classes)) if is_named else 5
    figure, axes = panels(len(arms), size=(side + 0.6, side + 0.6))
    scores = scores_of(result, grouped.measure({"": result}, None))
    for panel, (label, at) in zip(axes, arms.items(), strict=True):
        counts = result.confusion.isel(at).sum(replicates(result))
        shown = panel.imshow(counts / counts.sum("predicted_class"), vmin=0, vmax=1)
        title(panel, f"{label}\n{estimate(scores.isel(at)).percent().text('%')}".strip())
        panel.set(xlabel="predicted class", ylabel="true class")
        if is_named:
            panel.set_xticks(range(len(classes)), classes, size=7, rotation=90)
            panel.set_yticks(range(len(classes)), classes, size=7)
    figure.colorbar(shown, ax=axes, label="fraction of the true class", shrink=0.6)
    caption = (
        f"Confusion among {len(classes)} classes, in the set's order, pooled over repeats. "
        f"Above each matrix is its {scores.name}, with its standard error. {averaging(scores)} "
        f"{grouped.caveats(result.attrs)}"
    )
    return CaptionedFigure(name, caption.strip(), figure)
