"""The order in which a cluster starts tasks."""

import numpy as np

import sweep


def test_the_longest_chain_starts_first_whatever_its_place_in_the_sweep(tmp_path, run_here):
    log = str(tmp_path / "log")

    @sweep.stage()
    def step(name, *_):
        with open(log, "a") as file:  # noqa: PTH123
            print(name, file=file)
        return {"value": 0}

    @sweep.experiment(sweep.Parameters)
    def chains(p, context):
        brief = [step(f"brief{n}").costing(2) for n in range(3)]
        long = step("long", step("its-input").costing(0.1)).costing(50)
        return step("point", *brief, long).costing(0)

    run_here({"sweeps": {"it": {"experiment": chains}}}, tmp_path / "out.zarr")
    started = np.loadtxt(log, str).tolist()
    assert started == ["its-input", "long", "brief0", "brief1", "brief2", "point"]
