"""gentleBoost against scikit-learn's boosted stumps, at equal rounds, on one thread."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.ensemble import GradientBoostingClassifier
from threadpoolctl import threadpool_limits

from sweep.vision.arrays import BoolArray, FloatArray
from sweep.vision.boosting import GentleBoost
from sweep.vision.controls import grey_template

ROUNDS = 200
TARGET = 10.0


def measure(shared: Path, *, quick: bool) -> Iterator[tuple[str, float, float, float]]:
    """Yield (job, our seconds, the yardstick's seconds, target ratio)."""
    for shape in [(4, 5), (25, 40)] if quick else [(4, 5), (25, 40), (100, 100)]:
        features, is_target = _chairs(shared, shape)
        # A stump without mistakes ends our search at once, which would flatter the ratio.
        if len(set(GentleBoost(ROUNDS).fit(features, is_target).features_)) == 1:
            raise RuntimeError("one stump separates the benchmark's images; choose harder ones")
        yardstick = GradientBoostingClassifier(n_estimators=ROUNDS, max_depth=1, random_state=0)
        yield (
            f"gentleBoost, {len(features)} images × {features.shape[1]:,} features",
            min(_seconds(GentleBoost(ROUNDS), features, is_target) for _ in range(3)),
            min(_seconds(yardstick, features, is_target) for _ in range(1 if quick else 3)),
            TARGET,
        )


def _chairs(shared: Path, shape: tuple[int, int]) -> tuple[FloatArray, BoolArray]:
    """Grey values of 40 chairs and 50 backgrounds: the size of a Caltech-101 training set."""
    root = shared / "data" / "caltech-101"
    paths = sorted((root / "chair").glob("*.jpg"))[:40]
    paths += sorted((root / "BACKGROUND_Google").glob("*.jpg"))[:50]
    features = [grey_template(np.array(Image.open(path).convert("L")), shape) for path in paths]
    return np.array(features), np.arange(len(paths)) < 40


def _seconds(
    model: GentleBoost | GradientBoostingClassifier, features: FloatArray, is_target: BoolArray
) -> float:
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(features, is_target).decision_function(features)
        return time.process_time() - start


if __name__ == "__main__":
    folder = Path(os.environ.get("SWEEP_TEST_DATA", "../shared"))
    for job, ours, theirs, target in measure(folder, quick=False):
        print(
            f"{job}: {ours:.4f} s against {theirs:.3f} s, {theirs / ours:.0f}× (target {target:g}×)"
        )
