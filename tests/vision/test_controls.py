import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from sweep.vision.controls import (
    NO_KEYPOINT_DISTANCE,
    fragment_features,
    grey_template,
    sample_descriptors,
    sample_fragments,
    sift_descriptors,
    sift_features,
)


def texture(shape, seed=0):
    smooth = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return np.clip(128 + 400 * smooth, 0, 255).astype(np.float32)


def test_sift_features_are_least_distances():
    descriptors = [sift_descriptors(texture((80, 90), seed)) for seed in range(3)]
    reference = sample_descriptors(descriptors[:2], np.random.default_rng(0), 40)
    features = sift_features(descriptors, reference)
    expected = [cdist(own, reference).min(axis=0) for own in descriptors]
    np.testing.assert_allclose(features, expected, rtol=1e-6)
    assert features[:2].min(axis=0).tolist() == [0] * 40
    assert 0 < features[2].min() < features.max() < NO_KEYPOINT_DISTANCE


def test_descriptors_come_sorted_and_are_drawn_once_each():
    descriptors = sift_descriptors(texture((80, 90)))
    drawn = sample_descriptors([descriptors], np.random.default_rng(0), 10_000)
    assert drawn.tolist() != sorted(drawn.tolist()) == descriptors.tolist()


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (60, 60)])
def test_an_image_without_keypoints_matches_nothing(shape):
    nothing = sift_descriptors(np.full(shape, 90))
    assert nothing.shape == (0, 128)
    features = sift_features([nothing], np.ones((2, 128), np.float32))
    np.testing.assert_allclose(features, [[NO_KEYPOINT_DISTANCE] * 2])
    with pytest.raises(ValueError, match="no keypoint"):
        sample_descriptors([nothing], np.random.default_rng(0))


@given(st.integers(12, 90), st.integers(12, 220), st.integers(0, 100))
def test_fragment_features_equal_opencvs_template_matching(height, width, seed):
    images = [texture((height, width), seed), texture((width, height), seed)]
    fragments = sample_fragments([texture((40, 40), 999)], np.random.default_rng(seed), 6, 5, 12)
    expected = [
        [cv2.matchTemplate(image, fragment, cv2.TM_CCOEFF_NORMED).max() for fragment in fragments]
        for image in images
    ]
    np.testing.assert_allclose(fragment_features(images, fragments), expected, atol=1e-3)


def test_a_fragment_finds_its_source_whatever_the_contrast():
    image = texture((50, 60))
    fragments = sample_fragments([image], np.random.default_rng(0), 200, 31, 32)
    np.testing.assert_allclose(fragment_features([image / 4 + 100], fragments), 1, atol=1e-5)


def test_flat_opposite_and_oversized_fragments():
    ramp = np.tile(np.arange(8.0), (8, 1))
    fragments = [np.full((4, 4), 0.1), ramp[:4, :4], 7 - ramp[:4, :4], texture((9, 9))]
    features = fragment_features([ramp, np.full((20, 20), 200.3)], fragments)
    np.testing.assert_allclose(features, [[0, 1, -1, 0], [0, 0, 0, 0]], atol=1e-5)


def test_flat_windows_beside_busy_ones_give_zero():
    image = np.full((60, 200), 254.7)
    image[:, 190:] = 0
    rising = np.tile(np.arange(8.0), (8, 1))
    assert fragment_features([image], [rising]).tolist() == [[0]]


def test_fragments_take_every_side_that_fits():
    images = [texture((11, 40)), texture((5, 5))]
    fragments = sample_fragments(images, np.random.default_rng(0), 100)
    assert {fragment.shape for fragment in fragments} == {(n, n) for n in range(8, 12)}
    with pytest.raises(ValueError, match="large enough"):
        sample_fragments(images[1:], np.random.default_rng(0))


def test_a_grey_template_keeps_the_layout_and_averages_fine_detail():
    image = np.tile([0, 100], (40, 30)) + 100 * (np.arange(40) >= 20)[:, None]
    template = grey_template(image, (4, 3)).reshape(4, 3)
    np.testing.assert_allclose(template[[0, -1]], [[50] * 3, [150] * 3], atol=3)


@pytest.mark.parametrize(
    ("image", "cause"), [(np.zeros((9, 9, 3)), "grey"), (np.full((9, 9), np.nan), "NaN")]
)
def test_unusable_images_are_refused(image, cause):
    with pytest.raises(ValueError, match=cause):
        fragment_features([image], [np.eye(3)])
