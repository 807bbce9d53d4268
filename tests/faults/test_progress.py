"""What a run's status says of its results so far, and of the time left."""

import pytest

import sweep
from sweep.engine.runtime import driver
from sweep.engine.runtime.progress import Progress
from sweep.engine.runtime.worker import Report
from sweep.engine.store.status import Status

EXPERIMENT = """
from typing import Annotated
import sweep

class Settings(sweep.Parameters):
    gain: int = 1
    repeat: Annotated[int, sweep.Replicate()] = 0
    shuffle: Annotated[int, sweep.Replicate(reference=0)] = 0

@sweep.stage()
def slow(part): ...

@sweep.stage()
def quick(parts, gain, shuffle, repeat): ...

@sweep.experiment(Settings)
def trial(p, context):
    parts = sweep.Nodes(slow(n).costing(300) for n in range(4))
    return quick(parts, p.gain, p.shuffle, min(p.repeat, 1)).costing(1)
"""


@pytest.fixture
def begin(tmp_path):
    (tmp_path / "trial.py").write_text(EXPERIMENT)

    def make(**grid):
        spec = {"experiment": tmp_path / "trial.py", "grid": grid}
        plan = sweep.plan({"sweeps": {"it": spec}}, tmp_path / "out.zarr")
        progress = Progress(Status("run", "goal", ["it"]), plan.sweeps)
        progress.expect(plan.tasks)
        return plan, progress

    return make


def finish(plan, progress, scores):
    numbers = {
        parts[0].key: {"score": s} for parts, s in zip(plan.sweeps[0].points, scores, strict=True)
    }
    for task in plan.tasks:
        own = {key: numbers[key] for key in task.keys if key in numbers}
        progress.finished(task, Report(numbers=own))
    return progress.status.partial_results["it"]


def test_only_replicates_are_averaged_and_real_labels_stay_apart_from_their_null(begin):
    rows = finish(*begin(gain=[1, 2], shuffle=[0, 1, 2]), [9.0, 1.0, 2.0, 18.0, 2.0, 4.0])
    assert {settings: row["score"] for settings, row in rows.items()} == {
        "gain=1, shuffle=0": [9, 1],
        "gain=1, shuffle≠0": [3, 2],
        "gain=2, shuffle=0": [18, 1],
        "gain=2, shuffle≠0": [6, 2],
    }


def test_points_with_one_key_count_once(begin):
    assert finish(*begin(repeat=[0, 1, 2]), [1.0, 4.0, 4.0]) == {"": {"score": [5, 2]}}


def test_a_long_table_is_cut_and_not_averaged(begin):
    plan, progress = begin(gain={"range": 25})
    rows = finish(plan, progress, map(float, range(25)))
    assert [row["score"] for row in rows.values()] == [[gain, 1] for gain in range(20)]
    assert progress.status.rows_left_out == {"it": 5}


@pytest.mark.parametrize(("threads", "slow", "whole"), [(2, 600, 601), (100, 300, 300)])
def test_time_left_includes_the_wait_for_earlier_stages(begin, threads, slow, whole):
    _, progress = begin(gain=[1, 2])
    progress.forecast(threads)
    status = progress.status
    assert status.stages["slow"].seconds_left == slow
    assert status.stages["quick"].seconds_left == status.seconds_left == whole


def test_a_status_of_the_first_release_is_read():
    old = {"run": "r", "goal": "g", "sweeps": [], "stages": {}, "so_far": {"a": {"b": [1.0, 2]}}}
    assert Status.from_dict(old).partial_results == {}


def test_a_users_worker_ttl_is_named_as_the_cause_of_deaths(bench, client, monkeypatch):
    def time_out(self):
        client.log_event("scheduler", {"action": "worker-ttl-timed-out"})
        raise sweep.errors.RunError("its worker died")

    monkeypatch.setattr(driver.RunLoop, "run", time_out)
    with pytest.raises(sweep.SweepError, match=r"died\n.*holds the GIL.*worker-ttl"):
        bench.run()
