"""Every score keeps the outcomes of its test items, and they give the score and its spread."""

import json

import numpy as np
import pytest

import sweep
from sweep.experiments import find_experiment
from sweep.vision import measures, recognition
from sweep.vision.operators import boxes, scores

HARD = {"images": "demo", "height_px": 44, "features": "grey", "template_px": [4, 4]}
HARD |= {"classes": 4, "shift_px": 6, "noise": 40}
BANK = {"images": "demo", "bank_size": 8, "classes": 6}
SEARCH = {"images": "demo", "identities": 4, "grid_shape": [3, 3], "top": 5}


def assert_outcomes_give_the_scores(point, names):
    for name in names:
        items = json.loads(point[name].attrs["items"])
        outcomes = point[items["outcomes"]]
        assert outcomes.dtype == np.float32
        assert outcomes.dims[:-1] == point[name].dims
        assert outcomes.std() > 0
        dim = outcomes.dims[-1]
        assert items["training"] in ("", "identity", *point)
        per_item = {}
        for key in filter(items.get, ["classes", "unit"]):
            values = point[items[key]]
            per_item[key] = values.values[... if dim in values.dims else point[items["index"]]]
            assert per_item[key].shape == (point.sizes[dim],)
        classes = per_item.get("classes", np.zeros(point.sizes[dim]))
        means = [np.nanmean(outcomes.values[..., classes == c], -1) for c in set(classes)]
        np.testing.assert_allclose(np.mean(means, axis=0), point[name], rtol=1e-5)


@pytest.mark.parametrize(
    ("experiment", "params"),
    [
        ("categorization", HARD),
        ("categorization", {**HARD, "validation_images": 2}),
        ("detection", {**HARD, "category": "china1"}),
        ("detection", {**HARD, "category": "china1", "classifier": "boost", "rounds": 2}),
        ("filter_banks", {**BANK, "shift_px": 6}),
        ("filter_banks", {**BANK, "shift_px": 6, "learn_identities": 3, "code": "eigenfaces"}),
        ("stability", {"images": "demo", "bank_size": 8}),
        ("operator_search", SEARCH),
        ("operator_search", {**SEARCH, "rectified": False}),
    ],
)
def test_the_outcomes_give_the_score(experiment, params):
    point = sweep.evaluate(experiment, **params)
    variables = find_experiment(experiment).variables
    names = [name for name in point if name in variables and variables[name].items]
    assert names
    assert_outcomes_give_the_scores(point, names)


def test_a_selection_keeps_the_chosen_candidates_outcomes(run_here, tmp_path):
    params = {**HARD, "classifier": "ridge"}
    body = {"experiment": "categorization", "params": params, "grid": {"alpha": [1e4, 0.01]}}
    body["select"] = {"over": "alpha", "folds": 2}
    result = run_here({"sweeps": {"it": body}}, tmp_path / "out.zarr")["it"].load()
    assert_outcomes_give_the_scores(result, ["accuracy"])
    for alpha in result.alpha.values:
        alone = sweep.evaluate("categorization", **params, alpha=alpha)
        assert np.array_equal(result.correct, alone.correct) == (alpha == result.selected_alpha)


@pytest.mark.parametrize(
    ("measure", "outcomes"),
    [
        (measures.roc_area, measures.roc_outcomes),
        (measures.equilibrium_accuracy, measures.equilibrium_outcomes),
    ],
)
@pytest.mark.parametrize(("targets", "others"), [(40, 300), (300, 40)])
def test_outcomes_give_the_spread_over_new_test_sets(measure, outcomes, targets, others):
    # The classes differ in spread, so that weighting them equally would be wrong by a third.
    is_target = np.arange(targets + others) < targets
    draws = np.random.default_rng(0).normal(size=(500, len(is_target)))
    draws = np.where(is_target, 4 + 3 * draws, draws)
    found = np.array([outcomes(draw, is_target) for draw in draws])
    variances = found[:, is_target].var(1) / targets + found[:, ~is_target].var(1) / others
    spread = np.std([measure(draw, is_target) for draw in draws])
    assert np.sqrt(variances.mean()) / 2 == pytest.approx(spread, rel=0.12)


def jackknife(measure, people):
    everyone = np.arange(people)
    left_out = np.array([measure(np.delete(everyone, person)) for person in everyone])
    return people * measure(everyone) - (people - 1) * left_out


def test_pseudo_values_of_floor_and_variance_are_the_jackknifes():
    first, second = np.random.default_rng(0).normal(size=(2, 6, 9))
    np.testing.assert_allclose(
        recognition.pair_pseudo_values(recognition.stability(first, second)[1]),
        jackknife(lambda some: recognition.stability(first[some], second[some])[1].mean(), 6),
    )
    np.testing.assert_allclose(
        recognition.pair_pseudo_values(recognition.variance_shares(first)),
        jackknife(lambda some: first[some].var(axis=0, ddof=1).mean(), 6),
    )


def test_pseudo_values_of_an_operator_are_close_to_the_jackknifes():
    random, people, pair = np.random.default_rng(0), 30, [[0, 4]]
    blocks = random.integers(60, size=(people, 1, 2, 2))
    blocks = blocks + random.integers(50, size=(people, 3, 2, 2))

    def differences(some):
        return boxes.difference_images(blocks[some].reshape(-1, 2, 2), some.repeat(3))

    def area(some):
        found = differences(some)
        return scores.count_areas(scores.pair_counts(found, pair)[1, 0], found.comparisons)

    lobes = boxes.all_boxes((2, 2))[pair]
    (found,) = scores.person_areas(differences(np.arange(people)), lobes, True, people)
    expected = jackknife(area, people)
    np.testing.assert_allclose(found, expected, atol=0.15 * expected.std())
