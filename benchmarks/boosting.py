"""gentleBoost against scikit-learn's boosted stumps, at equal rounds, on one thread."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.ensemble import GradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.timing import Bench, Row, seconds_of
from sweep.vision.arrays import BoolArray, FloatArray
from sweep.vision.boosting import GentleBoost
from sweep.vision.controls import grey_template

ROUNDS = 200
TARGET = 10.0


def measure(bench: Bench) -> Iterator[Row]:
    for shape in [(4, 5), (25, 40)] if bench.quick else [(4, 5), (25, 40), (100, 100)]:
        features, is_target = _chairs(bench.data, shape)
        # A stump without mistakes ends our search at once, which would flatter the ratio.
        if len(set(GentleBoost(ROUNDS).fit(features, is_target).features_)) == 1:
            raise RuntimeError("one stump separates the benchmark's images; choose harder ones")
        yardstick = GradientBoostingClassifier(n_estimators=ROUNDS, max_depth=1, random_state=0)
        yield Row(
            f"gentleBoost, {len(features)} images × {features.shape[1]:,} features",
            "scikit-learn",
            min(_seconds(GentleBoost(ROUNDS), features, is_target) for _ in range(3)),
            _seconds(yardstick, features, is_target),
            TARGET,
        )


def _chairs(data: Path, shape: tuple[int, int]) -> tuple[FloatArray, BoolArray]:
    """Grey values of 40 chairs and 50 backgrounds: the size of a Caltech-101 training set."""
    root = data / "caltech-101"
    paths = sorted((root / "chair").glob("*.jpg"))[:40]
    paths += sorted((root / "BACKGROUND_Google").glob("*.jpg"))[:50]
    features = [grey_template(np.array(Image.open(path).convert("L")), shape) for path in paths]
    return np.array(features), np.arange(len(paths)) < 40


def _seconds(
    model: GentleBoost | GradientBoostingClassifier, features: FloatArray, is_target: BoolArray
) -> float:
    with threadpool_limits(1):
        return seconds_of(lambda: model.fit(features, is_target).decision_function(features))
