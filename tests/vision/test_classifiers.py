import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sweep.vision.boosting import GentleBoost
from sweep.vision.classifiers import (
    detection_scores,
    kernel_matrices,
    ridge_predict,
    standardize,
    svm_predict,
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


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def test_standardizing_worked_on_paper():
    train, test = standardize([[1, 0.1], [5, 0.1]], [[7, 9]])
    assert train.tolist() == [[-1, 0], [1, 0]]
    assert test.tolist() == [[2, 0]]


def test_features_that_all_but_underflow_do_not_overflow():
    features = np.array([[1e-44, 1e-18], [0, 0], [1, 1]], np.float32)
    kernels = kernel_matrices([features], [0, 1], [2])
    np.testing.assert_allclose(kernels.test, [[2e18, -2e18]], rtol=1e-5)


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
    ("classifier", "settings", "twin"),
    [
        ("svm", {}, scaled(SVC(kernel="linear"))),
        ("svm", {"cost": 0.01}, scaled(SVC(kernel="linear", C=0.01))),
        ("ridge", {"alpha": 0.3}, scaled(RidgeClassifier(alpha=0.3 * N_VARYING))),
        ("boost", {"n_rounds": 7}, GentleBoost(7)),
    ],
)
def test_detection_equals_the_estimator_on_features(features, classifier, settings, twin):
    expected = twin.fit(features[TRAIN], IS_TARGET).decision_function(features[TEST])
    scores = detection_scores(classifier, features, TRAIN, TEST, IS_TARGET, **settings)
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("predict", "twin"),
    [(svm_predict, SVC(kernel="linear")), (ridge_predict, RidgeClassifier(alpha=N_VARYING))],
)
def test_many_classes_equal_the_estimator_on_features(features, predict, twin):
    expected = scaled(twin).fit(features[TRAIN], LABELS[TRAIN]).predict(features[TEST])
    predicted = predict(kernel_matrices([features], TRAIN, TEST), LABELS[TRAIN])
    np.testing.assert_array_equal(predicted, expected)


@pytest.mark.parametrize("classifier", ["svm", "ridge", "boost"])
class TestEveryDetector:
    def test_other_test_images_do_not_change_a_score(self, features, classifier):
        before = detection_scores(classifier, features, TRAIN, TEST, IS_TARGET)
        features[TEST[1:]] *= 1000
        assert detection_scores(classifier, features, TRAIN, TEST, IS_TARGET)[0] == before[0]

    def test_constant_features_give_one_finite_score(self, classifier):
        scores = detection_scores(classifier, np.ones((120, 3)), TRAIN, TEST, IS_TARGET)
        assert np.ptp(scores) == 0

    @pytest.mark.parametrize("row", [TRAIN[3], TEST[3]])
    def test_nan_is_refused(self, features, classifier, row):
        features[row, 2] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            detection_scores(classifier, features, TRAIN, TEST, IS_TARGET)

    def test_one_class_is_refused(self, features, classifier):
        with pytest.raises(ValueError, match="one class"):
            detection_scores(classifier, features, TRAIN, TEST, np.ones(60, bool))


def test_impossible_requests_are_refused(features):
    with pytest.raises(ValueError, match="unknown classifier"):
        detection_scores("forest", features, TRAIN, TEST, IS_TARGET)
    with pytest.raises(ValueError, match="alpha"):
        detection_scores("ridge", features, TRAIN, TEST, IS_TARGET, alpha=0)
    with pytest.raises(ValueError, match="each of 60 training images"):
        detection_scores("svm", features, TRAIN, TEST, LABELS == 3)
    with pytest.raises(ValueError, match="no features"):
        kernel_matrices([], TRAIN, TEST)
