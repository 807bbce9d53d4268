"""RSA against rsatoolbox, and encoding against himalaya and RidgeCV: CPU time, on one thread."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

from benchmarks.timing import SWEEP, Bench, Row, command
from sweep.vision.arrays import FloatArray
from sweep.vision.classifiers import kernel_matrices, standardize
from sweep.vision.encoding import ALPHAS, correlations, factorize, fit_predict
from sweep.vision.jackknife import kept_images, pseudo_values
from sweep.vision.rsa import Method, similarities

#: rsatoolbox's name for each method.
METHODS: dict[Method, str] = {
    "spearman": "spearman",
    "tau_a": "tau-a",
    "pearson": "corr",
    "cosine": "cosine",
}
SAMPLES = 50
MODELS, IMAGES, TRAIN = 20, 1200, 960


def measure(bench: Bench) -> Iterator[Row]:
    yield from _intervals(bench)
    for features, units in [(2000, 2000)] if bench.quick else [(2000, 5000), (20_000, 5000)]:
        yield from _ridges(features, units)
    if not bench.quick:
        yield _memory(bench, 20_000, 100_000)


def _intervals(bench: Bench) -> Iterator[Row]:
    import rsatoolbox

    rng = np.random.default_rng(0)
    squares = np.load(bench.data / "brain-92" / "cichy_evc.npy")
    subjects = np.array([squareform(each, checks=False) for each in squares])
    models = [pdist(points) for points in rng.normal(size=(MODELS, 92, 10))]
    fixed = [rsatoolbox.model.ModelFixed(str(i), model) for i, model in enumerate(models)]

    kept = kept_images(np.arange(92) % SAMPLES)

    def ours(method: Method) -> None:
        for model in models:
            pseudo_values(similarities(model, subjects, method, kept=kept), kept)

    for method, name in METHODS.items():
        similarities(models[0], subjects, method)  # Loads the compiled kernel.
        theirs = partial(rsatoolbox.inference.eval_bootstrap, method=name, boot_noise_ceil=False)
        yield Row(
            f"Resampling, {MODELS} models × 15 subjects × {SAMPLES} samples, {method}",
            "rsatoolbox",
            _cpu_seconds(partial(ours, method))[0],
            _cpu_seconds(partial(theirs, fixed, rsatoolbox.rdm.RDMs(subjects), N=SAMPLES))[0],
            5,
        )


def _ridges(features: int, units: int) -> Iterator[Row]:
    from himalaya.kernel_ridge import KernelRidgeCV
    from sklearn.linear_model import RidgeCV

    x, y = _simulated(features, units)
    train, test = np.split(np.arange(IMAGES), [TRAIN])

    def ours() -> FloatArray:
        return fit_predict(factorize(kernel_matrices([x], train, test)), y[:TRAIN], train)[0]

    def theirs(model: RidgeCV) -> FloatArray:
        fitted, held_out = standardize(x[:TRAIN], x[TRAIN:])
        return model.fit(fitted, y[:TRAIN]).predict(held_out)

    seconds, predicted = _cpu_seconds(ours)
    for name, model in {
        "himalaya": KernelRidgeCV(ALPHAS * features, fit_intercept=True),
        "RidgeCV": RidgeCV(ALPHAS * features, alpha_per_target=True),
    }.items():
        yardstick, expected = _cpu_seconds(partial(theirs, model))
        scores = (np.median(correlations(each, y[TRAIN:])) for each in (predicted, expected))
        np.testing.assert_allclose(*scores, atol=0.005)
        job = f"Encoding, one fold of {IMAGES:,} images × {features:,} features × {units:,} units"
        yield Row(job, name, seconds, yardstick, 2)


def _memory(bench: Bench, features: int, units: int) -> Row:
    x, y = _simulated(features, units)
    images = np.random.default_rng(0).integers(256, size=(IMAGES, 16, 16), dtype=np.uint8)
    params = {"baselines": []}
    for key, values in {"images": images, "features": x, "target": y}.items():
        params[key] = bench.fresh(".npy")
        np.save(params[key], values)
    pipeline = bench.pipeline({"experiment": "encoding", "params": params})
    used = command(*SWEEP, "run", pipeline, "--store", bench.fresh(".zarr"), "--workers", 1)
    job = f"A worker's peak, {IMAGES:,} images × {features:,} features × {units:,} units"
    return Row(job, "the limit", used.peak_bytes / 1e6, 1500, 1, "MB")


def _simulated(features: int, units: int) -> tuple[FloatArray, FloatArray]:
    """Features and responses that share 50 causes."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    causes = normal((IMAGES, 50)) / 7
    x, y = (causes @ normal((50, width)) + normal((IMAGES, width)) for width in (features, units))
    return x, y


def _cpu_seconds(work: Callable[[], FloatArray]) -> tuple[float, FloatArray]:
    with threadpool_limits(1):
        start = time.process_time()
        result = work()
        return time.process_time() - start, result
