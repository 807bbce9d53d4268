"""`sweep.features`, `sweep.dictionary`, and their commands."""

import csv
import json

import h5py
import numpy as np
import psutil
import pytest
import xarray as xr
from PIL import Image
from pymatreader import read_mat
from scipy.spatial.distance import pdist, squareform

import sweep
from sweep.errors import DataError, SpecError
from sweep.images import read_patches
from sweep.vision import c1, c2_distances, s1

SMALL = {"height_px": None, "patches": 12, "patch_sizes": [3, 4]}
OPTIONS = "--no-resize", "--patches", 12, "--set", "patch_sizes=[3,4]"


def test_the_reference_images_and_patches_give_the_reference_answers(shared, tmp_path):
    reference = np.load(shared / "reference/hmax.npz")
    for i in range(len(reference["c2_distances"])):
        Image.fromarray(reference[f"image_{i}"]).save(tmp_path / f"{i}.png")
    given = {"dictionary": shared / "reference/patches.mat", "height_px": None}
    found = sweep.features(tmp_path, response="distance_sq", **given)
    np.testing.assert_allclose(found.c2, reference["c2_distances"], atol=1e-3)
    with pytest.raises(DataError, match="made for 2 orientations"):
        sweep.features(tmp_path, dictionary=shared / "reference/patches_two_orientations.mat")


def test_every_layer_is_what_the_kernels_give(folder, pixels):
    found = sweep.features(folder, layers=["s1", "c1", "c2"], summaries="c1", **SMALL)
    assert found.image.values.tolist() == list(pixels)
    images = list(pixels.values())
    np.testing.assert_array_equal(found.s1, [s1(image) for image in images])
    distances = c2_distances(images, sweep.dictionary(**SMALL))
    np.testing.assert_allclose(found.c2, np.exp(-distances), rtol=1e-6)
    bands = c1(images[2])
    np.testing.assert_array_equal(found.c1_max[2], [band.max((1, 2)) for band in bands])
    angles = found.orientation.values.tolist()
    labels = (found[f"c1_{name}"].values for name in ("band", "orientation", "row", "column"))
    units = [bands[b][angles.index(a), y, x] for b, a, y, x in zip(*labels, strict=True)]
    np.testing.assert_array_equal(found.c1[2], units)


def test_a_column_is_one_unit_whatever_the_images_sizes(folder, pixels):
    Image.fromarray(narrow := pixels["café/2.png"][:, :37]).save(folder / "café/2.png")
    found = sweep.features(folder, layers=["s1", "c1"], **SMALL).sel(image="café/2.png")
    np.testing.assert_array_equal(found.s1[..., :37], s1(narrow))
    assert found.s1[..., 37:].isnull().all()
    own = found.c1.dropna("c1_unit")
    np.testing.assert_array_equal(own, np.concatenate([band.ravel() for band in c1(narrow)]))
    assert own.c1_column.where(own.c1_band == 0).max() == 9
    with pytest.raises(SpecError, match=r"café/2\.png is 60×37"):
        sweep.features(folder, dissimilarities="c1", **SMALL)


def test_a_patch_matches_best_where_it_was_cut(folder, pixels, tmp_path):
    patch = c1(pixels["z/b c.PNG"])[1][None, :, 5:9, 3:7]
    sweep.images.write_patches(tmp_path / "one.npz", [patch])
    found = sweep.features(folder, dictionary=tmp_path / "one.npz", positions=True, height_px=None)
    at = found.sel(image="z/b c.PNG", patch=0)
    assert [at[f"c2{name}"] for name in ("", "_band", "_row", "_column")] == [1, 1, 6, 4]
    # Rows 5 to 8 of band 1 pool pixels 25 to 49, and columns 3 to 6 pixels 15 to 39.
    assert (at.c2_y, at.c2_x) == (37, 27)


def test_every_best_match_lies_in_its_image(folder, pixels):
    Image.fromarray(pixels["café/2.png"][:41, :37]).save(folder / "café/2.png")
    found = sweep.features(folder, positions=True, **SMALL | {"patches": 200})
    for centre, length in (found.c2_y, found.height), (found.c2_x, found.width):
        assert ((centre >= 0) & (centre <= length - 1)).all()
    # The last of band 0's rows pools pixel 40 alone, and an even patch there overhangs the map.
    last = (found.c2_band == 0) & (found.c2_row == 10) & (found.height == 41)
    assert set(found.c2_y.values[last.values]) <= {40}
    assert (found.c2_y > found.height - 8).any()


def test_any_model_gives_activations_of_files_or_arrays(command, folder, pixels, tmp_path):
    (tmp_path / "rows.py").write_text(
        "import sweep\n@sweep.model\ndef rows(image, step: int = 1):\n    return image[::step, 0]"
    )
    right = np.array([image[::7, 0] for image in pixels.values()])
    model = "--features", tmp_path / "rows.py", "--set", "step=7", "--no-resize"
    for out in "out.npz", "out.h5":
        assert command("features", folder, "--out", tmp_path / out, *model)[1] is None
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["activation"], right)
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_allclose(file["dissimilarities"][0], pdist(right, "correlation"), 1e-5)

    stack = np.array(list(pixels.values()))
    models = {"a": {"features": tmp_path / "rows.py", "step": 7}, "both": {"combine": ["a", "c1"]}}
    given = {"models": models, "dissimilarities": "activation", "height_px": None}
    both = sweep.features(stack, features="both", **given)
    layer = sweep.features(sweep.Images(stack, names=list(pixels)), layers="c1", height_px=None)
    np.testing.assert_array_equal(both.activation, np.hstack([right, layer.c1]))
    mean = (pdist(right, "correlation") + pdist(layer.c1, "correlation")) / 2
    np.testing.assert_allclose(both.activation_dissimilarity, squareform(mean), atol=1e-6)
    assert both.feature.values[[0, 9]].tolist() == ["a_0", "c1_0_90_0_0"]


def test_a_jobs_memory_limit_holds_and_running_out_is_explained(monkeypatch):
    greedy = sweep.stage()(lambda: {"y": np.ones(2**55)})
    with pytest.raises(sweep.SweepError, match="ran out of memory"):
        sweep.evaluate(sweep.experiment(sweep.Parameters)(lambda p, context: greedy()))
    limit = psutil.Process().memory_info().rss + 10**8
    monkeypatch.setattr("sweep.extraction.memory_bytes", lambda: limit)
    with pytest.raises(SpecError, match=r"GB of memory, and 0\.1 GB is free"):
        sweep.features("demo", layers="s1")


@pytest.mark.parametrize("metric", ["correlation", "cosine", "euclidean"])
def test_dissimilarities_are_scipys_across_blocks_and_threads(metric):
    given = SMALL | {"layers": ["c1", "c2"], "dissimilarities": ["c1", "c2"], "metric": metric}
    found = sweep.features("demo", threads=2, **given)
    for layer in ("c1", "c2"):
        expected = squareform(pdist(found[layer], metric))
        np.testing.assert_allclose(found[f"{layer}_dissimilarity"], expected, atol=1e-6)
    xr.testing.assert_identical(found, sweep.features("demo", threads=1, **given))


def test_a_store_gives_lazy_maps_and_patches_that_plot(folder, pixels, client, tmp_path):
    Image.fromarray(pixels["café/2.png"][:, :37]).save(folder / "café/2.png")
    params = SMALL | {"layers": ["s1", "c1", "c2"], "keep_dictionary": True}
    spec = {"sweeps": {"it": {"experiment": "features", "images": folder, "params": params}}}
    result = sweep.run(spec, tmp_path / "out.zarr", client=client, progress=False)["it"]
    np.testing.assert_array_equal(result.c2, sweep.features(folder, **SMALL).c2)

    for layer, kernel in {"s1": s1, "c1": c1}.items():
        maps = sweep.maps(result, "café/10.png", layer)
        for found, expected in zip(maps, kernel(pixels["café/10.png"]), strict=True):
            assert found.chunks
            np.testing.assert_array_equal(found, expected)
    assert maps[1].x.values[:2].tolist() == [4.5, 9.5]
    for kept, cut in zip(sweep.patches(result), sweep.dictionary(**SMALL), strict=True):
        xr.testing.assert_equal(kept.compute(), cut)
    assert len(sweep.plot(maps[0]).axes) == 4 + 1
    assert len(sweep.plot(kept).axes) == 6 * 4 + 1
    with pytest.raises(SpecError, match=r"Did you mean 'café/2\.png'"):
        sweep.maps(result, "cafe/2.png")


READERS = {
    ".mat": read_mat,
    ".npz": np.load,
    ".nc": xr.load_dataset,
    ".zarr": lambda path: xr.open_zarr(path, consolidated=False),
}


@pytest.mark.parametrize("suffix", READERS)
def test_each_format_holds_the_arrays_and_names_the_images(command, folder, pixels, suffix):
    out = folder.parent / f"out{suffix}"
    output, error = command("features", folder, "--out", out, "--layers", "C1, c2", *OPTIONS)
    assert error is None
    assert "c2 (4 × 12)" in output
    saved, expected = READERS[suffix](out), sweep.features(folder, layers=["c1", "c2"], **SMALL)
    assert np.asarray(saved["image"]).tolist() == list(pixels)
    for name in ("c1", "c2", "c1_band", "patch_size"):
        np.testing.assert_array_equal(saved[name], expected[name])
    if suffix == ".npz":
        assert json.loads(saved["about"].item())["dims"]["c1"] == ["image", "c1_unit"]


def test_a_csv_has_a_row_for_each_image_and_runs_no_formula(command, folder):
    out, asked = folder.parent / "out.csv", {"layers": "c1", "dissimilarities": "c2"}
    command("features", folder, "--out", out, *(f"--{k}={v}" for k, v in asked.items()), *OPTIONS)
    rows = list(csv.DictReader(out.read_text(encoding="utf-8").splitlines()))
    assert [row["label"] for row in rows] == ["'=1+1", "café", "café", "z"]
    expected = sweep.features(folder, **asked, **SMALL)
    assert np.float32(rows[1]["c2_dissimilarity_z/b c.PNG"]) == expected.c2_dissimilarity[1, 3]
    band = c1(np.asarray(Image.open(folder / "café/2.png")))[2]
    assert np.float32(rows[1]["c1_2_-45_4_3"]) == band[1, 4, 3] > 0


def test_an_h5_is_laid_out_as_rsatoolbox_saves_its_rdms(command, folder, pixels):
    out = folder.parent / "rdms.h5"
    assert command("features", folder, "--out", out, "--layers", "c2,c1", *OPTIONS)[1] is None
    found = sweep.features(folder, layers=["c1", "c2"], **SMALL)
    with h5py.File(out) as file:
        expected = [pdist(found[layer], "correlation") for layer in ("c2", "c1")]
        np.testing.assert_allclose(file["dissimilarities"], expected, atol=1e-6)
        assert file["rdm_descriptors"].attrs["layer"].tolist() == ["c2", "c1"]
        assert file["pattern_descriptors"].attrs["image"].tolist() == list(pixels)
        assert file.attrs["dissimilarity_measure"] == "correlation"


def test_bad_files_are_all_listed_and_skipped_only_on_request(command, folder, pixels):
    (folder / "z/cut.png").write_bytes((folder / "café/2.png").read_bytes()[:300])
    (folder / "z/empty.jpg").touch()
    arguments = "features", folder, "--out", (out := folder.parent / "out.nc"), *OPTIONS
    _, error = command(*arguments)
    assert all(word in str(error) for word in ("z/cut.png", "z/empty.jpg", "--skip-bad-images"))
    assert not out.exists()
    assert "Skipped z/cut.png" in command(*arguments, "--skip-bad-images")[0]
    saved = xr.load_dataset(out)
    assert saved.image.values.tolist() == list(pixels)
    assert list(json.loads(saved.inputs)[str(folder)]["skipped"]) == ["z/cut.png", "z/empty.jpg"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "kept.npz"], "already there"),
        (["--out", "out.xlsx"], "end the name with"),
        (["--out", "out.h5", "--positions"], "only dissimilarities"),
        (["--out", "out.mat", "--layers", "c3"], "has no layer c3. Ask for s1, c1, c2,"),
        (["--out", "out.mat", "--features", "gabor", "--layers", "c2"], "has no layer c2"),
        (["--out", "out.mat", "--features", "sift"], "fitted to training images"),
        (["--out", "out.mat", "--set", "gama=2"], "Did you mean 'gamma'"),
        (["--out", "out.mat", "--height", "0"], "height_px: should be greater"),
        (["--out", "out.mat", "--height", "9", "--no-resize"], "not both"),
        (["--out", "out.mat", "--dictionary", "absent.mat"], "absent.mat: is not a file"),
        (["--out", "out.mat", "--dictionary", "kept.npz", "--patches", "9"], "used whole"),
        (["--out", "out.mat", "--layers", "s1", "--height", "4000"], "GB of memory"),
        (["--out", "out.h5", "--layers", "s1", "--height", "4000"], "GB of memory"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(
    command, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.npz").write_text("mine")
    _, error = command("features", "demo", *arguments)
    assert isinstance(error, sweep.SweepError)
    assert message in str(error)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_dictionary_is_learned_saved_converted_and_used(command, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    command("dictionary", folder, "--out", "own.npz", "--patches", 8)
    command("dictionary", "own.npz", "--out=own.mat", "--layout=georgetown", "--mat-version=7.3")
    learned = sweep.dictionary(folder, patches=8)
    for saved, cut in zip(read_patches("own.mat"), learned, strict=True):
        np.testing.assert_array_equal(saved, cut)
    # Each patch is in one of the images that it was cut from.
    assert (sweep.features(folder, dictionary="own.mat").c2.max("image") == 1).all()


def test_semisaturation_divides_by_the_norm_over_orientations(folder, pixels):
    image = pixels["café/2.png"]
    expected = [band / (0.05 + np.sqrt(np.square(band).sum(axis=0))) for band in c1(image)]
    expected = np.concatenate([band.ravel() for band in expected])
    found = sweep.features(folder, layers="c1", semisaturation=0.05, height_px=None)
    np.testing.assert_allclose(found.c1[1], expected, rtol=1e-6)
    transformer = sweep.transformers.C1(height_px=None, semisaturation=0.05)
    np.testing.assert_array_equal(transformer.fit_transform([image])[0], found.c1[1])


@pytest.mark.parametrize("name", ["cut.npz", "cut.mat"])
def test_a_saved_dictionary_may_not_come_from_test_images(name, tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.random((8, 64, 64))
    images = sweep.Images(pixels, labels=list("ab" * 4), splits=["train"] * 4 + ["test"] * 4)

    def accuracy(rows):
        patches = sweep.dictionary(sweep.Images(pixels[rows]), patches=4, patch_sizes=[4])
        sweep.images.write_patches(tmp_path / name, patches)
        given = {"images": images, "dictionary": str(tmp_path / name)}
        return sweep.evaluate("categorization", **given).accuracy

    assert 0 <= accuracy([0, 1]) <= 1
    with pytest.raises(sweep.SweepError, match="was cut from 5, which does not train"):
        accuracy([0, 5])
