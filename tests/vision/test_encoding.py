import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import StandardScaler

from sweep.vision.classifiers import kernel_matrices
from sweep.vision.encoding import (
    ALPHAS,
    correlations,
    factorize,
    fit_predict,
    log_variance_ratios,
    noise_ceiling,
)
from sweep.vision.jackknife import kept_images, median_over_units, pseudo_values, transformed

TRAIN, TEST = np.arange(40), np.arange(40, 50)


def problem(features, units):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 5)) @ rng.normal(size=(5, features)) + rng.normal(3, 1, (50, features))
    y = x @ rng.normal(size=(features, units)) / features**0.5
    return x, 100 + y + rng.normal(size=y.shape) * np.geomspace(0.3, 10, units)


def ours(x, y, groups=TRAIN):
    return fit_predict(factorize(kernel_matrices([x], TRAIN, TEST)), y[TRAIN], groups)


def ceiling(trials):
    return noise_ceiling(log_variance_ratios(trials, np.ones((1, len(trials)), bool)))[0]


@pytest.mark.parametrize("features", [8, 300])
@pytest.mark.parametrize("units", [12, 120])
def test_ridge_and_its_penalties_equal_scikit_learn(features, units):
    x, y = problem(features, units)
    predicted, alphas = ours(x, y)
    x = StandardScaler().fit(x[TRAIN]).transform(x)
    theirs = RidgeCV(ALPHAS * features, alpha_per_target=True).fit(x[TRAIN], y[TRAIN])
    assert len(set(alphas)) > 3
    assert alphas * features == pytest.approx(theirs.alpha_)
    assert predicted == pytest.approx(theirs.predict(x[TEST]), abs=1e-3)


def test_penalties_are_chosen_with_whole_groups_left_out():
    x, y = problem(60, 10)
    groups = np.random.default_rng(0).integers(6, size=40)
    alphas = ours(x, y, groups)[1]
    assert (alphas != ours(x, y)[1]).any()
    x, y = StandardScaler().fit_transform(x[TRAIN]), y[TRAIN]
    folds = list(LeaveOneGroupOut().split(x, groups=groups))
    errors = [
        ((cross_val_predict(Ridge(60 * alpha), x, y, cv=folds) - y) ** 2).sum(0) for alpha in ALPHAS
    ]
    assert alphas.tolist() == ALPHAS[np.argmin(errors, axis=0)].tolist()


def test_absent_and_constant_responses_touch_no_other_unit():
    x, y = problem(8, 5)
    whole = correlations(ours(x, y)[0], y[TEST])
    y[:, 3], y[:, 4], y[[2, 45], 0] = np.nan, 0.1, np.nan
    predicted = ours(x, y)[0]
    r = correlations(predicted, y[TEST])
    kept = TEST != 45
    first = stats.pearsonr(predicted[kept, 0], y[TEST][kept, 0]).statistic
    assert r == pytest.approx([first, *whole[1:3], np.nan, np.nan], abs=1e-5, nan_ok=True)
    assert first > 0.9


def test_test_images_with_equal_features_score_exactly_zero():
    x, y = problem(300, 7)
    x[TEST] = x[TEST[0]] * (1 + 1e-7 * np.arange(10)[:, None])
    assert not correlations(ours(x, y)[0], y[TEST]).any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_unit_of_measurement_changes_nothing(scale):
    x, y = problem(60, 12)
    scaled = (y * scale).astype(np.float32)
    (predicted, alphas), (expected, expected_alphas) = ours(x, scaled), ours(x, y)
    assert alphas.tolist() == expected_alphas.tolist()
    r = correlations(predicted, scaled[TEST])
    assert r == pytest.approx(correlations(expected, y[TEST]), abs=1e-4)
    trials = np.stack([y, y + x[:, :12]], axis=2)
    assert ceiling((trials * scale).astype(np.float32)) == pytest.approx(ceiling(trials), abs=1e-3)


def test_pseudo_values_are_those_of_the_textbook():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 1))
    kept = kept_images(np.arange(15))[:, 3:]
    found = pseudo_values(correlations(x, y, kept), kept)[0]
    without = np.array([stats.pearsonr(x[own, 0], y[own, 0]).statistic for own in kept[4:]])
    expected = stats.pearsonr(x[:, 0], y[:, 0]).statistic + 11 * (without.mean() - without)
    assert found == pytest.approx([np.nan] * 3 + [*expected], abs=1e-5, nan_ok=True)


def test_the_median_s_error_is_right_for_one_model_and_between_two_similar_models():
    rng, kept = np.random.default_rng(0), kept_images(np.arange(60) % 20)
    gains, mixing = rng.exponential(0.5, 200), rng.normal(0.2, 0.2, (4, 200))

    def correlated():
        return rng.normal(size=(60, 4)) @ mixing + rng.normal(size=(60, 200))

    def study():
        signal = correlated()
        responses = gains * signal + correlated()
        for _ in range(2):
            r = correlations(signal + 0.1 * correlated(), responses, kept)
            median, values = median_over_units(r[0], pseudo_values(r, kept))
            assert values.mean() == pytest.approx(median, abs=1e-6)
            yield values

    first, second = np.swapaxes([[*study()] for _ in range(150)], 0, 1)
    for values in first, first - second:
        assert 0.9 < stats.sem(values, axis=1).mean() / values.mean(axis=1).std() < 1.35


@pytest.mark.parametrize("true", [0, 0.4, 0.8])
def test_the_ceiling_of_two_trials_has_an_interval_that_covers_the_truth(true):
    rng, kept = np.random.default_rng(0), kept_images(np.arange(60) % 50)
    signal = (true**2 / (1 - true**2) / 2) ** 0.5 * rng.normal(size=(60, 2000, 1))
    ratios = log_variance_ratios(signal + rng.normal(size=(60, 2000, 2)), kept)
    found, values = transformed(noise_ceiling, ratios[0], pseudo_values(ratios, kept))
    assert (np.median(found) if true else found.mean()) == pytest.approx(true, abs=0.03)
    assert 0.93 < np.mean(stats.ttest_1samp(values, true, axis=1).pvalue > 0.05) < 0.99


def test_the_ceiling_is_what_the_true_responses_score():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(20_000, 3))
    trials = truth[..., None] + rng.normal(size=(20_000, 3, 4)) * np.c_[[0.5, 1, 2]]
    trials[..., 1:][rng.random((20_000, 3, 3)) < 0.5] = np.nan
    expected = correlations(truth, np.nanmean(trials, axis=2))
    trials[:10] = np.nan
    assert ceiling(trials) == pytest.approx(expected, abs=0.02)
    assert np.isnan(ceiling(trials[..., :1])).all()
