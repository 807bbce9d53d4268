import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from sweep.vision.hmax import c2
from sweep.vision.hmax.c2 import Matcher, c2_distances, match_all
from sweep.vision.hmax.dictionary import sample_patches

SHAPES = [(22, 27), (17, 21), (9, 12), (3, 2)]


def smooth_maps(seed, shapes=SHAPES, orientations=4):
    """Maps as smooth as C1, so that the bounds do drop windows."""
    rng = np.random.default_rng(seed)
    return [gaussian_filter(rng.random((orientations, *s), "f4") ** 4, 1) for s in shapes]


def patches_from(bands, count, size):
    return sample_patches([bands], np.random.default_rng(0), count=count, size=size)[0]


def all_distances(bands, patches):
    """A float64 (patch, y, x) for each band."""
    pads = [(0, 0)] + [((n - 1) // 2, n // 2) for n in patches.shape[2:]]
    for band in bands:
        windows = sliding_window_view(np.pad(band, pads), patches.shape[1:])
        flat = patches.reshape(len(patches), -1), windows.reshape(-1, patches[0].size)
        yield cdist(*flat, "sqeuclidean").reshape(-1, *band.shape[1:])


def unpruned(patches):
    """The product's own distances to every window: with no limit, no bound can drop one."""
    matcher = Matcher(patches)
    matcher.nearest(smooth_maps(0)), matcher.regional(smooth_maps(0))
    for _, prepared in matcher._prepared.values():
        prepared.energy[...] = -np.inf
    return matcher


def test_distances_match_the_matlab_code(shared):
    reference = np.load(shared / "reference" / "hmax.npz")
    images = [reference[f"image_{i}"] for i in range(4)]
    found = c2_distances(images, [reference[f"patches_{n}"] for n in (4, 8, 12, 16)])
    assert found.dtype == np.float32
    assert_allclose(found, reference["c2_distances"], atol=2e-5)


def test_a_case_worked_on_paper():
    # The 1×2 windows are (1, 2), (2, 4) and, padded after, (4, 0); then (3, 0) in band 1.
    bands = [np.array([[[1, 2, 4]]]), np.array([[[3]]])]
    found = Matcher(np.array([[2, 5], [5, 0], [3, 0], [3.5, 0]]).reshape(4, 1, 1, 2)).nearest(bands)
    assert_array_equal(found, [[1, 1, 0, 0.25], [0, 0, 1, 0], [0, 0, 0, 0], [1, 2, 0, 2]])


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 7), st.integers(1, 10), st.integers(1, 10)),
    shapes=st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=1, max_size=4),
    tile=st.sampled_from([1, 5, 512]),
)
def test_any_shapes_give_the_least_of_all_distances(shape, shapes, tile):
    bands = smooth_maps(0, shapes, shape[1])
    patches = np.array(smooth_maps(1, [shape[2:]] * shape[0], shape[1]))
    with patch.object(c2, "TILES_AT_ONCE", tile):
        found = Matcher(patches).nearest(bands)
    maps = list(all_distances(bands, patches))
    assert_allclose(found.distance_sq, np.min([m.min((1, 2)) for m in maps], axis=0), rtol=1e-5)
    there = [maps[b][i, y, x] for i, (b, y, x) in enumerate(zip(*found[1:], strict=True))]
    assert_allclose(found.distance_sq, there, rtol=1e-5)


AWKWARD = {
    "smooth": lambda band, rng: band,
    "blank": lambda band, rng: 0 * band,
    "half blank": lambda band, rng: band * (np.arange(band.shape[2]) > 14),
    "flat": lambda band, rng: 0 * band + 0.3,
    "flat but for rounding": lambda band, rng: 0.3 + rng.normal(0, 1e-7, band.shape),
    "repeating, with near ties": lambda band, rng: (
        np.tile(band[:, :2, :2], (20, 20))[:, :24, :30] + rng.normal(0, 1e-7, (4, 24, 30))
    ),
    "faint on a pedestal": lambda band, rng: 100 + band / 10,
    "noise": lambda band, rng: rng.normal(size=band.shape),
    "tiny": lambda band, rng: band * 1e-8,
    "underflowing": lambda band, rng: band * 1e-21,
    "huge": lambda band, rng: band * 1e11,
}


@pytest.mark.parametrize("size", [2, 5, 12])
@pytest.mark.parametrize("kind", AWKWARD)
def test_pruning_changes_no_bit_and_no_position(kind, size):
    rng = np.random.default_rng(size)
    bands, others = ([AWKWARD[kind](b, rng) for b in smooth_maps(seed)] for seed in (0, 1))
    patches = [patches_from(maps, 32, size) for maps in (bands, others, smooth_maps(2))]
    patches = np.concatenate([*patches, 0 * patches[0][:2]])
    found = Matcher(patches).nearest(bands)
    assert_array_equal(found, unpruned(patches).nearest(bands))
    assert_array_equal(Matcher(patches).regional(bands), unpruned(patches).regional(bands))
    assert not found.distance_sq[:32].any()


@pytest.mark.parametrize("gain", [1e-6, 0.03, 1, 30, 1e6])
def test_rounding_to_integers_drops_no_winner(gain):
    # One strong patch and one strong window leave few bits for all the others.
    bands, patches = smooth_maps(1), patches_from(smooth_maps(0), 300, 3) * np.float32(gain)
    for strong in patches[0], bands[2][:, :2, :2]:
        strong *= 300
        assert_array_equal(Matcher(patches).nearest(bands), unpruned(patches).nearest(bands))


def test_a_tie_goes_to_the_first_band_row_and_column():
    band = np.zeros((1, 6, 7))
    band[0, [4, 2, 2], [1, 5, 3]] = 1
    found = Matcher(np.array([1, 0]).reshape(2, 1, 1, 1)).nearest([band[:, :1], band, band])
    assert_array_equal(found, [[0, 0], [1, 0], [2, 0], [3, 0]])


def test_a_result_does_not_depend_on_other_patches_images_or_threads():
    patches, images = patches_from(smooth_maps(0), 300, 8), [smooth_maps(i) for i in range(1, 7)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(Matcher(patches).nearest, images))
    for some in [7], slice(None, None, -7), slice(100, 117):
        for bands, found in zip(images, together, strict=True):
            assert_array_equal(Matcher(patches[some]).nearest(bands), np.array(found)[:, some])


def test_matchers_that_share_images_find_what_each_finds_alone():
    rng, images = np.random.default_rng(0), [smooth_maps(seed) for seed in range(1, 4)]
    sizes = [(5, 3), (300, 3), (16, 3), (21, 8), (1, 8), (9, 5)]
    matchers = [Matcher(patches_from(smooth_maps(n), n, size)) for n, size in sizes]
    picks = rng.integers([len(matchers), len(images), 2], size=(50, 3))
    searches = [(matchers[m], images[i], bool(is_regional)) for m, i, is_regional in picks]
    for (matcher, bands, is_regional), found in zip(searches, match_all(searches), strict=True):
        assert_array_equal(found, (matcher.regional if is_regional else matcher.nearest)(bands))


@pytest.mark.parametrize("tile", [3, 512])
@pytest.mark.parametrize("grids", [None, [(3, 1, 2), (5, 3, 3), (2, 0, 1)]])
def test_regional_takes_the_least_in_each_cell(grids, tile, monkeypatch):
    monkeypatch.setattr(c2, "TILES_AT_ONCE", tile)
    bands, patches = smooth_maps(1), patches_from(smooth_maps(0), 20, 4)
    bands[0][:, :, :20] = 0
    patches[0] = 0
    maps = list(all_distances(bands, patches))
    expected = []
    for side, first, last in grids or [(1, 0, 3), (4, 0, 3), (2, 0, 1), (2, 2, 3)]:
        cells = {}
        for band in maps[first : last + 1]:
            for y, x in np.ndindex(band.shape[1:]):
                cell = y * side // band.shape[1], x * side // band.shape[2]
                cells.setdefault(cell, []).append(band[:, y, x])
        overall = [band.min((1, 2)) for band in maps]
        expected += [np.min(cells.get(cell, overall), axis=0) for cell in np.ndindex(side, side)]
    assert_allclose(Matcher(patches).regional(bands, grids).T, expected, rtol=1e-5)


def test_regional_begins_with_the_nearest_even_for_one_tiny_band():
    matcher, bands = Matcher(patches_from(smooth_maps(0), 5, 4)), smooth_maps(1, [(1, 1)])
    expected = matcher.nearest(bands).distance_sq[:, None].repeat(25, axis=1)
    assert_array_equal(matcher.regional(bands), expected, strict=True)


def test_a_large_map_takes_memory_for_itself_and_one_tile():
    matcher, bands = Matcher(patches_from(smooth_maps(0), 3, 16)), smooth_maps(1, [(400, 400)])
    matcher.nearest(smooth_maps(1))
    tracemalloc.start()
    matcher.nearest(bands)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * bands[0].nbytes + 10e6


def test_large_maps_of_many_shapes_leave_little_behind():
    matcher = Matcher(patches_from(smooth_maps(0), 1, 1))
    matcher.nearest(smooth_maps(1))
    tracemalloc.start()
    for width in range(150, 170):
        matcher.nearest([np.zeros((4, 150, width))])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.5e6


def test_images_and_patches_come_as_arrays_or_lists():
    images = np.random.default_rng(0).integers(0, 256, (2, 30, 40))
    patches = patches_from(smooth_maps(0), 3, 4)
    found = c2_distances(images, patches)
    assert_array_equal(found, c2_distances(list(images), [patches[:1], patches[1:]]))
    assert (found.shape, c2_distances([], patches).shape) == ((2, 3), (0, 3))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: Matcher(np.zeros((4, 4, 4))), r"shape \(patch, orientation"),
        (lambda _: Matcher(np.zeros((0, 4, 4, 4))), r"shape \(0, 4, 4, 4\)"),
        (lambda _: Matcher(np.full((1, 4, 4, 4), np.nan)), "finite"),
        (lambda _: c2_distances([np.eye(9)], []), "no patches"),
        (lambda m: m.nearest([]), "no C1 bands"),
        (lambda m: m.nearest([np.zeros((4, 5, 5))]), "made for 2 orientations, but C1 has 4"),
        (lambda m: m.nearest([np.full((2, 5, 5), -np.inf)]), "finite"),
        (lambda m: m.regional([np.zeros((2, 5, 5))], [(2, 0, 1)]), "bands from 0 to 0"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Matcher(np.zeros((1, 2, 3, 3))))
