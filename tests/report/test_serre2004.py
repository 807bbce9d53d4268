import re

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_curve

import sweep
from sweep import bundled
from sweep.engine.spec.documents import read_yaml
from sweep.images import decode, open_images
from sweep.report.exhibits import Gap
from sweep.report.experiments.detection import RATES, mean_roc
from sweep.report.figures import house_style
from sweep.report.papers import serre2004
from sweep.results.groups import as_groups

SMALL = {"height_px": None, "rounds": 5}
SETS = ["leaves", "cars_rear", "faces", "airplanes", "motorbikes", "background", "road_background"]


@pytest.fixture(scope="module")
def store(run_here, tmp_path_factory):
    """The pipeline on other, smaller images, with fewer repeats."""
    folder = tmp_path_factory.mktemp("serre")
    views = [decode(entry) for entry in open_images("demo", base=folder, data={}).entries]
    noise = np.random.default_rng(0)

    def save(name, label, region, count):
        (folder / name / label).mkdir(parents=True)
        for i in range(count):
            pixels = noise.normal(views[10 * region + i % 10][20:68, 12:60], 30).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / label / f"{i}.png")

    for region, label in enumerate(SETS):
        save("five", label, region, 8)
    for region, label in enumerate(["Faces", "chair", "ewer", "BACKGROUND_Google"], 8):
        save("many", label, region, 56 if region == 11 else 44)

    pipeline = read_yaml(bundled.pipelines()["serre2004"])
    fewer = {"split": [0, 1], "subset": [0, 1], "feature_count": [5, 100, 200]}
    for name, spec in pipeline["sweeps"].items():
        spec["grid"] = {key: fewer.get(key, axis) for key, axis in spec.get("grid", {}).items()}
        spec["params"] = spec.get("params", {}) | SMALL
        if "category" in spec["grid"]:
            spec["grid"]["category"] = ["Faces", "chair", "ewer"]
        if "features" in spec["params"] | spec["grid"]:
            spec["params"]["references"] = 100
            continue
        spec["params"]["patch_sizes"] = [2, 4]
        if "patches_per_image" not in spec["params"] or name == "figure10_universal":
            spec["params"]["patches"] = 200
    pipeline["sweeps"]["tuning"]["params"] = {"sizes_px": [7, 9], "pool_px": [8]}
    del pipeline["sweeps"]["figure10_classes"]["params"]["rounds"]
    data = {"caltech-5": folder / "five", "caltech-101": folder / "many"}
    run_here(pipeline, folder / "out.zarr", data=data)
    return folder / "out.zarr"


@pytest.fixture(scope="module")
def results(store):
    return {
        name: as_groups(result.load()).get("", result) for name, result in sweep.open(store).items()
    }


def test_every_figure_is_made_and_what_cannot_run_says_why(store, results, tmp_path):
    with house_style():
        assert not [each for each in serre2004.exhibits(results) if isinstance(each, Gap)]
    page = sweep.write_report(store, tmp_path / "report").read_text()
    assert "--data mit-cars=PATH" in page
    assert "lack the axes" not in page.partition("Table 2")[0]
    claims = re.findall(r'<b class="verdict (?:holds|does-not-hold)">.*?</li>', page, re.DOTALL)
    assert len(claims) > 10
    assert all(re.search(r'href="#(figure|table)-r\d+"', claim) for claim in claims)
    drawn = {path.stem for path in tmp_path.glob("report/*.svg")}
    assert drawn >= {"figure3_picks", "figure5_roc", "figure10_classes_confusion", "tuning-s1_1"}


def test_a_verdict_follows_the_stored_values(results):
    def claim(results, words):
        (found,) = (each for each in serre2004.claims(results) if words in each.claim)
        return found

    c2 = results["figure8"].sel(classifier="svm", train_images=1, drop=True)
    boost = results["figure8"].sel(classifier="boost", train_images=1, drop=True)
    test = sweep.compare(c2, against=boost, variable="equilibrium_accuracy", over="category")
    assert f"p = {test.p.item():.2g}" in claim(results, "svm beats boost").ours

    for accuracy, verdict in (0.34, "does not hold"), (0.36, "holds"):
        classes = results["figure10_classes"].drop_vars("correct").copy(deep=True)
        classes.accuracy[...] = accuracy
        assert claim({"figure10_classes": classes}, "102 classes from 15").verdict == verdict
    assert claim({}, "102 classes from 15").verdict == "not run"


def test_an_roc_curve_is_drawn_from_the_stored_scores(results):
    point = results["figure7"].sel(category="chair", classifier="svm", train_images=1, split=0)
    rates, hits = RATES, mean_roc(point)
    tested = point.dropna("test", subset=["score"])
    false_alarms, expected, _ = roc_curve(tested.is_target, tested.score)
    between = ~np.isclose(rates[:, None], false_alarms).any(axis=1)
    np.testing.assert_allclose(hits[between], np.interp(rates, false_alarms, expected)[between])
