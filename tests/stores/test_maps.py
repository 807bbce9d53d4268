"""S1, C1 and C2 as zarr arrays, which plain xarray reads and runs reuse block by block."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import sweep
from sweep.engine.runtime import evaluate
from sweep.engine.store import codec
from sweep.engine.store.chunks import FILES
from sweep.images import photographs
from sweep.vision import Filters, c1, s1

BANDS = {"sizes_px": [7, 9, 11, 13], "pool_px": [8, 10]}
PARAMS = {**BANDS, "height_px": None, "patches": 4, "patch_sizes": [2]}


class Set:
    """Four classes of 33 crops, which make four blocks and three rows of chunks."""

    def __init__(self, folder, run_here):
        self.folder, self.store, self.pixels = folder / "set", folder / "s", {}
        self._run = run_here
        for number in range(132):
            self.save(f"{'abcd'[number // 33]}/{number:03}.png", number, 90 if number == 7 else 20)

    def save(self, name, left, width):
        self.pixels[name] = photographs()["china"][200:224, 3 * left :][:, :width].astype(np.uint8)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.pixels[name]).save(self.folder / name)

    def spec(self, experiment="features", **params):
        own = {"experiment": experiment, "images": self.folder, "params": PARAMS | params}
        return {"sweeps": {experiment: own}}

    def plan(self, *args, **params):
        return sweep.plan(self.spec(*args, **params), self.store)

    def run(self, *args, **params):
        evaluate._blocks.clear()  # So that blocks are read from the store.
        return self._run(self.spec(*args, **params), self.store, replace=True)

    def check(self, group, names=None):
        found = xr.open_zarr(self.store, group=group, consolidated=False).load()
        for name in names or self.pixels:
            for band, right in enumerate(c1(self.pixels[name], Filters(**BANDS))):
                padded = found[f"c1_band{band}"].sel(image=name).to_numpy()
                np.testing.assert_array_equal(padded[..., : right.shape[-1]], right)
                assert np.isnan(padded[..., right.shape[-1] :]).all()
        return found


@pytest.fixture
def images(tmp_path, run_here):
    return Set(tmp_path, run_here)


def to_do(plan, stage="hmax_c1"):
    return next(load.pending for load in plan.stages if load.name == stage)


def test_a_results_maps_are_its_own_and_reused_block_by_block(images):
    images.run(layers=["s1", "c1", "c2"])
    found = images.check("features")
    assert found.c1_band1.dims == ("image", "orientation", "y1", "x1")
    assert found.s1.dims == ("image", "scale", "orientation", "y", "x")
    np.testing.assert_array_equal(found.s1[7], s1(images.pixels["a/007.png"], Filters(**BANDS)))
    chunks = [*images.store.glob("features/[sc][12]*/c.*")]
    assert {path.stat().st_nlink for path in chunks} == {1}
    blocks = sum(path.stat().st_size for path in images.store.glob("_work/blocks/hmax_s1/*"))
    assert blocks < 0.05 * sum(path.stat().st_size for path in chunks)

    # Every later row moves, and so does the padding.
    images.save("a/000b.png", 150, 130)
    assert to_do(images.plan()) == 1
    images.run()
    assert sweep.clean(images.store)
    assert not sweep.verify(images.store)
    images.check("features")
    assert not images.plan().outdated


def test_the_c1_that_a_sweep_keeps_opens_in_the_same_way(images):
    pair = {"category": "a", "negatives": "c"}
    results = images.run("detection", **pair)
    ((group, description),) = results.intermediates("detection").items()
    assert description.startswith(f"C1 of {images.folder}")
    found = images.check(group, [name for name in images.pixels if name[0] in "ac"])
    assert set(found.label[found.computed].values) == {"a", "c"}
    assert found.c1_band0[~found.computed].isnull().all()
    assert sweep.maps(found, "a/007.png")[0].shape == (4, 6, 23)
    # The group's chunks are the only copy of the maps.
    assert not (images.store / "_work/chunks").exists()
    for block in images.store.glob("_work/blocks/hmax_c1/*"):
        assert all(path.startswith(group) for path in codec.decode(block.read_bytes())[FILES])

    # The blocks now name another sweep's chunks, which must outlive that sweep's result.
    images.run(layers="c1")
    images.run(layers="c1", aspect=0.5)
    sweep.clean(images.store)
    assert not sweep.verify(images.store)
    assert to_do(images.plan("detection", **pair, patches=6)) == 0
    right = sweep.evaluate("detection", images=images.folder, **PARAMS | pair | {"patches": 6})
    xr.testing.assert_equal(images.run("detection", **pair, patches=6)["detection"], right)

    sweep.clean(images.store, everything=True)
    assert not [*images.store.glob("_work/maps/*"), *images.store.glob("_work/chunks/*")]
    assert not sweep.open(images.store).intermediates("detection")
    assert sweep.open(images.store)["features"].c1_band0.load().notnull().any()


def test_a_damaged_chunk_of_kept_maps_is_computed_again(images):
    pair = {"category": "a", "negatives": "c"}
    (group,) = images.run("detection", **pair).intermediates("detection")
    band = images.store / group / "c1_band0"
    (band / "c.0.0.0.0").write_bytes((band / "c.1.0.0.0").read_bytes())
    right = sweep.evaluate("detection", images=images.folder, **PARAMS | pair | {"patches": 6})
    xr.testing.assert_equal(images.run("detection", **pair, patches=6)["detection"], right)
    sweep.verify(images.store)
    images.run("detection", **pair, patches=6)
    images.check(group, [name for name in images.pixels if name[0] in "ac"])
    assert not sweep.verify(images.store)
