"""1,000 classes of 10 images with the default SVM, as a whole command, against another rfsweep."""

import sys
from collections.abc import Iterator

import numpy as np
from PIL import Image

import sweep
from benchmarks.release import side_by_side
from benchmarks.timing import Bench, Row


def measure(bench: Bench) -> Iterator[Row]:
    if not bench.release_python:
        return
    rng, classes = np.random.default_rng(0), 200 if bench.quick else 1000
    folder = bench.fresh()
    for label in range(classes):
        (folder / f"c{label}").mkdir(parents=True)
        # So noisy that most images are missed, and many classes come close to winning.
        views = rng.uniform(0, 55, (16, 16)) + rng.uniform(0, 200, (10, 16, 16))
        for number, view in enumerate(views):
            Image.fromarray(view.astype(np.uint8)).save(folder / f"c{label}" / f"{number}.png")
    params = {"features": "grey", "template_px": [16, 16], "height_px": None}
    spec = {"experiment": "categorization", "images": folder, "params": params}
    file, stores = bench.pipeline(spec), [bench.fresh(".zarr") for _ in range(2)]
    words = [("run", file, "--store", store, "--workers", 1) for store in stores]
    seconds = side_by_side([sys.executable, bench.release_python], words)
    np.testing.assert_array_equal(*(sweep.open(store)["it"].confusion for store in stores))
    yield Row(f"{classes:,} classes of 10 images, SVM", "the release", *seconds, 5)
