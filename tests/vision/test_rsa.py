import numpy as np
import pytest
import rsatoolbox
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from sweep.vision.jackknife import kept_images, pseudo_values
from sweep.vision.rsa import noise_ceiling, similarities

THEIRS = {"spearman": "spearman", "tau_a": "tau-a", "pearson": "corr", "cosine": "cosine"}
IMAGES = 14
methods = pytest.mark.parametrize("method", THEIRS)


def rdms(count, seed=0, images=IMAGES):
    """Noisy views of one geometry, rounded so that there are ties."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(images, 4)) + rng.normal(size=(count, images, 4))
    return np.array([pdist(view) for view in points]).round(1)


@methods
@pytest.mark.parametrize("absent", [[], [3, 40, 41]])
@pytest.mark.filterwarnings("ignore:Noise ceiling for tau")
def test_scores_and_ceilings_equal_rsatoolbox(method, absent):
    both = rdms(6)
    both[:, absent] = np.nan
    model, subjects = both[0], both[1:]
    for signed in model, -model:
        expected = rsatoolbox.rdm.compare(signed, subjects, THEIRS[method])[0]
        assert similarities(signed, subjects, method) == pytest.approx(expected, abs=1e-9)
    data = rsatoolbox.rdm.RDMs(subjects)
    ceiling = rsatoolbox.inference.boot_noise_ceiling(data, THEIRS[method])
    assert noise_ceiling(subjects, method) == pytest.approx(ceiling, abs=1e-9)


@methods
def test_a_sample_equals_rsatoolbox_on_the_same_images(method):
    both, kept = rdms(4), kept_images(np.arange(IMAGES) % 4)
    found = similarities(both[0], both[1:], method, kept=kept)
    for images, scores in zip(kept, found, strict=True):
        drawn = rsatoolbox.rdm.RDMs(both).subset_pattern("index", np.flatnonzero(images))
        expected = rsatoolbox.rdm.compare(drawn, drawn, THEIRS[method])[0, 1:]
        assert scores == pytest.approx(expected, abs=1e-9)


@methods
def test_three_images_have_a_score_and_no_pseudo_values(method):
    kept = kept_images(np.arange(3))
    scores = similarities(np.array([1, 2, 4.0]), np.array([[2, 4, 8.0]]), method, kept=kept)
    assert scores[0] == pytest.approx(1)
    assert np.isnan(pseudo_values(scores, kept)).all()


@methods
def test_each_subject_loses_only_its_own_absent_pairs(method):
    model, first, second = rdms(3)
    first[:30] = np.nan
    found = similarities(model, np.array([first, second, second * np.nan]), method)
    pairs = [(model[30:], first[30:]), (model, second)]
    expected = [rsatoolbox.rdm.compare(*pair, THEIRS[method]).item() for pair in pairs]
    assert found == pytest.approx([*expected, np.nan], nan_ok=True)
    # On the pairs that both have, these two agree.
    lower, upper = noise_ceiling(
        np.array([np.where(np.isnan(first), first, second), second]), method
    )
    assert 0.9 < lower <= 1 + 1e-9
    assert 0.9 < upper <= 1 + 1e-9


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_a_partial_correlation_is_that_of_the_residuals(method):
    values = rdms(4)
    used = stats.rankdata(values, axis=1) if method == "spearman" else values
    design = np.c_[used[2:].T, np.ones(used.shape[1])]
    residuals = used[:2].T - design @ np.linalg.lstsq(design, used[:2].T)[0]
    twice = values[[2, 3, 2]]
    found = similarities(values[0], values[1:2], method, twice)
    assert found == pytest.approx(stats.pearsonr(*residuals.T).statistic)
    assert similarities(values[2], values[1:2], method, twice) == 0


@pytest.mark.parametrize("method", ["spearman", "tau_a", "pearson"])
def test_a_constant_model_scores_zero(method):
    assert not similarities(np.full(91, 0.1), rdms(2), method).any()


def test_one_subject_has_no_ceiling():
    assert np.isnan(noise_ceiling(rdms(1), "pearson")).all()


def test_only_a_test_over_images_holds_its_level_when_the_images_are_a_sample():
    rng, kept, found = np.random.default_rng(100), kept_images(np.arange(30)), []
    for seed in range(100):
        model, subjects = pdist(rng.normal(size=(30, 4))), rdms(10, seed, 30)
        found.append(pseudo_values(similarities(model, subjects, "pearson", kept=kept), kept))
    by_image, by_subject = np.mean(found, axis=1), np.mean(found, axis=2)
    assert np.mean(stats.ttest_1samp(by_subject, 0, axis=1).pvalue < 0.05) > 0.15
    assert np.mean(stats.ttest_1samp(by_image, 0, axis=1).pvalue < 0.05) <= 0.07
    # The noise of a pair counts for both of its images, so the error may be up to √2 too large.
    assert 1 < stats.sem(by_image, axis=1).mean() / by_image.mean(axis=1).std() < 1.6


@pytest.mark.parametrize(
    ("name", "expected"), [("human_it", (0.254, 0.477)), ("behaviour", (0.334, 0.414))]
)
def test_the_ceilings_of_the_92_images(shared, name, expected):
    squares = np.load(shared / "data" / "brain-92" / f"{name}.npy")
    subjects = np.array([squareform(square) for square in squares])
    assert noise_ceiling(subjects, "tau_a") == pytest.approx(expected, abs=5e-4)
