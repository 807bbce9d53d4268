"""`effects` on functions whose true shares are known: grids, random samples and searches."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import sweep
from sweep.engine.graph import tpe
from sweep.engine.spec.distributions import Interval
from sweep.errors import SpecError

NOISE = "noise between replicates"
RANGES = {"a": Interval("log_uniform", 0.01, 1)} | dict.fromkeys("bcd", Interval("uniform", 0, 1))


def grid(scores, dims, replicates=()):
    attrs = {"replicates": {name: {} for name in replicates}}
    return xr.Dataset({"score": (dims, scores)}, attrs=attrs)


def sample(scores, settings, ranges=RANGES):
    spec = {"axes": {"trial": list(settings)}, "sampled": ["trial"], "ranges": ranges}
    coords = {name: ("trial", values) for name, values in settings.items()}
    return xr.Dataset({"score": ("trial", scores)}, coords, {"spec": spec})


def known(a, b, c, d):
    """Over `RANGES`, the variances of a, b and the interaction of a with c are `VARIANCES`."""
    return np.log10(a) + np.sin(np.pi * b) + 2 * (np.log10(a) + 1) * (c - 0.5)


VARIANCES = np.array([1 / 3, 1 / 2 - 4 / np.pi**2, 0, 0, 1 / 9])


def assert_near(found, truth, tolerance):
    np.testing.assert_allclose(found.share, truth, atol=tolerance)
    assert found.share.sum() == pytest.approx(1)
    assert ((found.low <= truth) & (truth <= found.high)).all()


def test_a_grid_without_replicates_gives_its_sums_of_squares():
    scores = np.random.default_rng(4).normal([[0], [1], [3]], size=(3, 8))
    found = sweep.effects(grid(scores, ("sigma", "gamma")))
    f = stats.f_oneway(*scores).statistic
    assert found.share["sigma"] == pytest.approx(2 * f / (2 * f + 21))
    assert found.share.sum() == pytest.approx(1)
    assert found.low.isna().all()


@pytest.mark.parametrize("counts", [(6,), (5, 4)])
def test_replicates_tell_interactions_from_noise(counts):
    """The noise has a part for each replicate and `a`, which a plain mean takes for an effect."""
    rng, names = np.random.default_rng(0), ("bank", "split")[: len(counts)]
    a, c = np.ix_([-1, 1], np.ones(6), [-1, 1])[::2]
    signal = np.broadcast_to(a + a * c, (2, 6, 2)).reshape(2, 6, 2, *[1] * len(counts))
    truth, found = np.array([1, 0, 0, 1, 2]) / 4, []
    for _ in range(60):
        shared = rng.normal(size=(2, 1, 1, counts[0], *[1] * len(counts[1:])))
        scores = signal + shared + rng.normal(size=(2, 6, 2, *counts))
        frame = sweep.effects(grid(scores, ("a", "b", "c", *names), names))
        found.append(frame.loc[[*"abc", "interactions", NOISE]].to_numpy().T)
    share, low, high, _ = np.stack(found, 1)
    print(f"mean shares {share.mean(0)}; covered {((low <= truth) & (truth <= high)).mean(0)}")
    np.testing.assert_allclose(share.mean(0), truth, atol=0.04)
    assert share[:, 1].mean() < 0.01
    assert ((low <= truth) & (truth <= high)).mean() > 0.92
    assert np.median(low[:, 3]) > 0.05


def test_failed_points_of_a_grid_do_not_make_one_axis_look_like_another():
    scores = np.add.outer([0.0, 1, 2, 9], np.zeros(4))
    scores[3, :2] = scores[0, 3] = np.nan
    found = sweep.effects(grid(scores, ("a", "b")))
    np.testing.assert_allclose(found.share, [1, 0, 0], atol=1e-6)
    assert "3 of 16 scores are missing" in found.attrs["note"]


def test_a_random_sample_tells_a_cause_from_its_correlate():
    rng = np.random.default_rng(5)
    a, b, c = rng.random((3, 120))
    settings = {"a": 0.01 * 100**a, "b": b, "c": c, "d": (a + rng.normal(0, 0.2, 120)) % 1}
    found = sweep.effects(sample(known(**settings) + rng.normal(0, 0.2, 120), settings))
    variances = VARIANCES + np.array([0, 0, 0, 0, 0.2**2])
    assert_near(found.loc[[*"abcd", "interactions and noise"]], variances / variances.sum(), 0.06)


def test_an_adaptive_search_is_judged_over_its_ranges_and_not_where_it_crowded():
    history = []
    while len(history) < 64:
        trials = tpe.propose(RANGES, history, lambda _: RANGES, 0)
        history += [(trial, known(**trial)) for trial in trials]
    scores = np.array([score for _, score in history])
    result = sample(scores, {name: [trial[name] for trial, _ in history] for name in RANGES})
    found = sweep.effects(result).loc[[*"abcd", "interactions and noise"]]
    np.testing.assert_allclose(found.share, VARIANCES / VARIANCES.sum(), atol=0.08)
    assert found.share.sum() == pytest.approx(1)

    panels = sweep.plot(result, kind="effects").axes
    assert panels[0].get_title().startswith("a: ")
    drawn = np.concatenate([line.get_ydata() for axes in panels for line in axes.lines])
    assert scores.min() <= drawn.min() < drawn.max() <= scores.max()


def test_a_parameter_counts_only_where_its_model_was_chosen():
    rng = np.random.default_rng(1)
    model, b = rng.choice(["c1", "c2", "hog"], 90), rng.random(90)
    b[model != "c1"] = np.nan
    scores = np.nan_to_num(3 * b - 1.5) + (model == "hog")
    found = sweep.effects(sample(scores, {"model": model, "b": b}))
    # A third of the trials have `b`, so a third of its slope is a main effect.
    variances = np.array([2 / 9, 0.75 / 9, 0.75 * 2 / 9])
    np.testing.assert_allclose(found.share, variances / variances.sum(), atol=0.04)


@pytest.mark.parametrize(("count", "reason"), [(9, "a fit needs 10"), (24, "held-out trials")])
def test_too_few_trials_give_no_shares(count, reason):
    scores, *values = np.random.default_rng(2).uniform(0.01, 1, (5, count))
    result = sample(scores, dict(zip(RANGES, values, strict=True)))
    with pytest.warns(UserWarning, match=f"too few trials.*{reason}"):
        assert sweep.effects(result).isna().all(axis=None)


def test_replicates_alone_have_no_effects():
    with pytest.raises(SpecError, match="only between replicates"):
        sweep.effects(grid([0.1, 0.2], ("bank",), ["bank"]))


def test_the_command_and_the_real_labels(command, study, tmp_path):
    assert sweep.effects(sweep.open(study)["null"]).share["level"] > 0.99
    output, _ = command("effects", study, "long", "--out", tmp_path / "effects.svg")
    assert output.index("level") < output.index("other")
    assert "level: 100%" in (tmp_path / "effects.svg").read_text(encoding="utf-8")


SLOPE = """
import sweep

class Settings(sweep.SplitParameters):
    x: float = 0
    idle: float = 0
    step: int = 0

@sweep.stage()
def slope(x, idle, step, split, train):
    return {"score": 12**0.5 * x + 2 * step + 2 * split}

@sweep.experiment(Settings, {"score": sweep.Variable("score")})
def sloping(p, context):
    return slope(p.x, p.idle, p.step, p.split, sweep.split_images(p, context).train)
"""


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_the_searches_of_all_splits_are_analysed_together(run_here, tmp_path, method):
    (tmp_path / "slope.py").write_text(SLOPE)
    trial = {"n": 16, "method": method} | {name: {"uniform": [0, 1]} for name in ("x", "idle")}
    body = {
        "experiment": tmp_path / "slope.py",
        "images": "demo",
        "params": {"classes": 2},
        "grid": {"step": [0, 1], "split": [0, 1]},
        "sample": {"trial": trial},
        "select": {"over": "trial", "folds": 2},
    }
    result = run_here({"sweeps": {"it": body}}, tmp_path / "out.zarr")["it"]
    found = sweep.effects(result).share[["x", "idle", "step", "interactions", NOISE]]
    variances = np.array([1, 0, 1, 0, 2])
    np.testing.assert_allclose(found, variances / variances.sum(), atol=0.03)
