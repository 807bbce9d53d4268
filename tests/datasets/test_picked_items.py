from collections import Counter

import numpy as np
import pytest

import sweep
from sweep.datasets import picked_items
from sweep.datasets.picked_items import Picked
from sweep.engine.graph.stages import walk
from sweep.engine.runtime.evaluate import compute

C2 = {"sizes_px": [7, 9, 11, 13], "pool_px": [8, 10], "patch_sizes": [2, 3]}
MODELS = [
    {"features": "grey"},
    {"features": "silhouette"},
    {"features": "sift", "references": 10},
    {"features": "fragments", "references": 2},
    {"features": "bank", "bank_size": 4},
    {"features": "gabor", "wavelengths_px": [4], "orientations": 1},
    {"features": "c1", "sizes_px": [7, 9], "pool_px": [8]},
    {"features": "c2", "patches": 40, **C2},
    {"features": "c2", "patches": 4, "dictionary": "universal", **C2},
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["features"])
@pytest.mark.parametrize("experiment", ["detection", "categorization"])
def test_a_split_reads_each_block_once(experiment, model, tmp_path, monkeypatch):
    monkeypatch.setattr(picked_items, "AHEAD_BYTES", 5000)  # Room for digests, not for images.
    params = {"images": "demo", "classes": 9, "height_px": 32, **model}
    params |= {"category": "china1"} if experiment == "detection" else {}
    spec = {"sweeps": {"it": {"experiment": experiment, "params": params}}}
    values, reads = {}, []

    def evaluated(node):
        own = Counter()

        def fetch(source):
            own[source.key] += 1
            return values[source.key] if source.is_stored else evaluated(source)

        reads.append((node.stage.name, own))
        return compute(node, fetch)

    (planned,) = sweep.plan(spec, tmp_path / "store.zarr").sweeps
    for node in walk(planned.roots()):
        if node.is_stored:
            values[node.key] = evaluated(node)
    picks = [own for name, own in reads if name == "picked"]
    assert max(map(len, picks)) > 2
    assert {count for own in picks for count in own.values()} == {1}


@pytest.mark.parametrize(("ahead_bytes", "most_reads"), [(2**20, 1), (30_000, 3)])
def test_a_users_loop_over_shuffled_items_reads_in_runs(ahead_bytes, most_reads, monkeypatch):
    monkeypatch.setattr(picked_items, "AHEAD_BYTES", ahead_bytes)
    blocks, reads = np.arange(100.0).repeat(100).reshape(5, 20, 100), Counter()

    class Counted:
        def __getitem__(self, block):
            reads[block] += 1
            return blocks[block]

    rows = np.random.default_rng(0).permutation(100)
    found = list(Picked(Counted(), *np.divmod(rows, 20)))
    assert [item[0] for item in found] == rows.tolist()
    assert max(reads.values()) == most_reads
    assert not any(np.shares_memory(item, blocks) for item in found)
