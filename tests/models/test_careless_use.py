"""Mistakes that are easy to make with one's own models, experiments and arrays."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA

import sweep
from sweep.errors import DataError, SpecError
from sweep.transformers import Features

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 12, 12), np.uint8)
LABELS = ["a", "b"] * 12
IMAGES = sweep.Images(PIXELS, labels=LABELS)
AS_IS = {"height_px": None}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pipeline(experiment="categorization", models=None, params=(), **sections):
    body = {"experiment": experiment, "images": IMAGES, "params": AS_IS | dict(params)}
    return {"models": models, "sweeps": {"it": body | sections}}


def test_a_model_that_changes_its_fit_changes_no_other_image():
    @sweep.model(fit=lambda images, labels: {"mean": np.mean(images, axis=0)})
    def centred(image, learned):
        learned["mean"] -= image
        return learned["mean"]

    found = Features(centred, **AS_IS).fit_transform(PIXELS)
    assert np.allclose(found, (PIXELS.mean(axis=0) - PIXELS).reshape(24, -1), atol=1e-3)


def test_threads_do_not_swap_the_outputs_of_a_networks_hook():
    @sweep.model(load=lambda: {})
    def hooked(image, outputs):
        outputs["layer"] = image[0]
        time.sleep(0.001)
        return outputs["layer"]

    many = np.random.default_rng(1).integers(0, 256, (192, 6, 6))
    found = sweep.features(many, features=hooked, threads=2, **AS_IS)
    assert (found.activation == many[:, 0]).all()


def test_outputs_that_would_be_misread_are_refused():
    with pytest.raises(DataError, match="finite real numbers"):
        sweep.features(PIXELS, features=lambda image: np.ma.masked_less(image, 99), **AS_IS)

    @sweep.model(fit=lambda images, labels: PCA(2).fit([image[0] for image in images]))
    def reduced(image, pca):
        return pca.transform(image[:1])

    with pytest.raises(SpecError, match="gave a PCA, which cannot be stored"):
        sweep.evaluate("categorization", images=IMAGES, features=reduced, **AS_IS)


def test_folders_are_keyed_by_content_and_told_apart_in_the_provenance():
    def gain(image, first="./w", second="old/w"):
        return [np.load(Path(folder, "gain.npy")) for folder in (first, second)]

    Path("old/w").mkdir(parents=True)
    Path("w").mkdir()
    np.save("old/w/gain.npy", 7)
    for value in 1, 2:
        np.save("w/gain.npy", value)
        found = sweep.features(PIXELS, features=gain, **AS_IS)
        assert found.activation.values[0].tolist() == [value, 7]
    assert found.inputs["./w"] != found.inputs["old/w"]


def test_a_result_notes_all_that_a_users_experiment_read():
    total = sweep.stage()(lambda values, file: {"total": values.shape[1] + np.load(file)})

    @sweep.experiment(sweep.ModelParameters)
    def mine(p, context):
        features = sweep.load_features(p, context, sweep.load_images(p, context))
        return total(features.matrix, sweep.data_file("extra.npy", context))

    np.save("extra.npy", 100)
    np.save("rows.npy", np.ones((24, 3)))
    found = sweep.evaluate(mine, images=PIXELS, features="rows.npy", **AS_IS)
    assert found.total == 103
    assert len(found.inputs) == 3
    assert {"rows.npy", "extra.npy"} < found.inputs.keys()
    # With no training images, C2 takes the default dictionary.
    assert sweep.evaluate(mine, images=PIXELS[:2], height_px=40, patches=8).total == 108


def test_parameters_made_by_hand_give_their_model():
    p, context = sweep.ModelParameters(images=IMAGES, features="width"), sweep.Context()
    assert sweep.load_features(p, context, sweep.load_images(p, context)).columns == 1


class Settings(sweep.SplitParameters):
    level: float = 0


@sweep.experiment(Settings, {"score": sweep.Variable("score")})
def own_split(p, context):
    score = sweep.stage()(lambda images, level: {"score": np.mean(images) - level})
    return score(sweep.load_images(p, context).stack(range(12, 24)), p.level)


@sweep.experiment(Settings)
def no_stage(p, context):
    return {"score": p.level}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pipeline(own_split, grid={"level": [0, 1]}, select={"over": "level"}), "on its test data"),
        (pipeline(grid={"noise": [0, 9]}, select={"over": "noise"}), "Leave it out of `over`"),
        (pipeline(no_stage), "no_stage returned a dict"),
        (pipeline(models={"m": {"features": ["c1"]}}, params={"features": "m"}), "not a model"),
        (
            pipeline(
                models={"m": {"combine": [{"features": "c1"}, "c2"]}}, params={"features": "m"}
            ),
            "not a model",
        ),
        (pipeline(images=None, grid={"images": [PIXELS, PIXELS[:9]]}), "sweep.Images"),
    ],
)
def test_a_mistaken_pipeline_is_refused(given, message):
    with pytest.raises(SpecError, match=message):
        sweep.plan(given, "out.zarr")


def test_a_setting_for_a_mistyped_model_is_refused():
    given = pipeline(models={"fine": {"features": "grey"}}, params={"features": "fine"})
    with pytest.raises(SpecError, match="Did you mean 'fine'"):
        sweep.plan(given, "out.zarr", overrides={"models.fin.template_px": [4, 4]})


@pytest.mark.parametrize(
    ("bright", "dark"),
    [(PIXELS * np.uint16(257), PIXELS.astype(np.uint16)), (PIXELS * 1.0, PIXELS / 300)],
)
def test_dark_arrays_are_not_brightened_after_a_fit_to_bright_ones(bright, dark):
    transformer = Features(lambda image: image[0], **AS_IS).fit(bright)
    model = sweep.fit(sweep.Images(bright, labels=LABELS), features="grey", **AS_IS)
    for use in transformer.transform, lambda images: sweep.predict(model, images):
        with pytest.raises(DataError, match="white was"):
            use(dark)
    white = 65535 if dark.dtype == np.uint16 else 255
    assert transformer.transform(sweep.Images(dark, white=white)).max() <= 1
    assert not transformer.transform(0 * dark).any()


def test_a_transformer_takes_named_models_but_no_file_of_rows():
    models = {"small": {"features": "grey", "template_px": [2, 2]}}
    models["both"] = {"combine": ["small", "width"]}
    both = clone(Features("both", models=models, **AS_IS))
    assert both.fit_transform(PIXELS).shape == (24, 5)
    assert both.get_feature_names_out()[-1] == "width_0"
    both.set_params(**{"small.template_px": [3, 3]})
    assert clone(both).fit_transform(PIXELS).shape == (24, 10)

    np.save("rows.npy", np.ones((24, 3)))
    with pytest.raises(SpecError, match="cannot describe new images"):
        Features("rows.npy").fit(PIXELS)


def test_fit_takes_a_searchs_choice_as_it_was_typed(run_here):
    Path("rows.py").write_text(
        "import sweep\n@sweep.model\ndef rows(image, count=1):\n    return image[:count]"
    )
    models = {"small": {"features": "grey"}, "mine": {"features": "rows.py"}}
    search = {"n": 4, "method": "tpe", "count": {"integers": [1, 9]}}
    sections = {
        "zip": {"rule": {"classifier": ["svm", "ridge"], "cost": [0.5, 1]}},
        "sample": {"trial": search},
        "grid": {"features": ["mine", "small"]},
        "select": {"over": ["trial", "rule"], "folds": 2},
    }
    result = run_here(pipeline(models=models, **sections), "out.zarr")["it"].sel(features="mine")
    model = sweep.fit(IMAGES, source=("out.zarr", "it"), where=["features=mine"], trust=True)
    assert model.features[0].shape == (24, 12 * result.selected_count.item())
    assert model.params["classifier"] == result.selected_classifier.item()

    # The other model is built in, so its file runs no code, whatever else the sweep compared.
    sweep.fit(IMAGES, source=("out.zarr", "it"), where=["features=small"]).save("small.model")
    assert sweep.predict("small.model", iter(PIXELS)).sizes["image"] == 24


def test_an_accuracys_interval_lies_within_0_and_1(run_here, command):
    given = pipeline(params={"features": "grey", "test_images": 2}, grid={"split": [0, 1, 2]})
    assert run_here(given, "out.zarr")["it"].accuracy.std() > 0.1
    command("export", "out.zarr", "it", "--mean", "split", "--out", "means.csv")
    means = pd.read_csv("means.csv")
    assert 0 <= means.accuracy_low.item() < means.accuracy_high.item() <= 1
