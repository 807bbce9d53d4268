from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.ndimage import gaussian_filter
from scipy.special import eval_hermitenorm

from sweep.vision.operators.banks import Bank, bank_responses, draw_bank, operator_kernels
from sweep.vision.operators.scale_space import ScaleSpace


def draw(shape=(40, 50), seed=0, **changes):
    parameters = {"size": 6, "separation": 3, "sigma": 2} | changes
    return draw_bank(np.random.default_rng(seed), shape, **parameters)


def noise(*shape):
    return np.random.default_rng(1).uniform(0, 255, shape).astype(np.float32)


def slow_lobes(bank, shape, gain, lobe_norm):
    """Whole-image lobes (operator, lobe, row, column), in float64."""
    pixels = np.moveaxis(np.indices(shape), 0, -1)
    lobes = np.empty((len(bank), 2, *shape))
    for k, lobe in np.ndindex(len(bank), 2):
        angle = bank.angles[k] + bank.turns[k, lobe]
        sine, cosine = np.sin(angle), np.cos(angle)
        turned = (pixels - bank.centres[k, lobe]) @ [[sine, cosine], [cosine, -sine]]
        weights = np.exp(-((turned / bank.widths[k, lobe]) ** 2).sum(axis=-1) / 2)
        divisor = np.sqrt(2 * np.pi) * stats.gmean(bank.widths[k, lobe])
        if gain == "grey":
            divisor *= np.sqrt(2 * np.pi) * bank.sigmas[k]
        lobes[k, lobe] = bank.signs[k, lobe] * weights
        lobes[k, lobe] /= weights.sum() if lobe_norm == "unit" else divisor
        order, along = int(bank.orders[k, lobe]), turned[..., 0] / bank.widths[k, lobe, 0]
        lobes[k, lobe] *= eval_hermitenorm(order, along) * (-1 if order == 2 else 1)
    return lobes


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(12, 70)) | st.just((30, 1)),
    count=st.sampled_from([1, 17, 83]),
    family=st.fixed_dictionaries(
        {
            "sigma": st.sampled_from([0.4, 2, 3.5]),
            "separation": st.sampled_from([0, 0.5, 3]),
            "lobe_ratio": st.sampled_from([1, 0.5]),
            "elongation": st.sampled_from([1, 0.3, 5]),
            "single_lobe": st.booleans(),
            "turn_lobes": st.booleans(),
        }
    ),
    gain=st.sampled_from(["grey", "printed"]),
    lobe_norm=st.sampled_from(["printed", "unit"]),
)
def test_responses_equal_the_untruncated_sum(shape, count, family, gain, lobe_norm):
    bank, images = draw(shape, **family), noise(count, *shape)
    lobes = slow_lobes(bank, shape, gain, lobe_norm)
    found = bank_responses(images, bank, gain=gain, lobe_norm=lobe_norm)
    error = found - np.einsum("iyx,klyx->ik", images, lobes)
    assert (abs(error) < 4 * np.finfo(np.float32).eps * 255 * abs(lobes).sum(axis=(1, 2, 3))).all()
    kernels = operator_kernels(bank, shape, gain=gain, lobe_norm=lobe_norm)
    np.testing.assert_allclose(kernels, lobes.sum(axis=1), rtol=0, atol=3e-7 * abs(lobes).max())


@given(
    shape=st.tuples(st.integers(1, 60), st.integers(1, 60)),
    count=st.sampled_from([1, 83]),
    # The blur's error is largest just as a lobe becomes wide enough for a level.
    sigma=st.sampled_from([2, 2.83, 4, 5.6, 8, 300]),
    elongation=st.sampled_from([1, 1, 0.3, 5]),
    lobe_norm=st.sampled_from(["printed", "unit"]),
)
def test_a_scale_space_is_as_exact_as_the_pixels(shape, count, sigma, elongation, lobe_norm):
    bank = draw(shape, separation=0, sigma=sigma, elongation=elongation, turn_lobes=True)
    bank.centres[0], bank.centres[1] = 0, np.subtract(shape, 1)
    images, lobes = noise(count, *shape), slow_lobes(bank, shape, "grey", lobe_norm)
    images[0] = 255 * (np.indices(shape).sum(axis=0) % 2)
    found = bank_responses(ScaleSpace(images), bank, lobe_norm=lobe_norm)
    error = found - np.einsum("iyx,klyx->ik", images, lobes)
    assert (abs(error) < 4 * np.finfo(np.float32).eps * 255 * abs(lobes).sum(axis=(1, 2, 3))).all()


@pytest.mark.parametrize("comparison", ["difference", "sign", "contrast"])
@pytest.mark.parametrize("darkest", [0, -100])
def test_a_scale_space_serves_every_comparison_and_order(comparison, darkest):
    bank = Bank.join([draw(sigma=sigma, lobe_order=n) for sigma in (1, 6) for n in (0, 1, 2)])
    images = noise(9, 40, 50) + darkest
    expected = bank_responses(images, bank, comparison=comparison)
    found = bank_responses(ScaleSpace(images), bank, comparison=comparison)
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("lobe_order", [0, 1, 2])
@pytest.mark.parametrize("lobe_norm", ["printed", "unit"])
def test_every_comparison_of_every_order_follows_its_definition(lobe_order, lobe_norm):
    bank = replace(draw(lobe_order=lobe_order, elongation=2), weights=np.arange(1.0, 7))
    images, lobes = noise(9, 40, 50), slow_lobes(bank, (40, 50), "grey", lobe_norm)
    difference, total = (np.einsum("iyx,klyx->ik", images, each) for each in (lobes, abs(lobes)))
    for comparison, gain, expected in (
        ("difference", "grey", difference),
        ("sign", "grey", np.sign(difference)),
        ("contrast", "grey", difference / (total + 1)),
        ("contrast", "printed", difference / (total + 1)),
    ):
        found = bank_responses(images, bank, gain=gain, lobe_norm=lobe_norm, comparison=comparison)
        np.testing.assert_allclose(found / bank.weights, expected, atol=2e-5 * abs(expected).max())


def test_a_first_derivative_measures_the_slope_along_its_own_angle():
    bank = draw(size=5, lobe_order=1, single_lobe=True)
    bank = replace(bank, centres=np.full((5, 2, 2), 20.3))
    ramp = np.indices((40, 50))[1:].astype(float)
    expected = 2 * np.cos(bank.angles + bank.turns[:, 0])
    np.testing.assert_allclose(bank_responses(ramp, bank)[0], expected, atol=1e-4)


@pytest.mark.parametrize(("prepare", "sigma"), [(np.asarray, 2), (ScaleSpace, 4)])
def test_flat_grey_has_no_sign(prepare, sigma):
    flat = prepare(np.arange(0, 256, 5)[:, None, None] * np.ones((40, 50)))
    bank = draw(size=200, sigma=sigma)
    assert not bank_responses(flat, bank, lobe_norm="unit", comparison="sign").any()


def test_a_resized_bank_sees_the_same_in_a_larger_picture():
    bank, small = draw(lobe_order=1), gaussian_filter(noise(3, 40, 50), (0, 3, 3))
    expected = bank_responses(small, bank)
    found = bank_responses(small.repeat(3, 1).repeat(3, 2), bank.resized((40, 50), (120, 150)))
    np.testing.assert_allclose(found, expected, atol=0.03 * abs(expected).max())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 100 * (1 / 1.6 - 1)),
        ({"gain": "printed"}, 100 * (1 / 1.6 - 1) * np.sqrt(2 * np.pi) * 2),
        ({"lobe_norm": "unit"}, 0),
    ],
)
def test_only_the_printed_centre_surround_passes_mean_luminance(options, expected):
    bank = replace(draw(size=1, separation=0), centres=np.full((1, 2, 2), 20.3))
    found = bank_responses(np.full((1, 40, 50), 100), bank, **options)
    assert found.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("prepare", "sigma"), [(np.asarray, 2), (ScaleSpace, 5)])
def test_a_response_does_not_depend_on_its_company(prepare, sigma):
    images, bank = noise(90, 40, 50), draw(sigma=sigma, lobe_ratio=1.5)
    crowd = Bank.join([draw(size=700, sigma=9, seed=1), bank, draw(separation=0)])
    together = bank_responses(prepare(images), crowd)[:, 700:706]
    np.testing.assert_array_equal(bank_responses(prepare(images), bank), together)
    alone = bank_responses(prepare(images[85:]), bank[2:3])
    np.testing.assert_array_equal(alone, together[85:, 2:3])


def test_banks_are_prefixes_and_families_are_paired():
    np.testing.assert_array_equal(draw(size=3).centres, draw(size=9).centres[:3])
    np.testing.assert_allclose(draw(separation=0).angles, draw(separation=9, sigma=4).angles)
    np.testing.assert_array_equal(draw().centres, draw(elongation=2, single_lobe=True).centres)
    np.testing.assert_array_equal(draw().centres, draw(lobe_order=1).centres)
    turns = draw(size=9, lobe_order=1).turns
    np.testing.assert_array_equal(draw(size=3, turn_lobes=True).turns, turns[:3])
    assert len(np.unique(turns)) == 18


@pytest.mark.parametrize("distance", [6, 30, 55, np.hypot(19, 59)])
def test_lobes_lie_inside_the_image_at_the_asked_distance(distance):
    centres = draw((20, 60), size=500, separation=distance, sigma=1).centres
    assert (centres >= 0).all()
    assert (centres <= (19, 59)).all()
    np.testing.assert_allclose(np.linalg.norm(np.diff(centres, axis=1), axis=-1), distance)


def test_orientation_is_uniform_among_those_that_fit():
    angles = np.linspace(0, 2 * np.pi, 100_000)
    fitting = angles[(abs(60 * np.sin(angles)) <= 39) & (abs(60 * np.cos(angles)) <= 49)]
    assert stats.ks_2samp(draw(size=4000, separation=30).angles, fitting).pvalue > 0.01


def test_unequal_and_elongated_lobes_keep_their_mean_width():
    assert draw(lobe_ratio=2, elongation=4).widths[0].tolist() == [[0.5, 2], [1, 4]]


def test_a_single_lobe_is_a_local_mean():
    bank = replace(draw(size=1, separation=0, single_lobe=True), centres=np.full((1, 2, 2), 20.3))
    assert bank_responses(np.full((1, 40, 50), 100), bank).item() == pytest.approx(100)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"separation": 32}, "within 62"),
        ({"separation": -1}, "separation"),
        ({"sigma": np.nan}, "sigma"),
        ({"sigma": 0.01}, "wide"),
        ({"size": 0}, "size"),
        ({"lobe_order": 3}, "order"),
        ({"separation": 0, "surround_ratio": 1}, "cancel"),
    ],
)
def test_impossible_families_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        draw(**changes)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (noise(40, 50), {}, "stack of images"),
        (noise(1, 9, 9), {}, "outside"),
        (noise(1, 40, 50) * np.nan, {}, "NaN"),
        (noise(1, 40, 50), {"gain": "gray"}, "grey"),
        (noise(1, 40, 50), {"comparison": "ratio"}, "contrast"),
    ],
)
def test_unusable_requests_are_refused(images, options, message):
    with pytest.raises(ValueError, match=message):
        bank_responses(images, draw(), **options)
