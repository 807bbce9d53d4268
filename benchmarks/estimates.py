"""`sweep plan` against a run on one worker: within 2× on time, and never under on memory."""

from collections.abc import Iterator
from typing import Any

from benchmarks.timing import Bench, Row
from benchmarks.traces import Trace, record


def jobs(bench: Bench) -> dict[str, dict[str, Any]]:
    """For each experiment, a sweep in which start-up is the lesser part."""
    orl, coil, london, five, brain, v4 = (
        bench.data / name
        for name in ("orl", "coil-100", "london-faces", "caltech-5", "brain-92", "v4/210325")
    )
    families = {"separation": [0, 3, 6, 9], "sigma": [3, 5]}
    faces = {"category": "faces", "negatives": "background", "images_per_class": 150}
    models = {"features": ["c1", "gabor", "c2"]}
    return {
        "tuning": {"grid": {"layer": ["s1", "c1"], "aspect": [0.3, 0.6]}},
        "operator_search": {
            "images": orl,
            "params": {"identities": 25, "grid_shape": [12, 10], "all_scores": False},
        },
        "filter_banks": {"images": coil, "grid": families | {"bank": {"range": 400}}},
        "stability": {"images": london, "grid": families | {"bank": {"range": 1500}}},
        "features": {"images": five / "leaves", "params": {"patches": 4000}},
        "detection": {"images": five, "params": faces, "grid": {"classifier": ["svm", "boost"]}},
        "categorization": {"images": coil, "params": {"patches": 400}},
        "rsa": {
            "images": brain / "images",
            "params": {"target": brain / "cichy_it.npy", "patches": 2000},
            "grid": models,
        },
        "encoding": {
            "images": v4 / "images",
            "params": {"target": v4 / "responses.npy", "features": "c1"},
        },
        "select": {
            "experiment": "categorization",
            "images": orl,
            "params": {"features": "gabor", "classifier": "ridge", "classes": 3},
            "sample": {
                "trial": {"n": 16, "method": "tpe", "aspect": {"uniform": [0.3, 1]}},
            },
            "select": {"over": "trial", "folds": 3},
        },
    }


def measure(bench: Bench) -> Iterator[Row]:
    for name, spec in [*jobs(bench).items()][:: 9 if bench.quick else 1]:
        yield from rows(f"`{name}`", record(bench, bench.pipeline({"experiment": name, **spec}), 1))


def rows(job: str, trace: Trace) -> Iterator[Row]:
    if trace.planned_wall > trace.wall:
        yield Row(f"{job}, planned time", "measured", trace.planned_wall, trace.wall, 0.5)
    else:
        yield Row(f"{job}, measured time", "planned", trace.wall, trace.planned_wall, 0.5)
    memory = trace.peak_bytes / 1e6, trace.planned_bytes / 1e6
    yield Row(f"{job}, a worker's peak memory", "planned", *memory, 1, "MB")
