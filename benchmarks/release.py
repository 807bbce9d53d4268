"""Whole commands against another rfsweep, such as the last release. Their results must agree.

A small job is nearly all start-up, and is timed by the clock. For a large one the figure is CPU
time over all of its processes; the two sides run at once, so that other work disturbs both alike.
"""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import sweep
from benchmarks.interfaces import jobs
from benchmarks.timing import Bench, Row, command

_NO_SLOWER = 0.95


def measure(bench: Bench) -> Iterator[Row]:
    if not bench.release_python:
        return
    pythons = sys.executable, bench.release_python
    for experiment, specs in jobs(bench).items():
        files = [bench.pipeline({"experiment": experiment, **spec}) for spec in specs]
        for size, file in zip(
            ["small"] if bench.quick else ["small", "large"], files, strict=False
        ):
            seconds = []
            # The first turn of a small job fills each side's cache of compiled kernels.
            for _ in range(3 if size == "small" else 1):
                stores = [bench.fresh(".zarr") for _ in pythons]
                words = [("run", file, "--store", store, "--workers", 1) for store in stores]
                if size == "small":
                    seconds.append(list(map(_wall_seconds, pythons, words)))
                else:
                    seconds.append(side_by_side(pythons, words))
            compare(*stores)
            yield Row(f"`{experiment}`, {size}", "the release", *np.min(seconds, 0), _NO_SLOWER)


def _wall_seconds(python: str, words: tuple[object, ...]) -> float:
    return command(python, "-P", "-m", "sweep", *words).seconds


def side_by_side(pythons: Iterable[str], words: Iterable[tuple[object, ...]]) -> list[float]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_cpu_seconds, pythons, words))


def _cpu_seconds(python: str, words: tuple[object, ...]) -> float:
    # Sampled, since the workers are not waited for by their parents.
    process = psutil.Popen(
        [python, "-P", "-m", "sweep", *map(str, words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    used: dict[int, float] = {}
    while process.poll() is None:
        with suppress(psutil.Error):
            for each in process, *process.children(recursive=True):
                used[each.pid] = sum(each.cpu_times()[:2])
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{python} failed on {words}")
    return sum(used.values())


def compare(ours: Path, theirs: Path, name: str = "it") -> None:
    found, expected = (sweep.open(store).tree(name) for store in (ours, theirs))
    for leaf in expected.leaves:
        for measure in {*(expected.attrs["headline"] or ["c2"])} & {*leaf.data_vars}:
            np.testing.assert_allclose(
                found[leaf.path][measure], leaf[measure], rtol=1e-6, atol=1e-6
            )
