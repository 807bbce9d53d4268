from collections import Counter
from pathlib import Path

import pytest

import sweep

TOY = Path(__file__).parents[1] / "toy.py"


class Bench:
    """Runs the toy experiment into one store, and counts the calls of its stages."""

    def __init__(self, folder, request):
        self.store, self.trace, self._request = folder / "out.zarr", folder / "trace", request
        self.trace.mkdir()

    def spec(self, params=(), **sections):
        params = {"trace": self.trace, **dict(params)}
        return {"sweeps": {"toy": {"experiment": TOY, "params": params, **sections}}}

    def plan(self, params=(), **sections):
        return sweep.plan(self.spec(params, **sections), self.store)

    def run(self, params=(), *, replace=False, **sections):
        client = self._request.getfixturevalue("client")
        plan = self.plan(params, **sections)
        return sweep.run(plan, client=client, replace=replace, progress=False)["toy"]

    def calls(self):
        """Calls of each stage since this was last asked."""
        notes = list(self.trace.iterdir())
        for note in notes:
            note.unlink()
        return Counter(note.stem for note in notes)


@pytest.fixture
def bench(tmp_path, request):
    return Bench(tmp_path, request)
