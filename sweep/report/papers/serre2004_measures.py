"""The paper's numbers, and the views of our results that its figures and claims share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from sweep.results.scores import Scores, scores_of

Results = Mapping[str, Any]

CLASSIFIERS = {"svm": "linear SVM", "boost": "gentleBoost"}

#: Figure 5, in %: the benchmark's equilibrium accuracy, then each classifier's area and accuracy.
FIGURE_5: dict[str, dict[str, Any]] = {
    "leaves": {"benchmark": 84.0, "boost": (99.4, 97.0), "svm": (99.5, 95.9)},
    "cars_rear": {"benchmark": 84.8, "boost": (100.0, 99.7), "svm": (100.0, 99.8)},
    "faces": {"benchmark": 96.8, "boost": (99.8, 98.2), "svm": (99.8, 98.1)},
    "airplanes": {"benchmark": 94.0, "boost": (99.6, 96.7), "svm": (98.8, 94.9)},
    "motorbikes": {"benchmark": 95.0, "boost": (99.8, 98.0), "svm": (99.7, 97.4)},
    "hard_faces": {"benchmark": 90.4, "boost": (99.3, 95.9), "svm": (99.2, 95.3)},
    "hard_cars": {"benchmark": 75.4, "boost": (98.8, 95.1), "svm": (97.7, 93.3)},
}

#: Table 2: equilibrium accuracy in %, by the categories' folder names.
TABLE_2_BEST = {
    "metronome": 100.0, "inline_skate": 99.5, "scissors": 98.3, "pagoda": 98.1, "trilobite": 97.9,
    "Faces": 97.3, "accordion": 97.2, "minaret": 96.2, "Faces_easy": 95.7, "car_side": 95.7,
}  # fmt: skip
TABLE_2_WORST = {
    "chair": 73.0, "barrel": 72.1, "ibis": 72.1, "octopus": 71.6, "cup": 71.3,
    "cannon": 71.1, "wheelchair": 70.8, "lamp": 70.6, "flamingo": 68.4, "ewer": 62.9,
}  # fmt: skip


def stored(results: Results, name: str) -> xr.Dataset:
    """A sweep's result, indexed by category where that is part of a zipped axis."""
    result: xr.Dataset = results[name]
    return result.swap_dims(dataset="category") if "dataset" in result.dims else result


def c2_by_set(results: Results) -> dict[str, xr.Dataset]:
    """Figure 5's C2 results for each set that was run, with a `classifier` dimension."""
    sets = {}
    if "figure5" in results:
        five = stored(results, "figure5")
        sets = {str(name): five.sel(category=name) for name in five.category.to_numpy()}
    if "hard_faces" in results:
        sets["hard_faces"] = results["hard_faces"]
    if "hard_cars" in results:
        cars = results["hard_cars"]
        sets["hard_cars"] = cars.isel(system=cars.features == "c2").swap_dims(system="classifier")
    if not sets:
        stored(results, "figure5")
    return sets


def accuracy_of(result: xr.Dataset) -> Scores:
    return scores_of(result, "equilibrium_accuracy")


def aligned_accuracies(results: Results, *names: str, **settings: Any) -> list[Scores]:
    """The equilibrium accuracies of some sweeps at `settings`, at the points that they share."""
    arms = [accuracy_of(stored(results, name).sel(settings)) for name in names]
    aligned = xr.align(*(arm.dataset for arm in arms), join="inner")
    return [replace(arm, dataset=own) for arm, own in zip(arms, aligned, strict=True)]


def by_category(results: Results, *names: str) -> list[xr.DataArray]:
    """Equilibrium accuracy of each category, averaged over the splits that the sweeps share."""
    arms = xr.align(*(stored(results, name).equilibrium_accuracy for name in names), join="inner")
    return [arm.mean("split") for arm in arms]


def ranking(results: Results) -> xr.DataArray:
    """Table 2's measure, best first.

    The paper names no setting, so this uses gentleBoost with 30 training images.
    """
    (accuracy,) = by_category(results, "figure8")
    chosen = accuracy.sel(classifier="boost", train_images=30).dropna("category")
    return chosen.sortby(chosen, ascending=False)
