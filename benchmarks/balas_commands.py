"""`search: best` and many banks, as whole commands on every core, against another rfsweep.

The release's search of the fine grid would take minutes. Its time is extrapolated from two whole
runs on coarser grids, along the line through their numbers of operators, and the row says so.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

import sweep
from benchmarks.timing import Bench, Row, command
from sweep.vision.operators.boxes import operator_count


def measure(bench: Bench) -> Iterator[Row]:
    if bench.release_python:
        yield from _searches(bench, bench.release_python)
        yield _banks(bench, bench.release_python)


def _searches(bench: Bench, release: str) -> Iterator[Row]:
    def search(python: str, grid: tuple[int, int], **params: Any) -> tuple[float, xr.Dataset]:
        params |= {"grid_shape": grid, "all_scores": False}
        return _run(bench, python, "operator_search", images=bench.data / "orl", params=params)

    tiny, coarse, fine = (4, 3), *([(11, 9), (14, 11)] if bench.quick else [(16, 12), (22, 18)])
    # The first runs fill each side's cache of compiled kernels.
    search(sys.executable, tiny, search="best")
    start = min(search(release, tiny)[0] for _ in range(2))
    theirs, expected = search(release, coarse)
    ours, found = search(sys.executable, coarse, search="best")
    for name in "top_operator", "top_aprime", "top_held_out_aprime":
        np.testing.assert_array_equal(found[name], expected[name])
    yield Row(_job(coarse), "the release", ours, theirs)

    each = (theirs - start) / (operator_count(coarse) - operator_count(tiny))
    against = f"the release, extrapolated from {coarse[0]}×{coarse[1]}"
    for rectified, note in (True, ""), (False, ", unrectified"):
        ours, _ = search(sys.executable, fine, search="best", rectified=rectified)
        yield Row(_job(fine) + note, against, ours, start + each * operator_count(fine), 10)


def _job(grid: tuple[int, int]) -> str:
    return f"`search: best`, ORL, {grid[0]}×{grid[1]}, {operator_count(grid):,} operators"


def _banks(bench: Bench, release: str) -> Row:
    def run(python: str, count: int) -> tuple[float, xr.Dataset]:
        return _run(bench, python, "filter_banks", images="demo", grid={"bank": {"range": count}})

    pythons, count = (sys.executable, release), 1000 if bench.quick else 20_000
    for python in pythons:
        run(python, 1)
    (ours, found), (theirs, expected) = (run(python, count) for python in pythons)
    np.testing.assert_allclose(found.kurtosis, expected.kurtosis, atol=1e-4)
    # Float32 rounding can tip a probe that is as near to two people.
    tipped = abs(found.accuracy - expected.accuracy) * found.probe_images
    np.testing.assert_array_less(tipped.sum(), 1.5 + 1e-5 * found.probe_images.sum())
    return Row(f"{count:,} banks", "the release", ours, theirs, 3)


def _run(bench: Bench, python: str, experiment: str, **spec: Any) -> tuple[float, xr.Dataset]:
    file, store = bench.pipeline({"experiment": experiment, **spec}), bench.fresh(".zarr")
    usage = command(python, "-P", "-m", "sweep", "run", file, "--store", store)
    return usage.seconds, sweep.open(store)["it"]
