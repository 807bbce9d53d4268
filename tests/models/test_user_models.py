"""Users' own models: functions, files, precomputed rows, names and combinations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from scipy.io import savemat
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sweep
from sweep.datasets.image_sets import images_at
from sweep.datasets.rows import read_image_rows
from sweep.errors import DataError, SpecError

NAMES = [f"{kind}/{view}.png" for kind in ("cat", "dog") for view in range(1, 13)]
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 12, 12, 3), np.uint8)
ROWS = np.random.default_rng(1).normal(size=(24, 3)).round(3)
LABELS = np.array([name[:3] for name in NAMES])


@pytest.fixture(autouse=True)
def pets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"pets/{name}")


def point(experiment="detection", **params):
    own = {"category": "cat"} if experiment == "detection" else {}
    return sweep.evaluate(experiment, **{"images": "pets", "height_px": None, **own, **params})


def pipeline(models=None, params=(), **sections):
    params = {"height_px": None, "category": "cat", **dict(params)}
    body = {"experiment": "detection", "images": "pets", "params": params, **sections}
    return {"models": models, "sweeps": {"it": body}}


def svm_scores(result, features):
    train, test = result.train_image.values, result.test_image.values
    model = make_pipeline(StandardScaler(), SVC(kernel="linear", tol=1e-6))
    return model.fit(features[train], LABELS[train] == "cat").decision_function(features[test])


@sweep.model(colour=True)
def corner(image, side=2):
    image *= 2  # A careless model changes its argument.
    return image[:side, :side]


def test_a_function_gets_colour_images_and_its_parameters():
    for side in 1, 3:
        result = point(features=corner, side=side)
        expected = svm_scores(result, PIXELS[:, :side, :side].reshape(24, -1).astype(float))
        np.testing.assert_allclose(result.score, expected, atol=5e-3)


FILE = """
import os
from pathlib import Path
import numpy as np
import sweep

def load(weights="weights.npy", log=""):
    Path(log.replace("|", "/"), f"{os.getpid()}-{os.urandom(4).hex()}").touch()
    return np.load(weights)

@sweep.model(batch=5, load=load)
def project(images, weights, gain: float = 1):
    return np.tanh(gain * np.array(images).reshape(len(images), -1) @ weights / 5000)
"""


def test_a_file_loads_once_a_worker_and_its_weights_are_in_the_key(client, tmp_path):
    Path("net.py").write_text(FILE)
    Path("log").mkdir()
    np.save("weights.npy", np.random.default_rng(0).normal(size=(144, 4)))
    params = {"features": "net.py", "log": str(tmp_path / "log").replace("/", "|")}
    spec = pipeline(params=params, grid={"gain": [1, 2, 3], "split": [0, 1]})
    plan = sweep.plan(spec, "out.zarr")
    for note in Path("log").iterdir():
        note.unlink()
    result = sweep.run(plan, client=client, progress=False)["it"]
    processes = [note.name.partition("-")[0] for note in Path("log").iterdir()]
    # One worker loads it a second time, to check that loading always gives the same model.
    assert len(processes) == len(set(processes)) + 1
    assert (result.score.sel(gain=1) != result.score.sel(gain=3)).any()
    assert sweep.plan(spec, "out.zarr").pending == 0
    np.save("weights.npy", np.ones((144, 4)))
    assert sweep.plan(spec, "out.zarr").conflicts()


def learn(images, labels):
    return {
        "mean": np.mean([i for i, name in zip(images, labels, strict=True) if name == "cat"], 0)
    }


@sweep.model(fit=learn)
def likeness(image, learned):
    return np.abs(image - learned["mean"]).mean()


def test_a_fitted_model_sees_only_training_images():
    before = point(features=likeness)
    for name in before.image.values[before.test_image.values[1:]]:
        Image.fromarray(255 - np.asarray(Image.open(f"pets/{name}"))).save(f"pets/{name}")
    after = point(features=likeness)
    assert after.score[0] == before.score[0]
    assert (after.score[1:] != before.score[1:]).all()


def test_a_models_faults_are_named():
    Image.fromarray(PIXELS[0, :, :7]).save("pets/cat/13.png")
    with pytest.raises(sweep.SweepError, match="Set `width_px`"):
        point(features=lambda image: image)
    assert point(features=lambda image: image, width_px=5).features_used == 60
    with pytest.raises(sweep.SweepError, match=r"finite.*cat/1\.png"):
        point(features=lambda image: [np.nan])
    with pytest.raises(SpecError, match=r"both the experiment and .* have this parameter"):
        point(features=lambda image, scale=1: image.mean(), scale=2)
    Path("two.py").write_text(
        "import sweep\na = sweep.model(lambda i: 0)\nb = sweep.model(lambda i: i.mean())"
    )
    with pytest.raises(SpecError, match=r"two\.py:NAME"):
        point(features="two.py")
    assert point(features="two.py:b").features_used == 1


def shuffled_frame(names):
    order = np.random.default_rng(0).permutation(24)
    frame = pd.DataFrame(ROWS).add_prefix("f").assign(label=(LABELS == "cat") * 1)
    return frame.assign(image=names).iloc[order]


WRITERS = {
    "a.csv": lambda path: shuffled_frame(NAMES).to_csv(path, index=False),
    "index.csv": lambda path: shuffled_frame(NAMES).reset_index(drop=True).to_csv(path),
    "german.csv": lambda path: shuffled_frame([f"C:\\x\\{n[:-4].upper()}" for n in NAMES]).to_csv(
        path, index=False, sep=";", decimal=","
    ),
    "a.npz": lambda path: np.savez(path, x=ROWS[::-1], names=NAMES[::-1], labels=LABELS),
    "a.mat": lambda path: savemat(
        path, {"x": ROWS[::-1].T, "files": np.array(NAMES[::-1], object)}
    ),
    "a.nc": lambda path: xr.Dataset(
        {"x": (("image", "f"), ROWS[::-1])}, {"image": NAMES[::-1]}
    ).to_netcdf(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_precomputed_rows_are_matched_by_name(name):
    WRITERS[name](name)
    context = sweep.Context()
    dogs = images_at(context, "pets", None, False, ("dog",), 5)
    np.testing.assert_allclose(read_image_rows(name, dogs, context), ROWS[12:17])


def test_rows_without_names_need_an_order_beyond_doubt():
    np.save("rows.npy", ROWS)
    with pytest.raises(DataError, match="order of pets is in doubt"):
        point(features="rows.npy")
    Path("pets.csv").write_text("path,label\n" + "".join(f"pets/{n},{n[:3]}\n" for n in NAMES))
    result = point(features="rows.npy", images="pets.csv")
    np.testing.assert_allclose(result.score, svm_scores(result, ROWS), atol=5e-3)
    with pytest.raises(SpecError, match="cannot be shifted, turned"):
        point(features="rows.npy", images="pets.csv", rotation_deg=10)
    np.save("rows.npy", ROWS[1:])
    with pytest.raises(DataError, match="there are 24 images"):
        point(features="rows.npy", images="pets.csv")
    np.savez("bare.npz", x=ROWS[:12], names=[name[4:] for name in NAMES[:12]])
    with pytest.raises(DataError, match=r"no row for the image cat/1\.png"):
        point(features="bare.npz")


def test_each_part_of_a_combination_weighs_the_same_whatever_its_length(client):
    models = {
        "short": {"features": lambda image, copies=1: np.tile(image[0, :2], copies)},
        "long": {"features": "grey", "template_px": [3, 3]},
        "both": {"combine": ["short", "long"]},
    }
    grid = {"features": ["short", "long", "both"], "short.copies": [1, 50]}
    spec = pipeline(models, {"classifier": "ridge"}, grid=grid)
    result = sweep.run(spec, "out.zarr", client=client, progress=False)["it"]
    both = result.sel(features="both")
    assert both.features_used.values.tolist() == [11, 109]
    np.testing.assert_allclose(both.score[0], both.score[1], atol=1e-5)
    assert abs(both.score - result.score.sel(features=["short", "long"])).max("test").min() > 0.01
    assert result.attrs["spec"]["params"]["long.template_px"] == [3, 3]


@pytest.mark.parametrize(
    ("models", "sections", "message"),
    [
        (None, {"grid": {"sigma": [2, 4]}}, "grid.sigma: .*`features: bank`.*'sigma_ratio'"),
        (None, {"grid": {"bank": {"range": 5}}}, "grid.bank: .*Did you mean 'split'"),
        (None, {"params": {"features": "grey"}, "grid": {"alpha": [1, 2]}}, "alpha: every value"),
        (
            None,
            {"params": {"features": "grey"}, "zip": {"z": {"cost": [1, 2], "rounds": [1, 2]}}},
            "zip.z.rounds: every value",
        ),
        (None, {"params": {"features": "gabr"}}, "Did you mean 'gabor'"),
        (None, {"params": {"features": ["c1", "c2"]}}, "belongs under `grid`"),
        ({"a": {"combine": ["a", "c1"]}}, {"params": {"features": "a"}}, "refers to itself"),
        ({"a": {"features": "c1", "sigma": 1}}, {"params": {"features": "a"}}, r"models\.a\.sigma"),
        (
            {"a": {"features": "c2", "patches": 4}},
            {"params": {"features": "a", "patches": 8}},
            "write 'a.patches'",
        ),
    ],
)
def test_a_parameter_that_nothing_reads_is_refused(models, sections, message):
    with pytest.raises(SpecError, match=message):
        sweep.plan(pipeline(models, **sections), "out.zarr")


def test_setting_another_model_drops_the_old_ones_parameters_and_no_others():
    spec = pipeline(params={"features": "bank", "sigma": 1}, grid={"bank": [0, 1], "split": [0, 1]})
    (changed,) = sweep.plan(spec, "out.zarr", overrides={"it.params.features": "grey"}).sweeps
    assert [axis.name for axis in changed.axes] == ["split"]
    for mistake in {"it.params.sigma": 2}, {"it.params.train_imgs": 2}:
        with pytest.raises(SpecError, match=next(iter(mistake))):
            sweep.plan(spec, "out.zarr", overrides={"it.params.features": "grey", **mistake})


def test_set_reaches_a_named_models_parameters():
    spec = pipeline({"small": {"features": "grey"}}, {"features": "small"})
    overrides = {"it.grid.small.template_px": [[2, 2], [3, 3]], "models.small.seed": 3}
    (changed,) = sweep.plan(spec, "out.zarr", overrides=overrides).sweeps
    assert changed.shape == (2,)
    assert changed.attrs["spec"]["params"]["small.seed"] == 3


def test_the_hog_example_tells_the_demos_classes_apart():
    hog = Path(__file__).parents[2] / "examples" / "hog.py"
    assert point("categorization", images="demo", classes=4, features=hog).accuracy > 0.8
