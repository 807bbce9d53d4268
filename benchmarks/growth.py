"""Ten times the images, patches or grid points, by the command: at most 11 times the time."""

from collections.abc import Iterator
from typing import Any

from benchmarks.timing import SWEEP, Bench, Row, Usage, command


def measure(bench: Bench) -> Iterator[Row]:
    def run(experiment: str, images: object, **sections: Any) -> Usage:
        file = bench.pipeline({"experiment": experiment, "images": images, **sections})
        return command(*SWEEP, "run", file, "--store", bench.fresh())

    def features(count: int, patches: int) -> Usage:
        files = sorted(bench.data.glob("caltech-101/*/*.jpg"))
        table = bench.fresh(".csv")
        table.write_text("\n".join(["path", *map(str, files[:: len(files) // count][:count])]))
        return run("features", table, params={"patches": patches})

    def banks(count: int) -> Usage:
        return run("filter_banks", "demo", grid={"bank": {"range": count}})

    images, points = (60, 200) if bench.quick else (600, 2000)
    base = features(images, 1000)
    larger = {
        f"{10 * images:,} images, 1,000 patches": features(10 * images, 1000),
        f"{images:,} images, 10,000 patches": features(images, 10_000),
    }
    for job, usage in larger.items():
        yield Row(job, "11 × a tenth of it", usage.seconds, 11 * base.seconds, 1)
        peaks = usage.peak_bytes / 1e9, base.peak_bytes / 1e9
        yield Row(f"{job}, a worker's peak memory", "a tenth of it", *peaks, unit="GB")
    small, large = banks(points), banks(10 * points)
    yield Row(f"{10 * points:,} banks", "11 × a tenth of it", large.seconds, 11 * small.seconds, 1)
    file = bench.pipeline(
        {"experiment": "filter_banks", "images": "demo", "grid": {"bank": {"range": 50 * points}}}
    )
    planning = command(*SWEEP, "plan", file, "--store", bench.fresh()).seconds
    yield Row(
        f"`sweep plan` of {50 * points:,} banks", "running a fifth of them", planning, large.seconds
    )
