"""Figure 8 of `serre2004` as a whole command on every core, against another rfsweep."""

import json
import sys
from collections.abc import Iterator

from benchmarks.release import compare
from benchmarks.timing import Bench, Row, command


def measure(bench: Bench) -> Iterator[Row]:
    if not bench.release_python:
        return
    folder = bench.data / "caltech-101"
    every = sorted(each.name for each in folder.iterdir() if each.name != "BACKGROUND_Google")

    def run(python: str, categories: list[str], *more: str) -> float:
        stores[python] = bench.fresh(".zarr")
        words = "run", "serre2004", "--only", "figure8", "--store", stores[python], *more
        words += "--set", f"figure8.grid.category={json.dumps(categories)}"
        return command(
            python, "-P", "-m", "sweep", *words, "--data", f"caltech-101={folder}"
        ).seconds

    stores, chosen, seconds = {}, every[2 :: 100 if bench.quick else 5], []
    for python in sys.executable, bench.release_python:
        run(python, chosen[:1], "--set", "figure8.grid.split=[0]")  # Compiles the kernels.
        seconds.append(run(python, chosen))
    compare(*stores.values(), "figure8")
    yield Row(f"Figure 8, {len(chosen)} of its categories, 10 splits", "the release", *seconds, 3)
