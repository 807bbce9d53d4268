import numpy as np
import pytest
import rsatoolbox
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sweep
from sweep.datasets import responses
from sweep.datasets.folds import cut_folds, jackknife_sets
from sweep.datasets.rows import imported_array
from sweep.engine.graph.stages import walk
from sweep.errors import SpecError
from sweep.images import open_images
from sweep.modelling.interface import Fit, Table
from sweep.report.experiments import encoding, rsa
from sweep.report.figures import house_style
from sweep.results.groups import open_groups
from sweep.vision.encoding import ALPHAS

N = 40
RNG = np.random.default_rng(0)
STACK = RNG.integers(256, size=(N, 24, 24), dtype=np.uint8)
GOOD, OTHER = RNG.normal(size=(2, N, 6)).astype(np.float32)
RDMS = np.array([pdist(GOOD + RNG.normal(size=GOOD.shape), "correlation") for _ in range(5)])
TRIALS = (GOOD @ RNG.normal(size=(6, 9)))[..., None] + RNG.normal(0, 2, (N, 9, 3))
RSA = {"images": "images.npy", "target": "rdms.npy", "features": "good.npy"}
ENCODING = {"images": "images.npy", "target": "trials.npy:trials=last", "features": "good.npy"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("images.npy", STACK)
    for name, values in {"good": GOOD, "other": OTHER, "rdms": RDMS, "trials": TRIALS}.items():
        np.save(f"{name}.npy", values)


def pipeline(experiment, params, **spec):
    params = {key: value for key, value in params.items() if key not in spec.get("grid", ())}
    return {"sweeps": {"it": {"experiment": experiment, "params": params, **spec}}}


def drawn(module, result):
    with house_style():
        return [type(exhibit).__name__ for exhibit in module.exhibits("it", result)]


def test_rsa_equals_rsatoolbox_from_features_to_ceiling():
    found = sweep.evaluate("rsa", **RSA)
    model, data = rsatoolbox.rdm.RDMs(pdist(GOOD, "correlation")), rsatoolbox.rdm.RDMs(RDMS)
    expected = rsatoolbox.rdm.compare(model, data, "spearman")[0]
    assert found.similarity.values == pytest.approx(expected, abs=1e-6)
    ceiling = rsatoolbox.inference.boot_noise_ceiling(data, "spearman")
    assert [found.ceiling_lower, found.ceiling_upper] == pytest.approx(ceiling, abs=1e-6)
    assert found.baseline.values.tolist() == ["grey", "silhouette"]
    assert abs(found.baseline_similarity.sel(baseline="grey").mean()) < 0.1 < found.similarity.min()


def test_a_control_removes_what_it_explains_whether_a_model_or_an_rdm():
    np.save("near.npy", near := GOOD + OTHER / 3)
    np.save("near-rdm.npy", pdist(near, "correlation"))
    plain, by_model, by_rdm = (
        sweep.evaluate("rsa", **RSA, **control).similarity.values
        for control in ({}, {"control_models": "near.npy"}, {"control_rdms": "near-rdm.npy"})
    )
    assert by_model == pytest.approx(by_rdm, abs=1e-5)
    assert (by_model < 0.7 * plain).all()
    with pytest.raises(SpecError, match="no partial form"):
        sweep.evaluate("rsa", **RSA, method="tau_a", control_models="grey")


def test_a_split_scores_only_the_held_out_subjects():
    whole = sweep.evaluate("rsa", **RSA).similarity
    half = sweep.evaluate("rsa", **RSA, split=1, hold_out="subjects").similarity
    assert half.count() == 3
    assert abs(half - whole).max() == 0


def test_a_sweep_is_compared_exported_and_drawn(run_here, command):
    spec = pipeline("rsa", RSA, grid={"features": ["good.npy", "other.npy"]})
    result = open_groups(run_here(spec, "it.zarr"), "it")[""]
    assert drawn(rsa, result) == ["CaptionedFigure"] * 2
    overs = [["subject"], ["image"], []]
    subject, image, both = (sweep.compare(result, "features", over=over) for over in overs)
    gaps = result.similarity_jackknife.diff("features").mean("subject")
    assert image.se.item() == pytest.approx(stats.sem(gaps, axis=None), rel=1e-4)
    assert both.se.item() >= image.se.item() > subject.se.item()
    assert subject.p.item() == pytest.approx(stats.ttest_rel(*result.similarity.values).pvalue)

    assert command("export", "it.zarr", "it", "--var", "dissimilarity", "--out", "a.h5")[1] is None
    loaded = rsatoolbox.rdm.load_rdm("a.h5")
    assert list(loaded.rdm_descriptors["features"]) == ["good.npy", "other.npy"]
    assert list(loaded.pattern_descriptors["image"]) == result.image.values.tolist()
    assert loaded.dissimilarities[1] == pytest.approx(pdist(OTHER, "correlation"), abs=1e-6)
    again = sweep.evaluate("rsa", **{**RSA, "target": "a.h5:subjects=first"})
    assert again.similarity[0] == pytest.approx(1)


def test_encoding_equals_scikit_learn_in_any_number_of_shards(monkeypatch):
    monkeypatch.setattr(responses, "_SHARD_VALUES", 4 * N)
    found, y = sweep.evaluate("encoding", **ENCODING), TRIALS.mean(axis=2)
    ridge = make_pipeline(StandardScaler(), RidgeCV(6 * ALPHAS, alpha_per_target=True))
    expected = [
        stats.pearsonr(ridge.fit(GOOD[train], y[train]).predict(GOOD[test]), y[test]).statistic
        for train, test in KFold(5).split(GOOD)
    ]
    assert found.r.values == pytest.approx(np.mean(expected, axis=0), abs=1e-5)
    assert found.median_r == np.median(found.r)
    assert 0.7 < found.median_r < found.ceiling.median() < 1
    pixels = sweep.evaluate("encoding", **{**ENCODING, "features": "grey"}, baselines=[])
    assert found.baseline_r.sel(baseline="grey").values.tolist() == pixels.r.values.tolist()
    third = sweep.evaluate("encoding", **ENCODING, split=2)
    assert third.r.values == pytest.approx(expected[2], abs=1e-5)


@pytest.mark.parametrize(
    ("experiment", "params", "tested"),
    [
        ("rsa", RSA, N),
        ("rsa", {**RSA, "split": 0}, N // 2),
        ("rsa", {**RSA, "split": 0, "hold_out": "subjects"}, N),
        ("encoding", ENCODING, N),
        ("encoding", {**ENCODING, "split": 1}, N // 5),
    ],
)
def test_every_score_is_the_mean_of_its_pseudo_values(experiment, params, tested):
    found = sweep.evaluate(experiment, **params, baselines="other.npy")
    scores = [name for name in found if "items" in found[name].attrs]
    assert len(scores) == {"rsa": 4, "encoding": 6}[experiment]
    for name in scores:
        values = found[f"{name}_jackknife"]
        assert (values.count("jackknife_set") == tested * found[name].notnull()).all()
        mean = values.mean("jackknife_set").values
        assert mean == pytest.approx(found[name].values, abs=1e-5, nan_ok=True)


def test_jackknife_sets_hold_whole_groups_and_spread_the_test_images():
    stack = np.random.default_rng(0).integers(256, size=(600, 24, 24), dtype=np.uint8)
    groups = np.arange(600) // 2
    np.savez("many.npz", images=stack, groups=groups, split=np.where(groups % 5, "train", "test"))
    sets = jackknife_sets(open_images("many.npz"))
    assert (sets[::2] == sets[1::2]).all()
    assert len({*sets}) == len({*sets[groups % 5 == 0]}) == 50


def test_a_perfect_model_of_the_classes_scores_well_when_the_set_is_in_their_order():
    labels = np.arange(N) // 10
    np.savez("classes.npz", images=STACK, labels=labels)
    np.save("class.npy", np.eye(4)[labels])
    np.save("y.npy", 10 * OTHER[labels] + GOOD)
    given = {"images": "classes.npz", "target": "y.npy", "features": "class.npy", "baselines": []}
    assert sweep.evaluate("encoding", **given).median_r > 0.95
    second = sweep.evaluate("encoding", **given, split=1).test_image
    assert second.values.tolist() == [2, 3, 12, 13, 22, 23, 32, 33]


@pytest.mark.parametrize(
    ("experiment", "params", "measure"), [("rsa", RSA, "similarity"), ("encoding", ENCODING, "r")]
)
def test_constant_features_are_refused_and_have_no_score_as_a_baseline(experiment, params, measure):
    np.save("flat.npy", GOOD[[0] * N])
    with pytest.raises(sweep.SweepError, match=r"features (differ|are the same)"):
        sweep.evaluate(experiment, **{**params, "features": "flat.npy"})
    found = sweep.evaluate(experiment, **params, baselines=["flat.npy", "other.npy"])
    assert np.isnan(found[f"baseline_{measure}"]).mean(axis=1).values.tolist() == [1, 0]


def test_the_bars_of_encoding_show_intervals_for_new_images(run_here):
    np.save("flat.npy", GOOD[[0] * N])
    spec = pipeline("encoding", {**ENCODING, "baselines": ["flat.npy", "other.npy"]})
    result = open_groups(run_here(spec, "it.zarr"), "it")[""]
    # Folds that train on each other's images have up to twice the variance of one test set.
    margin = stats.t.ppf(0.975, N - 1) * 2**0.5 * stats.sem(result.median_r_jackknife)
    old = result[["r", "median_r", "baseline_r", "ceiling"]]
    with house_style():
        bars, old_bars = (next(encoding.exhibits("it", each)) for each in (result, old))
    (line,) = bars.figure.axes[0].collections[0].get_segments()
    assert line[:, 1] == pytest.approx(result.median_r.item() + np.r_[-margin, margin], abs=1e-4)
    assert "sampling of images" in bars.caption
    assert "no bar if its features are the same" in bars.caption
    assert "intervals" not in old_bars.caption


def test_each_fold_is_factorised_once_for_all_shards(monkeypatch):
    monkeypatch.setattr(responses, "_SHARD_VALUES", 4 * N)
    (planned,) = sweep.plan(pipeline("encoding", {**ENCODING, "baselines": []}), "it.zarr").sweeps
    stages = [node.stage.name for node in walk(planned.roots())]
    assert (stages.count("fold_factors"), stages.count("unit_scores")) == (5, 3)


@pytest.mark.parametrize(
    ("experiment", "params"),
    [("rsa", RSA), ("rsa", {**RSA, "hold_out": "subjects"}), ("encoding", ENCODING)],
)
def test_no_held_out_measurement_reaches_a_choice(run_here, experiment, params):
    spec = {"grid": {"features": ["other.npy", "good.npy"]}, "select": {"over": ["features"]}}
    with pytest.raises(SpecError, match="Add `split: "):
        sweep.plan(pipeline(experiment, params, **spec), "no.zarr")
    chooses = pipeline(experiment, {**params, "split": 1}, **spec)
    measure, figures = {"rsa": ("similarity", rsa), "encoding": ("median_r", encoding)}[experiment]
    before = open_groups(run_here(chooses, "before.zarr"), "it")[""]
    assert before.selected_features.item() == "good.npy"
    assert drawn(figures, before) == ["CaptionedFigure"] * 2

    squares, trials = np.array([squareform(each) for each in RDMS]), TRIALS.copy()
    if experiment == "encoding":
        trials[before.test_image] *= -1
    elif "hold_out" in params:
        squares[before.similarity.notnull()] **= 0
    else:
        test = cut_folds(open_images("images.npy"), range(N), 2, (0, 1))[0].test
        squares[:, test] = squares[:, :, test] = 1
    np.save("rdms.npy", squares * (1 - np.eye(N)))
    np.save("trials.npy", trials)
    after = run_here(chooses, "after.zarr")["it"]
    assert (after[f"validation_{measure}"] == before[f"validation_{measure}"]).all()
    assert after[measure].mean() <= 0 < before[measure].mean()


@pytest.mark.parametrize(
    ("experiment", "measure", "splits", "gain"),
    [("rsa", "similarity", [0, 1], 0.04), ("encoding", "median_r", [0], 0.02)],
)
def test_shuffled_targets_score_zero_after_choosing_among_100_settings(
    run_here, experiment, measure, splits, gain
):
    order = np.random.default_rng(0).permutation(N)
    np.save("rsa.npy", [squareform(each)[np.ix_(order, order)] for each in RDMS])
    np.save("encoding.npy", np.random.default_rng(0).normal(size=(N, 300)))
    params = {"images": "images.npy", "target": f"{experiment}.npy", "features": "grey"}
    params |= {"baselines": [], "height_px": None} | ({"folds": 2} if measure == "median_r" else {})
    grid = {"template_px": [[2 + a, 2 + b] for a, b in np.ndindex(10, 10)], "split": splits}
    spec = pipeline(experiment, params, grid=grid, select={"over": ["template_px"], "folds": 2})
    result = run_here(spec, "it.zarr")["it"]
    validation = result[f"validation_{measure}"]
    assert abs(result[measure].mean()) < 0.04
    assert validation.max("template_px").mean() > validation.mean() + gain


def test_an_image_that_was_never_shown_takes_no_part():
    np.save("gaps.npy", np.where(np.arange(N)[:, None] < 30, TRIALS.mean(axis=2), np.nan))
    found = sweep.evaluate("encoding", **{**ENCODING, "target": "gaps.npy"}, split=4)
    assert found.test_image.values.tolist() == [*range(24, 30)]
    assert "ceiling" not in found


@pytest.mark.parametrize(("experiment", "params"), [("rsa", RSA), ("encoding", ENCODING)])
def test_a_fitted_model_sees_only_training_images(experiment, params):
    seen = []

    class Spy(sweep.Model):
        def fit(self, context, images, training):
            seen.append(training.rows)
            return Fit()

        def transform(self, context, images, rows, fit):
            return Table(sweep.Nodes([imported_array(GOOD)]), 6)

    found = sweep.evaluate(experiment, **{**params, "features": Spy}, split=1)
    (train,) = seen
    test = sorted({*range(N)} - {*train})
    if experiment == "encoding":
        assert found.test_image.values.tolist() == test == [*range(8, 16)]
    else:
        target = squareform(squareform(RDMS[0])[np.ix_(test, test)])
        expected = stats.spearmanr(pdist(GOOD[test], "correlation"), target).statistic
        assert (len(test), found.similarity[0]) == (N / 2, pytest.approx(expected, abs=1e-6))


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_and_copies_together(seed):
    rng = np.random.default_rng(seed)
    groups, stack = rng.integers(20, size=N), STACK.copy()
    stack[-1] = stack[0]
    np.savez("grouped.npz", images=stack, groups=groups)
    source = open_images("grouped.npz")
    folds = cut_folds(source, range(N), 3, (seed,) if seed else None)
    assert sorted(row for fold in folds for row in fold.test) == [*range(N)]
    for train, test in folds:
        assert not {*groups[train,]} & {*groups[test,]}
        assert (0 in test) == (N - 1 in test)
        assert abs(len(test) - N / 3) < 5
    with pytest.raises(SpecError, match="too few for 30 folds"):
        cut_folds(source, range(N), 30)


def test_a_set_s_own_test_images_are_the_only_fold():
    splits = np.where(np.arange(N) % 4, "train", "test")
    np.savez("fixed.npz", images=STACK, split=splits)
    found = sweep.evaluate("encoding", **{**ENCODING, "images": "fixed.npz"})
    assert found.test_image.values.tolist() == [*range(0, N, 4)]
    np.savez("leaky.npz", images=STACK[[1, *range(1, N)]], split=splits)
    with pytest.raises(SpecError, match="tests a copy"):
        sweep.evaluate("encoding", **{**ENCODING, "images": "leaky.npz"})


def test_c1_and_the_silhouette_on_the_92_images(shared):
    folder = shared / "data" / "brain-92"
    given = {"images": str(folder / "images"), "features": "c1"}
    for target, method, c1, silhouette in [
        ("human_it", "tau_a", 0.067, 0.065),
        ("behaviour", "tau_a", 0.068, 0.067),
        ("cichy_evc", "spearman", 0.178, 0.214),
        ("cichy_it", "spearman", 0.154, 0.135),
    ]:
        found = sweep.evaluate("rsa", **given, target=str(folder / f"{target}.npy"), method=method)
        assert found.similarity.mean() == pytest.approx(c1, abs=1e-3)
        ours = found.baseline_similarity.sel(baseline="silhouette").mean()
        assert ours == pytest.approx(silhouette, abs=0.01)


def test_pixels_predict_v4_and_not_shuffled_responses(shared):
    folder = shared / "data" / "v4" / "210325"
    given = {"images": str(folder / "images"), "features": "grey", "baselines": []}
    found = sweep.evaluate("encoding", **given, target=str(folder / "responses_raw.npy"))
    # 0.21 is the figure for pooled folds, which is a little lower than the mean within folds.
    assert 0.21 <= found.median_r < 0.25
    assert (found.r < found.ceiling).all()
    np.save(
        "shuffled.npy", np.random.default_rng(0).permutation(np.load(folder / "responses.npy").T)
    )
    assert abs(sweep.evaluate("encoding", **given, target="shuffled.npy").median_r) < 0.02
