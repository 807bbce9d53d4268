from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from small_sets import one, refusal, run, write_table

import sweep
from sweep.report.experiments.operator_search import ranks
from sweep.vision.operators.boxes import operator_index
from sweep.vision.operators.top_k import BINS, dissimilar, merge, top_k_of

BOTH = {"rectified": [True, False]}
# Six people with three images each. So few grey levels make ties common.
PIXELS = np.random.default_rng(0).integers(0, 3, (6, 3, 3, 2)) + np.arange(6).reshape(3, 2)
SMALL = {"images_per_identity": 3, "grid_shape": [3, 2], "top": 20}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rows = [(image, name) for name, own in zip("abcdef", PIXELS, strict=True) for image in own]
    return write_table(tmp_path_factory.mktemp("people"), [*rows, (PIXELS[0, 0] + 9, "lone")])


@pytest.fixture(scope="module")
def results(client, table, tmp_path_factory):
    def small(grid, **params):
        return one("operator_search", table, grid, **SMALL | params)

    # Saved as 0 and 1, and twice the images' size. It leaves out the top right cell.
    folder, cells = tmp_path_factory.mktemp("search"), np.array([[1, 0], [1, 1], [1, 1]], np.uint8)
    Image.fromarray(cells.repeat(2, 0).repeat(2, 1)).save(folder / "mask.png")
    masked = {"identities": ["c", "a", "e"], "mask": str(folder / "mask.png")}
    return run(
        client,
        folder,
        masked=small(None, **masked),
        masked_lean=small(None, **masked, all_scores=False),
        oval=small(None, identities=3, mask="oval", height_px=6, grid_shape=[4, 4], top=9999),
        distinct=small(None, identities=["c", "a", "e"], max_correlation=0.8, top=3),
        listed=small(BOTH, identities=["c", "a", "e"]),
        alone=small(None, identities=5),
        draws=small({"draw": [0, 1, 2]}, identities=3, all_scores=False),
        shuffles=small({"shuffle": [0, 1, 2]}, identities=["c", "a", "e"]),
        orderings=small({**BOTH, "ordering": [0, 1]}, identities=6),
    )


def areas(people, boxes, rectified):
    """P(intra < inter) + ½ P(tie) for each pair of boxes, straight from the definition."""
    intra = np.array([a - b for own in people for a, b in combinations(own, 2)])
    inter = np.array([a - b for a, b in combinations(people[:, 0], 2)])

    def respond(images, first, second):
        a, b = (images[:, top:bottom, left:right] for top, bottom, left, right in (first, second))
        response = a.sum((1, 2)) * b[0].size - b.sum((1, 2)) * a[0].size
        return abs(response) if rectified else response

    gaps = (respond(inter, *p)[:, None] - respond(intra, *p) for p in combinations(boxes, 2))
    return np.array([(gap > 0).mean() + (gap == 0).mean() / 2 for gap in gaps])


@pytest.mark.parametrize("rectified", [True, False])
def test_scores_follow_the_definition_and_keep_their_direction_on_new_people(results, rectified):
    found = results["listed"].sel(rectified=rectified)
    boxes = found.boxes.to_numpy()
    searched, unseen = (areas(PIXELS[rows], boxes, rectified) for rows in ([2, 0, 4], [1, 3, 5]))
    expected = np.maximum(searched, 1 - searched)
    best = np.argsort(-expected.round(9), kind="stable")[:20]
    tested = np.where(searched >= 0.5, unseen, 1 - unseen)[best]

    np.testing.assert_allclose(found.aprime, expected)
    np.testing.assert_array_equal(found.top_operator, best)
    np.testing.assert_array_equal(found.top_boxes, np.array([*combinations(boxes, 2)])[best])
    np.testing.assert_allclose(found.top_held_out_aprime, tested)
    assert found.held_out_aprime == pytest.approx(tested.mean())
    assert found.top_mean_aprime == pytest.approx(expected[best].mean())
    assert tested.min() < 0.5
    np.testing.assert_allclose(found.mean_image, PIXELS[[2, 0, 4]].mean((0, 1)), rtol=1e-6)
    shapes = found.top_shape.to_numpy().tolist()
    assert [shapes.count(name) for name in found.shape_class] == found.shape_count.values.tolist()


def test_a_mask_confines_both_boxes(results):
    free, masked = results["listed"].sel(rectified=True), results["masked"]
    inside = [top > 0 or right < 2 for top, _, _, right in free.boxes.values]
    allowed = np.all([*combinations(inside, 2)], axis=1)
    expected = np.where(allowed, free.aprime, np.nan)
    np.testing.assert_array_equal(masked.aprime, expected)
    np.testing.assert_array_equal(masked.top_operator, np.argsort(-expected, kind="stable")[:20])
    np.testing.assert_array_equal(masked.single_aprime.notnull(), inside)
    assert masked.histogram.sum() == allowed.sum()
    xr.testing.assert_equal(masked.drop_vars("aprime"), results["masked_lean"])


def test_an_oval_leaves_out_the_corners(results):
    used = np.zeros((4, 4), bool)
    for top, bottom, left, right in results["oval"].top_boxes.values.reshape(-1, 4):
        used[top:bottom, left:right] = True
    assert np.argwhere(~used).tolist() == [[0, 0], [0, 3], [3, 0], [3, 3]]


def slow_dissimilar(responses, most, count):
    kept = []
    for i, own in enumerate(responses):
        if all(abs(np.corrcoef(own, responses[j])[0, 1]) <= most for j in kept):
            kept.append(i)
    return kept[:count]


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 9), st.sampled_from([0.3, 0.9]))
def test_dissimilar_equals_the_obvious_loop(seed, count, parts, most):
    responses = np.random.default_rng(seed).normal(size=(30, 5))
    found = dissimilar(np.array_split(responses, parts), most, count)
    assert found.tolist() == slow_dissimilar(responses, most, count)


def test_near_copies_of_better_operators_are_passed_over(results):
    free, people = results["listed"].sel(rectified=True), PIXELS[[2, 0, 4]]
    images = np.array([a - b for own in [*people, people[:, 0]] for a, b in combinations(own, 2)])
    means = [images[:, y0:y1, x0:x1].mean((1, 2)) for y0, y1, x0, x1 in free.boxes.values]
    ranked = np.argsort(-free.aprime.values, kind="stable")
    responses = np.array([a - b for a, b in combinations(means, 2)])[ranked]
    expected = ranked[slow_dissimilar(responses, 0.8, 3)]
    assert results["distinct"].top_operator.values.tolist() == [*expected] != [*ranked[:3]]


def test_held_out_scores_are_missing_with_a_reason_when_one_person_is_left(results):
    assert results["alone"].top_held_out_aprime.isnull().all()
    assert "fewer than two" in results["alone"].held_out_note.item()
    assert results["listed"].held_out_note.values.tolist() == ["", ""]


def test_a_copy_of_a_searched_image_is_not_held_out(client, tmp_path):
    people = [*PIXELS[:4], [PIXELS[5, 0], PIXELS[0, 1], PIXELS[5, 1]]]
    rows = [(image, name) for name, own in zip("abcde", people, strict=True) for image in own]
    spec = one("operator_search", write_table(tmp_path, rows), identities=["a", "b"], **SMALL)
    assert run(client, tmp_path, it=spec)["it"].held_out_identities == 2


def test_draws_take_other_people_and_keep_no_full_scores(results):
    draws = results["draws"]
    assert len({tuple(names) for names in draws.identity.values.tolist()}) > 1
    assert "aprime" not in draws
    assert (draws.histogram.sum("bin") == 153).all()


def test_shuffle_zero_is_the_real_labels_and_others_deal_the_same_images(results):
    shuffles = results["shuffles"]
    np.testing.assert_array_equal(shuffles.aprime[0], results["listed"].aprime.sel(rectified=True))
    assert len(np.unique(shuffles.aprime, axis=0)) == 3
    np.testing.assert_allclose(shuffles.mean_image[1], shuffles.mean_image[0])


def test_the_order_of_the_people_changes_only_unrectified_scores(results):
    changed = results["orderings"].aprime.diff("ordering").any(["ordering", "operator"])
    assert changed.values.tolist() == [False, True]


def test_keeping_only_the_leaders_changes_nothing_else(client, tmp_path):
    # Two million operators: four blocks of scores, or two of leaders.
    common = {"identities": 4, "images_per_identity": 2, "grid_shape": [8, 10], "top": 500}
    found = run(
        client,
        tmp_path,
        full=one("operator_search", "demo", BOTH, **common),
        lean=one("operator_search", "demo", BOTH, all_scores=False, **common),
    )
    xr.testing.assert_equal(found["full"].drop_vars("aprime"), found["lean"])
    scores = found["full"].aprime.sel(rectified=False).to_numpy()
    best = found["lean"].top_operator.sel(rectified=False)
    np.testing.assert_array_equal(best, np.argsort(-scores, kind="stable")[:500])


@pytest.mark.parametrize(
    "params",
    [
        {"top": 500},
        {"mask": "oval", "identities": 3},
        {"max_correlation": 0.7, "top": 8, "grid_shape": [6, 7]},
    ],
)
def test_the_best_search_lists_what_the_full_one_does(client, tmp_path, params):
    params = {"identities": 5, "images_per_identity": 3, "grid_shape": [8, 7]} | params
    grid = BOTH | {"search": ["all", "best"]}
    spec = one("operator_search", "demo", grid, all_scores=False, **params)
    found = run(client, tmp_path, it=spec)["it"]
    full, best = (found.sel(search=name, drop=True) for name in ("all", "best"))
    sampled = ["histogram", "histogram_note"]
    xr.testing.assert_identical(full.drop_vars(sampled), best.drop_vars(sampled))
    total = int(full.histogram[0].sum())
    assert set(full.histogram_note.values) == {""}
    assert set(best.histogram_note.values) == {
        f"a seeded sample of 100,000 of the {total:,} operators"
    }
    assert (best.histogram.sum("bin") == 100_000).all()
    np.testing.assert_allclose(best.histogram / 100_000, full.histogram / total, atol=0.005)


def test_the_report_says_that_a_histogram_is_of_a_sample():
    params = {"identities": 3, "images_per_identity": 2, "grid_shape": [7, 6], "search": "best"}
    found = sweep.evaluate("operator_search", images="demo", **params)
    assert "a seeded sample of 100,000 of the 172,578 operators" in ranks("it", found).caption


def test_a_best_search_of_few_operators_counts_them_all(table):
    full, best = (
        sweep.evaluate("operator_search", images=table, identities=3, search=name, **SMALL)
        for name in ("all", "best")
    )
    assert best.histogram_note.item() == ""
    xr.testing.assert_equal(full.drop_vars("aprime"), best.drop_vars("histogram_note"))


@given(st.lists(st.integers(0, 14), min_size=2, max_size=60), st.integers(1, 70), st.data())
def test_leaders_do_not_depend_on_where_ranges_are_cut(counts, top, data):
    counts, cut = np.array(counts, np.uint8), data.draw(st.integers(1, len(counts) - 1))
    ranges = np.split(np.arange(len(counts)), [cut])[::-1]
    found = merge([top_k_of(own, counts[own], 7, top) for own in ranges], 7, top)
    scores = np.maximum(counts, 14 - counts) / 14
    np.testing.assert_array_equal(found["operators"], np.argsort(-scores, kind="stable")[:top])
    np.testing.assert_array_equal(found["histogram"], np.histogram(scores, BINS, (0.5, 1))[0])


def test_both_rectifications_share_their_blocks_and_a_fine_grid_stays_small(tmp_path):
    def blocks(grid=None, **params):
        spec = {"sweeps": {"it": one("operator_search", "demo", grid, **params)}}
        tasks = sweep.plan(spec, tmp_path / "out.zarr").tasks
        return [task for task in tasks if task.stage.startswith("operator_")]

    assert [task.keys for task in blocks(BOTH)] == [task.keys for task in blocks()]
    billions = blocks(grid_shape=[30, 24])
    assert {task.stage for task in billions} == {"operator_leaders"}
    assert sum(node.cost.disk for task in billions for node in task.nodes) < 10e6


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"identities": 7}, "from 2 to 6"),
        ({"identities": ["a"]}, "two or more"),
        ({"identities": ["a", "b", "a"]}, "each once"),
        ({"identities": ["a", "bb"]}, "Did you mean 'b'"),
        ({"identities": ["a", "lone"]}, "'lone' has fewer than 3 images"),
        ({"identities": ["a", "b"], "draw": 1}, "nothing to `draw`"),
        ({"images_per_identity": 4}, "lower `images_per_identity`"),
        ({"grid_shape": [3, 3]}, "finer than images of 3×2"),
        ({"mask": "ovl"}, "or `oval`"),
        ({"grid_shape": [1, 1]}, "has 0 operators"),
        ({"grid_shape": [300, 200], "height_px": 300}, "from 1 to 100,000,000,000"),
        ({"shuffle": 1, "rectified": False}, "order of subtraction"),
    ],
)
def test_an_impossible_search_is_refused(table, tmp_path, params, message):
    spec = one("operator_search", table, **{**SMALL, "identities": 3, **params})
    assert message in refusal(tmp_path, spec)


def test_orl_matches_the_reference_through_the_store(client, shared, tmp_path):
    data = {"orl": shared / "data" / "orl"}
    store = tmp_path / "out.zarr"
    sweep.run("balas2006", store, only="search", data=data, client=client, progress=False)
    result = xr.open_zarr(store, group="search", consolidated=False, chunks=None)
    reference = np.load(shared / "reference" / "operators.npz")
    np.testing.assert_array_equal(result.boxes, reference["boxes"])
    for name, held_out in ("rectified", 0.823), ("unrectified", 0.449):
        found = result.sel(rectified=name == "rectified")
        scores = found.aprime.to_numpy()[operator_index(reference[f"{name}_pairs"], (11, 9))]
        np.testing.assert_allclose(scores, reference[f"{name}_aprime"], atol=1e-12)
        np.testing.assert_allclose(found.single_aprime, reference[f"{name}_single_aprime"])
        assert found.held_out_aprime == pytest.approx(held_out, abs=0.001)
        params = {"identities": found.identity.values.tolist(), "rectified": name == "rectified"}
        best = sweep.evaluate("operator_search", images=data["orl"], search="best", **params)
        for variable in "top_operator", "top_aprime", "top_held_out_aprime":
            np.testing.assert_array_equal(best[variable], found[variable])
