"""Every experiment, small and large, through `sweep.run` and the command, on one worker.

The yardstick is the same stages' functions, called in this process with no cluster or store. The
first rows time what comes before any work: planning, starting a cluster, and `sweep.evaluate`.
"""

import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

import sweep
from benchmarks.timing import SWEEP, Bench, Row, command, seconds_of
from sweep.engine.graph.stages import Nodes
from sweep.engine.runtime import in_process
from sweep.engine.runtime.evaluate import compute


def jobs(bench: Bench) -> dict[str, list[dict[str, Any]]]:
    """For each experiment, a small sweep and a large one."""
    orl, coil, london, five = (
        bench.data / name for name in ("orl", "coil-100", "london-faces", "caltech-5")
    )
    faces = {"category": "faces", "negatives": "background"}
    few = {"train_images": 6, "train_negatives": 6, "test_images": 6, "test_negatives": 6}
    families = {"separation": [0, 3, 6, 9], "sigma": [3, 5]}
    return {
        "operator_search": [
            {"images": orl, "params": {"grid_shape": [6, 5]}},
            {
                "images": orl,
                "params": {"identities": 25, "grid_shape": [14, 11], "all_scores": False},
            },
        ],
        "filter_banks": [
            {"images": orl, "grid": families},
            {"images": coil, "grid": families | {"bank": {"range": 125}}},
        ],
        "stability": [
            {"images": london, "grid": families},
            {"images": london, "grid": families | {"bank": {"range": 300}}},
        ],
        "features": [{"images": london, "params": {"patches": 400}}, {"images": five / "leaves"}],
        "detection": [
            {"images": five, "params": faces | few | {"patches": 100}},
            {"images": five, "params": faces, "grid": {"classifier": ["svm", "boost"]}},
        ],
        "categorization": [
            {"images": london, "params": {"patches": 100}},
            {"images": coil, "grid": {"classifier": ["svm", "ridge"]}},
        ],
        "tuning": [{}, {"grid": {"layer": ["s1", "c1"], "aspect": [0.2, 0.4, 0.6, 0.8]}}],
    }


def measure(bench: Bench) -> Iterator[Row]:
    if bench.release_python:
        pythons = sys.executable, bench.release_python
        yield _starter(bench, pythons)
        yield _plan(bench, pythons)
    yield from _warm_points(bench)
    for experiment, specs in jobs(bench).items():
        files = [bench.pipeline({"experiment": experiment, **spec}) for spec in specs]
        _call_functions(bench, files[0])  # Loads the compiled kernels.
        for size, file in zip(
            ["small"] if bench.quick else ["small", "large"], files, strict=False
        ):
            yield from _rows(bench, f"`{experiment}`, {size}", file)


def _starter(bench: Bench, pythons: tuple[str, str]) -> Row:
    seconds = np.empty((2 if bench.quick else 6, 2))  # The first turn compiles the kernels.
    stores = {}
    for turn, side in np.ndindex(seconds.shape):
        stores[side] = bench.fresh(".zarr")
        words = "-P", "-m", "sweep", "run", "starter", "--store", stores[side]
        seconds[turn, side] = command(pythons[side], *words).seconds
    np.testing.assert_allclose(*(sweep.open(store)["banks"].accuracy for store in stores.values()))
    return Row("`sweep run starter`", "the release", *np.median(seconds[1:], axis=0), 1.5)


def _plan(bench: Bench, pythons: tuple[str, str]) -> Row:
    words = ["-P", "-m", "sweep", "plan", "serre2004", "--store", str(bench.fresh())]
    words += [f"--data={name}={bench.data / name}" for name in ("caltech-101", "caltech-5")]
    words += ["--only=figure7"] * bench.quick
    seconds, counts = np.empty((1 if bench.quick else 2, 2)), {}
    for turn, side in np.ndindex(seconds.shape):
        start = time.perf_counter()
        text = subprocess.run([pythons[side], *words], capture_output=True, check=True).stdout
        seconds[turn, side] = time.perf_counter() - start
        counts[side] = [
            line.split()[-1] for line in text.splitlines() if line.startswith(b"figure")
        ]
    assert counts[0] == counts[1] != []
    return Row("`sweep plan serre2004`", "the release", *seconds.min(axis=0), 4)


def _warm_points(bench: Bench) -> Iterator[Row]:
    """What `sweep.evaluate` adds to its stages, where each call changes the parameter named."""
    grey, v4 = {"features": "grey", "template_px": [4, 4]}, bench.data / "v4/210325"
    few = {"train_images": 3, "test_images": 3, "features": "width", "classifier": "ridge"}
    pair = few | {"train_negatives": 3, "test_negatives": 3}
    leaves = pair | {"category": "leaves", "negatives": "background"}
    faces = pair | {"category": "Faces", "negatives": "BACKGROUND_Google"}
    points: list[tuple[str, str, str, dict[str, Any]]] = [
        ("tuning", "", "seed", {}),
        ("filter_banks", "orl", "bank", {}),
        ("operator_search", "orl", "draw", {"grid_shape": [4, 3]}),
        ("stability", "london-faces", "bank", {}),
        ("features", "london-faces", "bank", {"features": "bank"}),
        ("rsa", "brain-92/images", "seed", grey | {"target": bench.data / "brain-92/human_it.npy"}),
        ("encoding", "v4/210325/images", "seed", grey | {"target": v4 / "responses.npy"}),
        ("detection", "caltech-5", "split", leaves),
        ("detection", "caltech-101", "split", faces),
        ("categorization", "coil-100", "split", few),
        ("categorization", "caltech-101", "split", few),
    ]
    for experiment, images, changed, params in points[: 3 if bench.quick else None]:
        given = params | ({"images": bench.data / images} if images else {})
        added = [_beyond_stages(experiment, given | {changed: turn}) for turn in range(8)]
        job = f"`sweep.evaluate`, warm, beyond its stages: `{experiment}` {images}".strip()
        yield Row(job, "the limit", median(added[1:]), 0.02, 1)


def _beyond_stages(experiment: str, params: dict[str, Any]) -> float:
    in_stages = []

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        value = compute(*arguments)
        in_stages.append(time.perf_counter() - start)
        return value

    with patch.object(in_process, "compute", timed):
        return seconds_of(lambda: sweep.evaluate(experiment, threads=1, **params)) - sum(in_stages)


def _rows(bench: Bench, job: str, file: Any) -> Iterator[Row]:
    functions = seconds_of(lambda: _call_functions(bench, file))
    python = seconds_of(lambda: sweep.run(file, bench.fresh(), workers=1, progress=False))
    yield Row(f"{job}, `sweep.run`", "its functions", python, functions)
    whole = command(*SWEEP, "run", file, "--store", bench.fresh(), "--workers", 1)
    yield Row(f"{job}, the command", "its functions", whole.seconds, functions)


def _call_functions(bench: Bench, file: Any) -> None:
    (planned,) = sweep.plan(file, bench.fresh()).sweeps
    roots = [n for root in planned.roots() for n in (root if isinstance(root, Nodes) else [root])]
    deque(in_process.evaluate(roots, threads=1), maxlen=0)
