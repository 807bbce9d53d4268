"""Time rfsweep beside its yardsticks, and print a Markdown table. Use an idle machine."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import (
    balas,
    balas_commands,
    boosting,
    brain,
    comparisons,
    engine,
    estimates,
    figure8,
    gpu,
    growth,
    hmax,
    hmax_family,
    interfaces,
    many_classes,
    peer,
    release,
    scale,
    search,
    study,
)
from benchmarks.timing import Bench, Row

GROUPS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        hmax,
        hmax_family,
        balas,
        balas_commands,
        boosting,
        brain,
        peer,
        gpu,
        interfaces,
        engine,
        growth,
        comparisons,
        release,
        figure8,
        many_classes,
        search,
        estimates,
        scale,
        study,
    )
}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}"


def line(row: Row) -> str:
    ratio = row.yardstick / row.ours
    target = f"{row.target:g}×{'' if ratio >= row.target else ', missed'}" if row.target else ""
    values = (f"{figure(value)} {row.unit}" for value in (row.ours, row.yardstick))
    return f"| {' | '.join([row.job, row.against, *values, f'{figure(ratio)}×', target])} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="small inputs, for a rough idea")
    parser.add_argument("--peer", type=Path, help="a checkout of wmvanvliet/pytorch_hmax")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with torch")
    parser.add_argument("--release-python", help="a Python with another rfsweep, to compare with")
    parser.add_argument("--keep", type=Path, help="a folder for the store of the group `study`")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group is named {min(unknown)}")
    shared = Path(os.environ.get("SWEEP_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (shared / "baselines.py").is_file():
        parser.error(f"{shared} has no baselines.py; set SWEEP_TEST_DATA")

    blas = (each for each in threadpool_info() if each["user_api"] == "blas")
    print("BLAS:", *{f"{each['internal_api']} {each.get('architecture', '')}" for each in blas})
    print("| Job | Against | Ours | Yardstick | Ratio | Target |\n|---|---|--:|--:|--:|---|")
    for name in options.groups or GROUPS:
        scratch = Path(tempfile.mkdtemp(prefix="sweep-benchmark-"))
        bench = Bench(
            shared.resolve(),
            scratch,
            options.quick,
            options.peer,
            options.peer_python,
            options.release_python,
            options.keep,
        )
        try:
            for row in GROUPS[name].measure(bench):
                print(line(row), flush=True)
        finally:
            shutil.rmtree(scratch)


main()
