"""The layers of `hmax_edges` and the Gaussian kernel, beside plain SciPy and scikit-learn."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer, StandardScaler

from benchmarks.hmax import read, untuned_files
from benchmarks.timing import Bench, Row, race
from sweep.modelling.named import NAMED
from sweep.models.hmax.family import Hmax
from sweep.vision.arrays import FloatArray
from sweep.vision.classifiers import gaussian, kernel_matrices
from sweep.vision.hmax.cosine import SUBSPACE_FLOOR, Dictionary, Matching
from sweep.vision.hmax.pyramid import Pyramid


def measure(bench: Bench) -> Iterator[Row]:
    count, rng = 8 if bench.quick else 48, np.random.default_rng(0)
    settings = {key: value for key, value in NAMED["hmax_edges"].items() if key != "features"}
    pyramid, matching = Hmax(**settings).layers
    # At the images' own size, so that neither side resizes.
    pyramid = replace(pyramid, image_sizes_px=(160,))
    images = [read(file, 160, 160) for file in untuned_files(bench, count)]
    bands = [pyramid.c1(image)[0] for image in images]
    learned = matching.learn(([band] for band in bands), 500, rng)
    races = {
        "Image to C1, `hmax_edges`": (
            lambda: [pyramid.c1(image)[0] for image in images],
            lambda: [_c1(image, pyramid) for image in images],
        ),
        "C1 to C2 by cosine, 500 patches": (
            lambda: [matching.c2([band], learned) for band in bands],
            lambda: [_c2(band, matching, learned) for band in bands],
        ),
    }
    for job, sides in races.items():
        ours, theirs = race(*sides, rounds=3, tolerance=0.01)
        yield Row(job, "SciPy", 1e3 * ours / count, 1e3 * theirs / count, unit="ms")

    features = rng.random((40 * count, 4000), np.float32)
    train, test = np.split(np.arange(len(features)), 2)
    ours, theirs = race(
        lambda: gaussian(kernel_matrices([features], train, test), 0.1)[:2],
        lambda: _gaussian(features[train], features[test], 0.1),
        rounds=3,
        tolerance=1e-5,
    )
    yield Row(f"Gaussian kernel, {len(features):,} images", "scikit-learn", ours, theirs)


def _c1(image: FloatArray, p: Pyramid) -> FloatArray:
    s1 = np.abs([ndimage.correlate(image, weights, mode="mirror") for weights in p.filters])
    s1 = np.maximum(s1 - p.inhibition * s1.max(axis=0), 0)
    taps = np.exp(-0.5 * (np.arange(-7.5, 8) / 2.4) ** 2)
    sums = np.concatenate([s1, np.ones_like(s1[:1])])
    for axis in 1, 2:
        sums = ndimage.correlate1d(sums, taps, axis, mode="constant")
        sums = sums.take(np.arange(2, len(image), 4), axis)
    return np.moveaxis(np.sqrt(sums[:-1] / sums[-1]), 0, 2)


def _c2(band: FloatArray, m: Matching, learned: Dictionary) -> FloatArray:
    view = m.windows(band)
    x = view.reshape(*view.shape[:2], -1)
    x = x / np.hypot(np.linalg.norm(x, axis=2, keepdims=True), learned["floor"])
    x = (x - learned["mean"]) @ learned["axes"]
    x /= np.hypot(np.linalg.norm(x, axis=2, keepdims=True), SUBSPACE_FLOOR)
    s2 = np.maximum(x @ learned["patches"].T - m.threshold, 0) ** 2
    spacings = 5 * (np.arange(len(x)) + 0.5) / len(x) - np.arange(1, 5)[:, None]
    weights = np.exp(-0.5 * (spacings / 0.55) ** 2, dtype=np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    pooled = np.einsum("iy,jx,yxp->ijp", weights, weights, s2, optimize=True)
    return np.asarray(pooled.reshape(16, -1) ** 0.25)


def _gaussian(train: FloatArray, test: FloatArray, gamma: float) -> list[FloatArray]:
    train, test = map(StandardScaler().fit(train).transform, (train, test))
    kernels = [rbf_kernel(rows, train, gamma / train.shape[1]) for rows in (train, test)]
    return list(map(KernelCenterer().fit(kernels[0]).transform, kernels))
