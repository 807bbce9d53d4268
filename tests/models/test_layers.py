"""Several named layers from one pass of a model, and named columns."""

from collections import Counter
from typing import Literal

import h5py
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sweep
from sweep.cli import sweep as commands
from sweep.errors import DataError, ModelChangedError, SpecError
from sweep.transformers import Features

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 12, 12), np.uint8)
IMAGES = sweep.Images(PIXELS, labels=["a", "b"] * 12)
AS_IS = {"height_px": None}
LAYERS = {"corner": PIXELS[:, :2, :2], "top": PIXELS[:, 0], "means": PIXELS.mean(axis=2)}
SMALL_HMAX = {"sizes_px": [3, 5], "pool_px": [4]}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pipeline(params, grid, models=None, experiment="categorization"):
    body = {"experiment": experiment, "images": IMAGES, "params": AS_IS | params, "grid": grid}
    return {"models": models, "sweeps": {"it": body}}


def planned(*args):
    (found,) = sweep.plan(pipeline(*args), "out.zarr").sweeps
    return {axis.name: axis.values[axis.name] for axis in found.axes}


def activation(model, **params):
    return sweep.features(IMAGES, features=model, **AS_IS, **params).activation.values


def three(image):
    return {"corner": image[:2, :2], "top": image[0], "means": image.mean(axis=1)}


@sweep.model(batch=5)
def batched(images):
    images = np.array(images)
    return {"corner": images[:, :2, :2], "top": images[:, 0], "means": images.mean(axis=2)}


@sweep.model(fit=lambda images, labels: np.mean(images, axis=0))
def fitted(image, mean):
    return {"plain": image[0], "centred": (image - mean)[0]}


@sweep.stage()
def both_ends(images):
    gain = np.load("gain.npy")
    return {"top": np.array(images)[:, 0], "bottom": np.array(images)[:, -1] * gain}


@sweep.stage(kind="inline")
def one_end(ends, layer):
    return ends[layer]


class Ends(sweep.Model):
    layer: Literal["top", "bottom"] = "top"

    def transform(self, context, images, rows, fit):
        return sweep.Table(sweep.Nodes([one_end(both_ends(images.pick(rows)), self.layer)]), 12)


@pytest.mark.parametrize("model", [three, batched])
def test_a_layer_is_the_entry_of_the_dict_and_by_default_the_last(model):
    every = sweep.features(IMAGES, features=model, layers="all", dissimilarities="top", **AS_IS)
    for layer, values in LAYERS.items():
        np.testing.assert_allclose(activation(model, layer=layer), values.reshape(24, -1), 1e-6)
        np.testing.assert_allclose(every[f"activation_{layer}"], values.reshape(24, -1), 1e-6)
    np.testing.assert_allclose(activation(model), LAYERS["means"], 1e-6)
    np.testing.assert_allclose(every.top_dissimilarity, 1 - np.corrcoef(LAYERS["top"]), atol=1e-6)


def test_a_sweep_over_layers_runs_the_model_once_for_each_image(run_here, tmp_path):
    log = tmp_path / "calls.txt"

    def counted(image):
        with log.open("a") as file:
            file.write(f"{image.tobytes().hex()}\n")
        return {"corner": image[:2, :2], "top": image[0], "means": image.mean(axis=1)}

    def calls(store, layers):
        log.write_text("")
        spec = pipeline({"features": counted}, {"layer": layers, "split": [0, 1]})
        result = run_here(spec, store)["it"]
        return result, Counter(log.read_text().split())

    result, for_all = calls("all.zarr", "all")
    assert result.layer.values.tolist() == [*LAYERS]
    # The first three images are also the examples by which the model is checked.
    assert [for_all[p.astype(np.float32).tobytes().hex()] for p in PIXELS[3:]] == [1] * 21
    np.save("top.npy", LAYERS["top"])
    alone = sweep.evaluate("categorization", images=IMAGES, features="top.npy", **AS_IS)
    assert (result.confusion.sel(layer="top", split=0) == alone.confusion).all()
    # The store holds every layer, so a longer axis runs the model only on the examples.
    calls("one.zarr", ["top"])
    assert len(calls("one.zarr", "all")[1]) == 3


def test_a_result_keeps_layers_of_different_lengths(run_here):
    spec = pipeline({"features": batched, "layers": "all"}, {}, experiment="features")
    grid = pipeline({"features": batched}, {"layer": "all"}, experiment="features")
    spec["sweeps"]["axis"] = grid["sweeps"]["it"]
    results = run_here(spec, "out.zarr")
    np.testing.assert_array_equal(results["it"].activation_top, LAYERS["top"])
    assert results["it"].activation_corner.dims == ("image", "feature_corner")
    np.testing.assert_array_equal(results["axis"]["top"].activation, LAYERS["top"])


def test_all_lists_the_layers_of_every_kind_of_model():
    np.save("gain.npy", 1)
    assert planned({"features": fitted}, {"layer": "all"}) == {"layer": ["plain", "centred"]}
    assert planned({"features": Ends}, {"layer": "all"}) == {"layer": ["top", "bottom"]}
    hmax = SMALL_HMAX | {"patches": 2, "patch_sizes": [2], "patch_bands": [0]}
    assert planned(hmax, {"layer": "all"}) == {"layer": ["s1", "c1", "c2"]}
    grid = {"features": ["grey", "net"], "net.layer": "all"}
    assert planned({}, grid, {"net": {"features": three}})["net.layer"] == [*LAYERS]
    with pytest.raises(SpecError, match=r"grid\.layer: the models have different layers"):
        planned({}, {"features": [three, fitted], "layer": "all"})
    with pytest.raises(SpecError, match="`all` does not apply"):
        planned({"features": "grey"}, {"layer": "all"})


def test_hmax_layers_as_features_are_its_maps():
    maps = sweep.features(IMAGES, layers=["s1", "c1"], **SMALL_HMAX, **AS_IS)
    for model in "c1", "c2":
        for layer in "s1", "c1":
            expected = maps[layer].values.reshape(24, -1)
            np.testing.assert_array_equal(activation(model, layer=layer, **SMALL_HMAX), expected)


def test_a_dictionary_is_kept_without_c2():
    given = SMALL_HMAX | AS_IS | {"patches": 2, "patch_sizes": [2], "patch_bands": [0]}
    found = sweep.evaluate("features", images=IMAGES, layers="c1", keep_dictionary=True, **given)
    assert "c2" not in found
    assert [group.shape for group in sweep.patches(found)] == [(2, 4, 2, 2)]


def small_layer_reads_a_file(image):
    return {"small": image[0, :2] * 1e-6 * np.load("gain.npy"), "large": np.tile(image, 50)}


@pytest.mark.parametrize(("model", "used"), [(small_layer_reads_a_file, "large"), (Ends, "top")])
def test_a_change_in_a_layer_that_was_stored_but_not_used_is_found(run_here, model, used):
    np.save("gain.npy", 1)
    run_here(pipeline({"features": model}, {"layer": [used]}), "out.zarr")
    np.save("gain.npy", 1.1)
    with pytest.raises(ModelChangedError, match="no longer gives"):
        planned({"features": model}, {"layer": "all"})


def test_chance_in_any_layer_is_refused():
    def noisy(image):
        return {"dropout": np.random.default_rng().random(9) * 1e-6, "plain": image}

    with pytest.raises(ModelChangedError, match="same image twice"):
        activation(noisy)


def test_a_saved_model_keeps_its_layer():
    saved = sweep.fit(IMAGES, features=fitted, layer="plain", classifier="nearest", **AS_IS)
    np.testing.assert_array_equal(saved.features[0], LAYERS["top"])
    assert sweep.predict(saved, PIXELS).predicted.values.tolist() == ["a", "b"] * 12


@sweep.model(columns=lambda count: [f"row{row}" for row in range(count)])
def row_means(image, count=2):
    return image[:count].mean(axis=1)


def test_column_names_reach_results_and_exports():
    found = sweep.features(IMAGES, features=row_means, count=3, **AS_IS)
    np.testing.assert_allclose(found.activation.sel(feature="row2"), LAYERS["means"][:, 2], 1e-6)
    sweep.write_features(found, "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").activation_row1, LAYERS["means"][:, 1], 1e-6)
    names = Features(row_means, **AS_IS).fit(IMAGES).get_feature_names_out()
    assert names.tolist() == ["row_means_row0", "row_means_row1"]
    model = sweep.model(lambda image: three(image), columns={"corner": ["nw", "ne", "sw", "se"]})
    found = sweep.features(IMAGES, features=model, layers="all", **AS_IS)
    np.testing.assert_array_equal(found.activation_corner.sel(feature_corner="sw"), PIXELS[:, 1, 0])


def test_rdms_say_which_layer_of_the_axis_they_are(run_here):
    params = {"features": three, "dissimilarities": "activation", "layers": []}
    spec = pipeline(params, {"layer": "all"}, experiment="features")
    run_here(spec, "out.zarr")
    CliRunner().invoke(commands, ["export", "out.zarr", "it", "--out", "rdms.h5"])
    with h5py.File("rdms.h5") as file:
        assert [*file["rdm_descriptors"].attrs["model_layer"]] == [*LAYERS]
        assert {*file["rdm_descriptors"].attrs["layer"]} == {"activation"}


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (three, {"layer": "tip"}, "has no layer 'tip'. Did you mean 'top'"),
        (row_means, {"layer": "top"}, "Return a dict of layers, or remove `layer`"),
        (lambda image: {"mean": image.mean(), "sd": image.std()}, {}, "name them with"),
        (lambda image: {"a/b": image}, {}, "cannot be named 'a/b'"),
        (lambda image: {str(image[0, 0]): image}, {}, "gives other layers for"),
        (lambda image: {"a": image * np.nan, "b": image}, {}, "in the layer a"),
        (lambda image, layer="top": three(image), {}, "takes `layer` for itself"),
        (sweep.model(lambda image: image[0], columns=["a", "b"]), {}, "12 features, and its"),
        (sweep.model(lambda image: image[0, :2], columns=["a", "a"]), {}, "the same name"),
        (sweep.model(batch=4)(lambda images: {"a": images[0]}), {}, "12 rows for 1 images"),
    ],
)
def test_mistakes_are_explained(model, params, message):
    with pytest.raises((SpecError, DataError), match=message):
        activation(model, **params)


def test_a_function_may_still_take_layer_as_its_own_argument():
    found = activation(lambda image, layer=0: image[layer], layer=3)
    np.testing.assert_array_equal(found, PIXELS[:, 3])


def test_an_experiment_may_have_its_own_parameter_named_layer():
    class Settings(sweep.ModelParameters):
        layer: int = 0

    @sweep.experiment(Settings)
    def column(p, context):
        features = sweep.load_features(p, context, sweep.load_images(p, context))
        return sweep.stage()(lambda x, i: {"value": x[0, i]})(features.matrix, p.layer)

    def value(model, **params):
        return sweep.evaluate(column, images=IMAGES, features=model, **AS_IS, **params).value

    assert value(lambda image: image[0], layer=3) == PIXELS[0, 0, 3]
    c1 = sweep.features(IMAGES, features="c1", layers="activation", **AS_IS, **SMALL_HMAX)
    assert value("c1", layer=3, **SMALL_HMAX) == c1.activation[0, 3]
    with pytest.raises(SpecError, match="takes `layer` for itself"):
        value(lambda image: {"top": image[0], "left": image[:, 0]}, layer=1)
    with pytest.raises(SpecError, match=r"both the experiment and .* have this parameter"):
        value(lambda image, layer=0: image[layer], layer=1)
