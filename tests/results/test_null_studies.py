"""A quick, seeded part of the null studies. docs/statistics.md has the table of all of them."""

import pytest
from results.null_studies import rates, run_batch


# The first two designs rejected over half of true nulls when the images were not counted.
@pytest.mark.parametrize(
    "design",
    [
        "categorization, fixed test set, 10 training sets",
        "encoding, r over units, no signal",
        "categorization, fixed test set",
        "detection, ROC area, 10 splits",
        "filter_banks, 5 banks",
        "rsa, 5 splits of the subjects",
    ],
)
def test_equal_models_are_seldom_told_apart_and_better_ones_often(design, run_here, tmp_path):
    found = rates(run_batch(design, 0, 30, tmp_path, run_here))
    # Of 30 studies at a true rate of 5%, more than 5 are wrong once in 300 times.
    assert found["rejected"] <= 5 / 30
    assert found["covered"] >= 25 / 30
    assert found["power"] >= 6 / 30
    assert found["power"] >= found.get("McNemar's power", 0) - 2 / 30
