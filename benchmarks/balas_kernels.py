"""Time the operator search and the filter banks beside the direct NumPy baselines, on one thread.

Run as `python benchmarks/balas_kernels.py [--quick]`. SWEEP_TEST_DATA names the folder that holds
`baselines.py` and `data/`.
"""

import os
import runpy
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from sweep.vision import boxes
from sweep.vision.arrays import FloatArray
from sweep.vision.banks import Bank, bank_responses, draw_bank
from sweep.vision.operators import count_areas, range_counts

SHARD = 250_000
Race = tuple[float, float]


def measure(shared: Path, *, quick: bool) -> Iterator[tuple[str, float, float, float]]:
    """Yield (job, our seconds, baseline seconds, target ratio), having checked that both agree."""
    baselines = runpy.run_path(str(shared / "baselines.py"))
    data = shared / "data"
    orl = _read([data / f"orl/s{s}/{i}.pgm" for s in range(1, 41) for i in range(1, 11)])
    coil = _read(sorted(data.glob("coil-100/*.png")))
    people = orl.reshape(40, 10, *orl.shape[1:])
    # The kernels were tuned on the first search, and on banks at a separation of 6.
    searches = {
        "ORL s1-s21": (people[:21, :5], (8, 7) if quick else (11, 9)),
        "ORL s22-s40": (people[21:, 4:], (6, 8) if quick else (9, 10)),
    }
    stacks = {"ORL": orl, "COIL-100": coil, "London faces": _read(sorted(data.glob("lon*/*.jpg")))}
    with threadpool_limits(1):
        for name, (images, grid) in searches.items():
            job = f"Both operator searches, {name}, {grid[0]}×{grid[1]}"
            yield job, *_search(baselines["operator_areas"], images, grid), 5.0
        for name, images in stacks.items():
            for sigma in (2, 4):
                for per_family in (0, 2 if quick else 10):
                    separations = [0, 3, 6, 9] * per_family or [9]
                    job = f"Bank responses, {name}, σ = {sigma}, {len(separations)} × 50 operators"
                    yield job, *_banks(baselines["bank_responses"], images, sigma, separations), 2.0


def _read(files: list[Path]) -> FloatArray:
    return np.array([np.asarray(Image.open(file).convert("L")) for file in files], np.float32)


def _race(
    ours: Callable[[], FloatArray],
    baseline: Callable[[], FloatArray],
    rounds: int,
    tolerance: float,
) -> Race:
    """The best time of each, taking turns. The first round also loads the compiled kernels."""
    seconds, results = np.empty((rounds, 2)), {}
    for turn, side in np.ndindex(seconds.shape):
        start = time.process_time()
        results[side] = (ours, baseline)[side]()
        seconds[turn, side] = time.process_time() - start
    np.testing.assert_allclose(results[0], results[1], rtol=0, atol=tolerance)
    return seconds[:, 0].min(), seconds[:, 1].min()


def _search(baseline: Callable[..., Any], people: FloatArray, grid: tuple[int, int]) -> Race:
    count, views, height, width = people.shape
    blocks = boxes.block_sums(people.reshape(-1, height, width), grid)
    found = boxes.difference_images(blocks, np.repeat(range(count), views))
    every_box, total = boxes.all_boxes(grid), boxes.operator_count(grid)
    sums = boxes.box_sums(boxes.integral_images(np.vstack([found.intra, found.inter])), every_box)
    pixels = boxes.box_areas(every_box) * (height // grid[0]) * (width // grid[1])
    means = sums / pixels[:, None]

    def ours() -> FloatArray:
        shards = [range_counts(found, i, min(i + SHARD, total)) for i in range(0, total, SHARD)]
        return count_areas(np.hstack(shards), found.comparisons)

    def theirs() -> FloatArray:
        return np.stack([baseline(means, len(found.intra), rectified) for rectified in (0, 1)])

    # The baseline breaks ties one way, which moves an area by half their share.
    return _race(ours, theirs, rounds=2, tolerance=0.01)


def _banks(
    baseline: Callable[..., Any], images: FloatArray, sigma: float, separations: list[int]
) -> Race:
    rng, shape = np.random.default_rng(1), (images.shape[1], images.shape[2])
    bank = Bank.join(
        [draw_bank(rng, shape, size=50, separation=s, sigma=sigma) for s in separations]
    )
    return _race(
        lambda: bank_responses(images, bank, gain="printed"),
        lambda: baseline(images, bank.centres, bank.widths[..., 0]),
        rounds=15 if len(separations) == 1 else 3,
        tolerance=0.01,
    )


if __name__ == "__main__":
    folder = Path(os.environ.get("SWEEP_TEST_DATA", Path(__file__).parents[2] / "shared"))
    for job, ours, theirs, target in measure(folder, quick="--quick" in sys.argv):
        print(f"{job:56} {ours:8.4f} s {theirs:8.4f} s {theirs / ours:5.1f}× (target {target:g}×)")
