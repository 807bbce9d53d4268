"""`sweep show`, `export` and `report`, against xarray and pandas on the same store."""

import csv
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from engine.conftest import TOY
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pymatreader import read_mat

import sweep
from sweep.errors import SpecError
from sweep.results import estimates, variance
from sweep.results.chunks import slabs
from sweep.results.scores import scores_of

TAGS = ["<b>x</b>", "=1+1", "007", "é, [red]NA"]


@pytest.fixture(scope="module")
def store(run_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    toy = {"experiment": TOY, "params": {"trace": folder}}
    sweeps = {
        "toy": toy | {"grid": {"x": [1, 2.5, 4], "tag": TAGS, "seed": {"range": 5}}},
        "ramps": toy | {"params": {"trace": folder, "mosaic": True}, "grid": {"size": [2, 3]}},
    }
    run_here({"sweeps": sweeps}, folder / "out.zarr")
    return folder / "out.zarr"


def test_show_lists_what_is_there(command, store):
    assert all(word in command("show", store)[0] for word in ("toy", "ramps", "value ± s.e."))
    output, _ = command("show", store, "toy")
    assert all(tag in output for tag in TAGS)
    assert "Held fixed: " in output


def test_an_average_has_its_standard_error_and_count(command, store, tmp_path):
    query = "--var", "draw", "--where", "x>1", "--where", "tag=007", "--mean", "seed"
    command("export", store, "toy", *query, "--out", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv", dtype={"tag": str})
    draws = sweep.open(store)["toy"].draw.sel(tag="007", x=[2.5, 4]).to_pandas()
    assert found.x.tolist() == [2.5, 4]
    np.testing.assert_allclose(found.draw, draws.mean(axis=1))
    np.testing.assert_allclose(found.draw_se, draws.sem(axis=1))
    assert found.draw_n.tolist() == [5, 5]
    assert f"{found.draw_se[0]:g}" in command("show", store, "toy", *query)[0]


@pytest.mark.parametrize(("option", "order"), [("--top", -1), ("--bottom", 1)])
def test_ranks_are_those_of_a_sort(command, store, tmp_path, option, order):
    out = tmp_path / "out.nc"
    command("export", store, "toy", "--var=draw", "--where=tag==1+1", option, 4, "--out", out)
    found, draws = xr.load_dataset(out), sweep.open(store)["toy"].draw.sel(tag="=1+1")
    np.testing.assert_array_equal(found.draw, np.sort(draws, axis=None)[::order][:4])
    np.testing.assert_array_equal(
        draws.sel(x=found.x.variable, seed=found.seed.variable), found.draw
    )


def test_exports_keep_values_and_labels(command, store, tmp_path):
    toy = sweep.open(store)["toy"]
    for suffix, read in {"nc": xr.load_dataset, "mat": read_mat, "npz": np.load}.items():
        assert command("export", store, "toy", "--out", tmp_path / f"out.{suffix}")[1] is None
        saved = read(tmp_path / f"out.{suffix}")
        np.testing.assert_array_equal(saved["draw"], toy.draw)
        assert np.asarray(saved["tag"]).tolist() == TAGS
    command("export", store, "toy", "--out", tmp_path / "out.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8"))))
    assert [float(row["draw"]) for row in rows] == toy.draw.values.ravel().tolist()
    assert {row["tag"] for row in rows} == {*TAGS, "'=1+1"} - {"=1+1"}


def test_child_groups_are_exported_whole(command, store, tmp_path):
    command("export", store, "ramps", "--out", tmp_path / "out.nc")
    with xr.open_datatree(tmp_path / "out.nc") as tree:
        assert tree["3"].ramp.values.tolist() == list(range(9))
        assert tree["2"].ramp.units == "m"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tyo"], "Did you mean 'toy'"),
        (["toy", "--where", "x=3"], "Choose from: 1, 2.5, 4"),
        (["toy", "--where", "y=3"], "held y fixed"),
        (["toy", "--where", "tag<3"], "compares numbers"),
        (["toy", "--mean", "sed"], "Did you mean 'seed'"),
        (["toy", "--var", "valu"], "Did you mean 'value'"),
        (["--top", "3"], "name the sweep"),
    ],
)
def test_a_bad_question_gets_its_remedy(command, store, arguments, message):
    _, error = command("show", store, *arguments)
    assert isinstance(error, sweep.SweepError)
    assert message in str(error)


def test_a_report_needs_no_other_file_and_keeps_labels_as_text(store, tmp_path):
    tags, sources, texts = set(), [], []

    class Reader(HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            sources.extend(value for name, value in attrs if name == "src")

    Reader().feed(sweep.write_report(store, tmp_path).read_text(encoding="utf-8"))
    assert tags.isdisjoint({"script", "link"})
    assert "<b>x</b>" in texts
    assert sources
    assert all(source.startswith("data:") for source in sources)
    assert "&lt;b&gt;x&lt;/b&gt;" in (tmp_path / "toy-draw.svg").read_text(encoding="utf-8")

    (tmp_path / "toy-draw.png").write_text("my own edit")
    with pytest.raises(SpecError, match="has been edited"):
        sweep.write_report(store, tmp_path)
    assert (tmp_path / "toy-draw.png").read_text() == "my own edit"


def test_a_plot_draws_the_means(store):
    toy = sweep.open(store)["toy"]
    (axes,) = sweep.plot(toy, "draw").axes
    drawn = [bars.lines[0].get_ydata() for bars in axes.containers]
    np.testing.assert_allclose(drawn, toy.draw.mean("seed").transpose("tag", "x"))


@given(
    arrays(
        float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-9, 9) | st.just(np.nan)
    ),
    st.integers(1, 12),
)
def test_an_estimate_does_not_depend_on_its_slabs(values, cells):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variance, "slabs", lambda shape: slabs(shape, cells))
        scores = scores_of(xr.DataArray(values).to_dataset(name="value"), "value")
        mean, se, _, _, n, _ = estimates.estimate(scores, ["dim_0"])
    frame = pd.DataFrame(values)
    np.testing.assert_allclose([mean, se, n], [frame.mean(), frame.sem(), frame.count()], atol=1e-6)
