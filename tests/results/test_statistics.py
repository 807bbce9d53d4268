"""The estimator and `compare`, against SciPy and under simulated nulls."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import sweep
from sweep.errors import SpecError
from sweep.results.comparisons import holm
from sweep.results.estimates import estimate
from sweep.results.groups import as_groups
from sweep.results.scores import scores_of
from sweep.results.summary import summaries

STUDIES = 4000


def result(variables, coords=None, **replicates):
    """`replicates` says of each whether it resamples."""
    declared = {name: {"reference": None, "resamples": flag} for name, flag in replicates.items()}
    return xr.Dataset(variables, coords, {"replicates": declared, "headline": ["accuracy"]})


def declaring(values, *items, **named):
    """A score whose attributes declare its items, as a stored result's do."""
    return values.assign_attrs(sweep.Variable("", items=sweep.Items(*items, **named)).attrs)


def people(correct, identities):
    """A result like those of `filter_banks`."""
    accuracy = declaring(correct.mean("probe"), "correct", unit="who", sample="identity")
    variables = {"correct": correct, "accuracy": accuracy}
    return result(variables, {"who": ("probe", identities)}, bank=False)


def crossed(rng, sizes, spreads):
    """Noise of deviation 1 over (study, arm, *sizes), plus an effect of each level of each."""
    shape = (STUDIES, 2, *sizes)
    values = rng.normal(size=shape)
    for axis, spread in enumerate(spreads, start=2):
        values += rng.normal(
            0, spread, [n if i in (0, 1, axis) else 1 for i, n in enumerate(shape)]
        )
    return values


def rejected(null, **options):
    rate = (sweep.compare(null.assign_coords(arm=[0, 1]), "arm", **options).p < 0.05).mean()
    print(f"rejected {rate:.1%}")
    return rate


@pytest.mark.parametrize(
    ("sizes", "spreads"),
    [
        ((10,), (0,)),
        ((20, 10), (1, 0)),
        ((20, 10), (1, 1)),
        ((5, 5), (0, 0)),
        ((6, 5, 4), (1, 0.5, 0)),
    ],
)
def test_intervals_cover_the_mean_of_crossed_replicates(sizes, spreads):
    dims = ["a", "b", "c"][: len(sizes)]
    values = crossed(np.random.default_rng(0), sizes, spreads)[:, 0]
    found = estimate(scores_of(xr.Dataset({"value": (["study", *dims], values)}), "value"), dims)
    coverage = float(((found.low < 0) & (found.high > 0)).mean())
    print(f"covered {coverage:.1%}")
    assert coverage > 0.93
    # Nor is the error much too large.
    assert np.sqrt((found.se**2).mean()) / found.mean.std() == pytest.approx(1.1, abs=0.15)


@pytest.mark.parametrize("unit", ["bank", "subject"])
def test_one_unit_rejects_a_true_null_at_its_level(unit):
    values = crossed(np.random.default_rng(len(unit)), (10,), (0,))
    null = result({"accuracy": (("study", "arm", unit), values)}, bank=False)
    assert 0.03 < rejected(null, over=unit) < 0.07


@pytest.mark.parametrize(
    ("over", "spreads", "low", "high"),
    [
        ("identity", (0, 0.5), 0.03, 0.07),
        ((), (0.3, 0.5), 0.02, 0.07),
        ("bank", (0.3, 0.5), 0.1, 1),  # Banks alone ignore that people differ.
    ],
)
def test_people_and_banks_as_units(over, spreads, low, high):
    rng = np.random.default_rng(1)
    who = np.arange(20).repeat([2, 4] * 10)
    ease = crossed(rng, (10, 20), spreads)[..., who]
    correct = xr.DataArray(
        ease + rng.normal(size=ease.shape) > 0, dims=("study", "arm", "bank", "probe")
    )
    null = people(correct, who)
    assert low < rejected(null, over=over) < high
    found = sweep.compare(null.isel(study=0).assign_coords(arm=[0, 1]), "arm", over=over)
    assert found.difference.item() == pytest.approx(-null.accuracy[0].mean("bank").diff("arm")[0])


@pytest.mark.parametrize("replicate", ["split", "seed", "bank"])
def test_more_repeats_never_shrink_an_interval_below_what_the_images_allow(replicate):
    """Every repeat tests a half, or with `bank` all, of the same 100 images."""
    rng = np.random.default_rng(2)
    correct, order = rng.random(100) < 0.7, rng.random((200, 100)).argsort()
    tested = order if replicate == "bank" else order[:, :50]
    outcomes = xr.DataArray(correct[tested], dims=(replicate, "test"))
    variables = {
        "accuracy": declaring(outcomes.mean("test"), "correct", "test_image"),
        "correct": outcomes,
        "test_image": (outcomes.dims, tested),
    }
    (dataset,) = as_groups(result(variables, **{replicate: replicate == "split"})).values()
    for count in 10, 200:
        found = estimate(scores_of(dataset.isel({replicate: slice(count)}), "accuracy"))
        assert 0.99 < found.se.item() / stats.sem(correct) < 1.7


@pytest.mark.parametrize("hits", [0, 1, 35, 50])
def test_the_interval_of_one_test_set_is_nearly_the_exact_binomial_one(hits):
    correct = xr.DataArray(np.arange(50) < hits, dims="test")
    single = xr.Dataset({"right": correct, "share": declaring(correct.mean(), "right")})
    found = estimate(scores_of(single, "share"))
    exact = stats.binomtest(hits, 50).proportion_ci()
    assert (found.low.item(), found.high.item()) == pytest.approx(exact, abs=0.006)
    assert found.low <= exact.low + 1e-9 < exact.high - 1e-9 <= found.high


def test_a_rare_class_counts_as_the_few_images_that_it_has():
    label = np.repeat(["common", "rare"], [380, 20])
    correct = xr.DataArray(np.arange(400) % 2, {"label": ("test", label)}, "test")
    accuracy = declaring(xr.DataArray(0.5), "correct", classes="label")
    found = estimate(scores_of(xr.Dataset({"correct": correct, "accuracy": accuracy}), "accuracy"))
    assert found.se.item() == pytest.approx(np.sqrt(0.25 / 380 + 0.25 / 20) / 2, rel=0.02)
    assert 19 < found.df.item() < 23


def test_items_that_do_not_average_to_the_score_are_refused(study):
    classes = sweep.open(study)["classes"]
    for changed in classes.isel(test=slice(5)), classes.isel(image=slice(5)):
        with pytest.raises(SpecError, match="not the mean of its items"):
            sweep.compare(changed, "sigma")


@pytest.mark.parametrize("slip", [{"training": "trian"}, {"drawn": 30}])
def test_items_must_name_declared_variables(slip):
    variables = {name: sweep.Variable(name, (name,)) for name in ("correct", "train")}
    variables["accuracy"] = sweep.Variable("accuracy", items=sweep.Items("correct", **slip))
    with pytest.raises(SpecError, match="must name a declared variable"):
        sweep.experiment(sweep.Parameters, variables)


def test_an_experiment_with_splits_must_say_which_images_it_tests():
    variables = {"correct": sweep.Variable("correct", ("test",))}
    variables["accuracy"] = sweep.Variable("accuracy", items=sweep.Items("correct"))
    with pytest.raises(SpecError, match="name it with `index`"):
        sweep.experiment(sweep.SplitParameters, variables)


def test_a_summary_shows_scores_whose_items_are_wrong(study):
    classes = sweep.open(study)["classes"]
    percent = classes.assign(accuracy=classes.accuracy.copy(data=100 * classes.accuracy.values))
    note, table = summaries("classes", as_groups(percent), 10)
    assert "not the mean of its items" in note.caption
    assert "for these images only" in table.caption


def test_a_result_without_its_items_says_what_it_supports(study):
    bare = sweep.open(study)["classes"].drop_vars("correct")
    assert "for these images only" in sweep.compare(bare, "sigma").attrs["note"]
    with pytest.raises(SpecError, match="run its pipeline again"):
        sweep.compare(bare.isel(split=0), "sigma")


def test_two_targets_are_paired_only_if_they_have_the_same_subjects():
    def scores(target, subjects):
        values = np.random.default_rng(len(target)).random(subjects)
        found = result(
            {"accuracy": ("subject", values)}, {"subject": range(subjects)}, subject=False
        )
        return found.assign_attrs(spec={"params": {"target": target}})

    note = sweep.compare(scores("it", 4), against=scores("evc", 4)).attrs["note"]
    assert "differ in target (it against evc)" in note
    with pytest.raises(SpecError, match="do not have the same subjects"):
        sweep.compare(scores("it", 4), against=scores("behaviour", 16))


def test_zipped_values_are_named_by_their_parameters():
    coords = {"features": ("arm", ["c2", "grey"]), "cost": ("arm", [1, 10]), "arm": [0, 1]}
    zipped = result({"accuracy": (("arm", "bank"), [[1, 0.8], [0.5, 0.6]])}, coords, bank=False)
    zipped.attrs["spec"] = {"axes": {"arm": ["features", "cost"]}}
    (row,) = sweep.compare(zipped, "arm").index
    assert row == ("(features=c2, cost=1) minus (features=grey, cost=10)",)


def test_a_model_is_tested_against_its_baseline(tmp_path):
    rng = np.random.default_rng(7)
    images = rng.random((30, 8, 8))
    np.save(tmp_path / "rdm.npy", np.abs(np.subtract.outer(*[images.mean((1, 2))] * 2)))
    given = {"images": images, "target": str(tmp_path / "rdm.npy"), "metric": "euclidean"}
    found = sweep.evaluate("rsa", features=mean_level, baselines=["grey"], **given)
    test = sweep.compare(found, baseline="grey")
    assert test.difference.item() == pytest.approx(
        (found.similarity - found.baseline_similarity).item()
    )
    assert test.p.item() < 0.001
    with pytest.raises(SpecError, match="Choose from: grey"):
        sweep.compare(found, baseline="c2")


@sweep.model
def mean_level(image):
    return [image.mean()]


def test_a_comparison_is_the_paired_t_test_with_holms_correction():
    scores = np.random.default_rng(3).normal([[0], [0.5], [2]], size=(3, 8))
    banks = result({"accuracy": (("sigma", "bank"), scores)}, {"sigma": [1, 2, 4]}, bank=False)
    found = sweep.compare(banks, "sigma")
    tests = [stats.ttest_rel(scores[a], scores[b]) for a, b in [(0, 1), (0, 2), (1, 2)]]
    np.testing.assert_allclose(found.p, [test.pvalue for test in tests])
    np.testing.assert_allclose(found[["low", "high"]], [t.confidence_interval() for t in tests])
    assert found.p_holm.min() == pytest.approx(3 * found.p.min())
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03]))
    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06])


def test_people_who_were_not_scored_are_no_units():
    correct = np.random.default_rng(6).integers(0, 2, (2, 12)).astype(float)
    correct[:, :5] = np.nan
    banks = people(xr.DataArray(correct, {"arm": [0, 1]}, ("arm", "probe")), np.arange(12) // 2)
    # The other result comes from a set that lacks the images which were not tested.
    shorter = banks.sel(arm=1).isel(probe=slice(5, None))
    for found in (
        sweep.compare(banks, "arm"),
        sweep.compare(banks.sel(arm=0), against=shorter),
    ):
        assert found.difference.item() == pytest.approx(np.nanmean(correct[0] - correct[1]))
        assert 2 < found.df.item() <= 3
    others = banks.sel(arm=1).roll(probe=1)
    with pytest.raises(SpecError, match="not tested on the same images"):
        sweep.compare(banks.sel(arm=0), against=others)


def test_points_with_one_key_are_one_observation():
    ids = [[0, 0, 0], [1, 2, 3], [4, 4, 4]]
    scores = np.array([0.875, 0.5, 0.6, 0.7, 0.1])[ids]
    coords = {"features": ["c2", "bank", "c1"], "point_id": (("features", "bank"), ids)}
    banks = result({"accuracy": (("features", "bank"), scores)}, coords, bank=False)
    found = estimate(scores_of(as_groups(banks)[""], "accuracy"))
    assert found.n.values.tolist() == [1, 3, 1]
    assert found.se.isnull().values.tolist() == [True, False, True]
    assert sweep.compare(banks, "features").p.isna().tolist() == [False, True, False]


def test_two_results_are_compared_only_on_the_same_splits(command, study):
    results = sweep.open(study)
    narrow, wide = (results["classes"].sel(sigma=sigma) for sigma in (2, 4))
    within = sweep.compare(results["classes"], {"sigma": [2, 4]})
    np.testing.assert_allclose(sweep.compare(narrow, against=wide), within)
    output, _ = command("compare", study, "classes", "--between", "sigma=2,4")
    assert f"{within.p.item():.4g}" in output
    assert "sampling of splits and images" in output
    _, error = command("compare", study, "classes", "--against", study, "reseeded")
    assert "not tested on the same images" in str(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classes"], "give one of --between"),
        (["classes", "--between", "sigma=2,3"], "Choose from: 2, 4"),
        (["classes", "--between", "sigma=2"], "two or more"),
        (["classes", "--between", "split"], "is a replicate"),
        (["classes", "--between", "sigma", "--over", "bank"], "Choose from: split, image"),
        (
            ["classes", "--between", "sigma", "--over", "identity"],
            "no such dimension or test items",
        ),
        (["classes", "--baseline", "grey"], "has no baselines"),
        (["long", "--between", "level"], "needs repeats"),
    ],
)
def test_a_bad_comparison_gets_its_remedy(command, study, arguments, message):
    _, error = command("compare", study, *arguments)
    assert isinstance(error, SpecError)
    assert message in str(error)


def test_the_yale_faces_over_banks_and_over_people(run_here, shared, tmp_path):
    yale = {
        "experiment": "filter_banks",
        "images": str(shared / "data" / "yale-b"),
        "params": {"train_condition": "frontal", "sigma": 2, "probes_per_identity": 20},
        "grid": {"separation": [3, 9], "bank": {"range": 6}},
    }
    found = run_here({"sweeps": {"yale": yale}}, tmp_path / "s")["yale"].load()
    banks, faces, both = (
        sweep.compare(found, "separation=3,9", over=over) for over in ("bank", "identity", ())
    )
    by_person = found.correct.mean("bank").dropna("probe").groupby("probe_identity").mean()
    assert banks.p.item() == pytest.approx(stats.ttest_rel(*found.accuracy.values).pvalue)
    assert faces.p.item() == pytest.approx(stats.ttest_rel(*by_person.values).pvalue, rel=1e-3)
    assert both.p.item() > max(banks.p.item(), faces.p.item())
