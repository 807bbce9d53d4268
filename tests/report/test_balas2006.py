import numpy as np
import pytest
import xarray as xr

import sweep
from sweep import bundled
from sweep.engine.spec.documents import read_yaml
from sweep.report.exhibits import CaptionedFigure, Gap
from sweep.report.experiments import filter_banks, operator_search, stability
from sweep.report.figures import house_style
from sweep.report.papers import balas2006
from sweep.results.groups import as_groups


@pytest.fixture(scope="module")
def results(run_here, tmp_path_factory):
    """Both pipelines, on other images, with fewer repeats and a coarser grid."""
    sweeps = {}
    for name in "balas2006", "balas2006-resampling":
        sweeps |= read_yaml(bundled.pipelines()[name])["sweeps"]
    del sweeps["stability"]
    fewer = {"bank": [0, 1], "draw": [0, 1], "ordering": [0, 1], "shuffle": [0, 1], "sigma": [4, 8]}
    for name, spec in sweeps.items():
        spec["images"] = "demo"
        spec["grid"] = {key: fewer.get(key, axis) for key, axis in spec.get("grid", {}).items()}
        if name.startswith("search"):
            spec["params"] |= {"identities": 8, "grid_shape": [4, 3], "top": 10}
    sweeps["stability_london"]["params"]["conditions"] = ["dim", "shift_far"]
    store = tmp_path_factory.mktemp("balas") / "out.zarr"
    found = run_here({"sweeps": sweeps}, store)
    return {name: as_groups(found[name].load())[""] for name in found}


def claim(results, words):
    """The one claim that has these words, judged on just these results."""
    (found,) = (claim for claim in balas2006.claims(results) if words in claim.claim)
    return found


def test_every_figure_and_claim_is_made_from_other_images(results):
    with house_style():
        made = {exhibit.name: exhibit for exhibit in balas2006.exhibits(results)}
    assert [name for name in made if isinstance(made[name], Gap)] == ["figure-8", "table-1"]
    assert {"figure-2", "figure-3", "figure-7", "figure-8-london", "table-1-london"} < set(made)
    untested = [claim.note for claim in balas2006.claims(results) if claim.verdict == "not run"]
    assert untested == ["A 5% threshold needs 19 permutations or more."]
    assert {claim.exhibit for claim in balas2006.claims(results)} <= set(made)
    (key,) = made["lobe-norm"].figure.legends
    assert [line.get_linestyle() for line in key.legend_handles[-2:]] == ["-", ":"]
    assert made["figure-2"].figure.legends[0].texts[0].get_text() == "added box"

    drawn = made["figure-7"].figure.axes[0].containers[1].lines[0].get_ydata()
    accuracy = results["faces"].accuracy.sel(sigma=8, lobe_norm="printed")
    np.testing.assert_allclose(drawn, 100 * accuracy.mean("bank"))
    variance = results["stability_london"].variance.sel(separation=0, sigma=4, gain="grey")
    paper, ours = made["table-1-london"].rows[0][2:4]
    assert paper == "122.5 ± 3.7"
    assert float(ours.split()[0]) == pytest.approx(variance.mean(), abs=0.5)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (operator_search, "search_draws"),
        (operator_search, "search_shuffles"),
        (filter_banks, "faces_pca"),
        (stability, "stability_london"),
    ],
)
def test_a_sweep_has_figures_of_its_own(results, module, name):
    with house_style():
        first, *others = module.exhibits(name, results[name])
    assert isinstance(first, CaptionedFigure)
    assert not any(isinstance(exhibit, Gap) for exhibit in others)


def test_an_operator_is_drawn_where_its_boxes_lie(results):
    search = results["search"].isel(rectified=0, rank=[0]).copy(deep=True)
    search.top_boxes[0] = [[0, 1, 0, 3], [2, 4, 2, 3]]
    tile = operator_search.gallery("top", search).figure.axes[0].images[0].get_array()[:-3, :-3]
    warmth = (tile[..., 0] - tile[..., 2]).reshape(4, len(tile) // 4, 3, -1).mean((1, 3))
    assert np.sign(warmth).tolist() == [[1, 1, 1], [0, 0, 0], [0, 0, -1], [0, 0, -1]]


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([0.10, 0.11], "holds"),
        ([-0.10, -0.12], "does not hold"),
        ([0.02, 0.20], "does not hold"),  # A gain, but its interval holds 0.
    ],
)
def test_a_verdict_follows_the_paired_differences(results, gains, verdict):
    faces = results["faces"].drop_vars("correct").copy(deep=True)
    faces.accuracy[:] = 0.5
    faces["accuracy"] += xr.DataArray([0, 0.2], dims="bank")
    faces["accuracy"] += (faces.separation == 9) * xr.DataArray(gains, dims="bank")
    assert claim({"faces": faces}, "faces, a separation of 9σ").verdict == verdict


def test_a_verdict_and_compare_give_the_same_p(results):
    tests = sweep.compare(results["faces"].sel(lobe_norm="printed"), {"separation": [9, 6]})
    ours = claim(results, "faces, a separation of 9σ").ours
    assert any(f"p = {p:.2g}" in ours for p in tests.p)


def test_claims_are_not_judged_on_one_bank_on_failed_points_or_on_other_settings(results):
    faces = results["faces"]
    for unfit in (
        faces.drop_vars("correct").isel(bank=[0]),
        faces.assign_attrs(missing_points=1),
        faces.isel(lobe_norm=[1]),
    ):
        assert claim({"faces": unfit}, "faces, a separation of 9σ").verdict == "not run"


@pytest.mark.parametrize(
    ("real", "p", "verdict"), [(0.6375, "0.05", "holds"), (0.6365, "0.075", "does not hold")]
)
def test_the_permutation_threshold_agrees_with_its_p_value(real, p, verdict):
    best = [real, *(0.6 + np.arange(39) / 1000)]
    shuffles = xr.Dataset({"best_aprime": ("shuffle", best)}, {"shuffle": np.arange(40)})
    found = claim({"search_shuffles": shuffles.assign_attrs(missing_points=0)}, "by chance")
    assert f"against 0.637; p = {p} (39" in found.ours
    assert found.verdict == verdict
