"""The export of a whole store holds measures and outcomes, and nothing that can show an image."""

import numpy as np
import pytest
import xarray as xr

import sweep

VARIABLES = {
    "accuracy": sweep.Variable("", items=sweep.Items("right", index="place", unit="person")),
    "right": sweep.Variable("", ("test",)),
    "place": sweep.Variable("", ("test",), index=True),
    "person": sweep.Variable("", ("image",)),
    "image": sweep.Variable("", ("image",)),
    "code": sweep.Variable("", ("test", "unit")),
    "flat": sweep.Variable("", ("pixel",)),
    "thumbnail": sweep.Variable("", ("test", "x")),
    "profile": sweep.Variable("", ("x",)),
}


@sweep.stage()
def answers(seed):
    pixels = np.arange(6.0).reshape(2, 3)
    outcomes = {"accuracy": 0.5, "right": np.array([1.0, 0]), "place": np.array([2, 0])}
    return outcomes | {"code": pixels, "flat": np.zeros(6 + seed), "seconds": 3}


@sweep.experiment(sweep.Parameters, VARIABLES)
def revealing(p, context):
    pictures = {"thumbnail": np.eye(2), "profile": [7, 9]}
    return [answers(p.seed), sweep.Labels(image=[*"abc"], person=[4, 4, 5], **pictures)]


def test_a_whole_store_is_exported_without_its_images(command, study, tmp_path):
    out, original = tmp_path / "results.zarr", sweep.open(study)
    output, _ = command("export", study, "--out", out)
    assert "pixels: activation" in output
    assert "mean_image" in output
    shared = sweep.open(out)
    assert list(shared) == list(original)
    assert not [*shared["pixels"].data_vars, *shared["maps"].data_vars]
    assert not [path for name in ("blocks", "mean_image", "c1_band0") for path in out.rglob(name)]
    plain = xr.open_zarr(out, group="classes", consolidated=False)
    np.testing.assert_array_equal(plain.confusion, original["classes"].confusion)
    assert plain.attrs["spec"] == original["classes"].attrs["spec"]
    for name, *options in ("show", "--mean", "split"), ("compare", "--between", "sigma"):
        answer = command(name, out, "classes", *options)
        assert answer == (command(name, study, "classes", *options)[0], None)
    assert command("show", out)[1] is None
    assert not sweep.verify(out)

    assert command("export", study, "--out", out, "--force", "--also", "c1_band0")[1] is None
    assert (sweep.open(out)["maps"].c1_band0 == original["maps"].c1_band0).all()
    misspelt = command("export", study, "--out", out, "--force", "--also", "c1_bnd0")[1]
    assert "Did you mean 'c1_band0'" in str(misspelt)
    assert "no export made" in str(command("export", out, "--out", study, "--force")[1])


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_only_what_an_experiment_marks_as_a_measure_or_an_outcome_is_shared(
    command, run_here, tmp_path
):
    store, out = tmp_path / "s", tmp_path / "out.zarr"
    pipeline = {"sweeps": {"own": {"experiment": revealing, "grid": {"seed": [0, 1]}}}}
    run_here(pipeline, store)
    xr.Dataset({"mine": ("y", [1, 2])}).to_zarr(store / "own/1", mode="a")
    assert (
        "own: code, flat, mine, profile, thumbnail\n" in command("export", store, "--out", out)[0]
    )
    for seed in "01":
        found = xr.open_zarr(out / "own" / seed, consolidated=False)
        assert {*found.data_vars} == {"accuracy", "right", "place", "seconds"}
        assert {*found.coords} == {"seed", "image", "person"}
        assert found.person[found.place.values].values.tolist() == [5, 4]
    assert not [path for path in out.glob("own/**/zarr.json") if "mine" in path.read_text()]
    assert sweep.plan(pipeline, out).outdated
