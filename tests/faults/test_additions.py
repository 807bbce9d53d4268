"""What a user does to a stored result is never undone silently, and touches no other result."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import sweep
from sweep.errors import DamageError, RunError, SpecError, StoreError
from sweep.results.reader import SetAsideWarning, SupersededWarning

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

MOSAIC, GRID = {"mosaic": True}, {"x": [1, 2], "y": [0]}


def plain(store, group="toy"):
    return xr.open_zarr(store, group=group, consolidated=False).load()


def save_whole(store):
    result = plain(store)
    result.assign(mine=2 * result.value).assign_attrs(by="me").to_zarr(store, group="toy", mode="a")


def save_in_its_folder(store):
    result = plain(store).assign_attrs(by="me")
    result.assign(mine=2 * result.value).to_zarr(store / "toy", mode="a")


def save_alone(store):
    mine = xr.Dataset({"mine": (("x", "y"), [[306], [612]])}, attrs={"by": "me"})
    mine.to_zarr(store, group="toy", mode="a", consolidated=False)


@pytest.mark.parametrize("add", [save_whole, save_in_its_folder, save_alone])
def test_an_added_variable_stays_until_the_result_changes_and_is_then_set_aside(bench, add):
    right = bench.run(MOSAIC, grid=GRID).load()
    add(bench.store)
    assert not sweep.verify(bench.store)
    sweep.clean(bench.store, everything=True)
    assert bench.run(MOSAIC, grid=GRID).identical(right.assign_attrs(by="me"))
    assert plain(bench.store).mine.values.tolist() == [[306], [612]]

    with pytest.warns(SetAsideWarning) as said:
        bench.run(MOSAIC, grid=GRID | {"x": [1, 2, 3]})
    sweep.clean(bench.store, everything=True)
    (place,) = sweep.open(bench.store).set_aside
    assert place in str(said.pop(SetAsideWarning).message)
    kept = plain(bench.store, place)
    assert kept.mine.sel(x=2) == 612
    assert kept.attrs["by"] == "me"
    # Metadata that xarray consolidated would still give the old length.
    assert "consolidated" not in (bench.store / "zarr.json").read_text()


def test_changed_values_are_not_taken_for_ours_and_are_not_lost(bench):
    right = bench.run(MOSAIC, grid=GRID).load()
    zarr.open_array(bench.store / "toy/ramp")[0] = 99
    zarr.open_array(bench.store / "toy/ramp").attrs["units"] = "feet"
    with pytest.raises(DamageError):
        sweep.open(bench.store)["toy"].load()
    assert {each.path for each in sweep.verify(bench.store)} == {
        "toy/ramp/c.0",
        "toy/ramp/zarr.json",
    }
    with pytest.warns(SetAsideWarning):
        xr.testing.assert_equal(bench.run(MOSAIC, grid=GRID), right)
    kept = plain(bench.store, *sweep.open(bench.store).set_aside).ramp
    assert (kept[0], kept.units) == (99, "feet")


def test_an_untouched_result_is_replaced_and_not_kept(bench):
    bench.run(grid={"x": [1]})
    (bench.store / "toy/.DS_Store").touch()
    bench.run(grid={"x": [1, 2]})
    assert not sweep.open(bench.store).set_aside


def test_after_a_failed_replacement_the_earlier_result_says_so(bench):
    bench.run(grid={"x": [1, 2]})
    (bench.trace / "raise-4").touch()
    with pytest.raises(RunError):
        bench.run(grid={"x": [3, 4]}, replace=True)
    with pytest.warns(SupersededWarning, match="earlier run"):
        earlier = sweep.open(bench.store)["toy"]
    assert earlier.status == "superseded"
    assert "toy (superseded)" in repr(sweep.open(bench.store))
    again = bench.run(grid={"x": [1, 2]})
    assert again.status == "complete"
    np.testing.assert_array_equal(again.value, [153, 306])


@sweep.stage()
def noise(seed):
    return sweep.rng(seed, "noise").integers(0, 256, 2**17, "uint8")


@sweep.experiment(sweep.Parameters, {"noise": sweep.Variable("", ("sample",))})
def incompressible(p, context):
    return [sweep.Mosaic("noise", sweep.Nodes([noise(p.seed)]), (2**17,), "uint8")]


TWINS = {"sweeps": {name: {"experiment": incompressible} for name in ("a", "b")}}


def test_an_edit_in_place_that_keeps_a_files_size_is_kept_and_changes_nothing_else(
    tmp_path, run_here
):
    right = run_here(TWINS, tmp_path)["a"].noise.values
    size = (chunk := tmp_path / "a/noise/c.0").stat().st_size
    zarr.open_array(f"file://{tmp_path}/a/noise")[:3] = 1, 2, 3
    assert chunk.stat().st_size == size
    np.testing.assert_array_equal(plain(tmp_path, "b").noise, right)
    assert [each.path for each in sweep.verify(tmp_path)] == ["a/noise/c.0"]

    assert not sweep.plan(TWINS, tmp_path).pending
    results = run_here(TWINS, tmp_path)
    np.testing.assert_array_equal(results["a"].noise, right)
    assert plain(tmp_path, *results.set_aside).noise.values.tolist() == [1, 2, 3, *right[3:]]


def test_an_edit_that_blanks_a_chunk_or_adds_a_hidden_file_is_kept(tmp_path, run_here):
    run_here(TWINS, tmp_path)
    zarr.open_array(tmp_path / "a/noise")[:] = 0
    (tmp_path / "b/.notes").write_text("mine")
    (place,) = run_here(TWINS, tmp_path).set_aside
    assert not plain(tmp_path, place).noise.any()
    assert (tmp_path / sweep.remove(tmp_path, "b") / ".notes").read_text() == "mine"


def test_attributes_that_xarray_puts_on_the_store_itself_stay(tmp_path, run_here):
    run_here(TWINS, tmp_path)
    xr.Dataset(attrs={"lab": "ours"}).to_zarr(tmp_path, mode="a", consolidated=False)
    run_here(TWINS, tmp_path)
    assert zarr.open_group(tmp_path).attrs.asdict() == {"lab": "ours", "rfsweep_format": 2}


def test_a_result_whose_folder_is_deleted_hinders_no_command(tmp_path, run_here, command):
    right = run_here(TWINS, store := tmp_path / "s")["a"].load()
    shutil.rmtree(store / "a")
    assert list(sweep.open(store)) == ["b"]
    assert command("show", store)[1] is None
    assert command("report", store, "--out", tmp_path / "report")[1] is None
    assert "Left out a," in command("export", store, "--out", tmp_path / "out.zarr")[0]
    assert "deleted" in command("status", store)[0]
    assert "sweep remove" in str(command("show", store, "a")[1])
    assert not sweep.plan(TWINS, store, only="a", overrides={"seed": 1}).conflicts()
    assert not sweep.plan(TWINS, store).pending
    xr.testing.assert_equal(run_here(TWINS, store)["a"], right)

    shutil.rmtree(store / "a")
    assert command("remove", store, "a")[1] is None
    assert not sweep.verify(store)


def test_remove_deletes_one_result_and_clean_then_frees_its_blocks(tmp_path, run_here, command):
    right = run_here(TWINS, tmp_path)["b"].load()
    opened = sweep.open(tmp_path)["a"]
    assert "Choose from: a, b" in str(command("remove", tmp_path, "../_work")[1])
    assert sweep.remove(tmp_path, "a") is None
    assert {path.name for path in tmp_path.iterdir()} == {"b", "_work", "zarr.json"}
    assert repr(sweep.open(tmp_path)).endswith(": b>")
    with pytest.raises(StoreError, match="deleted after it was opened"):
        opened.load()
    assert not sweep.clean(tmp_path)
    xr.testing.assert_identical(sweep.open(tmp_path)["b"], right)
    sweep.remove(tmp_path, "b")
    assert sum(sweep.clean(tmp_path).values()) > 2 * 2**17


def test_a_result_that_was_extended_after_it_was_opened_says_so(bench):
    opened = bench.run(grid={"x": [1]})
    bench.run(grid={"x": [1, 2]})
    with pytest.raises(StoreError, match="extended or replaced toy") as caught:
        opened.load()
    assert not isinstance(caught.value, DamageError)


def test_a_plan_runs_on_the_store_that_is_named_with_it(bench, client, tmp_path):
    bench.run()
    other = sweep.run(bench.plan(), tmp_path / "other", client=client, progress=False)
    assert plain(tmp_path / "other").value == other["toy"].value == 153
    with pytest.raises(SpecError, match="overrides"):
        sweep.run(bench.plan(), client=client, overrides={"seed": 1})
