"""Nothing that is tested or validated on may leak into training."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sweep
from sweep.engine.graph.experiment import Validation
from sweep.errors import SpecError
from sweep.results.predictions import near_copy_note

GREY = {"features": "grey", "height_px": None, "template_px": [4, 4]}


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 8), np.uint8)


def save(folder, names, pixels):
    for name, image in zip(names, pixels, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return folder


def divide(images, validation=None, **params):
    p = sweep.SplitParameters(images=images, **params)
    return sweep.split_images(p.for_validation(validation) if validation else p, sweep.Context())


@given(st.integers(0, 99), st.integers(1, 4), st.booleans(), st.sampled_from([0, 6]))
def test_groups_and_reserves_are_kept_apart_from_what_is_scored(split, size, crossed, reserve):
    rows = np.arange(96)
    groups = rows // size
    images = sweep.Images(noise(96), labels=(rows if crossed else groups) % 2, groups=groups)
    outer = divide(images, split=split, reserve=reserve)
    inner = [divide(images, Validation(k, 3), split=split, reserve=reserve) for k in range(3)]
    assert sorted(row for fold in inner for row in fold.test) == outer.train
    inner.append(divide(images, split=split, reserve=reserve, validation_images=3))
    assert all(sorted(fold.rows) == outer.train for fold in inner)
    if reserve:
        inner += [divide(images, Validation(k, 3, reserve), reserve=reserve) for k in range(3)]
        assert {*groups[inner[-1].rows]}.isdisjoint(groups[outer.test])
    for each in outer, *inner:
        assert {*groups[each.train]}.isdisjoint(groups[each.test])


def test_validation_on_arbitrary_labels_of_people_is_at_chance(shared):
    entries = sweep.images.open_images(shared / "data/orl").entries
    people = np.arange(400) // 10
    faces = sweep.Images(map(sweep.images.decode, entries), labels=people % 2, groups=people)
    params = {"images": faces, "features": "grey", "height_px": None, "validation_images": 30}
    found = [sweep.evaluate("categorization", **params, split=split) for split in range(8)]
    assert "accuracy" not in found[0]
    assert np.mean([each.validation_accuracy for each in found]) < 0.7


def test_a_val_folder_validates_and_is_never_trained_on_or_tested(tmp_path):
    parts = ["train"] * 3 + ["val"] * 2 + ["test"] * 2
    names = [f"{part}/{pet}/{n}.png" for n, part in enumerate(parts) for pet in ("cat", "dog")]
    folder = save(tmp_path, names, noise(14))

    def folders(**params):
        split = divide(folder, **params)
        entries = split.images.entries
        return [
            {Path(entries[row].name).parts[0] for row in rows} for rows in (split.train, split.test)
        ]

    assert folders() == [{"train"}, {"test"}]
    assert (
        folders(validation_images=2) == folders(validation=Validation(0, 3)) == [{"train"}, {"val"}]
    )


def test_a_class_with_no_test_image_is_trained_on_and_not_scored(tmp_path):
    pets = [("train", "cat"), ("train", "dog"), ("train", "fox"), ("test", "cat"), ("test", "dog")]
    names = [f"{part}/{pet}/{n}.png" for part, pet in pets for n in range(3)]
    pixels = noise(15) // 8 + np.repeat([0, 100, 200, 0, 100], 3).astype(np.uint8)[:, None, None]
    result = sweep.evaluate("categorization", images=save(tmp_path, names, pixels), **GREY)
    assert (result.accuracy, result.untested_classes, result.chance) == (1, 1, 1 / 3)
    assert result.sizes["train"] == 9


@pytest.mark.parametrize(
    ("experiment", "params"),
    [
        ("categorization", GREY),
        ("detection", {**GREY, "category": "a", "noise": 1}),
        ("filter_banks", {"code": "pixels", "gallery_per_identity": 5}),
    ],
)
def test_a_test_image_with_a_training_images_pixels_is_not_scored(tmp_path, experiment, params):
    names = [f"{'ab'[n % 2]}/{n}.{suffix}" for n in range(20) for suffix in ("png", "bmp")]
    folder = save(tmp_path, names, noise(20).repeat(2, axis=0))
    result = sweep.evaluate(experiment, images=folder, **params)
    if experiment == "filter_banks":
        # The gallery is images 0 to 3 in both formats, and 4 and 5 in one.
        assert {*result.probe_image[result.correct.isnull()].values} == {*names[:12]}
        assert result.gallery_images == 10
        assert (result.copies, result.probe_images) == (2, 28)
        return
    train, test = (
        {Path(n).stem for n in result.image.values[result[v]]}
        for v in ("train_image", "test_image")
    )
    assert train.isdisjoint(test)
    assert 0 < result.copies == 20 - result.sizes["test"]


@pytest.mark.parametrize(
    ("experiment", "params"), [("categorization", GREY), ("filter_banks", {"code": "pixels"})]
)
def test_of_identical_files_the_training_copy_is_kept(experiment, params):
    pixels = noise(9)
    pixels[0] = pixels[1]
    conditions = ["glasses", "normal", "happy"] * 3
    images = sweep.Images(pixels, labels=np.arange(9) // 3, conditions=conditions)
    result = sweep.evaluate(experiment, images=images, train_condition="normal", **params)
    assert (result.chance, result.copies, result.correct.count()) == (1 / 3, 1, 5)


def test_a_copy_of_a_reserved_image_is_never_tested():
    pixels = noise(12)
    pixels[4] = pixels[0]
    splits = (["train"] * 4 + ["test"] * 2) * 2
    images = sweep.Images(pixels, labels=np.arange(12) // 6, splits=splits)
    assert divide(images, reserve=1, train_images=1).test == [5, 10, 11]


@pytest.mark.parametrize(
    ("experiment", "params"),
    [
        ("categorization", {"features": "grey", "rotation_deg": 20}),
        ("detection", {"features": "grey", "category": "s1"}),
        ("filter_banks", {"code": "pixels", "height_px": 112}),
    ],
)
def test_near_copies_are_counted_and_named(shared, tmp_path, experiment, params):
    for person in "s1", "s2":
        faces = [Image.open(shared / f"data/orl/{person}/{n}.pgm") for n in range(1, 11)]
        names = [f"{'test' if n > 4 else 'train'}/{person}/{n}.png" for n in range(10)]
        save(tmp_path, names, map(np.asarray, faces))
    faces[0].save(tmp_path / "test/s2/saved.jpg", quality=50)
    faces[1].resize((46, 56)).save(tmp_path / "test/s2/small.jpg")
    faces[2].save(tmp_path / "test/s2/exact.bmp")
    result = sweep.evaluate(experiment, images=tmp_path, **params)
    names = result.get("image", result.get("probe_image")).values
    assert (result.near_copies, result.copies) == (2, 1)
    assert dict(zip(names[result.near_copy], names[result.near_copy_of], strict=True)) == {
        "test/s2/saved.jpg": "train/s2/0.png",
        "test/s2/small.jpg": "train/s2/1.png",
    }


def test_a_stored_result_names_a_near_copy(run_here, tmp_path):
    pixels = noise(8)
    pixels[7] = pixels[4] // 2 * 2
    conditions = [*"aabc"] * 2
    images = sweep.Images(pixels, labels=np.arange(8) // 4, conditions=conditions)
    body = {"experiment": "categorization", "images": images, "grid": {"test_condition": [*"bc"]}}
    result = run_here({"sweeps": {"it": body | {"params": GREY}}}, tmp_path / "out.zarr")["it"]
    assert result.near_copies.values.tolist() == [0, 1]
    assert "up to 1 a point. For example, 7 resembles 4." in near_copy_note([result])
    assert not near_copy_note([result.sel(test_condition="b")])
    point = result.sel(test_condition="c")
    pairs = point[["near_copy", "near_copy_of"]].load()
    pairs = pairs.isel(near=pairs.near_copy.values >= 0)
    assert point.image[pairs.near_copy].values.tolist() == ["7"]


def test_different_faces_and_blank_images_are_no_near_copies(shared):
    blank = sweep.Images(
        np.arange(8, dtype=np.uint8).repeat(99).reshape(8, 9, 11), labels=[0, 1] * 4
    )
    for images in shared / "data/orl", blank:
        result = sweep.evaluate("categorization", images=images, **GREY)
        assert result.near_copies == 0
        assert "near_copy" not in result


def test_a_person_with_a_copy_of_a_searched_image_is_not_held_out(tmp_path):
    pixels = noise(10)
    pixels[9] = pixels[0]
    names = [f"p{n // 2}/{n}.{'bmp' if n == 9 else 'png'}" for n in range(10)]
    params = {"identities": ["p0", "p1"], "images_per_identity": 2, "grid_shape": [2, 2]}
    result = sweep.evaluate("operator_search", images=save(tmp_path, names, pixels), **params)
    assert result.held_out_identities == 2


def test_subsets_and_lists_of_conditions():
    rows = np.arange(36)
    images = sweep.Images(noise(36), labels=rows // 12, conditions=np.array([*"xyz"])[rows % 3])
    split = divide(images, classes=["2", "0"], images_per_class=6, test_condition=["y", "z"])
    used = [[int(split.images.entries[r].name) for r in rows] for rows in (split.train, split.test)]
    assert used == [[0, 3, 24, 27], [1, 2, 4, 5, 25, 26, 28, 29]]
    with pytest.raises(SpecError, match="has only 3"):
        divide(images, classes=4)


def test_numeric_class_names_are_read_as_typed(tmp_path):
    names = [f"{label}/{n}.png" for label in ("0", "7", "007", "1.50") for n in range(2)]
    save(tmp_path / "set", names, noise(8))
    (tmp_path / "p.yaml").write_text(
        "sweeps:\n"
        "  one: &one\n"
        "    experiment: detection\n"
        "    images: set\n"
        "    params: {features: grey, negatives: 0, cost: 1.50}\n"
        "    grid: {category: [007, 1.50, 7]}\n"
        "  all: {<<: *one, grid: {category: all}}\n"
    )
    one, every = sweep.plan(tmp_path / "p.yaml", tmp_path / "out.zarr").sweeps
    keys = [
        dict(zip(s.axes[0].coordinates()["category"], s.point_keys, strict=True))
        for s in (one, every)
    ]
    assert keys[0] == keys[1]
    assert len({*keys[0].values()}) == 3
    assert one.attrs["spec"]["params"]["cost"] == 1.5


def test_a_range_takes_decimals(tmp_path):
    grid = {"contrast": {"range": [0.1, 0.7, 0.1]}}
    spec = {"sweeps": {"it": {"experiment": "filter_banks", "images": "demo", "grid": grid}}}
    (axis,) = sweep.plan(spec, tmp_path / "out.zarr").sweeps[0].axes
    assert axis.values["contrast"] == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]


def test_the_plan_of_a_large_detection_counts_its_kernels(tmp_path):
    images = sweep.Images(noise(6000), labels=np.arange(6000) % 2)
    body = {"experiment": "detection", "images": images, "params": {**GREY, "category": 0}}
    plan = sweep.plan({"sweeps": {"it": body}}, tmp_path / "out.zarr")
    assert max(stage.memory for stage in plan.stages) > 8 * 3000 * 6000
