"""Time HMAX from image to C1 and to C2 beside the direct NumPy baselines, on one thread.

Run as `python benchmarks/hmax_kernels.py [--quick]`. SWEEP_TEST_DATA names the folder that holds
`baselines.py` and `data/`. Times are per image. Ours for C2 include preparing the dictionary,
once for all of a job's images.
"""

import os
import runpy
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from threadpoolctl import threadpool_limits

from sweep.vision import c1, c2_distances, sample_patches
from sweep.vision.arrays import FloatArray

Layer = Callable[[Sequence[FloatArray]], Sequence[FloatArray] | FloatArray]


def measure(shared: Path, *, quick: bool) -> Iterator[tuple[str, float, float, float]]:
    """Yield (job, our seconds, baseline seconds, target ratio), having checked that both agree."""
    baselines = runpy.run_path(str(shared / "baselines.py"))
    rng = np.random.default_rng(0)
    count, rounds = (8, 1) if quick else (24, 3)
    # The kernels were tuned on each category's first image, with patches from `caltech-5`.
    caltech = shared / "data" / "caltech-101"
    files = rng.permutation(sorted(caltech.glob("[a-z]*/image_001?.jpg")))[:count]
    sources = sorted(caltech.glob("BACKGROUND_Google/*.jpg"))[1:101]
    photographs = [_read(file, 140) for file in files]
    maps = [c1(_read(file, 140)) for file in sources]
    dictionary = [sample_patches(maps, rng, count=2500, size=n)[0] for n in (4, 8, 12, 16)]

    def c1_by(function: Callable[[FloatArray], list[FloatArray]]) -> Layer:
        return lambda images: [band for image in images for band in function(image)]

    def c2_race(images: list[FloatArray], per_size: int) -> tuple[float, float]:
        patches = [group[:per_size] for group in dictionary]

        def baseline(images: Sequence[FloatArray]) -> list[FloatArray]:
            return [baselines["c2_distances"](baselines["c1"](i), patches) for i in images]

        return _race(partial(c2_distances, patches=patches), baseline, images, rounds, 1e-3)

    with threadpool_limits(1):
        yield "Image to C2, 10,000 patches", *c2_race(photographs, 2500), 4.0
        yield "Image to C2, 1,000 patches", *c2_race(photographs, 250), 2.5
        for images in photographs, [_read(file, 512) for file in files[: count // 4]]:
            seconds = _race(c1_by(c1), c1_by(baselines["c1"]), images, rounds + 2, 1e-4)
            yield f"Image to C1, {len(images[0])} px", *seconds, 2.5
        awkward = {
            "noise": [rng.integers(0, 256, (140, 180)) for _ in range(4)],
            "line drawings": [_drawing(rng, paper) for paper in (0, 255, 0, 255)],
            "flat images": [np.full((140, 180), level) for level in (0, 1, 128, 255)],
        }
        for name, images in awkward.items():
            yield f"Image to C2, 1,000 patches, {name}", *c2_race(images, 250), 1.0


def _read(file: Path, height: int) -> FloatArray:
    with Image.open(file) as image:
        size = round(image.width * height / image.height), height
        return np.asarray(image.convert("L").resize(size, Image.Resampling.BICUBIC), np.float32)


def _drawing(rng: np.random.Generator, paper: int) -> FloatArray:
    image = Image.new("L", (180, 140), paper)
    ImageDraw.Draw(image).line(rng.integers(0, image.size, (10, 2)).ravel().tolist(), 255 - paper)
    return np.asarray(image, np.float32)


def _race(
    ours: Layer, baseline: Layer, images: list[FloatArray], rounds: int, tolerance: float
) -> tuple[float, float]:
    """The best seconds per image of each, taking turns, once the compiled kernels are loaded."""
    ours(images[:1])
    times, answers = [], []
    for layer in (ours, baseline) * rounds:
        start = time.process_time()
        answers = [*answers[-1:], layer(images)]
        times.append((time.process_time() - start) / len(images))
    for found, expected in zip(*answers, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    return min(times[::2]), min(times[1::2])


if __name__ == "__main__":
    folder = Path(os.environ.get("SWEEP_TEST_DATA", "../shared"))
    for job, ours, baseline, target in measure(folder, quick="--quick" in sys.argv):
        times = f"{ours * 1e3:7.1f} ms against {baseline * 1e3:7.1f} ms"
        print(f"{job:45}{times}: {baseline / ours:4.1f}× (target {target:g}×)")
