import numpy as np
import pytest
from small_sets import one, refusal, run, write_table

import sweep
from sweep.models import banks


def flat(level):
    return np.full((8, 8), level)


# From each identity's first image, 140 is nearer to the wrong one.
LEVELS = [
    (10, "dark", "studio", "train"),
    (40, "dark", "street", "test"),
    (140, "dark", "studio", "train"),
    (200, "light", "studio", "train"),
    (160, "light", "street", "test"),
    (230, "light", "street", "test"),
]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    def table(columns):
        rows = [(flat(level), *cells[: len(columns.split(","))]) for level, *cells in LEVELS]
        return write_table(tmp_path_factory.mktemp("levels"), rows, columns)

    return {"plain": table("label,condition"), "split": table("label,condition,split")}


@pytest.fixture(scope="module")
def results(client, tables, tmp_path_factory):
    def pixels(table, **params):
        return one("filter_banks", tables[table], code="pixels", **params)

    return run(
        client,
        tmp_path_factory.mktemp("banks"),
        first=pixels("plain"),
        early=pixels("plain", probes_per_identity=1, block_px=4),
        eigen=pixels("plain", components=5),
        split=pixels("split"),
        street=pixels("plain", train_condition="street"),
        lobe=one("filter_banks", tables["plain"], sigma=1, single_lobe=True),
        noisy=one("filter_banks", "demo", {"noise": [0, 400], "components": [None, 2]}),
    )


@pytest.mark.parametrize(
    ("name", "accuracy", "gallery", "probes", "features"),
    [
        ("first", 3 / 4, 2, 4, 64),
        ("early", 1, 2, 2, 4),
        ("eigen", 3 / 4, 2, 4, 1),
        ("split", 2 / 3, 3, 3, 64),
        ("street", 2 / 3, 3, 3, 64),
        ("lobe", 3 / 4, 2, 4, 50),
    ],
)
def test_designs_worked_out_on_paper(results, name, accuracy, gallery, probes, features):
    found = results[name]
    assert found.accuracy == pytest.approx(accuracy)
    assert (found.gallery_images, found.probe_images, found.features) == (gallery, probes, features)


def test_a_bank_scores_the_same_alone_and_among_others(client, tmp_path):
    spec = one("filter_banks", "demo", {"sigma": [2, 6, 4], "bank": [0, 1]}, separation=0)
    together = run(client, tmp_path, it=spec)["it"].sel(sigma=4, bank=1)
    alone = sweep.evaluate("filter_banks", images="demo", sigma=4, bank=1, separation=0)
    for name in "correct", "kurtosis":
        np.testing.assert_array_equal(together[name], alone[name])


def test_images_too_many_for_a_scale_space_give_the_same_answer(monkeypatch):
    expected = sweep.evaluate("filter_banks", images="demo")
    monkeypatch.setattr(banks, "_MOST_SPACE_BYTES", 1e6)
    monkeypatch.delattr(banks, "scale_space")
    found = sweep.evaluate("filter_banks", images="demo")
    np.testing.assert_array_equal(found.correct, expected.correct)
    assert found.kurtosis.item() == pytest.approx(expected.kurtosis.item(), rel=1e-5)


def test_kurtosis_is_that_of_the_code(results):
    levels = np.array([level for level, *_ in LEVELS])
    expected = np.mean((levels - levels.mean()) ** 4) / levels.var() ** 2 - 3
    assert results["first"].kurtosis == pytest.approx(expected)


def test_noisy_probes_and_few_components_cost_accuracy(results):
    accuracy = results["noisy"].accuracy
    assert accuracy.sel(noise=0, components="null") > 0.7
    assert accuracy.sel(noise=400, components="null") < 0.6
    assert accuracy.sel(noise=0, components="2") < 0.6


def test_families_are_paired_by_bank_and_take_their_lobes_from_the_parameters():
    def draw(**params):
        return banks.draw(banks.BankParameters(**params).recipe((100, 100), sweep.Context()))

    np.testing.assert_allclose(draw(separation=3).angles, draw(separation=9, sigma=2).angles)
    assert not np.allclose(draw().angles, draw(bank=1).angles)
    assert not np.allclose(draw().angles, draw(seed=1).angles)
    assert draw(lobe_ratio=2, elongation=4).widths[0].tolist() == [[1, 4], [2, 8]]
    assert draw(separation=0, surround_ratio=4).widths[0].tolist() == [[1, 1], [4, 4]]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"separation": 10}, "within 9"),
        ({"separation": 0, "surround_ratio": 1}, "cancel"),
        ({"lobe_ratio": 20}, "between the pixels"),
        ({"block_px": 2}, "pixels only"),
        ({"code": "pixels", "block_px": 9}, "within 8"),
        ({"gallery_per_identity": 3}, "no image"),
        ({"gallery_per_identity": 4}, "'dark'"),
        ({"test_condition": "stret"}, "Did you mean 'street'"),
    ],
)
def test_an_impossible_point_is_refused(tables, tmp_path, params, message):
    assert message in refusal(tmp_path, one("filter_banks", tables["plain"], sigma=1, **params))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(flat(1), "a"), (flat(2), "a")], "fewer than two identities"),
        ([(flat(1), "a"), (flat(2), "a"), (flat(3)[1:], "b")], "one size"),
    ],
)
def test_an_unfit_set_is_refused(tmp_path, rows, message):
    assert message in refusal(tmp_path, one("filter_banks", write_table(tmp_path, rows), sigma=1))


def test_real_accuracies_match_an_independent_implementation(client, shared, tmp_path):
    found = sweep.run(
        "balas2006",
        tmp_path / "out.zarr",
        only=["faces", "objects", "faces_pixels"],
        overrides={
            "objects.grid": {"separation": [0, 3, 6, 9], "sigma": [2], "bank": {"range": 20}}
        },
        data={name: shared / "data" / name for name in ("orl", "coil-100")},
        client=client,
        progress=False,
    )
    faces, objects = (100 * found[name].accuracy.mean("bank") for name in ("faces", "objects"))
    expected = [[64, 46, 52, 56], [61, 58, 62, 64]]
    np.testing.assert_allclose(faces.sel(lobe_norm="printed").T, expected, atol=2.5)
    np.testing.assert_allclose(faces.sel(lobe_norm="unit", separation=0), [17, 40], atol=2.5)
    np.testing.assert_allclose(objects.squeeze(), [75, 53, 62, 66], atol=2.5)
    np.testing.assert_allclose(found["faces_pixels"].accuracy[:2], [256 / 360, 0.7])
