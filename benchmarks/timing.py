"""What every group of benchmarks is given, what it gives back, and how it takes the time."""

import json
import runpy
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

SWEEP = sys.executable, "-m", "sweep"


@dataclass
class Bench:
    #: Holds `baselines.py` and `data/`.
    shared: Path
    scratch: Path
    quick: bool
    peer: Path | None
    peer_python: str
    release_python: str | None
    keep: Path | None = None

    @cached_property
    def baselines(self) -> dict[str, Any]:
        return runpy.run_path(str(self.shared / "baselines.py"))

    @property
    def data(self) -> Path:
        return self.shared / "data"

    def fresh(self, suffix: str = "") -> Path:
        return self.scratch / f"{uuid.uuid4().hex[:8]}{suffix}"

    def pipeline(self, spec: dict[str, Any]) -> Path:
        """A file with one sweep, named `it`."""
        path = self.fresh(".yaml")
        path.write_text(json.dumps({"sweeps": {"it": spec}}, default=str))
        return path


class Row(NamedTuple):
    """`ours` meets its target if `yardstick / ours` is at least that."""

    job: str
    against: str
    ours: float
    yardstick: float
    target: float | None = None
    unit: str = "s"


class Usage(NamedTuple):
    seconds: float
    #: The most that any one process under the command held.
    peak_bytes: int


def race(
    ours: Callable[[], Any], baseline: Callable[[], Any], rounds: int, tolerance: float
) -> tuple[float, float]:
    """The best seconds of each on one thread, taking turns. Their answers must agree."""
    seconds, answers = np.empty((rounds, 2)), {}
    with threadpool_limits(1):
        for turn, side in np.ndindex(seconds.shape):
            start = time.perf_counter()
            answers[side] = (ours, baseline)[side]()
            seconds[turn, side] = time.perf_counter() - start
    for found, expected in zip(answers[0], answers[1], strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
    return seconds[:, 0].min(), seconds[:, 1].min()


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*words: object) -> Usage:
    """Run a whole process to its end."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while True:
        with suppress(subprocess.TimeoutExpired):
            errors = process.communicate(timeout=0.5)[1]
            break
        with suppress(psutil.Error):
            peak = max([peak, *(each.memory_info().rss for each in process.children(True))])
    if process.returncode:
        raise RuntimeError(errors.decode())
    return Usage(time.perf_counter() - start, peak)
