"""What a plan predicts, and the plans that are refused."""

import pytest

import sweep
from sweep.cli.plans import describe_plan
from sweep.engine.graph import costs
from sweep.errors import ClusterError, StoreError

COSTED = """
import sweep
from sweep.engine.graph.experiment import Mosaic

class Costs(sweep.Parameters):
    x: int = 0
    rows: int = 1
    memory: float = 0

@sweep.stage()
def tile(part): ...

@sweep.stage()
def point(tiles, x): ...

@sweep.experiment(Costs)
def costed(p, context):
    tiles = sweep.Nodes(tile(n).costing(1000, disk=4e6, memory=p.memory) for n in range(4))
    return [point(tiles, p.x).costing(500, disk=1000), Mosaic("m", tiles, (p.rows, 10), "float32")]
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "costed.py").write_text(COSTED)

    def make(**params):
        costed = {"experiment": tmp_path / "costed.py", "params": params, "grid": {"x": [1, 2]}}
        return sweep.plan({"sweeps": {"costed": costed}}, tmp_path / "out.zarr")

    return make


def test_disk_counts_blocks_chunks_and_points(plan):
    assert costs.needs(plan(rows=10**5)).disk == (4 * 4e6 + 2000) + (2 * 4e6 + 2000)


def test_time_is_shared_among_workers_down_to_the_longest_chain(plan, monkeypatch):
    monkeypatch.setattr(costs, "slowness", lambda: 2)
    times = [costs.seconds(plan(), threads) for threads in (1, 2, 100)]
    assert times == pytest.approx([10_000, 5000, 3000], rel=0.01)


def test_a_sweep_too_large_for_the_disk_is_refused_with_both_figures(plan, tmp_path):
    with pytest.raises(StoreError, match=r"needs 80\.0 PB of disk, and .* has [\d.]+ .B free"):
        sweep.run(plan(rows=10**15))
    assert not (tmp_path / "out.zarr").exists()


def test_a_sweep_too_large_for_a_worker_is_refused_with_both_figures(plan, tmp_path):
    with pytest.raises(ClusterError, match=r"needs 9\.0 TB of memory for tile, and has [\d.]+ GB"):
        sweep.run(plan(memory=9e12))
    assert not (tmp_path / "out.zarr").exists()


def test_a_plan_names_the_stages_that_have_no_estimate(bench, plan):
    def text(made):
        return " ".join(part for part in describe_plan(made, 2, 10**9) if isinstance(part, str))

    assert "No estimate for ramp, measure" in text(bench.plan())
    assert "at least" in text(bench.plan())
    assert "at least" not in text(plan())


def test_a_search_is_planned_with_its_later_trials_and_what_they_share_once(tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "slowness", lambda: 1)
    monkeypatch.setattr(costs, "_START_SECONDS", 0)

    def seconds(parameter, trials):
        spec = {
            "experiment": "categorization",
            "images": "demo",
            "params": {"features": "gabor", "classifier": "ridge", "height_px": 400},
            "sample": {"trial": {"n": trials, "method": "tpe", parameter: {"uniform": [0.5, 1]}}},
            "select": {"over": "trial", "folds": 2},
        }
        return costs.seconds(sweep.plan({"sweeps": {"it": spec}}, tmp_path / "out.zarr"), 1)

    assert seconds("aspect", 100) / seconds("aspect", 25) == pytest.approx(4, rel=0.1)
    assert seconds("alpha", 100) / seconds("alpha", 25) < 1.5
