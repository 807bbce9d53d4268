"""The figures and tables of Serre, Wolf & Poggio 2004 that no experiment draws itself.

Figure 3, the ROC curves and the confusion matrix are drawn by their sweeps' experiments.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import (
    COLOURS,
    DOTTED,
    ERROR_BAR_NOTE,
    GUIDE,
    MARKERS,
    curve,
    key,
    labelled,
    legend,
    log_axis,
    panels,
    short,
)
from sweep.report.papers.serre2004_claims import claims
from sweep.report.papers.serre2004_measures import (
    CLASSIFIERS,
    FIGURE_5,
    TABLE_2_BEST,
    TABLE_2_WORST,
    Results,
    accuracy_of,
    aligned_accuracies,
    by_category,
    c2_by_set,
    ranking,
    stored,
)
from sweep.results.estimates import estimate, method
from sweep.results.scores import Scores, scores_of
from sweep.results.summary import Listing, averaging, span

__all__ = ["CITATION", "claims", "exhibits"]

CITATION = (
    "Serre, Wolf & Poggio (2004). A new biologically motivated framework for robust object "
    "recognition. MIT AI Memo 2004-026."
)
_ACCURACY = "equilibrium accuracy"


def exhibits(results: Results) -> Iterator[Exhibit]:
    makers: dict[str, Callable[[str, Results], Exhibit]] = {
        "figure5": _figure5,
        "figure5_controls": _controls,
        "figure6": _figure6,
        "figure7": _figure7,
        "figure8": _figure8,
        "table2": _table2,
        "figure9_features": _figure9_features,
        "figure9_objects": _figure9_objects,
        "figure10_universal": _figure10,
    }
    for name, make in makers.items():
        yield attempt(f"serre2004_{name}", make, f"serre2004_{name}", results)


def _measures(result: xr.Dataset) -> str:
    measures = (scores_of(result, name) for name in ("roc_area", "equilibrium_accuracy"))
    return " / ".join(estimate(scores).percent().text() for scores in measures)


def _figure5(name: str, results: Results) -> Listing:
    rows = []
    for label, result in c2_by_set(results).items():
        paper = FIGURE_5.get(label, {})
        row = [label, result.sizes.get("split", 1), paper.get("benchmark", "")]
        for kind in CLASSIFIERS:
            row += [
                " / ".join(map(str, paper.get(kind, ()))),
                _measures(result.sel(classifier=kind)),
            ]
        rows.append(row)
    arms = [f"{title}, {whose}" for title in CLASSIFIERS.values() for whose in ("paper", "ours")]
    caption = (
        "Their Figure 5. ROC area / equilibrium accuracy with 1,000 C2 features, in %, ± one "
        "standard error. The benchmark is the equilibrium accuracy that the paper compares with. "
        + method(accuracy_of(result))
    )
    return Listing(name, caption, ["set", "splits", "benchmark", *arms], rows)


def _controls(name: str, results: Results) -> Listing:
    controls = stored(results, "figure5_controls")
    arms = {
        f"{features}, {CLASSIFIERS[kind]}": controls.sel(features=features, classifier=kind)
        for features in controls.features.to_numpy()
        for kind in controls.classifier.to_numpy()
    }
    if "figure5_fragments" in results:
        arms["fragments, gentleBoost"] = stored(results, "figure5_fragments")
    sets = list(controls.category.to_numpy())
    rows = [
        [label, arm.sizes["split"], *(_measures(arm.sel(category=each)) for each in sets)]
        for label, arm in arms.items()
    ]
    caption = (
        "Controls on Figure 5's splits: ROC area / equilibrium accuracy, in %. Where the images' "
        "width alone scores well, the set can be told from its background without looking at a "
        "pixel."
    )
    return Listing(name, caption, ["features", "splits", *sets], rows)


def _curves(axes: Axes, scores: Scores, along: str, *, named: bool = True, **style: Any) -> None:
    values = scores.values
    for series, category in enumerate(values.category.to_numpy()):
        found = estimate(scores.sel(category=category))
        label = short(category) if named else None
        curve(axes, values[along], found, series=series, label=label, **style)
    log_axis(axes)
    axes.set_ylabel(_ACCURACY)


def _by_feature_count(
    name: str, caption: str, c2: xr.Dataset, sift: xr.Dataset | None
) -> CaptionedFigure:
    figure, (axes,) = panels(size=(4.8, 3.4))
    scores = accuracy_of(c2)
    _curves(axes, scores, "feature_count")
    if sift is not None:
        _curves(axes, accuracy_of(sift), "feature_count", named=False, **DOTTED)
    axes.set_xlabel("features")
    styles = [] if sift is None else [key("C2"), key("SIFT", **DOTTED)]
    legend(figure, [*labelled(axes), *styles])
    return CaptionedFigure(
        name,
        f"{caption} Means of {c2.sizes['subset']} random subsets. "
        f"{ERROR_BAR_NOTE} {method(scores)}",
        figure,
    )


def _figure6(name: str, results: Results) -> CaptionedFigure:
    caption = "Their Figure 6, left. gentleBoost on subsets of one large C2 dictionary."
    return _by_feature_count(name, caption, stored(results, "figure6"), None)


def _figure9_features(name: str, results: Results) -> CaptionedFigure:
    caption = "Their Figure 9, left. gentleBoost on C2 (solid) and SIFT (dotted)."
    arms = (stored(results, sweep) for sweep in ("figure6", "figure9_features"))
    return _by_feature_count(name, caption, *arms)


def _figure7(name: str, results: Results) -> CaptionedFigure:
    result = stored(results, "figure7")
    scores = accuracy_of(result)
    figure, axes = panels(2, sharey=True)
    for panel, (kind, title) in zip(axes, CLASSIFIERS.items(), strict=True):
        _curves(panel, scores.sel(classifier=kind), "train_images")
        panel.axhline(0.5, **GUIDE)
        panel.set(title=title, xlabel="positive training images", xticks=result.train_images.values)
    legend(figure, [*labelled(axes[0]), key("chance", **GUIDE)])
    return CaptionedFigure(
        name,
        f"Their Figure 7. Sample categories. {ERROR_BAR_NOTE} {averaging(scores)}",
        figure,
    )


def _figure8(name: str, results: Results) -> CaptionedFigure:
    (accuracy,) = by_category(results, "figure8")
    sizes = accuracy.train_images.to_numpy()
    figure, axes = panels(2 * len(sizes), 2, size=(3.6, 0.95), sharex=True)
    for row, size in enumerate(sizes):
        for column, kind in enumerate(CLASSIFIERS):
            values = accuracy.sel(classifier=kind, train_images=size).dropna("category").to_numpy()
            panel = axes[2 * row + column]
            panel.hist(values, list(np.linspace(0.3, 1, 29)), color=COLOURS[column])
            text = f"{size} training\nn = {len(values)}"
            panel.text(0.02, 0.95, text, transform=panel.transAxes, va="top", fontsize="small")
    for panel, title in zip(axes, CLASSIFIERS.values(), strict=False):
        panel.set_title(title)
    figure.supxlabel(_ACCURACY, fontsize="medium")
    figure.supylabel("categories", fontsize="medium")
    caption = (
        f"Their Figure 8. Each category's mean over {results['figure8'].sizes['split']} splits. A "
        "category is left out of a row if that many training images would leave it no test "
        "images."
    )
    return CaptionedFigure(name, caption, figure)


def _table2(name: str, results: Results) -> Listing:
    ranked = ranking(results)
    scores = accuracy_of(stored(results, "figure8").sel(classifier="boost", train_images=30))

    def ours(category: str) -> str:
        return f"{category} {estimate(scores.sel(category=category)).percent().text()}"

    names = list(ranked.category.to_numpy())
    columns = [
        [f"{category} {value}" for category, value in TABLE_2_BEST.items()],
        [ours(category) for category in names[:10]],
        [f"{category} {value}" for category, value in TABLE_2_WORST.items()],
        [ours(category) for category in names[-10:]],
    ]
    caption = (
        f"Their Table 2. The best and worst of {len(names)} categories, by equilibrium "
        "accuracy in %. "
        "Ours are gentleBoost's from 30 training images, ± one standard error; the paper "
        f"does not give its settings. {method(scores)}"
    )
    header = ["best, paper", "best, ours", "worst, paper", "worst, ours"]
    return Listing(name, caption, header, list(zip(*columns, strict=False)))


def _figure9_objects(name: str, results: Results) -> CaptionedFigure:
    c2, sift = by_category(results, "figure8", "figure9_objects")
    figure, axes = panels(2, size=(3.5, 3.5), sharex=True, sharey=True)
    for panel, (kind, title) in zip(axes, CLASSIFIERS.items(), strict=True):
        for series, size in enumerate(c2.train_images.to_numpy()):
            x, y = (arm.sel(classifier=kind, train_images=size) for arm in (sift, c2))
            style = {"color": COLOURS[series % 8], "marker": MARKERS[series % 8], "markersize": 2.5}
            panel.plot(x, y, linestyle="", label=f"{size}", **style)  # type: ignore[arg-type]
        panel.axline((0.5, 0.5), slope=1, **GUIDE)
        panel.set(title=title, xlabel=f"SIFT, {_ACCURACY}", aspect="equal")
    axes[0].set_ylabel(f"C2, {_ACCURACY}")
    axes[1].legend(title="training images", loc="lower right", ncols=2, columnspacing=0.5)
    caption = (
        f"Their Figure 9, right. One mark for each of {c2.sizes['category']} "
        "categories and each size."
    )
    return CaptionedFigure(name, caption, figure)


def _figure10(name: str, results: Results) -> CaptionedFigure:
    arms = aligned_accuracies(results, "figure8", "figure10_universal", classifier="svm")
    figure, (axes,) = panels(size=(4.2, 3))
    for series, (label, arm) in enumerate(zip(("object-specific", "universal"), arms, strict=True)):
        sizes, over = arm.values.train_images, ["split", "category"]
        curve(axes, sizes, estimate(arm, over), series=series, label=label)
    log_axis(axes)
    axes.set(xlabel="positive training images", ylabel=_ACCURACY, xticks=sizes.values)
    axes.legend()
    counts = span(arm.values.max("split").count("category").values.tolist())
    caption = (
        f"Their Figure 10, right. Linear SVM; means of {counts} categories. {ERROR_BAR_NOTE} "
        + method(arm, over)
    )
    return CaptionedFigure(name, caption, figure)
