"""These run on a GPU where there is one, and otherwise on PyTorch's CPU device."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sweep
from sweep.errors import RunError, SpecError
from sweep.transformers import C2
from sweep.vision.hmax import layers
from sweep.vision.hmax.c2 import Matcher
from sweep.vision.hmax.gabor import Filters

SMALL = {"sizes_px": (7, 9, 11, 13), "pool_px": (8, 10)}
FEW = {**SMALL, "patches": 12, "patch_sizes": [2, 5], "height_px": 44}


@pytest.fixture
def torch():
    (torch := pytest.importorskip("torch")).set_num_threads(1)
    return torch


@pytest.fixture
def gpu(torch, monkeypatch):
    from sweep.vision.hmax import gpu

    if not torch.cuda.is_available():
        monkeypatch.setattr(gpu, "find_device", lambda: torch.device("cpu"))
    return gpu


@pytest.fixture(params=[2**28, 2**19], ids=["one step", "many steps"])
def steps(request, gpu, monkeypatch):
    monkeypatch.setattr(gpu, "STEP_BYTES", request.param)


def mixed_images():
    rng = np.random.default_rng(0)
    images = [rng.uniform(0, 255, s) for s in [(50, 61), (33, 90), (1, 1), (70, 9), (8, 8)]]
    for level in 0, 1e-12, 1e-3:
        images.append(rng.uniform(0, 255, (50, 60)))
        images[-1][10:40, 15:50] *= level
    images += [250 + images[0] / 100, np.full((45, 60), 127.77), np.zeros((20, 30))]
    return [image.astype(np.float32) for image in images]


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_every_layer_matches_the_matlab_code(shared, gpu, torch, precision, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)
    reference = np.load(shared / "reference" / "hmax.npz")
    images = [reference[f"image_{i}"] for i in range(4)]
    (s1,), maps = gpu.s1(images[2:3], Filters()), gpu.c1(images, Filters())
    assert_allclose(s1[[0, -1]], [reference["s1_2_size7"], reference["s1_2_size37"]], atol=1e-5)
    for image, band in np.ndindex(4, 8):
        assert_allclose(maps[image][band], reference[f"c1_{image}_{band}"], atol=1e-5)
    matcher = gpu.Matcher(reference[f"patches_{n}"] for n in (4, 8, 12, 16))
    assert_allclose(matcher.least(maps), reference["c2_distances"], atol=2e-5)


@pytest.mark.parametrize(
    "filters",
    [Filters(**SMALL), Filters((3, 15, 5), 3, 0, 0.5, 1, (12.5, 60, 0), 3, (7,), 3)],
    ids=["usual", "odd"],
)
def test_s1_and_c1_of_mixed_images_are_the_cpus(gpu, steps, filters):
    images = mixed_images()
    for image, s1, c1 in zip(images, gpu.s1(images, filters), gpu.c1(images, filters), strict=True):
        expected = [layers.s1(image, filters), *layers.c1(image, filters)]
        for found, wanted in zip([s1, *c1], expected, strict=True):
            assert_allclose(found, wanted, atol=3e-6, strict=True)
            assert np.ptp(image) or not found.any()


@pytest.mark.parametrize("orientations", [(90, -45, 0, 45), (0, 60, 120)])
def test_every_pooling_of_mixed_images_is_the_cpus(gpu, steps, orientations):
    filters = Filters(**SMALL, orientations_deg=orientations)
    maps, rng = [layers.c1(image, filters) for image in mixed_images()], np.random.default_rng(0)
    groups = [
        np.array([maps[image][0][:, 2 : 2 + rows, 3 : 3 + columns] for image in (0, 1, 5, 8, 9)])
        for rows, columns in [(1, 1), (4, 4), (3, 6), (7, 2)]
    ]
    groups.append(rng.random((3, len(orientations), 16, 16), np.float32))
    matcher, cpu = gpu.Matcher(groups), [Matcher(group) for group in groups]
    expected = np.array([np.hstack([m.nearest(bands) for m in cpu]) for bands in maps])
    found = matcher.nearest(maps)
    assert_allclose(found[:, 0], expected[:, 0], rtol=1e-5, atol=1e-7)
    assert_array_equal(found[:, 0], matcher.least(maps))
    assert not found[0, 0, :20:5].any()
    # In the image of noise no two windows tie, and in the flat ones all do.
    assert_array_equal(found[[0, -2, -1], 1:], expected[[0, -2, -1], 1:])
    regional = [np.vstack([m.regional(bands) for m in cpu]) for bands in maps]
    assert_allclose(matcher.regional(maps), regional, rtol=1e-5, atol=1e-7)


def test_near_ties_on_a_pedestal_are_told_apart(gpu):
    # Half precision alone, or TF32, sees no difference between these windows.
    band = (0.5 + 2e-3 * np.random.default_rng(0).random((4, 30, 30))).astype(np.float32)
    patches = np.array([band[:, at : at + 16, at : at + 16] for at in range(14)])
    (found,) = gpu.Matcher([patches]).nearest([[band]])
    assert_array_equal(found, [[0] * 14, [0] * 14, range(7, 21), range(7, 21)])


def test_patches_on_another_scale_do_not_overflow(gpu):
    bands = layers.c1(mixed_images()[0], Filters(**SMALL))
    patches = 1e4 * np.random.default_rng(0).random((5, 4, 3, 3), np.float32)
    expected = Matcher(patches).nearest(bands).distance_sq
    assert_allclose(gpu.Matcher([patches]).least([bands]), [expected], rtol=1e-5)


def test_the_command_gives_what_the_cpu_does(gpu, folder, command, tmp_path):
    words = ["--layers", "s1,c1,c2", "--positions", "--summaries", "s1", "--patches", 12]
    words += ["--set", "sizes_px=[7,9]", "--set", "pool_px=[8]", "--set", "patch_bands=[0]"]
    for device in "cpu", "cuda":
        out = tmp_path / f"{device}.npz"
        assert not command("features", folder, *words, "--device", device, "--out", out)[1]
    with np.load(tmp_path / "cuda.npz") as found, np.load(tmp_path / "cpu.npz") as expected:
        for name in "s1", "c1", "c2", "s1_mean", "c2_y", "c2_x":
            assert_allclose(found[name], expected[name], atol=1e-5)


def test_the_transformer_gives_what_the_cpu_does(gpu, pixels):
    given, images = {**FEW, "pooling": "regional", "semisaturation": 0.1}, [*pixels.values()]
    found, expected = (C2(device=d, **given).fit_transform(images) for d in ("cuda", "cpu"))
    assert_allclose(found, expected, atol=1e-4)


def test_a_pipeline_keeps_each_devices_values_apart(gpu, run_here, tmp_path):
    params = {"images": "demo", "classes": 2, **FEW}
    spec = {"experiment": "categorization", "params": params, "grid": {"device": ["cpu", "cuda"]}}
    found = run_here({"sweeps": {"it": spec}}, store := tmp_path / "store.zarr")["it"]
    assert_array_equal(*found.prediction)
    assert all(any(store.rglob(f"{stage}*")) for stage in ("gpu_c2", "hmax_c2"))


def test_a_model_fitted_on_a_gpu_predicts_without_one(gpu, folder, monkeypatch):
    model = sweep.fit(folder, device="cuda", **FEW)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert list(sweep.predict(model, folder).predicted) == model.labels


def test_without_torch_the_error_gives_the_remedy(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SpecError, match=r"needs PyTorch. Run `pip install '.\[gpu\]'`"):
        sweep.features(folder, device="cuda")


def test_without_a_gpu_the_error_gives_the_remedy(torch, folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SpecError, match=r"finds no CUDA GPU.*`device: cpu`"):
        sweep.features(folder, device="cuda")


def test_a_full_gpu_gives_the_remedy(gpu, torch, folder, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu, "_scales", full)
    with pytest.raises(RunError, match="Use fewer workers"):
        sweep.features(folder, device="cuda")
