from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.errors import DataError, SpecError
from sweep.prediction import Classifier

PIXELS = np.random.default_rng(0).integers(0, 200, (36, 24, 24), np.uint8)
LABELS = np.array([*"abc"])[np.arange(36) % 3]
SPLITS = np.repeat(["train", "test"], 18)
IMAGES = sweep.Images(PIXELS, labels=LABELS, splits=SPLITS)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "params",
    [
        {"features": "both", "classifier": "ridge", "kernel_gamma": 0.2},
        {"features": "sift", "references": 5, "classifier": "nearest", "height_px": 60},
        {"features": "bank", "sigma": 1, "cost": 0.01},
    ],
)
def test_a_saved_model_predicts_what_the_experiment_does(params):
    models = {"small": {"features": "c2", "patches": 6, "patch_sizes": [2]}}
    models["both"] = {"combine": ["small", "grey"]}
    params = {"height_px": None, **params}
    tested = sweep.evaluate("categorization", images=IMAGES, models=models, **params)
    sweep.fit(IMAGES, models=models, **params).save("a.model")
    expected = tested.predicted_class.values[tested.prediction]
    assert sweep.predict("a.model", PIXELS[18:]).predicted.values.tolist() == expected.tolist()


def test_fit_takes_a_sweeps_choice_and_never_its_best_test_score(run_here):
    body = {"experiment": "categorization", "images": IMAGES, "params": {"features": "small"}}
    body["grid"] = {"small.template_px": [[2, 2], [3, 3], [4, 4]], "height_px": [None, 12]}
    spec = {"models": {"small": {"features": "grey"}}}
    spec["sweeps"] = {"plain": body, "chosen": {**body, "select": {"over": "small.template_px"}}}
    chosen = run_here(spec, "s.zarr")["chosen"].sel(height_px="12")
    with pytest.raises(SpecError, match=r"several values of small\.template_px"):
        sweep.fit(IMAGES, source=("s.zarr", "plain"), where=["height_px=12"])
    model = sweep.fit(IMAGES, source=("s.zarr", "chosen"), where=["height_px=12"])
    assert str(model.models["small"]["template_px"]) == chosen["selected_small.template_px"]
    assert model.params["height_px"] == 12


def test_fit_takes_a_sweeps_classes_and_images_per_class(run_here):
    params = {"features": "grey", "height_px": None, "classes": ["c", "a"]}
    body = {"experiment": "categorization", "images": IMAGES, "params": params}
    run_here({"sweeps": {"it": body | {"grid": {"images_per_class": [2, 4]}}}}, "s.zarr")
    with pytest.raises(SpecError, match="several values of images_per_class"):
        sweep.fit(IMAGES, source=("s.zarr", "it"))
    model = sweep.fit(IMAGES, source=("s.zarr", "it"), where=["images_per_class=4"])
    assert model.labels == ["a", "c"] * 4
    assert sweep.predict(model, IMAGES).sizes == {"image": 36, "class": 2}


@pytest.mark.parametrize("train_count", [18, 23])
@pytest.mark.parametrize("classifier", ["svm", "ridge"])
def test_the_highest_score_is_the_sweeps_label_even_in_a_tie(classifier, train_count):
    # With noise in six classes, the SVM's votes often tie. The classes are not in sorted order.
    pixels = np.random.default_rng(0).integers(0, 256, (120, 5, 5), np.uint8)
    splits = np.where(np.arange(120) < train_count, "train", "test")
    images = sweep.Images(pixels, labels=[*"fcaebd"] * 20, splits=splits)
    given = {"features": "grey", "template_px": [4, 4], "height_px": None, "classifier": classifier}
    tested = sweep.evaluate("categorization", images=images, **given)
    found = sweep.predict(sweep.fit(images, **given), pixels[tested.test_image])
    assert (found.predicted == tested.predicted_class.values[tested.prediction]).all()
    assert (found.score.idxmax("class") == found.predicted).all()


def test_a_model_saved_in_format_1_predicts_what_it_did():
    folder = Path(__file__).with_name("saved_models")
    expected = pd.read_csv(folder / "format_1.csv")
    entries = sweep.images.open_images("demo").entries[:40]
    found = sweep.predict(folder / "format_1.model", [sweep.images.decode(e) for e in entries])
    assert found.predicted.values.tolist() == expected.predicted.tolist()
    np.testing.assert_allclose(found.score, expected[found["class"].values], atol=1e-3)

    changed = Classifier.load(folder / "format_1.model")
    changed.models["edges"]["wavelengths_px"] = [5]
    with pytest.raises(DataError, match="the model edges no longer gives"):
        sweep.predict(changed, PIXELS)


def test_a_users_code_runs_only_if_trusted_and_unchanged():
    source = "import sweep\nopen('ran', 'w').close()\nf = sweep.model(lambda image: image[{}])"
    Path("mine.py").write_text(source.format(0))
    sweep.fit(IMAGES, features="mine.py").save("a.model")
    Path("ran").unlink()
    with pytest.raises(SpecError, match=r"would run mine\.py"):
        sweep.predict("a.model", PIXELS)
    assert not Path("ran").exists()
    assert (sweep.predict("a.model", PIXELS[:18], trust=True).predicted == LABELS[:18]).all()
    Path("mine.py").write_text(source.format(9))
    with pytest.raises(DataError, match="no longer gives the features"):
        sweep.predict("a.model", PIXELS, trust=True)
    Path("a.model").write_bytes(Path("a.model").read_bytes()[:-9])
    with pytest.raises(DataError, match="is damaged"):
        sweep.predict("a.model", PIXELS)


@pytest.mark.parametrize("classifier", ["svm", "ridge", "nearest"])
def test_evidence_lies_where_the_classes_differ(classifier):
    marked = PIXELS // 8
    marked[::2, 3:9, 15:21] = 255
    images = sweep.Images(marked[:30], labels=["spot", "plain"] * 15)
    given = {"features": "grey", "template_px": [4, 4], "height_px": None}
    found = sweep.predict(
        sweep.fit(images, **given, classifier=classifier), marked[30:31], evidence=True
    )
    assert found.predicted == "spot"
    row, column = divmod(found.evidence.values.argmax(), 8)
    assert row <= 3
    assert column >= 4
