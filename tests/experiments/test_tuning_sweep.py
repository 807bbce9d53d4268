import pytest

import sweep
from sweep.errors import SpecError

TWO_SCALES = {"sizes_px": [15, 17], "pool_px": [8]}


def spec(params=TWO_SCALES, **grid):
    return {"sweeps": {"it": {"experiment": "tuning", "params": params, "grid": grid}}}


def test_a_longer_envelope_sharpens_orientation_tuning(tmp_path, client):
    grid = {"layer": ["s1", "c1"], "sigma_ratio": [0.25, 0.8]}
    tree = sweep.run(spec(**grid), tmp_path / "s.zarr", client=client, progress=False)["it"]
    assert (tree["s1"].sizes["unit"], tree["c1"].sizes["unit"]) == (2, 1)
    widths = tree["s1"].orientation_bandwidth.sel(stimulus="grating", level=0.5)
    assert (widths.sel(sigma_ratio=0.8) < widths.sel(sigma_ratio=0.25)).all()


def test_impossible_filters_are_refused_before_computing(tmp_path):
    with pytest.raises(SpecError, match="sizes_px must all be odd"):
        sweep.plan(spec({"sizes_px": [8, 10], "pool_px": [8]}), tmp_path / "s.zarr")
