"""The submitter copies the images' bytes, and the workers decode them."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import sweep
from sweep.engine.runtime import ingest
from sweep.engine.store.objects import Store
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
def test_the_submitter_decodes_nothing_and_its_copies_do_not_last(
    kind, folder, plan, client, monkeypatch
):
    images = folder if kind == "files" else np.random.default_rng(0).random((40, 16, 16, 3))
    right = sweep.evaluate("features", images=images, **GREY)
    made = plan(images)
    monkeypatch.setattr(ingest, "_PART_BYTES", 2000)
    monkeypatch.delattr(decoding, "file_levels")
    monkeypatch.delattr(decoding.Pixels, "levels")
    xr.testing.assert_equal(sweep.run(made, client=client, progress=False)["it"], right)
    assert not made.store.sizes("_work/uploads")
    assert not sweep.verify(made.store.url)


@pytest.mark.parametrize("detach", [False, True])
def test_bad_changed_and_lost_files_come_in_one_list_before_other_work(
    folder, plan, client, detach
):
    for name in "a/3.png", "c/7.png":
        (folder / name).write_bytes((folder / name).read_bytes()[:-60])
    made = plan(folder)
    (folder / "a/5.png").write_bytes((folder / "a/6.png").read_bytes())
    (folder / "c/9.png").unlink()
    with pytest.raises(BadImages) as caught:
        sweep.run(made, client=client, detach=detach, progress=False)
    causes = {name: cause[:12] for name, cause in caught.value.problems.items()}
    assert causes == {
        "a/3.png": "is truncated",
        "a/5.png": "has changed ",
        "c/7.png": "is truncated",
        "c/9.png": "does not exi",
    }
    assert sweep.status(made.store.url).error == str(caught.value)
    assert made.store.names("_work/blocks") == ["images"]
    assert not made.store.sizes("_work/uploads")


def test_with_no_room_for_copies_the_submitter_decodes(folder, plan, tmp_path, monkeypatch):
    made = plan(folder)
    made.store.create()
    imports = [task for task in made.tasks if task.is_import]
    room = sum(task.cost.disk for task in imports) + 1000
    monkeypatch.setattr(Store, "free_bytes", lambda self: room)
    ingest.run_imports(imports, made.store, ingest.Status("run", "goal", ["it"]))
    assert not made.store.sizes("_work/uploads")
    assert len(made.store.names("_work/blocks/images")) == 3
