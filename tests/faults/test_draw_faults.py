"""A short hand of faults against the real command."""

import json

from engine.conftest import TOY
from faults.draw_faults import draw_faults


def test_drawn_faults_lose_nothing(tmp_path):
    params = {"trace": str(tmp_path), "mosaic": True, "pause": 0.05}
    toy = {"experiment": str(TOY), "params": params, "grid": {"x": {"range": 16}}}
    pipeline = tmp_path / "toy.yaml"
    pipeline.write_text(json.dumps({"sweeps": {"toy": toy}}))
    faults = ["client killed", "scheduler killed", "Ctrl-C", "disk full"]
    outcomes = [outcome for _, outcome in draw_faults(4, 0, pipeline, faults).elements()]
    assert "WRONG" not in outcomes
    assert "resumed" in outcomes
