import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from sweep.vision.perturb import Perturbation


def apply(image, seed=0, **amounts):
    return Perturbation(**amounts).apply(image, np.random.default_rng(seed))


def spot(row, column):
    y, x = np.indices((61, 81))
    return 200 * np.exp(-((y - row) ** 2 + (x - column) ** 2) / 18)


def test_the_identity_returns_the_image_itself():
    image = spot(30, 40)
    assert apply(image) is image
    assert not Perturbation(noise=1).is_identity


def test_turning_is_anticlockwise_about_the_centre():
    image = np.random.default_rng(0).uniform(0, 255, (8, 8))
    np.testing.assert_allclose(apply(image, rotation_deg=90), np.rot90(image), atol=1e-3)


@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_scaling_is_about_the_centre(scale):
    moved = center_of_mass(apply(spot(30, 50), scale=scale))
    assert moved == pytest.approx((30, 40 + 10 * scale), abs=0.02)


def test_shifts_have_the_given_length_and_a_direction_for_each_seed():
    def step(seed, **amounts):
        return complex(*center_of_mass(apply(spot(30, 40), seed, **amounts))) - (30 + 40j)

    assert abs(step(0, shift_px=7.5)) == pytest.approx(7.5, abs=0.02)
    assert abs(step(0, shift_px=7.5) - step(1, shift_px=7.5)) > 1
    further = step(0, shift_px=15, scale=0.8, rotation_deg=30)
    assert further == pytest.approx(2 * step(0, shift_px=7.5), abs=0.05)


def test_shrinking_does_not_alias():
    stripes = np.tile([0.0, 255.0], (60, 30))
    np.testing.assert_allclose(apply(stripes, scale=0.3)[25:35, 25:35], 127.5, atol=1)


def test_the_backdrop_fills_what_comes_into_the_frame():
    np.testing.assert_allclose(apply(spot(30, 40) + 40, shift_px=500), 40, atol=1e-3)


def test_contrast_is_about_the_mean_and_clipped():
    image = np.array([[50, 150]], np.uint8)
    assert apply(image, contrast=0.5).tolist() == [[75, 125]]
    assert apply(image, contrast=-1).tolist() == [[150, 50]]
    assert apply(image, contrast=9).tolist() == [[0, 255]]


def test_blur_adds_its_variance():
    # σ goes from 3 to 5, and the sum is kept.
    assert apply(spot(30, 40), blur_px=4).max() == pytest.approx(200 * 9 / 25, rel=1e-3)


def test_noise_has_the_given_deviation_and_one_pattern_for_a_seed():
    grey = np.full((100, 100), 128.0)
    weak, strong = (apply(grey, noise=noise) - grey for noise in (5, 10))
    assert weak.std() == pytest.approx(5, rel=0.03)
    np.testing.assert_allclose(strong, 2 * weak, atol=1e-4)


def test_extreme_amounts_leave_a_flat_image_flat():
    result = apply(np.full((1, 5), 9.0), scale=1e-200, blur_px=1e12)
    np.testing.assert_allclose(result, np.full((1, 5), 9), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "value"), [("scale", 0), ("noise", -1), ("blur_px", -1), ("rotation_deg", np.nan)]
)
def test_impossible_amounts_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        Perturbation(**{name: value})
