"""A store that any release wrote opens whole, and extends. The samples are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import sweep
from sweep.engine.store.objects import FORMAT_VERSION
from sweep.errors import StoreError
from sweep.experiments.categorization import categorize

PIPELINE = Path(__file__).with_name("pipeline.yaml")


def unpacked(version, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{version}.zip"), folder)
    return folder / f"format-{version}.zarr"


def files(store):
    return {path: path.is_file() and path.read_bytes() for path in store.rglob("*")}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_format_opens_whole(version, tmp_path):
    store = unpacked(version, tmp_path)
    before = files(store)
    assert not sweep.verify(store)
    assert sweep.status(store).state == "done"

    results = sweep.open(store)
    np.testing.assert_allclose(216 * results["banks"].accuracy, [[155, 198], [179, 177]])
    assert results["banks"].lobe_norm.values.tolist() == ["printed", "unit"]
    maps = results["maps"]["[1, 2]"].to_dataset()
    total = sum(band.sum().compute() for image in range(40) for band in sweep.maps(maps, image))
    assert total == pytest.approx(47.19971)
    assert sweep.write_report(store, tmp_path / "report").is_file()
    assert files(store) == before


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_format_extends_with_its_values_and_blocks(version, tmp_path, run_here):
    store = unpacked(version, tmp_path)
    earlier = {name: result.load() for name, result in sweep.open(store).items()}
    overrides = {"banks.grid.separation": [3, 0, 1], "banks.grid.bank": [0, 1]}
    plan = sweep.plan(PIPELINE, store, overrides=overrides)
    to_do = {stage.name for stage in plan.stages if stage.pending}
    assert not to_do & {"hmax_c1", "hmax_c2", "dictionary"}

    results = run_here(PIPELINE, store, overrides=overrides)
    kept = results["banks"].accuracy.sel(separation=[0, 3], bank=0, drop=True)
    xr.testing.assert_equal(kept, earlier["banks"].accuracy)
    old, new = (each["maps"]["[2]"].to_dataset() for each in (earlier, results))
    xr.testing.assert_equal(
        new.c2.drop_vars("group"), old.c2.drop_vars("c1_offset", errors="ignore")
    )
    np.testing.assert_equal(*([*map(np.array, sweep.maps(each, 5))] for each in (old, new)))
    assert not sweep.verify(store)
    assert (store / f"_work/rfsweep-format-{FORMAT_VERSION}").exists()


def test_a_run_separates_the_results_that_a_release_joined_by_hard_links(tmp_path, run_here):
    store = unpacked(2, tmp_path)
    # A zip file has no links, so they are made again as that release made them.
    originals = {path.read_bytes(): path for path in store.glob("_work/chunks/*")}
    for path in store.glob("maps/*/*/c.*"):
        if original := originals.get(path.read_bytes()):
            path.unlink()
            path.hardlink_to(original)
    one, other = (store / "maps" / name / "c1_band0/c.0.0.0.0" for name in ("[2]", "[1, 2]"))
    assert one.samefile(other)
    before = sweep.open(store).tree("maps").load()

    run_here(PIPELINE, store, only="banks")
    assert {path.stat().st_nlink for path in store.rglob("*") if path.is_file()} == {1}
    xr.testing.assert_identical(sweep.open(store).tree("maps"), before)
    assert not sweep.verify(store)


@pytest.mark.parametrize(
    "overrides",
    [
        {"banks.params.sigma": 1.5},
        {"banks.grid.separation": [0, 1]},
        {"banks.grid.bank": [1, 2]},
        {"banks.params.noise": 3},
        {"seed": 1},
        {"maps.params.classes": 1, "maps.params.images_per_class": 3},
        {"maps.grid.patch_sizes": [[2]]},
    ],
)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_changed_settings_are_a_conflict_after_an_upgrade_too(overrides, version, tmp_path):
    with pytest.raises(StoreError, match="--replace"):
        sweep.plan(PIPELINE, unpacked(version, tmp_path), overrides=overrides).refuse_conflicts()


def test_other_images_under_the_same_name_are_a_conflict(tmp_path):
    for name in "a/1", "a/2", "b/1", "b/2":
        (path := tmp_path / f"set/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((8, 8), 50).save(path)
    plan = sweep.plan(
        PIPELINE, unpacked(1, tmp_path), only="banks", data={"demo": tmp_path / "set"}
    )
    assert "4 of the 4 stored points" in plan.conflicts()[0]


GRID = {"grid": {"alpha": [1, 100], "split": [0, 1]}, "select": {"over": ["alpha"], "folds": 2}}
TRIALS = {"n": 3, "method": "tpe", "alpha": {"log_uniform": [0.1, 1000]}}
ADAPTIVE = {"sample": {"trial": TRIALS}, "select": {"over": ["trial"], "folds": 2}}


@pytest.mark.parametrize(
    ("sections", "extension", "changes"),
    [
        (GRID, {"c.grid.alpha": [1, 10, 100]}, {"c.grid.alpha": [1, 10], "c.select.folds": 3}),
        (
            ADAPTIVE,
            {"c.sample.trial.n": 4},
            {"c.sample.trial.n": 2, "c.sample.trial.alpha": {"log_uniform": [1, 10]}},
        ),
    ],
)
def test_a_sweep_with_select_needs_no_replace_after_an_upgrade(
    sections, extension, changes, tmp_path, run_here, monkeypatch
):
    params = {"features": "grey", "height_px": 8, "classes": 3, "classifier": "ridge"}
    classes = {"experiment": "categorization", "images": "demo", "params": params, **sections}
    pipeline = {"sweeps": {"c": classes}}
    earlier = run_here(pipeline, tmp_path)["c"].load()
    monkeypatch.setattr(categorize, "version", categorize.version + 1)
    for key, value in (changes | {"c.params.classes": 2}).items():
        assert sweep.plan(pipeline, tmp_path, overrides={key: value}).conflicts(), key
    assert not sweep.plan(pipeline, tmp_path, overrides=extension).conflicts()
    to_do = {task.stage for task in sweep.plan(pipeline, tmp_path).tasks if not task.is_decoding}
    assert to_do == {"categorize"}
    xr.testing.assert_equal(run_here(pipeline, tmp_path)["c"], earlier)
