import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from sweep.vision import neighbours
from sweep.vision.recognition import (
    block_means,
    principal_axes,
    response_kurtosis,
    stability,
    variability,
)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def nearest_neighbours(gallery, probes, distance="l2"):
    shard, counts = np.vstack([gallery, probes]), (len(gallery), len(probes))
    return neighbours.nearest_neighbours([[shard]], [1], counts, distance)


def pca_projection(gallery, probes, components):
    mean, axes = principal_axes(gallery, components)
    return (gallery - mean) @ axes.T, (probes - mean) @ axes.T


@pytest.mark.parametrize(("distance", "metric"), [("l2", "sqeuclidean"), ("l1", "cityblock")])
def test_parts_weigh_the_same_however_they_are_cut(monkeypatch, distance, metric):
    monkeypatch.setattr(neighbours, "DISTANCES_AT_ONCE", 70)
    parts = normal(50, 3), 1000 * normal(50, 40)
    expected = sum(
        cdist(x[10:], x[:10], metric) / cdist(x[:10], [x[:10].mean(0)], metric).mean()
        for x in parts
    )
    shards = [np.split(part, [2], axis=1) for part in parts]
    found = neighbours.nearest_neighbours(shards, [0.5, 0.5], (10, 40), distance)
    np.testing.assert_array_equal(found, expected.argmin(axis=1))


def test_l1_forgives_one_large_gap_where_l2_does_not():
    gallery, probe = np.array([[3.0, 0], [2, 2]]), np.zeros((1, 2))
    assert [nearest_neighbours(gallery, probe, d).item() for d in ("l1", "l2")] == [0, 1]


def test_neighbours_worked_on_paper():
    gallery, probes = np.array([[0.0], [10.0]]), np.array([[1.0], [4.0], [6.0], [9.0]])
    assert nearest_neighbours(gallery, probes).tolist() == [0, 0, 1, 1]


def test_neighbours_are_right_far_from_the_origin():
    gallery, probes = normal(700, 5) + 1e9, normal(2000, 5) + 1e9
    expected = cdist(probes, gallery).argmin(axis=1)
    np.testing.assert_array_equal(nearest_neighbours(gallery, probes), expected)


def test_the_first_of_equal_gallery_images_wins():
    assert nearest_neighbours(np.tile(normal(7, 50), (3, 1)), normal(200, 50)).max() == 6


def test_components_come_from_the_gallery_alone():
    gallery = np.array([[-3.0, 0], [3, 0], [0, 1], [0, -1]]) + 5
    known, unknown = pca_projection(gallery, np.array([[7.0, 900]]), 1)
    np.testing.assert_allclose(abs(known.ravel()), [3, 3, 0, 0], atol=1e-12)
    np.testing.assert_allclose(abs(unknown), [[2]], atol=1e-9)


def test_all_the_components_that_exist_keep_the_neighbours():
    gallery, probes = normal(6, 30) + 200, normal(40, 30) + 200
    known, unknown = pca_projection(gallery, probes, 100)
    assert known.shape == (6, 5)
    expected = nearest_neighbours(gallery, probes)
    np.testing.assert_array_equal(nearest_neighbours(known, unknown), expected)


def test_block_means_keep_the_block_size_and_crop_evenly():
    image = np.tile(np.arange(11.0), (1, 4, 1))
    assert block_means(image, 4).tolist() == [[2.5, 6.5]]


def test_statistics_agree_with_their_definitions():
    first = normal(5, 20)
    second = first + normal(5, 20, 1)[..., 0]
    r = np.corrcoef(first, second)[:5, 5:]
    np.testing.assert_allclose(stability(first, second)[0], r.diagonal())
    assert stability(first, second)[1].mean() == pytest.approx(r[~np.eye(5, dtype=bool)].mean())
    assert response_kurtosis(first) == pytest.approx(stats.kurtosis(first, axis=None))
    assert variability(np.array([[1.0, 5], [3, 5]])).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (nearest_neighbours, (normal(2, 3) * np.nan, normal(2, 3)), "NaN"),
        (pca_projection, (np.ones((3, 2)), normal(1, 2), 1), "differ"),
        (pca_projection, (normal(3, 2), normal(1, 2), 0), "components"),
        (block_means, (normal(1, 4, 9), 5), "do not fit"),
        (response_kurtosis, (np.full((3, 3), 0.1),), "undefined"),
        (stability, (normal(2, 3), np.full((2, 3), 0.1)), "undefined"),
        (stability, (normal(2, 3), normal(3, 3)), "shape"),
        (stability, (normal(1, 3), normal(1, 3)), "two people"),
        (variability, (normal(1, 3),), "two people"),
    ],
)
def test_degenerate_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
