"""Which folders are stores, and what a kill in the middle of a swap leaves."""

import errno
import json
import os
import shutil
from pathlib import Path

import fsspec
import pytest
import xarray as xr

import sweep
from sweep.engine.store.objects import Store
from sweep.errors import RunError, StoreError


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "files",
    [
        {"notes.txt": "mine"},
        {".git/HEAD": "ref"},
        {"_work/results/table.csv": "1,2", "_work/blocks/a/" + "0" * 32: "x"},
        {"zarr.json": json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}})},
        {"zarr.json/inside": ""},
        {"_work": "a file"},
    ],
)
def test_a_folder_of_other_files_is_no_store_and_is_left_alone(bench, files):
    for name, text in files.items():
        (bench.store / name).parent.mkdir(parents=True, exist_ok=True)
        (bench.store / name).write_text(text)
    before = contents(bench.store)
    for act in (sweep.open, sweep.verify, sweep.cancel, lambda s: sweep.clean(s, everything=True)):
        with pytest.raises(StoreError, match="not an rfsweep store"):
            act(bench.store)
    with pytest.raises(StoreError, match="not an rfsweep store"):
        bench.plan()
    assert contents(bench.store) == before


def test_replace_does_not_reach_a_users_folder_inside_a_store(bench):
    Store.at(bench.store).create()
    (bench.store / "toy").mkdir()
    (bench.store / "toy/figure.png").write_text("mine")
    with pytest.raises(StoreError, match="not made by rfsweep"):
        bench.run(replace=True)
    assert (bench.store / "toy/figure.png").read_text() == "mine"


@pytest.mark.parametrize("made", ["_work/", "_work/rfsweep-format-2"])
def test_a_store_that_was_killed_in_the_making_is_finished(bench, made):
    (bench.store / "_work").mkdir(parents=True)
    (bench.store / made).touch()
    assert bench.run().value == 153
    assert not sweep.verify(bench.store)


def test_a_later_format_is_refused(bench):
    Store.at(bench.store).create()
    (bench.store / "_work/rfsweep-format-3").touch()
    with pytest.raises(StoreError, match=r"format 3.*Upgrade"):
        sweep.open(bench.store)


def test_a_store_deleted_under_a_run_does_not_grow_back(bench):
    store = Store.at(bench.store)
    store.create()
    shutil.rmtree(bench.store)
    with pytest.raises(StoreError):
        store.save("_work/blocks/stage/key", 1)
    assert not bench.store.exists()


@pytest.mark.parametrize("renames", [0, 1])
def test_a_swap_cut_short_reads_as_one_whole_result(bench, monkeypatch, renames):
    bench.run({"x": 1})
    allowed, rename = [True] * renames, Path.rename

    def faltering(source, target):
        if not allowed:
            raise OSError("killed")
        allowed.pop()
        return rename(source, target)

    # The driver is a thread of this process, since the test cluster's scheduler is.
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", faltering)
        with pytest.raises(RunError, match="killed"):
            bench.run({"x": 2}, replace=True)
    opened = sweep.open(bench.store)["toy"]
    if renames:
        assert not (bench.store / "toy").exists()
    else:
        assert xr.open_zarr(bench.store, group="toy", consolidated=False).value == 153
        (bench.store / "toy/notes.txt").write_text("mine")
    assert not sweep.verify(bench.store)
    bench.calls()

    sweep.clean(bench.store)
    assert [path.read_text() for path in bench.store.glob("_kept/*/*.txt")] == ["mine"][renames:]
    assert bench.run({"x": 2}).value == opened.value == 306
    assert xr.open_zarr(bench.store, group="toy", consolidated=False).value == 306
    assert not bench.calls()


@pytest.mark.parametrize("code", [errno.EACCES, errno.ESTALE], ids=["Windows", "NFS"])
def test_transient_errors_are_retried(tmp_path, monkeypatch, code):
    store = Store.at(tmp_path)
    store.create()

    def fail_twice(owner, name):
        errors, real = [OSError(code, os.strerror(code))] * 2, getattr(owner, name)

        def flaky(*arguments, **options):
            if errors:
                raise errors.pop()
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, flaky)

    fail_twice(os, "replace")
    store.save("_work/folder/value", 7)
    fail_twice(fsspec.get_filesystem_class("file"), "cat_file")
    fail_twice(os, "listdir")
    assert list(store.load_all("_work/folder")) == [("value", 7)]
