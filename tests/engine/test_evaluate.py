"""`sweep.evaluate`, and the diagram of a plan."""

import numpy as np
import pytest
import xarray as xr
from engine.conftest import TOY
from PIL import Image
from sklearn.linear_model import RidgeClassifier

import sweep
from sweep import extraction
from sweep.datasets import listings
from sweep.engine.runtime.evaluate import Cache
from sweep.errors import SpecError
from sweep.report.plan_graph import boxes_of

CLASSES = {"images": "demo", "classes": 3, "height_px": 30, "patches": 8, "patch_sizes": [2]}


def test_a_point_is_what_a_sweep_stores_and_is_usable_as_it_comes(run_here, tmp_path):
    classes = {"experiment": "categorization", "params": CLASSES, "grid": {"split": [0, 1]}}
    stored = run_here({"sweeps": {"a": classes}}, tmp_path / "s")["a"]
    here = sweep.evaluate("categorization", **CLASSES, split=1)
    xr.testing.assert_equal(here, stored.sel(split=1, drop=True))
    for result in here, stored.sel(split=1):
        truth, predicted = result.label[result.test_image], result.true_class[result.prediction]
        assert (truth.values == predicted.values).mean() == pytest.approx(result.accuracy.item())
        RidgeClassifier().fit(np.eye(len(result.label)), result.label)


def test_calls_share_their_stages_within_a_bounded_memory(bench, monkeypatch):
    def total(**params):
        return sweep.evaluate(TOY, trace=bench.trace, mosaic=True, **params).value.item()

    assert [total(x=1), total(x=2)] == [153, 306]
    assert bench.calls()["measure"] == 2
    monkeypatch.setattr(extraction, "_cache", cache := Cache(40_000))
    for size in 1000, 1000, 1001, 1000:
        sweep.evaluate(TOY, trace=bench.trace, size=size)
        assert 0 < cache.total_weight <= 40_000
    assert 6 < bench.calls()["ramp"] <= 9


@pytest.mark.parametrize("source", ["set", "table.csv"])
def test_a_listing_is_reused_until_a_file_changes(tmp_path, monkeypatch, source):
    def save(name, level):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(tmp_path / name, "BMP")

    def levels():
        given = {"features": "grey", "template_px": [2, 2], "height_px": None}
        found = sweep.evaluate("features", images=tmp_path / source, **given)
        return found.activation.mean("feature").values.round().tolist()

    save("set/a/1.bmp", 10)
    (tmp_path / "set/b").mkdir()
    (tmp_path / "table.csv").write_text("path\nset/a/1.bmp\n")
    opened, original = [], listings.list_images.__globals__["open_images"]
    monkeypatch.setitem(
        listings.list_images.__globals__,
        "open_images",
        lambda *args, **kwargs: opened.append(1) or original(*args, **kwargs),
    )
    monkeypatch.setattr(listings, "_SETTLED_NS", -(10**9))
    assert (levels(), levels(), len(opened)) == ([10], [10], 1)
    save("set/a/1.bmp", 20)
    assert levels() == [20]
    save("set/b/2.bmp", 30)
    (tmp_path / "table.csv").write_text("path\nset/a/1.bmp\nset/b/2.bmp\n")
    assert levels() == [20, 30]


def test_what_is_kept_of_a_set_serves_only_the_settings_that_made_it(monkeypatch):
    changes = [{}, {"classes": 2}, {"height_px": 34}, {"reserve": 2}, {"noise": 90}, {"aspect": 1}]
    points = [CLASSES | change for change in changes]
    monkeypatch.setattr(listings, "_SETTLED_NS", -(10**9))
    monkeypatch.setattr(listings, "_listings", Cache(2**30))
    warm = [sweep.evaluate("categorization", **point) for point in points]
    ((listing, _),) = listings._listings.values()
    assert listing.derived
    monkeypatch.setattr(extraction, "RememberingContext", sweep.Context)
    for point, found in zip(points, warm, strict=True):
        xr.testing.assert_identical(found, sweep.evaluate("categorization", **point))


def test_a_mistake_names_the_parameter_as_it_was_given():
    with pytest.raises(SpecError, match=r"^sigam: unknown key. Did you mean 'sigma'"):
        sweep.evaluate("filter_banks", images="demo", sigam=2)


def test_a_plans_graph_counts_tasks_and_what_is_shared(bench, command, tmp_path):
    toy = bench.spec(grid={"size": [2, 3], "x": [1, 2]})["sweeps"]["toy"]
    alone = boxes_of(sweep.plan({"sweeps": {"a": toy}}, bench.store))
    assert alone["ramp"].lines == ["6 needed, 6 to do", "6 tasks", "6 shared between points"]
    assert (alone["measure"].inputs, alone["measure"].kind) == ({"ramp"}, "own")
    other = bench.spec({"size": 2, "x": 9})["sweeps"]["toy"]
    both = boxes_of(sweep.plan({"sweeps": {"a": toy, "b": other}}, bench.store))
    assert both["ramp"].lines[-1] == "3 shared between sweeps"

    (tmp_path / "p.yaml").write_text("sweeps: {a: {experiment: filter_banks, images: demo}}")
    arguments = "plan", tmp_path / "p.yaml", "--store", bench.store, "--graph", tmp_path / "g.svg"
    assert command(*arguments)[1] is None
    assert "result: a" in (tmp_path / "g.svg").read_text()
    assert "already there" in str(command(*arguments)[1])
