import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.vision.operators.best import best_from, find_floor, random_pairs
from sweep.vision.operators.bounds import contenders
from sweep.vision.operators.boxes import (
    Differences,
    all_boxes,
    boxes_within,
    operator_count,
    operator_index,
)
from sweep.vision.operators.scores import range_counts
from sweep.vision.operators.top_k import margins, merge


@st.composite
def searches(draw):
    """Flat, tied or few images; either class the wider; an outlier that coarsens the rounding."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    grid = draw(st.sampled_from([(1, 2), (2, 3), (4, 3), (3, 5)]))
    largest, outlier = draw(st.sampled_from([0, 1, 4, 300, 10**9])), draw(st.integers(0, 2))
    classes = []
    for _ in range(2):
        size = draw(st.sampled_from([1, 2, 3, 17, 60])), *grid
        spread = rng.integers(0, draw(st.integers(1, 9)), grid) + draw(st.integers(0, 1))
        shift = draw(st.integers(0, 1)) * largest * rng.integers(-2, 3, grid)
        classes.append(rng.integers(-largest, largest + 1, size) * spread + shift)
    classes[0][0, 0, 0] += [0, 10**3, 10**5][outlier] * largest
    return Differences(*classes)


def all_margins(found, rectified):
    counts = range_counts(found, 0, operator_count(found.grid))[int(rectified)]
    return counts, margins(counts, found.comparisons)


def survivors(found, rectified, margin):
    boxes = all_boxes(found.grid)
    pairs = [np.empty((0, 2), int), *contenders(found, boxes, len(boxes), rectified, margin)]
    return operator_index(np.vstack(pairs), found.grid)


@given(searches(), st.booleans())
def test_no_operator_is_ruled_out_below_its_own_score(found, rectified):
    _, exact = all_margins(found, rectified)
    for margin in np.unique(np.quantile(exact, np.linspace(0, 1, 15), method="nearest")):
        assert set(np.flatnonzero(exact >= margin)) <= set(survivors(found, rectified, margin))


@pytest.mark.parametrize("rectified", [True, False])
def test_rounding_that_reverses_two_responses_loses_no_operator(rectified):
    # A step of the rounding is 1,000, and the classes' responses differ by far less.
    rng = np.random.default_rng(0)
    for response in range(100, 30_000, 170):
        cells = rng.integers(0, 10**6, (200, 1, 1)).repeat(3, axis=2)
        cells[:, 0, 0] += response + (np.arange(200) >= 100)
        cells[:, 0, 2] = 16 * 10**6
        for found in Differences(cells[:100], cells[100:]), Differences(cells[100:], cells[:100]):
            perfect = np.flatnonzero(all_margins(found, rectified)[1] == found.comparisons)
            assert len(perfect)
            assert set(perfect) <= set(survivors(found, rectified, found.comparisons))


@pytest.mark.parametrize("rectified", [True, False])
@pytest.mark.parametrize("sizes", [(200, 200), (40_000, 50)])
def test_operators_far_below_the_floor_are_ruled_out(sizes, rectified):
    intra, inter = (np.random.default_rng(n).integers(-99, 100, (n + 1, 2, 3))[1:] for n in sizes)
    inter = inter[::-1, ::-1] + np.array([[400, 0, 0], [0, 0, 0]])
    found = Differences(intra, inter)
    _, exact = all_margins(found, rectified)
    floor = int(0.9 * found.comparisons)
    kept = survivors(found, rectified, floor)
    assert set() < set(np.flatnonzero(exact >= floor)) <= set(kept)
    assert exact[kept].min() > 0.6 * found.comparisons > exact.min()


@given(searches(), st.booleans(), st.sampled_from([1, 7, 100, 9999]), st.integers(1, 40), st.data())
def test_the_best_are_those_of_the_full_search(found, rectified, top, step, data):
    rng = np.random.default_rng(step)
    mask = rng.random(found.grid) < data.draw(st.sampled_from([0.8, 1]))
    mask[0, :2] = True
    inside = boxes_within(mask)
    allowed, pairs = np.flatnonzero(inside), np.triu_indices(len(inside), 1)
    counts, exact = all_margins(found, rectified)
    ranked = np.argsort(-exact, kind="stable")
    expected = ranked[(inside[pairs[0]] & inside[pairs[1]])[ranked]][:top]

    sample = random_pairs(rng, allowed, data.draw(st.sampled_from([1, 30, 9999])))
    floor, histogram = find_floor(found, allowed, rectified, top, sample)
    starts = range(0, len(allowed), step)
    parts = [best_from(found, allowed[at:], step, rectified, top, floor) for at in starts]
    best = merge(parts, found.comparisons, top)
    np.testing.assert_array_equal(best["operators"], expected)
    np.testing.assert_array_equal(best["counts"], counts[expected])
    assert histogram.sum() == len(np.unique(sample, axis=0)) == len(sample)
