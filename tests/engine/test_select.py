"""`select` and adaptive search."""

import json
import re

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sweep
from sweep.engine.graph.experiment import Validation
from sweep.engine.spec.distributions import Interval, quantile
from sweep.errors import RunError, SpecError

PIXELS = np.random.default_rng(0).integers(0, 256, (120, 8, 8), np.uint8)
LABELS = np.arange(120) % 2


@pytest.fixture
def run(tmp_path, run_here):
    def run(body, store="out.zarr", **options):
        return run_here({"sweeps": {"it": body}}, tmp_path / store, **options)["it"].load()

    return run


def pixel(image, place: int = 0):
    return image.ravel()[[place, place + 1]]


def on_noise(pixels=PIXELS, params=(), **sections):
    params = {"features": pixel, "height_px": None, "classifier": "ridge", **dict(params)}
    images = sweep.Images(pixels, labels=LABELS)
    return {"experiment": "categorization", "images": images, "params": params, **sections}


def test_on_random_labels_the_choice_tests_at_chance_and_validates_above_it(run):
    grid = {"place": {"range": 60}, "split": {"range": 4}}
    result = run(on_noise(grid=grid, select={"over": "place"}))
    assert result.accuracy.dims == result.selected_place.dims == ("split",)
    assert (result.selected_place == result.validation_accuracy.idxmax("place")).all()
    assert result.validation_accuracy.max("place").mean() > 0.62
    assert abs(result.accuracy.mean() - 0.5) < 0.08

    items = json.loads(result.accuracy.attrs["items"])
    assert result[items["outcomes"]].dims == ("split", "test")
    assert "items" not in result.validation_accuracy.attrs

    at = result.sel(split=2)
    p = sweep.SplitParameters(images=sweep.Images(PIXELS, labels=LABELS), split=2)

    def accuracy(p):
        split = sweep.split_images(p, sweep.Context())
        features = np.array([pixel(image, at.selected_place.item()) for image in PIXELS])
        model = make_pipeline(StandardScaler(), RidgeClassifier(alpha=2))
        model.fit(features[split.train], LABELS[split.train])
        return model.score(features[split.test], LABELS[split.test])

    assert at.accuracy == pytest.approx(accuracy(p))
    folds = [accuracy(p.for_validation(Validation(fold, 3))) for fold in range(3)]
    assert at.validation_accuracy.max() == pytest.approx(np.mean(folds))


@pytest.mark.parametrize(
    ("experiment", "params", "over"),
    [
        ("categorization", {"patches": 8, "patch_sizes": [2], "noise": 5}, {"gamma": [1, 9]}),
        (
            "detection",
            {"category": 0, "patches_per_image": 1, "patch_sizes": [2]},
            {"cost": [1, 9]},
        ),
        ("filter_banks", {"sigma": 1, "gallery_per_identity": 9}, {"separation": [0, 3]}),
    ],
)
@pytest.mark.parametrize("reserve", [0, 6])
def test_no_test_image_reaches_a_choice(run, experiment, params, over, reserve):
    """Replace every test image: no validation score may move at all."""
    pixels = np.random.default_rng(0).integers(0, 256, (36, 20, 20), np.uint8)

    def selected():
        body = {
            "experiment": experiment,
            "images": sweep.Images(pixels, labels=LABELS[:36]),
            "params": {"height_px": None, **params},
            "grid": over,
            "select": {"over": [*over], "reserve": reserve},
        }
        return run(body, replace=True)

    before = selected()
    is_bank = experiment == "filter_banks"
    tested = (
        before.probe_image[before.correct.notnull()].astype(int) if is_bank else before.test_image
    )
    assert tested.min() >= 2 * reserve
    pixels[tested] = np.random.default_rng(1).integers(0, 256, (len(tested), 20, 20))
    after = selected()
    name = f"validation_{before.attrs['select']['measure']}"
    xr.testing.assert_equal(before[name], after[name])
    outcome = {"categorization": "prediction", "detection": "score"}.get(experiment, "correct")
    assert not before[outcome].equals(after[outcome])


def test_a_reserve_chooses_once_and_more_candidates_extend_it(run, tmp_path):
    body = on_noise(
        grid={"place": [0, 9, 20], "split": [0, 1, 2]}, select={"over": "place", "reserve": 9}
    )
    first = run(body)
    assert len({*first.selected_place.values}) == 1
    assert first.test_image.min() >= 18
    assert len({tuple(rows) for rows in first.test_image.values}) == 3
    assert sweep.plan({"sweeps": {"it": body}}, tmp_path / "out.zarr").pending == 0
    assert not sweep.clean(tmp_path / "out.zarr")

    body["grid"]["place"].append(30)
    more = sweep.plan({"sweeps": {"it": body}}, tmp_path / "out.zarr")
    assert sum(len(task.nodes) for task in more.tasks if task.stage == "categorize") == 3
    xr.testing.assert_equal(run(body).validation_accuracy[:, :3], first.validation_accuracy)
    body["grid"]["place"] = [0, 9]
    assert sweep.plan({"sweeps": {"it": body}}, tmp_path / "out.zarr").conflicts()


BOWL = """
from pathlib import Path
import sweep

class Settings(sweep.SplitParameters):
    x: float = 0
    y: int = 0
    sign: str = "plus"
    brake: str = ""

@sweep.stage()
def error(x, y, sign, train, brake):
    if brake and Path(brake).exists() and len(list(Path(brake).iterdir())) >= 30:
        raise OSError("stopped")
    if brake and Path(brake).exists():
        Path(brake, f"{x}-{train[:9]}").touch()
    return {"error": (x - 0.3) ** 2 + (y - 7) ** 2 / 100 + (sign == "minus")}

@sweep.experiment(Settings, {"error": sweep.Variable("distance from the best")})
def bowl(p, context):
    if p.y == 0:
        raise sweep.errors.SpecError("y is 0")
    return error(p.x, p.y, p.sign, sweep.split_images(p, context).train, p.brake)
"""


def test_a_search_resumes_extends_and_improves_on_a_users_experiment(run, tmp_path):
    (tmp_path / "bowl.py").write_text(BOWL)
    (brake := tmp_path / "brake").mkdir()
    ranges = {"x": {"uniform": [-1, 1]}, "y": {"integers": [0, 10]}, "sign": ["plus", "minus"]}

    def search(n, store="out.zarr"):
        body = {
            "experiment": tmp_path / "bowl.py",
            "images": "demo",
            "params": {"classes": 2, "brake": brake},
            "sample": {"trial": {"n": n, "method": "tpe", **ranges}},
            "select": {"over": "trial", "minimize": True, "folds": 2},
        }
        return run(body, store)

    with pytest.raises(RunError, match=r"nothing was chosen.*stopped"):
        search(20)
    assert sweep.status(tmp_path / "out.zarr").best_so_far["it"].startswith("best of ")
    brake.rename(tmp_path / "released")
    short, extended, straight = search(20), search(40), search(40, "other.zarr")
    xr.testing.assert_equal(extended, straight)
    xr.testing.assert_equal(short.x, extended.x[:20])
    scores = extended.validation_error
    assert (scores.isnull() == (extended.y == 0)).all()
    assert scores[-16:].median() < scores[:8].median() / 3
    assert extended.error == scores.min()
    assert extended.selected_x == extended.x[extended.selected_trial]


CAPPED = """
import sweep

class Settings(sweep.SplitParameters):
    x: int = 1
    y: int = 0
    cap: int = 10_000

@sweep.stage()
def capped(x, y, cap, train):
    return {"score": min(x, cap) + y if cap else float("nan")}

@sweep.experiment(Settings)
def rising(p, context):
    return capped(p.x, p.y, p.cap, sweep.split_images(p, context).train)
"""


@pytest.fixture
def rising(tmp_path):
    """An experiment whose score rises with `x` up to `cap`, and is NaN where `cap` is 0."""
    (tmp_path / "rising.py").write_text(CAPPED)
    return {"experiment": tmp_path / "rising.py", "images": "demo", "params": {"classes": 2}}


def test_ties_are_recorded_and_a_point_with_no_score_fails(run, rising, command, tmp_path):
    grid = {"cap": [0, 2, 3], "x": [1, 2, 3], "y": [0, 1], "split": [0, 1]}
    with pytest.raises(RunError, match=r"2 of 6 points failed.*cap=0.*every candidate is NaN"):
        run(rising | {"grid": grid, "select": {"over": ["x", "y"], "measure": "score"}})
    with pytest.warns(UserWarning, match="2 of its 6"):
        result = sweep.open(tmp_path / "out.zarr")["it"].sel(split=0)
    np.testing.assert_array_equal(result.score, [np.nan, 3, 4])
    np.testing.assert_array_equal(result.selected_x, [np.nan, 2, 3])
    np.testing.assert_array_equal(result.tied_x, [np.nan, 1, 0])
    np.testing.assert_array_equal(result.tied_y, [np.nan, 0, 0])
    output, _ = command("show", tmp_path / "out.zarr")
    assert re.search(r"2 +tie \(2\) +1 \(2\)\s+3 +3 \(2\) +1 \(2\)", output)
    assert "A tie means" in output


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_log_range_draws_whole_numbers_for_a_parameter_that_needs_them(run, rising, method):
    trial = {"n": 8, "method": method, "x": {"log_uniform": [1, 10_000]}}
    select = {"over": "trial", "measure": "score", "folds": 2}
    result = run(rising | {"sample": {"trial": trial}, "select": select})
    assert (result.x % 1 == 0).all()
    assert (result.validation_score == result.x).all()
    assert result.x.median() < 2000
    assert result.attrs["spec"]["ranges"] == {"x": ["log_integers", 1, 10_000]}


def test_a_log_range_of_whole_numbers_gives_each_its_share():
    drawn = [quantile(Interval("log_integers", 1, 4), level) for level in np.arange(1000) / 1000]
    expected = np.diff(np.log(np.arange(0.5, 5))) / np.log(9)
    np.testing.assert_allclose(np.bincount(drawn) / 1000, [0, *expected], atol=0.002)


def test_a_trial_draws_only_its_own_models_parameters_and_needs_no_files(client, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("import sweep\n@sweep.model(colour=True)\ndef f(i, row=0):\n    return i[row]")
    np.savez(tmp_path / "set.npz", images=PIXELS, labels=LABELS)
    ranges = {"features": ["grey", "mine"], "mine.row": {"integers": [0, 7]}}
    ranges |= {"template_px": [[2, 2], [3, 3]], "height_px": [8, 16]}
    body = {
        "experiment": "categorization",
        "images": f"{tmp_path}/set.npz:images,label=labels",
        "sample": {"trial": {"n": 10, "method": "tpe", **ranges}},
        "select": {"over": "trial", "folds": 2},
    }
    spec = {"models": {"mine": {"features": file}}, "sweeps": {"it": body}}
    plan = sweep.plan(spec, tmp_path / "out.zarr")
    source = file.read_text()
    file.unlink()
    result = sweep.run(plan, client=client, progress=False)["it"].load()
    is_grey = result["features"] == "grey"
    assert 0 < is_grey.sum() < 10
    assert (result["mine.row"].isnull() == is_grey).all()
    assert ((result.template_px == "") != is_grey).all()

    # The scheduler planned the later trials. They have the keys that this process gives them.
    file.write_text(source)
    body["sample"]["trial"]["n"] = 11
    more = sweep.plan(spec, tmp_path / "out.zarr")
    assert sum(len(task.nodes) for task in more.tasks if task.stage == "categorize") <= 2


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"sample": {"t": {"n": 9, "method": "tpe", "place": [0, 1]}}}, "must not see test scores"),
        ({"grid": {"train_images": [2, 4]}, "select": {"over": "train_images"}}, "which data are"),
        ({"sample": {"t": {"n": 9, "place": {"uniform": [0.5, 3]}}}}, "ends must be whole"),
        ({"sample": {"t": {"n": 9, "place": {"log_integers": [0, 3]}}}}, "start above 0"),
        ({"sample": {"t": {"n": 9, "alpha": {"uniform": [3, 1]}}}}, "the lower one first"),
        ({"sample": {"t": {"n": "9", "place": [0, 1]}}}, "t.n: .* without quotes"),
        ({"grid": {"split": [0, 1]}, "select": {"over": "split"}}, "which data are tested"),
        ({"grid": {"alpha": [1, 2]}, "select": {"over": "alpah"}}, "Did you mean 'alpha'"),
        ({"grid": {"cost": [1, 2]}, "select": {"over": "cost"}}, "every value gives the same"),
        ({"grid": {"alpha": [1, 2]}, "select": {"over": "alpha", "fold": 2}}, "select.fold"),
        (
            {"params": {"train_images": 1}, "grid": {"alpha": [1, 2]}, "select": {"over": "alpha"}},
            "too few training images",
        ),
        (
            {
                "experiment": "tuning",
                "images": None,
                "grid": {"aspect": [1, 2]},
                "select": {"over": "aspect"},
            },
            "has no training data",
        ),
    ],
)
def test_a_choice_that_cannot_be_honest_is_refused(tmp_path, sections, message):
    body = on_noise(**sections)
    body["params"] = {} if "experiment" in sections else body["params"]
    with pytest.raises(SpecError, match=message):
        sweep.plan({"sweeps": {"it": body}}, tmp_path / "out.zarr")
