"""Long sweeps from the command line, with decoding, scheduling and storage, against kernels."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr
from threadpoolctl import threadpool_limits

import sweep
from benchmarks.balas import orl, searchers
from benchmarks.timing import SWEEP, Bench, Row, command, seconds_of
from sweep.images import decode, open_images, resize
from sweep.vision import Matcher, c1

_SAMPLE_STEP = 12


def measure(bench: Bench) -> Iterator[Row]:
    helps = (command(*SWEEP, "--help").seconds for _ in range(5))
    imports = (command(sys.executable, "-c", "import xarray").seconds for _ in range(5))
    yield Row("`sweep --help`", "`import xarray`", min(helps), min(imports), 1)

    draws = 4 if bench.quick else 48
    search, _ = searchers(bench.baselines["operator_areas"], orl(bench)[:21, :5], (11, 9))
    kernels = draws * min(seconds_of(search) for _ in range(3))
    params, grid = {"all_scores": False}, {"draw": {"range": draws}, "rectified": [True, False]}
    spec = {"experiment": "operator_search", "images": bench.data / "orl"}
    yield from _on_workers(
        bench, f"{draws} searches", spec | {"params": params, "grid": grid}, kernels
    )

    images = bench.data / ("caltech-5/leaves" if bench.quick else "caltech-101")
    spec = {"experiment": "features", "images": images}
    yield from _on_workers(bench, f"C2 of {images.name}", spec, _c2_seconds(images))


def _on_workers(bench: Bench, job: str, spec: dict[str, Any], kernels: float) -> Iterator[Row]:
    file, stores, usage = bench.pipeline(spec), {}, {}
    for workers in 1, 2:
        stores[workers] = bench.fresh(".zarr")
        words = *SWEEP, "run", file, "--store", stores[workers], "--workers", workers
        usage[workers] = command(*words)
        name = f"{job}, {workers} worker{'s' * (workers > 1)}"
        yield Row(name, "kernels' rate × workers", usage[workers].seconds, kernels / workers, 0.85)
    xr.testing.assert_equal(*(sweep.open(store)["it"] for store in stores.values()))
    yield Row(name, "1 worker", usage[2].seconds, usage[1].seconds, 1.8)
    if spec["experiment"] == "features":
        yield Row(
            f"{job}, run again", "its first run", command(*words).seconds, usage[2].seconds, 50
        )
        peak = max(each.peak_bytes for each in usage.values()) / 1e9
        yield Row(f"{job}, a worker's peak memory", "the limit", peak, 1.5, 1, "GB")
        yield _store_size(job, stores[2])


def _store_size(job: str, store: Path) -> Row:
    def size(folder: str) -> float:
        """In GB, counting a file once however many links it has."""
        files = (path.stat() for path in (store / folder).rglob("*") if path.is_file())
        return sum({file.st_ino: file.st_size for file in files}.values()) / 1e9

    limit = 1.3 * (size("it") + size("_work/blocks/image_files"))
    return Row(f"{job}, the store", "1.3 × (result + images)", size(""), limit, 1, "GB")


def _c2_seconds(folder: Path) -> float:
    """The kernels' time for every image, from a sample that is decoded and prepared beforehand."""
    entries = open_images(folder, base=folder, data={}).entries
    sample = [resize(decode(entry), 140) for entry in entries[::_SAMPLE_STEP]]
    matchers = [Matcher(group.to_numpy()) for group in sweep.dictionary()]
    matchers[0].nearest(c1(sample[0]))

    def kernels() -> None:
        maps = list(map(c1, sample))
        for matcher in matchers:
            for bands in maps:
                matcher.nearest(bands)

    widths = sum(entry.size[1] / entry.size[0] for entry in entries if entry.size)
    with threadpool_limits(1):
        return seconds_of(kernels) * widths / sum(image.shape[1] / 140 for image in sample)
