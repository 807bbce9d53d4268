import numpy as np
import pytest
from small_sets import one, refusal

import sweep
from sweep import bundled
from sweep.engine.graph.stages import walk
from sweep.engine.runtime.evaluate import compute, from_store
from sweep.engine.spec.documents import read_yaml
from sweep.errors import SpecError
from sweep.modelling.named import NAMED
from sweep.models.hmax.family import Hmax, cosine_c2, cosine_dictionary

TINY = {"features": "hmax", "classes": 3, "image_sizes_px": [32], "patches": 8, "train_images": 3}


def nodes(folder, stage, grid, **params):
    spec = {"sweeps": {"it": one("categorization", "demo", grid, **TINY, **params)}}
    (planned,) = sweep.plan(spec, folder / "out.zarr").sweeps
    return [node for node in walk(planned.roots()) if node.stage is stage]


def test_one_dictionary_from_the_reserve_serves_every_split(tmp_path):
    grid = {"split": [0, 1, 2]}
    assert len(nodes(tmp_path, cosine_dictionary, grid, reserve=2)) == 3
    assert len(nodes(tmp_path, cosine_dictionary, grid, reserve=2, dictionary="reserve")) == 1


@pytest.mark.parametrize("dictionary", ["specific", "reserve"])
def test_no_test_image_shapes_the_dictionary(dictionary, monkeypatch):
    stack = np.random.default_rng(0).integers(0, 255, (30, 20, 20)).astype(np.uint8)
    stack[:, 0, 0] = range(30)
    seen, learn = set(), cosine_dictionary.function

    def watched(images, *rest):
        seen.update(int(image[0, 0]) for image in images)
        return learn(images, *rest)

    monkeypatch.setattr(cosine_dictionary, "function", watched)
    given = {"images": sweep.Images(stack, labels=np.repeat([*"abc"], 10)), "height_px": None}
    result = sweep.evaluate("categorization", **given, **TINY, reserve=2, dictionary=dictionary)
    assert seen == (
        {0, 1, 10, 11, 20, 21} if dictionary == "reserve" else {*result.train_image.data}
    )
    assert seen.isdisjoint(result.test_image.data)


def test_mirror_sets_how_alike_an_image_and_its_reflection_are():
    image = np.random.default_rng(0).uniform(0, 255, (30, 40)).astype(np.float32)
    layers = Hmax(image_sizes_px=(32,), patches=8, regions=2).layers
    dictionary = cosine_dictionary.function([image], *layers, 50, 0, ())
    none, some, full = (
        np.diff(cosine_c2.function([image, image[:, ::-1]], *layers, dictionary, mirror), axis=0)
        for mirror in (0, 0.3, 1)
    )
    assert none.any()
    assert not full.any()
    np.testing.assert_allclose(some, 0.7 * none, atol=1e-6)


def test_the_named_model_classifies_a_users_arrays_of_any_size():
    rng = np.random.default_rng(0)
    stripes = [rng.uniform(0, 255, (20 + n, 1, 3)).repeat(30, axis=1) for n in range(6)]
    images = sweep.Images(stripes + [s.swapaxes(0, 1) for s in stripes], labels=[*"hhhhhhvvvvvv"])
    result = sweep.evaluate("categorization", images=images, features="hmax_multipath", patches=8)
    assert result.accuracy == 1


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"dictionary": "reserve"}, "Set `reserve`"),
        ({"dictionary": "universal", "dictionary_images": "demo"}, "which may be tested"),
        ({"whitening": 1}, "Give `components`"),
        ({"sparse": True, "components": 4}, "Remove `components`"),
        ({"patch_size": 32}, "Lower `patch_size`"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, params, words):
    assert words in refusal(tmp_path, one("categorization", "demo", **TINY, **params))


def test_a_built_in_name_cannot_be_redefined(tmp_path):
    sweeps = {"it": one("categorization", "demo", features="hmax_multipath")}
    with pytest.raises(SpecError, match=r"models\.hmax_edges: it is built in"):
        sweep.plan({"models": {"hmax_edges": {"features": "c1"}}, "sweeps": sweeps}, tmp_path / "s")


def test_the_table_of_options_starts_from_the_named_model():
    pipeline = read_yaml(bundled.pipelines()["multipath-selection"])
    first = {
        key: values[0] for key, values in pipeline["sweeps"]["options"]["zip"]["option"].items()
    }
    shared = {key: value for key, value in first.items() if "." not in key}
    paths = pipeline["models"]["paths"]["combine"], NAMED["hmax_multipath"]["combine"]
    for ours, named in zip(*paths, strict=True):
        given = (
            shared | pipeline["models"][ours] | {"image_sizes_px": first[f"{ours}.image_sizes_px"]}
        )
        given.pop("features")
        assert Hmax(**given) == Hmax(**{k: v for k, v in NAMED[named].items() if k != "features"})


def test_splits_share_tasks_of_c2_and_keep_their_own_values(tmp_path, run_here):
    params = {"classes": 2, "height_px": 40, "patches": 6, "patch_sizes": [2, 3], "train_images": 2}
    params |= {"response": "distance", "classifier": "ridge"}

    def spec(splits):
        grid = {"pooling": ["global", "regional"], "split": {"range": splits}}
        return {"sweeps": {"it": one("categorization", "demo", grid, **params)}}

    def c2_tasks(splits):
        tasks, made = sweep.plan(spec(splits), tmp_path / "out.zarr").tasks, set()
        for task in tasks:
            later = {key for other in tasks for key in other.keys} - made
            assert later.isdisjoint(node.key for node in task.inputs)
            made.update(task.keys)
        return [task for task in tasks if task.stage == "hmax_c2"]

    tasks = c2_tasks(10)
    assert (len(tasks), sum(len(task.nodes) for task in tasks)) == (7, 20)
    fetch = from_store(run_here(spec(10), tmp_path / "out.zarr").store)
    for node in (node for task in tasks for node in task.nodes):
        np.testing.assert_array_equal(fetch(node), compute(node, fetch), strict=True)
    assert [len(task.nodes) for task in c2_tasks(11)] == [1, 1]
