"""The submitter copies the images' bytes, and the workers decode them."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import sweep
from sweep.datasets import image_sets
from sweep.images import BadImages, decoding

GREY = {"features": "grey", "template_px": [4, 4]}


@pytest.fixture
def folder(tmp_path):
    """Three blocks of images."""
    pixels = np.random.default_rng(0).integers(0, 256, (3, 32, 16, 16), np.uint8)
    for label, own in zip("abc", pixels, strict=True):
        (tmp_path / "set" / label).mkdir(parents=True)
        for number, image in enumerate(own):
            Image.fromarray(image).save(tmp_path / "set" / label / f"{number}.png")
    return tmp_path / "set"


@pytest.fixture
def plan(tmp_path):
    def make(images):
        spec = {"experiment": "features", "images": images, "params": GREY}
        return sweep.plan({"sweeps": {"it": spec}}, tmp_path / "out.zarr")

    return make


@pytest.mark.parametrize("kind", ["files", "arrays"])
def test_the_submitter_decodes_nothing_and_only_the_files_stay(
    kind, folder, plan, client, monkeypatch
):
    images = folder if kind == "files" else np.random.default_rng(0).random((40, 16, 16, 3))
    right = sweep.evaluate("features", images=images, **GREY)
    made = plan(images)
    monkeypatch.delattr(decoding, "file_levels")
    monkeypatch.delattr(decoding.Pixels, "levels")
    xr.testing.assert_equal(sweep.run(made, client=client, progress=False)["it"], right)
    assert not made.store.sizes("_work/decoded")
    assert "images" not in made.store.names("_work/blocks")
    assert not sweep.verify(made.store.url)


@pytest.mark.parametrize("detach", [False, True])
def test_bad_files_come_in_one_list_before_other_work(folder, plan, client, detach):
    for name in "a/3.png", "c/7.png":
        (folder / name).write_bytes((folder / name).read_bytes()[:-60])
    made = plan(folder)
    with pytest.raises(BadImages) as caught:
        sweep.run(made, client=client, detach=detach, progress=False)
    causes = {name: cause[:12] for name, cause in caught.value.problems.items()}
    assert causes == {"a/3.png": "is truncated", "c/7.png": "is truncated"}
    assert all(name in sweep.status(made.store.url).error for name in causes)
    assert made.store.names("_work/blocks") == ["image_files"]


def test_a_file_that_changed_since_the_plan_never_enters_the_store(folder, plan, client):
    made = plan(folder)
    (folder / "a/5.png").write_bytes((folder / "a/6.png").read_bytes())
    (folder / "c/9.png").unlink()
    with pytest.raises(BadImages) as caught:
        sweep.run(made, client=client, progress=False)
    causes = {name: cause[:12] for name, cause in caught.value.problems.items()}
    assert causes == {"a/5.png": "has changed ", "c/9.png": "does not exi"}
    assert len(made.store.sizes("_work/blocks")) == 1


def test_other_heights_read_the_same_copy_of_the_files(folder, run_here, tmp_path):
    spec = {"experiment": "features", "images": folder, "params": GREY}
    pipeline = {"sweeps": {"it": spec | {"grid": {"height_px": [8, 12]}}}}
    store = run_here(pipeline, tmp_path / "out.zarr").store
    stored = sum(store.sizes("_work/blocks/image_files").values())
    assert 1 < stored / sum(path.stat().st_size for path in folder.glob("*/*")) < 1.5


def test_large_files_are_stored_as_pixels_under_the_same_keys(
    folder, plan, run_here, tmp_path, monkeypatch
):
    keys, right = (
        plan(folder).sweeps[0].point_keys,
        sweep.evaluate("features", images=folder, **GREY),
    )
    monkeypatch.setattr(image_sets, "_MOST_FILE_BYTES", 1000)
    assert plan(folder).sweeps[0].point_keys == keys
    spec = {"experiment": "features", "images": folder, "params": GREY}
    results = run_here({"sweeps": {"it": spec}}, tmp_path / "out.zarr")
    xr.testing.assert_equal(results["it"], right)
    assert len(results.store.names("_work/blocks/large_images")) == 3
    assert not results.store.names("_work/blocks/image_files")
