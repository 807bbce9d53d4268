"""What `show` and `export` average, rank and say."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pymatreader import read_mat

import sweep
from sweep.results.export import write_groups
from sweep.results.format_1 import modernised
from sweep.results.groups import as_groups, caveats
from sweep.results.queries import Query


@pytest.fixture
def exported(command, study, tmp_path):
    def read(*arguments):
        _, error = command("export", study, *arguments, "--out", tmp_path / "out.csv", "--force")
        assert error is None
        return pd.read_csv(tmp_path / "out.csv")

    return read


def test_real_labels_are_never_averaged_with_their_null(command, study, exported):
    found = exported("null", "--where", "level=1", "--mean", "shuffle", "--mean", "repeat")
    assert found.shuffle.tolist() == ["0 (reference)", "others"]
    assert found.score.tolist() == pytest.approx([1, 0], abs=0.03)
    assert found.score_n.tolist() == [4, 12]
    assert command("show", study, "null")[0].count("0 (reference)") == 3
    (axes,) = sweep.plot(sweep.open(study)["null"]).axes
    assert [bars.lines[0].get_ydata()[-1] for bars in axes.containers] == pytest.approx(found.score)


def test_a_long_table_is_cut_and_not_averaged(command, study):
    output, _ = command("show", study, "long", "--rows", 5)
    assert "first 5 of 27 rows" in output
    assert f"{sweep.open(study)['long'].score[0, 4].item():.4g}" in output


def test_settings_are_averaged_only_as_a_declared_sample(command, study, exported):
    assert "give --over other" in str(command("show", study, "long", "--mean", "other")[1])
    scores = sweep.open(study)["long"].score.to_pandas()
    np.testing.assert_allclose(exported("long", "--over", "other").score_se, scores.sem(axis=1))


def test_every_view_gives_the_same_interval(command, study, exported):
    found = exported("classes", "--mean", "split")
    assert f"{found.accuracy_low[0]:.4g} to" in command("show", study, "classes")[0]
    figure = sweep.plot(sweep.open(study)["classes"])
    bars = figure.axes[0].containers[0].lines[2][0].get_segments()
    np.testing.assert_allclose(
        [bar[:, 1] for bar in bars], found[["accuracy_low", "accuracy_high"]]
    )
    assert "sampling of splits and images" in figure.get_supxlabel().replace("\n", " ")


def test_over_a_replicate_narrows_the_claim_and_says_so(command, study, exported):
    scores = sweep.open(study)["classes"].accuracy.to_pandas()
    narrow, whole = (exported("classes", option, "split") for option in ("--over", "--mean"))
    np.testing.assert_allclose(narrow.accuracy_se, scores.sem(axis=1))
    assert (narrow.accuracy_se < whole.accuracy_se).all()
    assert "for these images only" in command("show", study, "classes", "--over", "split")[0]
    assert "for these images only" not in command("show", study, "classes", "--mean", "split")[0]


def test_an_export_says_what_its_intervals_hold_for(command, study, tmp_path):
    output, _ = command("export", study, "classes", "--over", "split", "--out", tmp_path / "a.csv")
    assert "for these images only" in output


def test_one_split_has_the_binomial_error_of_its_test_and_training_images(study, exported):
    tested, trained = (sweep.open(study)["classes"].sizes[dim] for dim in ("test", "train"))
    fixed, drawn = (exported("classes", option, "image") for option in ("--over", "--mean"))
    binomial = np.sqrt(fixed.accuracy * (1 - fixed.accuracy) / (tested - 1))
    np.testing.assert_allclose(fixed.accuracy_se, binomial)
    np.testing.assert_allclose(drawn.accuracy_se, binomial * np.sqrt(1 + tested / trained / 3))


@pytest.mark.parametrize(
    ("relation", "levels"),
    [("=", [0.3]), ("<=", [0.1, 0.3]), ("<", [0.1]), (">=", [0.3, 1]), (">", [1])],
)
def test_comparisons_agree_with_equality(exported, relation, levels):
    assert exported("null", "--where", f"level{relation}0.3").level.unique() == pytest.approx(
        levels
    )


def test_validation_scores_are_labelled_and_not_ranked_across_splits(command, study, exported):
    assert "not test scores" in command("show", study, "validated")[0]
    assert "validation_accuracy" in exported("validated", "--var", "accuracy")
    for averaging in ["--mean", "split"], []:
        assert "`select`" in str(command("show", study, "validated", *averaging, "--top", 1)[1])
    assert len(exported("validated", "--where", "split=0", "--top", 1)) == 1


def test_a_result_of_format_1_is_understood_by_its_names():
    spec = {"axes": {"shuffle": ["shuffle"]}, "params": {"validation_images": 2}}
    old = xr.Dataset(
        {"accuracy": ("shuffle", [1, 0.2, 0.4])}, {"shuffle": [0, 1, 2]}, {"spec": spec}
    )
    found = Query(mean=["shuffle"]).apply(as_groups(old))[""]
    assert found.validation_accuracy.values.tolist() == pytest.approx([1, 0.3])


def test_copies_that_were_not_scored_are_mentioned():
    for copies, is_mentioned in ([0, 0], False), ([0, 3], True):
        (found,) = as_groups(xr.Dataset({"copies": ("split", copies)})).values()
        assert ("not scored: up to 3" in caveats(found.attrs)) == is_mentioned


def test_an_earlier_result_is_not_shown_as_current(command, run_here, scored, tmp_path):
    def run(level):
        sweeps = {"one": scored | {"params": {"level": level}}}
        run_here({"sweeps": sweeps}, tmp_path / "s", replace=True)

    run(1)
    assert "Out of date" not in command("show", tmp_path / "s")[0]
    with pytest.raises(sweep.SweepError):
        run(-1)
    assert "Out of date" in command("show", tmp_path / "s")[0]
    assert "Out of date" in command("show", tmp_path / "s", "one", "--var", "score")[0]
    command("export", tmp_path / "s", "--out", tmp_path / "copy.zarr")
    assert "Out of date" in command("show", tmp_path / "copy.zarr")[0]
    assert "Out of date" in sweep.write_report(tmp_path / "s", tmp_path / "r").read_text("utf-8")


def test_variables_that_share_dimensions_are_joined(study, exported):
    found = exported("search", "--var", "top_boxes", "--var", "top_aprime")
    assert len(found) == 10 * 2 * 4
    assert not found.isna().any(axis=None)
    best = sweep.open(study)["search"].top_aprime
    np.testing.assert_allclose(found.groupby("rank").top_aprime.first(), best)


def test_predictions_carry_file_and_class_names(study, exported):
    found = exported("classes", "--var", "prediction")
    assert (found.test_file.str.split("/").str[0] == found.test_label).all()
    right = (found.test_label == found.predicted_label).groupby([found.sigma, found.split]).mean()
    np.testing.assert_allclose(right, sweep.open(study)["classes"].accuracy.values.ravel())


def test_show_names_the_groups_of_intermediates(command, study):
    (group,) = sweep.open(study).intermediates("means")
    assert group in command("show", study, "means")[0]
    assert "c1_band0" in xr.open_zarr(study, group=group, consolidated=False)


@pytest.mark.parametrize("how", [{"folds": 2}, {"reserve": 4}])
def test_a_selection_is_summarised_and_its_trials_analysed(command, run_here, tmp_path, how):
    trial = {"n": 12, "method": "tpe", "alpha": {"log_uniform": [0.1, 1000]}}
    classes = {
        "experiment": "categorization",
        "images": "demo",
        "params": {"features": "grey", "height_px": None, "classes": 4, "classifier": "ridge"},
        "grid": {"noise": [0, 90], "split": [0, 1]},
        "sample": {"trial": trial},
        "select": {"over": ["trial"], **how},
    }
    result = run_here({"sweeps": {"c": classes}}, tmp_path / "s")["c"]
    output, _ = command("show", tmp_path / "s")
    assert "95% interval" in output
    chosen = "tie" if result.tied_alpha[0, 0] else f"{result.selected_alpha[0, 0].item():g}"
    assert f"{chosen} (" in output
    output, _ = command("effects", tmp_path / "s", "c")
    assert {"alpha", "noise"} <= {line.partition(" ")[0] for line in output.splitlines()}
    axes = sweep.plot(result, "validation_accuracy").axes[0]
    assert axes.get_xlabel() == "alpha"
    assert set(axes.containers[0].lines[0].get_xdata()) == set(result.alpha.values.flat)
    _, error = command("show", tmp_path / "s", "c", "--var=validation_accuracy", "--mean=split")
    assert ("its own settings" if "folds" in how else "no such dimension") in str(error)


def test_equal_points_of_format_1_are_found_from_their_keys():
    spec = {"axes": {"sigma": ["sigma"], "bank": ["bank"]}}
    old = xr.Dataset(
        {"accuracy": (("sigma", "bank"), [[0.8, 0.8], [0.5, 0.6]])}, attrs={"spec": spec}
    )
    found = Query(mean=["bank"]).apply(as_groups(modernised(old, list("aabc"))))[""]
    assert found.accuracy_n.values.tolist() == [1, 2]


def test_an_axis_of_a_named_model_is_selected_and_exported(tmp_path):
    result = xr.Dataset(
        {"accuracy": ("fine.patches", [0.5, 0.6, 0.7])}, {"fine.patches": [1, 2, 3]}
    )
    found = Query(names=["accuracy"], where=["fine.patches>1"]).apply(as_groups(result))
    write_groups(found, tmp_path / "out.mat")
    assert read_mat(tmp_path / "out.mat")["fine_patches"].tolist() == [2, 3]
