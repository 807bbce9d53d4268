import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sweep
from sweep.errors import DataError, SpecError
from sweep.images import decode, open_images
from sweep.transformers import C1, C2, Features, FilterBank

SMALL = {"height_px": None, "patches": 60, "patch_sizes": (3, 4)}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    entries = open_images("demo", base=tmp_path_factory.mktemp("demo"), data={}).entries
    return np.array([decode(entry) for entry in entries]), np.array([e.label for e in entries])


@pytest.mark.parametrize(
    ("transformer", "grid"),
    [
        (C1(), {"c1__height_px": [60, None]}),
        (C2(**SMALL), {"c2__gamma": [0.5, 1], "c2__patches": [1, 60]}),
        (FilterBank(), {"filterbank__bank_size": [1, 200]}),
    ],
)
def test_a_grid_search_recognises_and_pickles(demo, transformer, grid):
    images, labels = (values[:40] for values in demo)
    with pytest.raises(NotFittedError):
        transformer.transform(images)
    model = make_pipeline(clone(transformer), StandardScaler(), KNeighborsClassifier(1))
    search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(images, labels)
    assert search.best_score_ > 0.5
    assert len(set(search.cv_results_["mean_test_score"])) > 1 or isinstance(transformer, C1)
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(
        copy[0].transform(images[:3]), search.best_estimator_[0].transform(images[:3])
    )


def test_scikit_learn_divides_images_as_it_divides_their_arrays(demo):
    pixels, labels = (values[:40] for values in demo)
    images = sweep.Images(pixels * 16, labels=labels, white=255 * 16)
    model = make_pipeline(Features("grey", template_px=(2, 2)), KNeighborsClassifier(1))
    expected = cross_val_score(model, pixels, labels, cv=2)
    assert 0.25 < expected.mean() < 1
    np.testing.assert_array_equal(cross_val_score(model, images, labels, cv=2), expected)

    entries = open_images(images[[39, 0, 0]]).entries
    assert [entry.name for entry in entries] == ["39", "0", "0#2"]
    assert [entry.label for entry in entries] == labels[[39, 0, 0]].tolist()
    np.testing.assert_allclose(images[-1][..., 0], pixels[-1], atol=1e-3)
    assert len(list(images[:3])) == 3


def test_paths_give_what_the_command_gives(folder, pixels):
    paths = [folder / name for name in pixels]
    expected = sweep.features(folder, layers=["c1", "c2"], patches=20)
    np.testing.assert_array_equal(C1().fit_transform(paths), expected.c1)
    found = C2(dictionary="universal", patches=20).fit_transform(paths)
    np.testing.assert_array_equal(found, expected.c2)


def test_a_specific_dictionary_comes_from_the_fitted_images_alone(demo):
    images, _ = demo
    model = C2(**SMALL).fit(images[:2])
    assert (model.transform(images[:2]).max(axis=0) == 1).all()
    assert (model.transform(images[50:52]) < 1).all()


def test_a_bank_is_the_experiments(demo, client, tmp_path):
    images, labels = demo
    params = {"separation": 3, "bank": 2}
    spec = {"sweeps": {"it": {"experiment": "filter_banks", "images": "demo", "params": params}}}
    result = sweep.run(spec, tmp_path / "out.zarr", client=client, progress=False)["it"]
    model = make_pipeline(FilterBank(**params), KNeighborsClassifier(1))
    is_first = np.arange(len(images)) % 10 == 0
    model.fit(images[is_first], labels[is_first])
    assert model.score(images[~is_first], labels[~is_first]) == result.accuracy


def test_bad_input_is_named(demo):
    images, _ = demo
    with pytest.raises(DataError, match="image 1 is 88×70"):
        C1(height_px=None).fit(images[:1]).transform([images[0], images[1, :, :70]])
    with pytest.raises(DataError, match=r"shape \(240, 6336\)"):
        C2().fit(images.reshape(len(images), -1))
    with pytest.raises(SpecError, match="gamma: should be greater"):
        C2(gamma=0).fit(images)


def test_arrays_of_any_kind_give_what_their_files_would(demo):
    images = demo[0][:3].round().astype(np.uint8)
    bank = FilterBank().fit(images)
    expected = bank.transform(images)
    for same in images.astype(np.uint16) * 257, np.stack([images] * 3, axis=-1), images / 255:
        np.testing.assert_allclose(bank.transform(same), expected, atol=1e-3)
    np.testing.assert_array_equal(FilterBank().fit_transform(iter(images)), expected)
    with pytest.raises(DataError, match="looks like one image"):
        bank.transform(np.dstack([images[0]] * 3))
    with pytest.raises(DataError, match="black and white are unknown"):
        bank.transform(images.astype(np.int16) - 128)


def test_every_parameter_of_any_model_is_set_by_name(demo):
    images = demo[0][:3]
    c1 = clone(C1(height_px=32).set_params(orientations=2, pool_scale=2)).fit(images)
    assert (c1.orientations, c1.get_params()["aspect"]) == (2, 0.3)
    names = c1.get_feature_names_out()
    assert (names[0], len(names)) == ("c1_0_90_0_0", c1.transform(images).shape[1])
    assert FilterBank(single_lobe=True).fit_transform(images).min() > 0
    with pytest.raises(SpecError, match="Did you mean 'patches'"):
        C2().set_params(patchs=3)

    own = clone(Features("grey")).set_params(features=lambda image, n=2: image[0, :n], n=4)
    np.testing.assert_array_equal(
        own.set_params(height_px=None).fit_transform(images), images[:, 0, :4]
    )
    assert own.get_feature_names_out()[-1].endswith("_3")
