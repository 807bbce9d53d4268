from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from sweep.vision.measures import roc_area
from sweep.vision.operators.selection import (
    SHORTLIST,
    STEPS,
    Lineups,
    candidate_aprimes,
    forward_selection,
    weighted_gaps,
)

PEOPLE = np.repeat(range(5), 4)
GALLERIES = np.arange(20).reshape(5, 4).T[:2]
LINEUPS = Lineups.of(PEOPLE, GALLERIES, np.arange(20))


def faces(candidates, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(5, candidates))[PEOPLE] + rng.normal(size=(20, candidates))


def slow_aim(codes, power, step):
    total = 0
    for gallery, probe in product(GALLERIES, range(20)):
        if probe not in gallery:
            distances = step * (abs(codes[gallery] - codes[probe]) ** power).sum(axis=1)
            total += softmax(-distances)[PEOPLE[probe]] ** 0.5
    return total


@given(candidates=st.integers(1, 300), count=st.integers(0, 40), power=st.sampled_from([1, 2]))
def test_weighted_gaps_equal_the_obvious_sum(candidates, count, power):
    rng = np.random.default_rng(count)
    responses = faces(candidates).astype(np.float32)
    pairs, weights = rng.integers(20, size=(count, 2)), rng.normal(size=count)
    expected = weights @ abs(responses[pairs[:, 0]] - responses[pairs[:, 1]]) ** power
    np.testing.assert_allclose(weighted_gaps(responses, pairs, weights, power), expected, atol=1e-3)


def test_aprime_is_the_roc_area_over_the_pairs_that_the_trials_compare():
    responses = faces(7).round()  # So that there are ties.
    pairs = {frozenset((a, b)) for own in GALLERIES for a in own for b in {*range(20)} - {*own}}
    first, second = np.array([list(pair) for pair in pairs]).T
    differ = PEOPLE[first] != PEOPLE[second]
    expected = [roc_area(gaps, differ) for gaps in abs(responses[first] - responses[second]).T]
    np.testing.assert_allclose(candidate_aprimes(responses, LINEUPS), expected)


@pytest.mark.parametrize(("distance", "power"), [("l1", 1), ("l2", 2)])
def test_forward_selection_equals_the_obvious_loop(distance, power):
    responses, step = faces(3 * SHORTLIST) * np.arange(1, 3 * SHORTLIST + 1), STEPS[distance]
    scaled, chosen = responses / responses.std(axis=0), []

    def aim(candidate, share=1):
        added = scaled[:, candidate] * share ** (1 / power)
        return slow_aim(np.column_stack([scaled[:, chosen], added]), power, step)

    for _ in range(4):
        others = [c for c in range(scaled.shape[1]) if c not in chosen]
        chosen.append(max(sorted(others, key=lambda c: -aim(c, 1e-5))[:SHORTLIST], key=aim))
    assert forward_selection(responses, LINEUPS, 4, distance).tolist() == chosen


def test_a_probe_far_from_every_gallery_image_does_not_spoil_the_choice():
    # Its odds would round to 0 with every person.
    people = np.repeat(range(2), 8000)
    responses = np.random.default_rng(0).normal(size=(len(people), 3))
    responses[:, 1] += 3 * people
    responses[5, 0] = 1e6
    lineups = Lineups.of(people, np.array([[0, 8000]]), np.arange(len(people)))
    assert forward_selection(responses, lineups, 3, "l2")[0] == 1


def test_forward_selection_prefers_what_the_bank_lacks_to_a_copy_of_what_it_has():
    # Copies of a clean operator split the people one way. Only a noisier one splits them another.
    rng = np.random.default_rng(0)
    clean, noisy = np.isin(PEOPLE, [0, 1]), PEOPLE % 2 + rng.normal(0, 0.3, 20)
    responses = np.column_stack([*[clean] * 10, noisy, np.zeros(20)])
    assert candidate_aprimes(responses, LINEUPS)[10] < candidate_aprimes(responses, LINEUPS)[0]
    assert 10 in forward_selection(responses, LINEUPS, 4, "l1")


def test_a_bank_that_is_already_sure_goes_on_without_repeats():
    responses = np.random.default_rng(0).normal(size=(5, 300))[PEOPLE]
    assert sorted(forward_selection(responses, LINEUPS, 300, "l1")) == list(range(300))
