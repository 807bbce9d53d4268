import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler
from sklearn.svm import SVC

from sweep.vision import classifiers
from sweep.vision.boosting import GentleBoost
from sweep.vision.classifiers import (
    class_scores,
    detection_scores,
    final_kernels,
    kernel_matrices,
    predict_with_scores,
    ridge_predict,
    standardize,
    svm_predict,
    svm_scores,
)

TRAIN, TEST = np.arange(0, 120, 2), np.arange(1, 120, 2)
LABELS = np.repeat([3, 5, 8, 9], [20, 30, 30, 40])
IS_TARGET = LABELS[TRAIN] == 3
N_VARYING = 29


@pytest.fixture
def features():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 30)) + 0.4 * rng.normal(size=(10, 30))[LABELS]
    values[TRAIN, 0] = 0.1
    return values * rng.uniform(0.01, 100, 30) + 50


@pytest.fixture
def unshifted(monkeypatch):
    """Weights on the classes alone, as scikit-learn has them."""
    monkeypatch.setattr(classifiers, "_boundary_shifts", lambda *_, **__: np.zeros((1, 1)))


def detect(classifier, features, is_target=IS_TARGET, setting=1):
    return detection_scores(classifier, [features[[*TRAIN, *TEST]]], [1], is_target, setting)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def test_standardizing_worked_on_paper():
    train, test = standardize([[1, 0.1], [5, 0.1]], [[7, 9]])
    assert train.tolist() == [[-1, 0], [1, 0]]
    assert test.tolist() == [[2, 0]]


@pytest.mark.parametrize("size", [1e-42, 1e-25, 1e-18, 1e25])
def test_a_feature_of_any_size_is_kept(size):
    train, test = standardize(*np.split(np.array([[size, 1], [0, 0], [2 * size, 0]], "f4"), [2]))
    np.testing.assert_allclose([*train, *test], [[1, 1], [-1, -1], [3, -1]], rtol=1e-2)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-9), (np.float32, 2e-3)])
def test_kernels_do_not_depend_on_the_shards(dtype, atol):
    features = np.random.default_rng(0).random((120, 1500)).astype(dtype)
    standard = StandardScaler().fit(features[TRAIN].astype(float)).transform(features.astype(float))
    for cuts in [], [1, 1, 700]:
        kernels = kernel_matrices(iter(np.split(features, cuts, axis=1)), TRAIN, TEST)
        assert kernels.train.dtype == kernels.test.dtype == np.float64
        np.testing.assert_allclose(kernels.train, standard[TRAIN] @ standard[TRAIN].T, atol=atol)
        np.testing.assert_allclose(kernels.test, standard[TEST] @ standard[TRAIN].T, atol=atol)


@pytest.mark.parametrize(
    ("classifier", "setting", "twin"),
    [
        ("svm", 1, scaled(SVC(kernel="linear"))),
        ("svm", 0.01, scaled(SVC(kernel="linear", C=0.01))),
        ("ridge", 0.3, scaled(RidgeClassifier(alpha=0.3 * N_VARYING))),
        ("boost", 7, GentleBoost(7)),
    ],
)
def test_detection_equals_the_estimator_on_features(features, classifier, setting, twin):
    expected = twin.fit(features[TRAIN], IS_TARGET).decision_function(features[TEST])
    scores = detect(classifier, features, setting=setting)
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("predict", "twin"),
    [
        (partial(svm_predict, cost=0.01), SVC(kernel="linear", C=0.01, class_weight="balanced")),
        (ridge_predict, RidgeClassifier(alpha=N_VARYING, class_weight="balanced")),
    ],
)
@pytest.mark.usefixtures("unshifted")
def test_many_classes_equal_the_weighted_estimator_on_features(features, predict, twin):
    expected = scaled(twin).fit(features[TRAIN], LABELS[TRAIN]).predict(features[TEST])
    predicted = predict(kernel_matrices([features], TRAIN, TEST), LABELS[TRAIN])
    np.testing.assert_array_equal(predicted, expected)


@pytest.mark.parametrize("classifier", ["svm", "ridge", "boost"])
class TestEveryDetector:
    def test_other_test_images_do_not_change_a_score(self, features, classifier):
        before = detect(classifier, features)
        features[TEST[1:]] *= 1000
        assert detect(classifier, features)[0] == before[0]

    def test_constant_features_give_one_finite_score(self, classifier):
        scores = detect(classifier, np.ones((120, 3)))
        assert np.ptp(scores) == 0

    @pytest.mark.parametrize("row", [TRAIN[3], TEST[3]])
    def test_nan_is_refused(self, features, classifier, row):
        features[row, 2] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            detect(classifier, features)

    def test_one_class_is_refused(self, features, classifier):
        with pytest.raises(ValueError, match="one class"):
            detect(classifier, features, np.ones(60, bool))


def test_impossible_requests_are_refused(features):
    with pytest.raises(ValueError, match="alpha"):
        detect("ridge", features, setting=0)
    with pytest.raises(ValueError, match="each of 60 training images"):
        svm_predict(kernel_matrices([features], TRAIN, TEST), LABELS)
    with pytest.raises(ValueError, match="no features"):
        kernel_matrices([], TRAIN, TEST)


def three_classes():
    rng = np.random.default_rng(0)
    labels = np.arange(30) % 3
    features = rng.normal(size=(40, 6)) + np.eye(6)[np.arange(40) % 3]
    kernels = kernel_matrices([features[:, :2], features[:, 2:]], np.arange(30), np.arange(30, 40))
    return kernels, labels, *standardize(features[:30], features[30:])


def test_the_gaussian_kernel_is_scikit_learns_centred():
    kernels, _, train, test = three_classes()
    within, across = (rbf_kernel(rows, train, gamma=0.3 / 6) for rows in (train, test))
    centre = KernelCenterer().fit(within)
    found = final_kernels([kernels, [5 * kernel for kernel in kernels]], [0.5, 0.5], 0.3)
    np.testing.assert_allclose(found.train, centre.transform(within), atol=1e-12)
    np.testing.assert_allclose(found.test, centre.transform(across), atol=1e-12)
    distance_sq = found.test_diagonal[:, None] + found.train.diagonal() - 2 * found.test
    np.testing.assert_allclose(distance_sq, 2 - 2 * across)


def test_class_scores_are_mean_margins():
    kernels, labels, train, test = three_classes()

    def margin(own, other):
        rows = np.isin(labels, [own, other])
        return SVC(kernel="linear").fit(train[rows], labels[rows] == own).decision_function(test)

    margins = [(margin(c, (c + 1) % 3) + margin(c, (c + 2) % 3)) / 2 for c in range(3)]
    np.testing.assert_allclose(class_scores("svm", kernels, labels, 1).T, margins, atol=0.01)
    halves = np.arange(30) % 2
    of_two = class_scores("svm", kernels, halves, 1)
    np.testing.assert_allclose(of_two, np.outer(svm_scores(kernels, halves), [-1, 1]))


def unequal_classes(sizes, columns, distance):
    """Gaussian classes whose means are `distance` apart, with 300 test images in each."""
    count = len(sizes)
    labels, truth = np.arange(count).repeat(sizes), np.arange(count).repeat(300)
    rng = np.random.default_rng(0)
    means = np.linalg.qr(rng.normal(size=(columns, count)))[0].T * distance / 2**0.5
    features = means[[*labels, *truth]] + rng.normal(size=(len(labels) + len(truth), columns))
    kernels = kernel_matrices([features], *np.split(np.arange(len(features)), [len(labels)]))
    return kernels, labels, truth


@pytest.mark.parametrize("classifier", ["svm", "ridge"])
@pytest.mark.parametrize(
    ("sizes", "columns", "distance"),
    [([380, 20], 16, 1.5), ([380, 20], 1000, 3), ([20, 200, 60], 1000, 5)],
)
def test_a_rare_class_is_recognised_about_as_often_as_a_common_class(
    classifier, sizes, columns, distance
):
    kernels, labels, truth = unequal_classes(sizes, columns, distance)
    is_right = classifiers.predict(classifier, kernels, labels, 1) == truth
    assert is_right.reshape(len(sizes), -1).mean(axis=1).min() > 0.6


@pytest.mark.parametrize("classifier", ["svm", "ridge"])
def test_the_order_of_unequal_classes_images_does_not_matter(classifier):
    kernels, labels, _ = unequal_classes([1, 2, 30, 9], 40, 3)
    order = np.random.default_rng(0).permutation(len(labels))
    shuffled = kernels._replace(train=kernels.train[order][:, order], test=kernels.test[:, order])
    np.testing.assert_allclose(
        class_scores(classifier, shuffled, labels[order], 1),
        class_scores(classifier, kernels, labels, 1),
        atol=0.01,
    )


def test_the_svms_scores_are_its_votes_and_the_highest_is_its_label():
    kernels, labels, _ = unequal_classes([4] * 8, 10, 1)
    svm = SVC(kernel="precomputed").fit(kernels.train, labels)
    votes = svm.decision_function(kernels.test).round()
    assert (np.sort(votes)[:, -1] == np.sort(votes)[:, -2]).sum() > 100
    predicted, scores = predict_with_scores("svm", kernels, labels, 1)
    np.testing.assert_array_equal(predicted, svm.predict(kernels.test))
    np.testing.assert_array_equal(scores.argmax(axis=1), predicted)
    np.testing.assert_array_equal(np.floor(scores + 0.25), votes)


@pytest.mark.parametrize("count", [2, 3, 40])
@pytest.mark.parametrize("levels", [1, 2, 1000])
@pytest.mark.usefixtures("unshifted")
def test_deciding_few_pairs_gives_libsvms_votes_and_ties(count, levels, monkeypatch):
    monkeypatch.setattr(classifiers, "_MANY_PRODUCTS", 0)
    rng = np.random.default_rng(count)
    labels = rng.permutation(np.arange(count).repeat(rng.integers(1, 6, count))) * 3
    features = rng.integers(0, levels, (len(labels) + 300, 4))
    kernels = kernel_matrices([features], *np.split(np.arange(len(features)), [len(labels)]))
    svm = SVC(kernel="precomputed", class_weight="balanced").fit(kernels.train, labels)
    expected = svm.predict(kernels.test)
    np.testing.assert_array_equal(svm_predict(kernels, labels), expected)


def test_class_scores_take_no_memory_for_each_pair_and_image():
    features = np.random.default_rng(0).normal(size=(600, 5))
    kernels = kernel_matrices([features], np.arange(400), np.arange(400, 600))
    tracemalloc.start()
    class_scores("svm", kernels, np.arange(400) // 2, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6
