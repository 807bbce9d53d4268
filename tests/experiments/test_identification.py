"""One path for recognition: any model, one nearest-neighbour classifier, and folds."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from small_sets import one, refusal, write_table

import sweep
from sweep.engine.graph.stages import walk

RANDOM = np.random.default_rng(0)
NAMES = list("abcdef")
#: (person, view, y, x). The columns vary by different amounts, so standardising matters.
PIXELS = RANDOM.integers(0, 60, (6, 1, 12, 12)) + RANDOM.integers(
    0, np.linspace(20, 195, 12), (6, 6, 12, 12)
)
ROWS, PEOPLE = PIXELS.reshape(36, -1).astype(float), np.arange(6).repeat(6)
POOL = {"pool_size": 40, "pool_sigmas": [1], "pool_separations": [3], "bank_size": 5}


def table_of(folder, pixels):
    rows = [
        (image, name, "neutral" if view == 0 else f"view{view}")
        for name, own in zip(NAMES, pixels, strict=True)
        for view, image in enumerate(own)
    ]
    return write_table(folder, rows, "label,condition")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(tmp_path_factory.mktemp("people"), PIXELS)


@pytest.mark.parametrize("distance", ["l2", "l1"])
@pytest.mark.parametrize("standardize", [False, True])
def test_both_experiments_have_one_nearest_neighbour(table, distance, standardize):
    is_gallery = np.arange(36) % 6 == 0
    rows = StandardScaler().fit(ROWS[is_gallery]).transform(ROWS) if standardize else ROWS
    model = KNeighborsClassifier(1, metric=distance).fit(rows[is_gallery], range(6))
    expected = model.predict(rows[~is_gallery]) == PEOPLE[~is_gallery]
    params = {"images": table, "features": "pixels", "height_px": None, "distance": distance}
    params |= {"standardize": standardize}
    identified = sweep.evaluate("identification", **params)
    named = sweep.evaluate(
        "categorization", **params, classifier="nearest", train_condition="neutral"
    )
    assert 0.3 < expected.mean() < 1
    np.testing.assert_array_equal(identified.correct.dropna("probe"), expected)
    np.testing.assert_array_equal(named.correct, expected)


@pytest.mark.parametrize(
    ("preset", "general"),
    [
        ({"sigma": 1}, {"features": "bank", "sigma": 1}),
        ({**POOL, "selection": "forward"}, {**POOL, "features": "learned_bank"}),
        ({"code": "eigenfaces", "bank_size": 3}, {"features": "eigenfaces", "components": 3}),
    ],
)
def test_filter_banks_is_a_preset(table, preset, general):
    shared = {"images": table, "learn_identities": None if "sigma" in preset else 3}
    expected = sweep.evaluate("filter_banks", **shared, **preset).correct
    found = sweep.evaluate("identification", **shared, **general).correct
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("learn", [None, NAMES[:3]])
def test_a_model_is_fitted_to_the_learning_people_or_else_to_the_gallery(table, learn):
    def mean_of(images, labels):
        expected = PIXELS[:3] if learn else PIXELS[:, 0]
        np.testing.assert_array_equal(list(images), expected.reshape(-1, 12, 12))
        return np.mean(images, axis=0)

    @sweep.model(fit=mean_of)
    def centred(image, mean):
        return image - mean

    found = sweep.evaluate("identification", images=table, features=centred, learn_identities=learn)
    assert found.gallery_images == (3 if learn else 6)


@pytest.mark.parametrize("features", ["eigenfaces", "learned_bank"])
def test_the_tested_people_cannot_shape_a_face_model(table, tmp_path, features):
    spec = one("identification", table, features=features)
    assert "Set `learn_identities`" in refusal(tmp_path, spec)


@pytest.mark.parametrize("experiment", ["identification", "stability"])
def test_a_users_model_is_checked(table, experiment):
    @sweep.model
    def unseeded(image):
        return image + np.random.default_rng().normal(0, 50, image.shape)

    with pytest.raises(sweep.errors.SweepError, match="unseeded"):
        sweep.evaluate(experiment, images=table, features=unseeded)


def test_eigenfaces_serve_categorization_from_its_training_images(table):
    params = {"features": "eigenfaces", "components": 4, "height_px": None}
    found = sweep.evaluate("categorization", images=table, **params, standardize=False, cost=1e-4)
    train, test = found.train_image.values, found.test_image.values
    codes = PCA(4, svd_solver="full").fit(ROWS[train]).transform(ROWS)
    expected = SVC(kernel="linear", C=1e-4).fit(codes[train], PEOPLE[train]).predict(codes[test])
    np.testing.assert_array_equal(found.prediction, expected)


def test_a_learned_bank_is_saved_with_its_classifier(table, tmp_path):
    params = {"features": "learned_bank", "classifier": "nearest", "distance": "l1", **POOL}
    sweep.fit(table, height_px=None, standardize=False, **params).save(tmp_path / "it.model")
    found = sweep.predict(tmp_path / "it.model", table)
    np.testing.assert_array_equal(found.predicted, found.label)


def test_stability_crops_the_images_of_any_model(table):
    @sweep.model(colour=True)
    def red(image):
        return image[..., 0]

    found = sweep.evaluate("stability", images=table, features=red, crop_px=8, conditions=["view1"])
    crops = PIXELS[:, :2, 2:10, 2:10].reshape(6, 2, -1)
    expected = [np.corrcoef(pair)[0, 1] for pair in crops]
    np.testing.assert_allclose(found.stability_outcome[0], expected, atol=1e-5)


@pytest.mark.parametrize("experiment", ["identification", "filter_banks", "stability"])
def test_many_banks_share_one_scale_space(table, tmp_path, experiment):
    model = {"features": "bank"} if experiment == "identification" else {}
    spec = one(experiment, table, {"bank": [0, 1, 2]}, sigma=1, **model)
    (planned,) = sweep.plan({"sweeps": {"it": spec}}, tmp_path / "out.zarr").sweeps
    stages = [node.stage.name for node in walk(planned.roots())]
    assert (stages.count("scale_space"), stages.count("bank_codes")) == (1, 3)


@pytest.mark.parametrize("group_size", [0, 2])
def test_folds_test_each_image_once_and_keep_groups_whole(run_here, tmp_path, group_size):
    groups = [f"g{n // group_size}" if group_size else "" for n in range(36)]
    rows = zip(PIXELS.reshape(36, 12, 12), np.array(NAMES)[PEOPLE], groups, strict=True)
    table = write_table(tmp_path / "set", rows, "label,group")
    grid = {"split": "all", "distance": ["l1", "l2"]}
    params = {"features": "pixels", "height_px": None, "classifier": "nearest", "folds": 3}
    spec = one("categorization", table, grid, **params)
    spec["select"] = {"over": "distance", "folds": 2}
    found = run_here({"sweeps": {"it": spec}}, tmp_path / "out.zarr")["it"]
    assert sorted(found.test_image.values.ravel()) == list(range(36))
    for train, test in zip(found.train_image.values, found.test_image.values, strict=True):
        assert sorted([*train, *test]) == list(range(36))
        assert np.bincount(PEOPLE[test]).tolist() == [2] * 6
        assert {groups[n] for n in train} & {groups[n] for n in test} <= {""}


def test_folds_that_cannot_be_dealt_are_refused(table, tmp_path):
    spec = one("categorization", table, {"split": "all"}, features="pixels")
    assert "needs `folds`" in refusal(tmp_path, spec)
    rows = zip(PIXELS[0, :4], "aabb", ["train", "test"] * 2, strict=True)
    spec = one("categorization", write_table(tmp_path, rows, "label,split"), folds=2)
    assert "Remove `folds`" in refusal(tmp_path, spec)


def test_folds_are_refused_unless_all_are_tested_on_every_class():
    given = {"images": "demo", "features": "grey", "images_per_class": 4}
    with pytest.raises(sweep.SweepError, match="too few to put one in each of 5 folds"):
        sweep.evaluate("categorization", folds=5, split=0, **given)
    with pytest.raises(sweep.SweepError, match="add `split: all`"):
        sweep.evaluate("categorization", folds=2, **given)
