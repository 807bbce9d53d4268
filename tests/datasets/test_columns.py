"""A two-valued label among counts is asked about, but sparse counts and binary features are not."""

import numpy as np
import pytest

from sweep.datasets.columns import suspects

ROWS = np.arange(60)
CLASSES = [f"class{row // 10}" for row in ROWS]


def doubts(values, labellings=()):
    headers = [f"n{place}" for place in range(values.shape[1])]
    return dict(suspects(values, headers, labellings))


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        (ROWS >= 25, "is sorted"),
        (ROWS < 25, "is sorted"),
        (-(ROWS // 25), "is sorted"),
        (ROWS % 2, "has each of its values equally often"),
        (ROWS[:20] % 2, "has each of its values equally often"),
        (np.isin(ROWS // 10, [1, 4]), "divides the classes of images into two sets"),
    ],
)
def test_a_label_among_counts_is_asked_about(label, reason):
    counts = np.random.default_rng(0).poisson(5, (len(label), 30))
    assert doubts(np.c_[label, counts], [CLASSES[: len(label)]]) == {0: reason}


@pytest.mark.parametrize("rows", [20, 60])
def test_sparse_counts_are_measurements(rows):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-0.5, 1.5, 300), (rows, 300))
    only_last_row = np.arange(rows) == rows - 1
    assert not doubts(np.c_[counts, only_last_row], [CLASSES[:rows]])


def test_binary_features_are_measurements_even_if_sorted_or_balanced():
    features = np.random.default_rng(0).integers(0, 2, (60, 100))
    assert not doubts(np.c_[ROWS >= 30, ROWS % 2, features], [CLASSES])
