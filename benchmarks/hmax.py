"""HMAX from image to C1 and to C2, for each image. Our C2 includes preparing the dictionary."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw

from benchmarks.timing import Bench, Row, race
from sweep.vision import c1, c2_distances, sample_patches
from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.c2 import Matcher
from sweep.vision.hmax.gabor import Filters
from sweep.vision.hmax.windows import regions, shapes_of


def measure(bench: Bench) -> Iterator[Row]:
    rng, baselines = np.random.default_rng(0), bench.baselines
    count, rounds = (8, 1) if bench.quick else (24, 2)
    files, dictionary = untuned_files(bench, count), untuned_dictionary(bench)
    photographs = [read(file, 140) for file in files]
    c2_distances(photographs[:1], dictionary[0])  # Loads the compiled kernels.

    def to_c2(job: str, images: list[FloatArray], size: int, target: float) -> Row:
        patches = [group[: size // 4] for group in dictionary]
        ours, theirs = race(
            lambda: c2_distances(images, patches),
            lambda: [baselines["c2_distances"](baselines["c1"](i), patches) for i in images],
            rounds,
            tolerance=1e-3,
        )
        job = f"Image to C2, {size:,} patches{job}"
        return Row(
            job, "baseline", 1e3 * ours / len(images), 1e3 * theirs / len(images), target, "ms"
        )

    def to_c1(images: list[FloatArray]) -> Row:
        ours, theirs = race(
            lambda: [band for image in images for band in c1(image)],
            lambda: [band for image in images for band in baselines["c1"](image)],
            rounds + 2,
            tolerance=1e-4,
        )
        job = f"Image to C1, {len(images[0])} px"
        return Row(job, "baseline", 1e3 * ours / len(images), 1e3 * theirs / len(images), 2.5, "ms")

    yield to_c2("", photographs, 10_000, 10)
    yield to_c2("", photographs, 1000, 6)
    yield _regional(bench, photographs, rounds)
    yield to_c1(photographs)
    yield to_c1([read(file, 512) for file in files[: count // 4]])
    awkward = {
        "noise": [rng.integers(0, 256, (140, 180)) for _ in range(4)],
        "line drawings": [_drawing(rng, paper) for paper in (0, 255, 0, 255)],
        "flat images": [np.full((140, 180), level) for level in (0, 1, 128, 255)],
    }
    for name, images in awkward.items():
        for size in (1000,) if bench.quick else (1000, 10_000):
            yield to_c2(f", {name}", images, size, 1)


def _regional(bench: Bench, images: list[FloatArray], rounds: int) -> Row:
    """From C1, with the settings of the pipeline `regional`."""
    filters, rng = Filters(semisaturation=0.02), np.random.default_rng(0)
    sources = [c1(read(file, 140), filters) for file in untuned_files(bench, 80)[40:]]
    groups = [
        sample_patches(sources, rng, count=400, size=n, bands=range(8))[0] for n in (8, 12, 16)
    ]
    maps = [c1(image, filters) for image in images]
    ours, theirs = race(
        lambda: [m.regional(bands) for m in map(Matcher, groups) for bands in maps],
        lambda: [_by_products(bands, patches) for patches in groups for bands in maps],
        rounds,
        tolerance=1e-3,
    )
    each = 1e3 * np.array([ours, theirs]) / len(images)
    return Row("Regional C2, 1,200 patches", "an sgemm for each band", *each, 2.5, "ms")


def _by_products(bands: list[FloatArray], patches: FloatArray) -> FloatArray:
    n, cells = patches.shape[-1], regions(shapes_of(bands))
    flat, edge = patches.transpose(0, 2, 3, 1).reshape(len(patches), -1), ((n - 1) // 2, n // 2)
    least, first = np.full((cells.members.shape[1], len(flat)), np.inf, np.float32), 0
    for band in bands:
        padded = np.ascontiguousarray(np.pad(band.transpose(1, 2, 0), (edge, edge, (0, 0))))
        windows = sliding_window_view(padded, (n, n, len(band))).reshape(band[0].size, -1)
        scores = windows @ flat.T
        np.subtract(np.einsum("ij,ij->i", windows, windows)[:, None] / 2, scores, out=scores)
        groups = cells.groups[first : (first := first + len(windows))]
        for group in np.unique(groups):
            np.minimum(least[group], scores[groups == group].min(axis=0), out=least[group])
    return cells.pool(2 * least + np.einsum("ij,ij->i", flat, flat))


def untuned_files(bench: Bench, count: int) -> list[Path]:
    """The kernels were tuned on each category's first image, with patches from `caltech-5`."""
    files = sorted(bench.data.glob("caltech-101/[a-z]*/image_001?.jpg"))
    return list(np.random.default_rng(0).permutation(files)[:count])


def untuned_dictionary(bench: Bench) -> list[FloatArray]:
    sources = sorted(bench.data.glob("caltech-101/BACKGROUND_Google/*.jpg"))[1:101]
    maps, rng = [c1(read(file, 140)) for file in sources], np.random.default_rng(0)
    return [sample_patches(maps, rng, count=2500, size=n)[0] for n in (4, 8, 12, 16)]


def read(file: Path, height: int, width: int | None = None) -> FloatArray:
    with Image.open(file) as image:
        size = width or round(image.width * height / image.height), height
        return np.asarray(image.convert("L").resize(size, Image.Resampling.BICUBIC), np.float32)


def _drawing(rng: np.random.Generator, paper: int) -> FloatArray:
    image = Image.new("L", (180, 140), paper)
    ImageDraw.Draw(image).line(rng.integers(0, image.size, (10, 2)).ravel().tolist(), 255 - paper)
    return np.asarray(image, np.float32)
