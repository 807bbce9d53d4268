import numpy as np
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

from sweep.engine.graph.mosaics import write_chunks
from sweep.engine.store import chunks
from sweep.engine.store.arrays import GroupWriter
from sweep.engine.store.objects import Store


def test_xarray_reads_a_result_without_our_code(bench):
    ours = bench.run({"mosaic": True}, grid={"x": [1, 2], "tag": ["a", None, [1, 2]]})
    theirs = xr.open_zarr(bench.store, group="toy", consolidated=False)
    xr.testing.assert_identical(theirs.assign_coords(tag=theirs.tag.values.tolist()), ours.load())
    assert theirs.tag.values.tolist() == ["a", "null", "[1, 2]"]
    assert theirs.ramp.attrs["units"] == "m"
    assert np.isnan(zarr.open_array(bench.store / "toy" / "value").fill_value)


def test_a_result_says_how_it_was_made(bench):
    attrs = bench.run({"y": 4}, zip={"pair": {"x": [1, 2], "size": [3, 4]}}).attrs
    assert attrs["status"] == "complete"
    assert attrs["spec"]["axes"] == {"pair": ["x", "size"]}
    assert attrs["spec"]["params"].items() >= {"y": 4, "seed": 0, "pause": 0}.items()
    assert attrs["versions"]["numpy"] == np.__version__
    assert attrs["stage_seconds"].keys() == {"ramp", "measure"}


def test_zipped_parameters_are_coordinates_of_one_dimension(bench):
    result = bench.run(zip={"pair": {"x": [1, 2], "y": [10, 20]}})
    assert result.value.dims == result.x.dims == result.y.dims == ("pair",)
    assert result.value.values.tolist() == [153 + 10, 306 + 20]


def test_only_an_axis_that_changes_a_shape_makes_child_groups(bench):
    tree = bench.run({"mosaic": True}, grid={"x": [1, 2], "size": [2, 4]})
    assert set(tree.children) == {"2", "4"}
    assert tree["4"]["value"].dims == ("x",)
    # It does not depend on x, so it is not repeated along it.
    assert tree["4"]["ramp"].values.tolist() == list(range(12))


@given(st.lists(st.integers(0, 9), min_size=1).filter(sum), st.integers(1, 7), st.integers(1, 3))
def test_tiles_of_any_length_fill_chunks_that_zarr_reads(tmp_path_factory, lengths, rows, columns):
    (store := Store.at(tmp_path_factory.mktemp("store"))).create()
    whole = np.arange(3 * sum(lengths)).reshape(-1, 3)
    whole = whole.astype("U3" if columns == 3 else float)
    tiles, span = np.split(whole, np.cumsum(lengths)[:-1]), (0, len(whole))
    strip = write_chunks.function(
        store, tiles, None, span, (3,), [(rows, columns)], whole.dtype.str
    )
    writer = GroupWriter(store, "g", {}, durable=False)
    writer.array_of_chunks("a", ("i", "j", "k"), (2, *whole.shape), {}, {(1,): [strip]}, 0)
    writer.close()
    assert zarr.open_array(f"{store}/g/a")[1].tolist() == whole.tolist()


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=2), st.integers(1, 4))
def test_a_block_of_ragged_rows_comes_back_from_its_chunks(tmp_path_factory, shapes, step):
    (store := Store.at(tmp_path_factory.mktemp("store"))).create()
    rng = np.random.default_rng(0)
    rows = [[rng.random(shape), rng.random(shape[:1])] for shape in shapes[:6]]
    tiles, layout = [rows[:1], rows[1:]], [(step, 2, 3), (step, 4)]
    strips = [
        write_chunks.function(store, tiles, [0, 1], (first, first + step), None, layout, "f8")
        for first in range(0, len(rows), step)
    ]
    chunks.refer(store, "block", range(1, len(rows)), strips)
    np.testing.assert_equal(chunks.load_block(store, "block")[0], rows[1:])
