"""Features from two versions of a model never meet."""

import sys
from pathlib import Path

import numpy as np
import pytest

import sweep
from sweep.engine.store.objects import Store
from sweep.errors import ModelChangedError, RunError, SpecError, StoreError
from sweep.modelling import checks
from sweep.modelling.checks import has_changed
from sweep.results.sharing import export_results
from sweep.transformers import Features

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 12, 12), np.uint8)
IMAGES = sweep.Images(PIXELS, labels=["a", "b"] * 12)
AS_IS = {"height_px": None}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def torch():
    (torch := pytest.importorskip("torch")).set_num_threads(1)
    return torch


def pipeline(model, **grid):
    params = {"features": model, "classifier": "ridge", **AS_IS}
    body = {"experiment": "categorization", "images": IMAGES, "params": params}
    return {"sweeps": {"it": body | ({"grid": grid} if grid else {})}}


def save_weights(seed):
    np.save("weights.npy", weights := np.random.default_rng(seed).normal(size=(144, 5)))
    return weights


INTERFACES = {
    "evaluate": lambda m: sweep.evaluate("categorization", images=IMAGES, features=m, **AS_IS),
    "features": lambda m: sweep.features(IMAGES, features=m, **AS_IS),
    "fit": lambda m: sweep.fit(IMAGES, features=m, **AS_IS),
    "transformer": lambda m: Features(m, **AS_IS).fit_transform(IMAGES),
}


def unseeded_weights():
    return np.random.default_rng().normal(size=(144, 5))


@sweep.model(load=unseeded_weights)
def untrained(image, weights):
    return image.ravel() @ weights


def dropout(image):
    return image * (np.random.default_rng().random(image.shape) > 0.1)


@sweep.model(batch=8)
def batch_normalised(images):
    return images - np.mean(images, axis=0)


@sweep.model(load=lambda: np.ones(12))
def forgetful(image, gains):
    gains *= 1.1
    return image * gains


prepared_weights = sweep.stage(kind="prepared")(unseeded_weights)


@sweep.stage()
def projected(images, weights=None):
    return np.reshape(images, (-1, 144)) @ (np.load("weights.npy") if weights is None else weights)


class Untrained(sweep.Model):
    def transform(self, context, images, rows, fit):
        return sweep.Table(sweep.Nodes([projected(images.pick(rows), prepared_weights())]), 5)


class Projection(sweep.Model):
    def transform(self, context, images, rows, fit):
        return sweep.Table(sweep.Nodes([projected(images.pick(rows))]), 5)


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (untrained, "each time that it is loaded"),
        (Untrained, "each time that it is loaded"),
        (dropout, "same image twice"),
        (forgetful, "same image twice"),
        (batch_normalised, "alone and in a batch"),
    ],
)
def test_features_must_depend_on_the_image_alone(interface, model, cause):
    with pytest.raises(ModelChangedError, match=cause):
        INTERFACES[interface](model)


def test_unseeded_weights_stop_a_sweep_on_two_workers(client):
    Path("net.py").write_text(
        "import numpy as np, sweep\n"
        "@sweep.model(load=lambda: np.random.default_rng().normal(size=(144, 5)))\n"
        "def net(image, weights):\n"
        "    return image.ravel() @ weights"
    )
    with pytest.raises(RunError, match="Seed its random weights"):
        sweep.run(pipeline("net.py", noise=[0, 5]), "out.zarr", client=client, progress=False)
    assert not list(Path("out.zarr").rglob("model_features/*"))


def opening_a_file(version=0):
    @sweep.model(version=version)
    def project(image, gain: float = 1):
        return gain * image.ravel() @ np.load("weights.npy")

    return project


def test_a_changed_file_stops_any_extension_until_the_version_is_raised(run_here):
    save_weights(0)
    run_here(pipeline(opening_a_file(), gain=[1], noise=[0]), "out.zarr")
    save_weights(1)
    for gains, noises in ([1], [0, 5]), ([0.5, 1], [0]), ([1], [0]):
        with pytest.raises(ModelChangedError, match=r"project no longer gives .* raise `version`"):
            run_here(pipeline(opening_a_file(), gain=gains, noise=noises), "out.zarr")
    raised = pipeline(opening_a_file(version=1), gain=[1], noise=[0, 5])
    found, fresh = run_here(raised, "out.zarr", replace=True)["it"], run_here(raised, "new.zarr")
    np.testing.assert_array_equal(found.prediction, fresh["it"].prediction)


def test_a_worker_with_other_weights_adds_nothing_to_the_stored_features(run_here, monkeypatch):
    save_weights(0)
    run_here(pipeline(opening_a_file(), noise=[0]), "out.zarr")
    blocks = set(Path("out.zarr").rglob("model_features/*"))
    extended = pipeline(opening_a_file(), noise=[0, 5])
    with monkeypatch.context() as patch:
        plan = sweep.plan(extended, "out.zarr")
        patch.setattr(sweep, "plan", lambda *_: plan)
        save_weights(1)
        with pytest.raises(RunError, match="no longer gives the features that the store holds"):
            run_here(extended, "out.zarr")
    assert set(Path("out.zarr").rglob("model_features/*")) == blocks
    save_weights(0)
    assert run_here(extended, "out.zarr")["it"].accuracy.notnull().all()
    assert set(Path("out.zarr").rglob("model_features/*")) > blocks


def test_a_changed_file_stops_the_extension_of_a_subclass(run_here):
    save_weights(0)
    run_here(pipeline(Projection, noise=[0]), "out.zarr")
    run_here(pipeline(Projection, noise=[0, 5]), "out.zarr")
    save_weights(1)
    with pytest.raises(ModelChangedError, match="Projection no longer gives"):
        run_here(pipeline(Projection, noise=[0, 5, 9]), "out.zarr")


class FittedProjection(sweep.Model):
    def fit(self, context, images, training):
        return sweep.Fit((scaled_weights(),))

    def transform(self, context, images, rows, fit):
        return sweep.Table(sweep.Nodes([projected(images.pick(rows), *fit.nodes)]), 5)


@sweep.stage()
def scaled_weights():
    return np.load("weights.npy") / 255


def stored(stage):
    return sorted(Path("out.zarr/_work/blocks").glob(f"{stage}/*"))


@pytest.mark.parametrize("model", [opening_a_file(), Projection, FittedProjection])
def test_a_models_record_lives_as_long_as_its_results(run_here, model):
    first, extended = pipeline(model, noise=[0]), pipeline(model, noise=[0, 5])
    other = {"sweeps": {"other": first["sweeps"]["it"]}}
    save_weights(0)
    before = run_here(first, "out.zarr")["it"].prediction.load()
    for everything in True, False, True:
        sweep.clean("out.zarr", everything=everything)
    assert not sweep.verify("out.zarr")
    save_weights(1)
    for request in first, extended, other:
        with pytest.raises(ModelChangedError, match="no longer gives"):
            run_here(request, "out.zarr")
    save_weights(0)
    after = run_here(extended, "out.zarr")["it"].prediction
    np.testing.assert_array_equal(after.sel(noise=[0]), before)

    sweep.remove("out.zarr", "it")
    sweep.clean("out.zarr")
    assert not stored("*")
    save_weights(1)
    assert run_here(other, "out.zarr")["other"].accuracy.notnull().all()


def test_an_interrupted_clean_leaves_no_block_without_its_models_record(run_here, monkeypatch):
    save_weights(0)
    run_here(pipeline(Projection, noise=[0]), "out.zarr")
    sweep.remove("out.zarr", "it")
    delete, left = Store.delete, []

    def watched(store, path):
        delete(store, path)
        left.append({block.parent.name for block in Path("out.zarr").glob("_work/*ks/*/*")})

    monkeypatch.setattr(Store, "delete", watched)
    sweep.clean("out.zarr")
    assert {"model_behaviour"} in left
    assert all("model_behaviour" in stages for stages in left if stages)


def test_a_model_is_recorded_before_any_of_its_features_are_stored(run_here, monkeypatch):
    save_weights(0)
    write, stages = Store.write, []

    def watched(store, path, *args, **options):
        stages.append(Path(path).parent.name)
        return write(store, path, *args, **options)

    monkeypatch.setattr(Store, "write", watched)
    with pytest.raises(RunError, match="Seed its random weights"):
        run_here(pipeline(Untrained, noise=[0, 5]), "out.zarr")
    run_here(pipeline(Projection, noise=[0, 5]), "out.zarr")
    assert stages.index("model_behaviour") < stages.index("projected")


@pytest.mark.parametrize("fault", ["damaged", "absent"])
def test_a_lost_record_is_not_made_again_from_a_changed_model(run_here, fault):
    save_weights(0)
    run_here(pipeline(opening_a_file(), noise=[0]), "out.zarr")
    (record,) = stored("model_behaviour")
    if fault == "absent":
        record.unlink()
    else:
        record.write_bytes(b"damaged")
        sweep.remove("out.zarr", "it")  # Its blocks stay, and a later run would use them.
    assert [damage.fault for damage in sweep.verify("out.zarr")] == [fault]
    save_weights(1)
    with pytest.raises(ModelChangedError, match=r"damaged or absent.*raise `version`"):
        run_here(pipeline(opening_a_file(), noise=[0, 5]), "out.zarr", replace=True)
    run_here(pipeline(opening_a_file(version=1), noise=[0]), "out.zarr", replace=True)
    sweep.clean("out.zarr")
    assert not sweep.verify("out.zarr")


def test_an_exported_result_is_not_overwritten_by_a_changed_model(run_here):
    save_weights(0)
    request = pipeline(opening_a_file(), noise=[0])
    export_results(run_here(request, "out.zarr"), "copy.zarr", force=False)
    save_weights(1)
    with pytest.raises(StoreError, match="Add --replace"):
        run_here(request, "copy.zarr")


def test_an_upgraded_package_stops_an_extension(run_here, monkeypatch):
    def smoothed(image):
        from scipy import ndimage

        return ndimage.gaussian_filter(image, 1)

    run_here(pipeline(smoothed, noise=[0]), "out.zarr")
    old = sys.modules["scipy.ndimage"].gaussian_filter
    monkeypatch.setattr("scipy.ndimage.gaussian_filter", lambda *args: old(*args, mode="nearest"))
    with pytest.raises(ModelChangedError, match="a package that it uses has changed"):
        run_here(pipeline(smoothed, noise=[0, 5]), "out.zarr")


def test_evaluate_forgets_the_features_of_a_changed_model():
    @sweep.model(load=lambda: np.load("weights.npy"))
    def project(image, weights, gain: float = 1):
        return gain * image.ravel() @ weights

    for seed, gain in (0, 1), (1, 1), (2, 2):
        expected = PIXELS.reshape(24, -1) @ save_weights(seed) * gain
        found = sweep.evaluate("features", images=IMAGES, features=project, gain=gain, **AS_IS)
        np.testing.assert_allclose(found.activation, expected, atol=0.01)


def test_a_large_part_of_a_combination_hides_no_change_in_a_small_part():
    models = {"large": {"features": lambda image: 1e9 * image}}
    models |= {"small": {"features": opening_a_file()}, "both": {"combine": ["large", "small"]}}
    save_weights(0)
    model = sweep.fit(IMAGES, features="both", models=models, **AS_IS)
    transformer = Features("both", models=models, **AS_IS).fit(IMAGES)
    assert sweep.predict(model, IMAGES).predicted.values.tolist() == ["a", "b"] * 12
    save_weights(1)
    for use in transformer.transform, lambda images: sweep.predict(model, images):
        with pytest.raises(ModelChangedError, match="the model small no longer gives"):
            use(IMAGES)


def test_only_rounding_passes_for_no_change():
    rng = np.random.default_rng(0)
    features, other = rng.normal(size=(2, 3, 500)).astype(np.float32)

    def changed(before, after):
        return has_changed({"features": before, "tolerance": 0}, after)

    assert not changed(features, features * (1 + 5e-4 * other))
    assert not changed(np.maximum(features, 0), np.maximum(features + 1e-6 * other, 0))
    assert not changed(0 * features, 0 * features)
    assert changed(features, features * 1.01)
    assert changed(features, features[:, 1:])
    assert changed(features, np.c_[other[:, 0], features[:, 1:]])
    assert changed(features + 2000, other + 2000)
    assert changed(np.c_[features, [1e5] * 3], np.c_[other, [1e5] * 3])
    half = features.astype(np.float16).astype(np.float32)
    assert not changed(half, half * (1 + 0.01 * other))


def test_a_gpus_rounding_is_allowed_whichever_side_has_the_gpu(monkeypatch):
    def project(image):
        return image.ravel() @ np.load("weights.npy")

    weights, fitted = save_weights(0), []
    for uses_gpu in lambda: False, lambda: True:
        monkeypatch.setattr(checks, "_uses_gpu", uses_gpu)
        fitted.append(Features(project, **AS_IS).fit(IMAGES))
    on_cpu, on_gpu = fitted
    np.save("weights.npy", weights * 1.02)
    expected = on_cpu.transform(IMAGES)
    monkeypatch.setattr(checks, "_uses_gpu", lambda: False)
    np.testing.assert_array_equal(on_gpu.transform(IMAGES), expected)
    with pytest.raises(ModelChangedError):
        on_cpu.transform(IMAGES)


def test_a_model_may_state_its_own_rounding():
    def coarse(tolerance):
        return sweep.model(
            lambda images: np.array(images) * (1 + 0.1 * len(images)), batch=8, tolerance=tolerance
        )

    with pytest.raises(ModelChangedError, match=r"difference is 0\.\d+\. .*tolerance"):
        INTERFACES["features"](coarse(0))
    assert INTERFACES["features"](coarse(0.2)).activation.shape == (24, 144)


def network_model(torch, *, batch=8, training=(), dtype="float32"):
    def load():
        nn = torch.nn
        torch.manual_seed(0)
        layers = [nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3)]
        net = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.1), nn.Linear(1024, 64)).eval()
        for layer in net:
            layer.train(type(layer).__name__ in training)
        return net.to(getattr(torch, dtype))

    @sweep.model(batch=batch, load=load)
    def net(images, loaded):
        return loaded(torch.from_numpy(np.stack(images) / 255)[:, None].to(getattr(torch, dtype)))

    return net


@pytest.mark.parametrize(
    ("batch", "layer", "cause"),
    [
        (1, "BatchNorm2d", "runs BatchNorm2d in training mode"),
        (8, "BatchNorm2d", "runs BatchNorm2d in training mode"),
        (8, "Dropout", r"same image twice.*\.eval\(\)"),
    ],
)
def test_a_network_in_training_mode_is_refused(torch, batch, layer, cause):
    with pytest.raises((SpecError, ModelChangedError), match=cause):
        INTERFACES["evaluate"](network_model(torch, batch=batch, training=[layer]))


def test_honest_networks_are_accepted_in_single_and_half_precision(torch):
    single, half = (
        INTERFACES["features"](network_model(torch, dtype=dtype)).activation
        for dtype in ("float32", "bfloat16")
    )
    assert 0 < abs(half - single).max() < 0.03 * abs(single).max()
    model = INTERFACES["fit"](network_model(torch, training=["Conv2d"]))
    assert sweep.predict(model, IMAGES).predicted.values.tolist() == ["a", "b"] * 12
