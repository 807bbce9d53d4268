import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from small_sets import one, refusal, run, write_table

import sweep
from sweep import cli
from sweep.errors import SweepError
from sweep.models.learned_banks import SHARD
from sweep.report.exhibits import CaptionedFigure
from sweep.report.experiments.filter_banks import exhibits
from sweep.results.replicates import marked
from sweep.transformers import FilterBank
from sweep.vision.operators.banks import Bank, bank_responses
from sweep.vision.operators.boxes import box_responses

NAMES = list("abcdefghijkl")
POOL = {"pool_size": 300, "pool_sigmas": [1], "pool_separations": [2, 4], "lobe_norm": "unit"}
LEARN = {**POOL, "learn_identities": 6, "bank_size": 8}
FORWARD = {**LEARN, "selection": "forward", "comparison": "contrast"}


def people(seed):
    """(person, view, y, x). Only the top left corner tells people apart; the rest is noise."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (12, 4, 24, 20))
    pixels[..., :9, :9] = rng.integers(0, 236, (12, 1, 9, 9)) + rng.integers(0, 20, (12, 4, 9, 9))
    return pixels


PIXELS = people(0)


def table_of(folder, pixels):
    rows = [(image, name) for name, own in zip(NAMES, pixels, strict=True) for image in own]
    return write_table(folder, rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("learned")


@pytest.fixture(scope="module")
def table(folder):
    return table_of(folder / "people", PIXELS)


@pytest.fixture(scope="module")
def results(client, folder, table):
    changed = PIXELS.copy()
    changed[6:] = people(1)[6:]
    listed = FORWARD | {"learn_identities": NAMES[:6], "pool_size": SHARD + 9, "distance": "l1"}
    arms = {"code": ["bank"] * 3 + ["pixels", "eigenfaces"]}
    arms["selection"] = ["random", "top", "forward", "random", "random"]
    sizes = {"bank_size": [3, 8], "split": [0, 1]}
    return run(
        client,
        folder,
        arms=one("filter_banks", table, sizes, **POOL, learn_identities=6) | {"zip": {"arm": arms}},
        listed=one("filter_banks", table, **listed),
        changed=one("filter_banks", table_of(folder / "changed", changed), **listed),
        mirrored=one("filter_banks", table, **FORWARD, learn_mirrored=True, pool_orders=[1]),
        search=one(
            "operator_search", table, identities=4, images_per_identity=3, grid_shape=[3, 2], top=5
        ),
    )


def export(folder, name, *options):
    path = folder / f"{name}{len(options)}.nc"
    words = ["export", folder / "out.zarr", name, "--out", path, "--force", *options]
    assert CliRunner().invoke(cli.sweep, list(map(str, words))).exit_code == 0
    return str(path)


def responses(point, images):
    point = point.dropna("operator", subset=["bank_weights"])
    bank = Bank(*(point[f"bank_{name}"].to_numpy() for name in Bank.__slots__))
    return bank_responses(images, bank, lobe_norm="unit", comparison=point.bank_comparison.item())


def outcomes(codes, **options):
    """Whether each person's later views are recognised from the first; codes are in that order."""
    views = codes.reshape(-1, 4, codes.shape[-1])
    model = KNeighborsClassifier(1, **options).fit(views[:, 0], range(len(views)))
    found = model.predict(views[:, 1:].reshape(-1, codes.shape[-1]))
    return found == np.arange(len(views)).repeat(3)


def test_selection_finds_the_part_that_tells_people_apart(results):
    arms = results["arms"].sel(bank_size=8)
    random, top, forward = arms.accuracy.mean("split")[:3]
    assert min(top, forward) > random + 0.3
    assert arms.bank_centres.isel(arm=2).median() < 9


def test_every_arm_is_tested_on_the_same_people_and_none_of_them_learned(results):
    arms = results["arms"]
    for split in 0, 1:
        own = arms.sel(split=split)
        (learned,) = {tuple(names) for names in own.identity.values.reshape(-1, 6)}
        (scored,) = {tuple(row) for row in own.correct.notnull().values.reshape(-1, 48)}
        assert set(own.probe_identity.values[list(scored)]) == set(NAMES) - set(learned)
    assert (arms.identity.sel(split=0) != arms.identity.sel(split=1)).any()
    np.testing.assert_allclose(arms.correct.mean("probe"), arms.accuracy, rtol=1e-6)


def test_the_tested_people_shape_nothing_that_is_learned(results):
    learned = [name for name in results["listed"] if name.startswith("bank_")]
    xr.testing.assert_equal(results["listed"][learned], results["changed"][learned])


def test_select_validates_on_the_learning_people_alone(run_here, results, folder, tmp_path):
    def choosing(name):
        grid = {"selection": ["random", "top"]}
        params = LEARN | {"learn_identities": NAMES[:6]}
        spec = one("filter_banks", folder / name / "images.csv", grid, **params)
        return spec | {"select": {"over": ["selection"], "folds": 2}}

    sweeps = {name: choosing(name) for name in ("people", "changed")}
    found = run_here({"sweeps": sweeps}, tmp_path / "out.zarr")
    assert found["people"].selected_selection == "top"
    np.testing.assert_array_equal(*(found[name].validation_accuracy for name in sweeps))


def test_the_stored_operators_give_the_stored_outcomes(results):
    found = results["listed"]
    codes = responses(found, PIXELS.reshape(-1, 24, 20))
    np.testing.assert_allclose(codes[:24].std(axis=0), 1, rtol=1e-5)
    np.testing.assert_array_equal(found.correct.dropna("probe"), outcomes(codes[24:], p=1))


def test_mirror_images_are_learned_from(results):
    images = PIXELS[np.isin(NAMES, results["mirrored"].identity)].reshape(-1, 24, 20)
    codes = responses(results["mirrored"], np.vstack([images, images[..., ::-1]]))
    np.testing.assert_allclose(codes.std(axis=0), 1, rtol=1e-5)
    assert (results["mirrored"].bank_orders == 1).all()


def test_a_smaller_bank_is_the_start_of_a_larger(results):
    first = results["arms"].bank_centres.isel(operator=slice(3))
    np.testing.assert_array_equal(first.sel(bank_size=3), first.sel(bank_size=8))


def test_eigenfaces_are_those_of_the_learning_people(results):
    found = results["arms"].sel(split=0, bank_size=8).isel(arm=4)
    learns, rows = np.isin(NAMES, found.identity), PIXELS.reshape(12, 4, -1)
    pca = PCA(8, svd_solver="full").fit(np.vstack(rows[learns]))
    expected = outcomes(pca.transform(np.vstack(rows[~learns])))
    np.testing.assert_array_equal(found.correct.dropna("probe"), expected)


def test_the_pool_is_shared_out_and_sizes_share_its_shards(table, tmp_path):
    params = POOL | {"pool_size": 3 * SHARD, "learn_identities": 6, "selection": "forward"}
    spec = {"sweeps": {"it": one("filter_banks", table, {"bank_size": [5, 50]}, **params)}}
    tasks = sweep.plan(spec, tmp_path / "out.zarr").tasks
    assert sum(task.stage == "pool_finalists" for task in tasks) == 3


def test_a_learned_bank_goes_to_a_transformer_that_then_needs_no_file(results, folder):
    point = results["arms"].sel(split=1, bank_size=3).isel(arm=2)
    where = "--where", "split=1", "--where", "bank_size=3", "--where", "selection=forward"
    images, path = people(2)[0], export(folder, "arms", *where)
    model = FilterBank(operators=path).fit(images)
    (folder / path).unlink()
    np.testing.assert_array_equal(model.transform(images), responses(point, images))


def test_a_learned_bank_goes_to_sweep_features(results, folder):
    images = people(2)[0].astype(np.uint8)
    path = export(folder, "listed")
    found = sweep.features(images, features="bank", operators=path, height_px=None)
    np.testing.assert_array_equal(found.activation, responses(results["listed"], images))


def test_a_searchs_boxes_go_to_images_of_another_size(results, folder):
    images = np.random.default_rng(0).integers(0, 256, (3, 31, 40))
    model = FilterBank(operators=export(folder, "search"), bank_size=2, comparison="contrast")
    expected = box_responses(images, results["search"].top_boxes.values[:2], (3, 2), "contrast")
    np.testing.assert_array_equal(model.fit_transform(images), expected)


def test_operators_go_to_another_set_and_are_keyed_by_content(run_here, results, folder, tmp_path):
    others = table_of(tmp_path / "others", people(3).repeat(2, 2).repeat(2, 3))
    paths = [export(folder, name) for name in ("listed", "changed", "mirrored")]
    spec = one("filter_banks", others, {"operators": paths})
    found = run_here({"sweeps": {"it": spec}}, tmp_path / "out.zarr")["it"]
    assert found.accuracy[0] > 0.7
    assert found.point_id.values.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("listed", {}, "chosen on 'a', who would also be tested"),
        ("search", {}, "would also be tested"),
        ("listed", {"experiment": "categorization", "features": "bank"}, "would also be tested"),
        ("listed", {"classes": NAMES[6:], "sigma": 2}, "Remove `sigma`"),
        ("listed", {"classes": NAMES[6:], "bank_size": 9}, "holds 8 operators"),
        ("listed", {"classes": NAMES[6:], "comparison": "sign"}, "`comparison: contrast`"),
        ("listed", {"learn_identities": NAMES[:6], "selection": "top"}, "Remove `selection`"),
        ("arms", {}, "holds 20 sets of operators. Export one, with --where"),
        ("people/0.png", {}, "no whole set of operators"),
        ("absent.nc", {}, "no such file"),
    ],
)
def test_a_misused_file_is_refused(results, folder, table, name, params, message):
    path = export(folder, name) if name in results else str(folder / name)
    spec = one(params.pop("experiment", "filter_banks"), table, operators=path, **params)
    with pytest.raises(SweepError, match=message):
        sweep.plan({"sweeps": {"it": spec}}, folder / "unused.zarr")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"selection": "top"}, "`selection: top` needs people to learn on"),
        ({"code": "eigenfaces"}, "`code: eigenfaces` needs people"),
        ({"split": 1}, "`split: 1` needs people"),
        ({"learn_identities": 11}, "two or more to be tested"),
        ({"learn_identities": ["a", "a"]}, "two or more to learn from"),
        ({"learn_identities": ["a", "bb"]}, "Did you mean 'b'"),
        ({**LEARN, "sigma": 2}, "`pool_sigmas: [2]`"),
        ({**LEARN, "bank_size": 301}, "over 300"),
        ({**LEARN, "pool_sigmas": [50]}, "no operator of the pool fits"),
    ],
)
def test_an_impossible_selection_is_refused(table, tmp_path, params, message):
    assert message in refusal(tmp_path, one("filter_banks", table, **params))


def test_the_report_shows_accuracy_the_operators_and_their_kinds(results):
    sizes, operators, choices = drawn = list(exhibits("it", marked(results["arms"])))
    assert all(isinstance(each, CaptionedFigure) for each in drawn)
    labels = sizes.figure.axes[0].get_legend_handles_labels()[1]
    assert labels[2:] == ["selection = forward", "code = pixels", "code = eigenfaces"]
    assert [len(axes.patches) for axes in operators.figure.axes] == [16] * 3
    assert [tick.get_text() for tick in choices.figure.axes[0].get_xticklabels()] == ["2", "4"]
