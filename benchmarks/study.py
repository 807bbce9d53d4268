"""The whole of `serre2004`, run once into the folder of `--keep`, and replayed from its trace."""

from collections.abc import Iterator

from benchmarks import estimates
from benchmarks.scale import WORKERS, check_on_sleepers, efficiency, shares, start_up
from benchmarks.timing import Bench, Row
from benchmarks.traces import Trace, record
from sweep import bundled

_JOB = "`serre2004`"


def measure(bench: Bench) -> Iterator[Row]:
    if not bench.keep:
        return
    store, file = bench.keep / "serre2004.zarr", bench.keep / "serre2004.trace.json"
    fixed = start_up(bench)
    if not file.exists():
        if store.exists():
            raise SystemExit(f"{store} has no trace, which needs a whole run. Give a new folder.")
        bench.keep.mkdir(parents=True, exist_ok=True)
        record(bench, bundled.pipelines()["serre2004"], WORKERS, store).save(file)
    trace = Trace.load(file)
    yield from estimates.rows(_JOB, trace)
    yield from shares(_JOB, trace, fixed)
    yield from efficiency(_JOB, trace, fixed)
    yield from check_on_sleepers(bench, _JOB, trace, 120)
