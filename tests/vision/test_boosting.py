import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

from sweep.vision.boosting import GentleBoost


def least_error(features, signs, weights):
    """The weighted squared error of the best stump, by trying them all."""
    errors = []
    for column in features.T:
        above = column > np.unique(column)[:-1, None]
        fitted = sum(
            side * ((side @ (weights * signs)) / (side @ weights))[:, None]
            for side in (above, ~above)
        )
        errors.extend((signs - fitted) ** 2 @ weights)
    return min(errors)


def assert_every_round_is_the_best_stump(features, labels, n_rounds):
    model = GentleBoost(n_rounds).fit(features, labels)
    signs, scores = np.where(labels, 1.0, -1.0), np.zeros(len(labels))
    for feature, threshold, leaves in zip(
        model.features_, model.thresholds_, model.leaves_, strict=True
    ):
        weights = np.exp(-signs * scores) / np.exp(-signs * scores).sum()
        fitted = leaves[(features[:, feature] > threshold).astype(int)]
        best = least_error(features, signs, weights)
        assert (signs - fitted) ** 2 @ weights == pytest.approx(best, abs=1e-11)
        scores += fitted
    np.testing.assert_allclose(model.decision_function(features), scores, atol=1e-11)


@given(st.integers(0, 1000), st.integers(6, 30), st.integers(1, 6), st.sampled_from([2, 5, 1000]))
def test_small_problems_with_ties_get_the_best_stumps(seed, n, n_features, n_values):
    features = np.random.default_rng(seed).integers(n_values, size=(n, n_features))
    features[:2, 0] = 0, 1
    assert_every_round_is_the_best_stump(features, np.arange(n) % 3 == 0, 25)


@pytest.mark.parametrize("spread", [1, 0.02])
def test_bounds_never_rule_out_the_best_of_many_features(spread):
    rng = np.random.default_rng(0)
    labels = np.arange(50) < 15
    features = spread * rng.normal(size=(50, 150)) + rng.normal(size=(50, 1)) + labels[:, None]
    assert_every_round_is_the_best_stump(features, labels, 40)


def test_one_round_worked_on_paper():
    model = GentleBoost(1).fit([[0], [1], [2], [4], [5]], [0, 1, 0, 1, 1])
    assert model.thresholds_.tolist() == [3]
    np.testing.assert_allclose(model.decision_function([[3], [3.1]]), [-1 / 3, 1])


def test_the_first_perfect_feature_is_picked_every_round():
    features = [[0, 0, 0], [2, 1, 0], [1, 2, 900]]
    model = GentleBoost(2000).fit(features, ["no", "no", "yes"])
    assert set(model.features_) == {1}
    assert model.decision_function(features).tolist() == [-2000, -2000, 2000]
    assert model.predict(features).tolist() == ["no", "no", "yes"]


def test_copies_and_mirror_images_lose_ties_to_the_original():
    features = np.random.default_rng(0).normal(size=(40, 70))
    labels = np.arange(40) < 15
    alone = GentleBoost().fit(features, labels)
    tripled = GentleBoost().fit(np.hstack([features, -features, features]), labels)
    np.testing.assert_array_equal(tripled.features_, alone.features_)


def test_constant_features_are_passed_over():
    model = GentleBoost(5).fit([[7, 0], [7, 1], [7, 2], [7, 3]], [0, 1, 0, 1])
    assert set(model.features_) == {1}


def test_with_only_constant_features_the_score_is_half_the_log_odds():
    model = GentleBoost().fit(np.ones((4, 2)), [0, 1, 1, 1])
    np.testing.assert_allclose(model.decision_function([[0, 0], [9, 9]]), np.log(3) / 2)


def test_scores_stay_finite_after_easy_examples_lose_all_their_weight():
    # The last two examples contradict each other, and soon hold all the weight.
    features = [[0], [1], [2], [3], [3]]
    scores = GentleBoost(5000).fit(features, [0, 1, 0, 0, 1]).decision_function(features)
    assert np.isfinite(scores).all()
    assert np.sign(scores[:3]).tolist() == [-1, 1, -1]
    assert scores[3] == pytest.approx(0, abs=1e-6)


def test_adjacent_floats_are_told_apart():
    features = [[np.nextafter(1, 0)], [1]]
    assert GentleBoost(1).fit(features, [0, 1]).predict(features).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("n_rounds", "labels", "cause"),
    [(0, [0, 1, 1], "n_rounds"), (1, [1, 1, 1], "one class"), (1, [0, 1, 2], "binary")],
)
def test_impossible_fits_are_refused(n_rounds, labels, cause):
    with pytest.raises(ValueError, match=cause):
        GentleBoost(n_rounds).fit([[0], [1], [2]], labels)


def test_it_is_a_scikit_learn_estimator():
    results = check_estimator(GentleBoost(), on_skip=None, on_fail=None)
    assert [result for result in results if result["status"] == "failed"] == []
