from functools import partial

import numpy as np
import pytest
from small_sets import one, refusal, run, write_table

from sweep import Context
from sweep.models.banks import BankParameters, bank_codes

FACES, TURNED = np.random.default_rng(0).integers(0, 128, (2, 4, 12, 12))
BANK = {"sigma": 1, "separation": 3, "bank_size": 8}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    # Margins of several widths, which the crop removes. Nobody saw `a` turn.
    rows = [(np.pad(face, i), "abcd"[i], "neutral") for i, face in enumerate(FACES)]
    rows += [(2 * face, name, "bright") for name, face in zip("dcba", FACES[::-1], strict=True)]
    rows += [(face, name, "turned") for name, face in zip("bcd", TURNED[1:], strict=True)]
    rows += [(TURNED[0], "a", "rare"), (TURNED[0] + 1, "stranger", "rare")]
    return write_table(tmp_path_factory.mktemp("sitters"), rows, "label,condition")


def test_measures_follow_their_definitions(client, table, tmp_path):
    params = {"conditions": ["turned", "bright"], "crop_px": 12, **BANK}
    spec = one("stability", table, {"gain": ["grey", "printed"]}, **params)
    result = run(client, tmp_path, it=spec)["it"]
    found = result.sel(gain="grey")
    respond = partial(
        bank_codes.function, recipe=BankParameters(**BANK).recipe((12, 12), Context())
    )
    r = np.corrcoef(respond(FACES[1:]), respond(TURNED[1:]))[:3, 3:]

    assert found.condition.values.tolist() == ["turned", "bright"]
    assert found.people.values.tolist() == [3, 4]
    np.testing.assert_allclose(found.stability, [r.diagonal().mean(), 1], rtol=1e-6)
    assert found.floor[0] == pytest.approx(r[~np.eye(3, dtype=bool)].mean())
    np.testing.assert_allclose(found.operator_variance, respond(FACES).var(0, ddof=1), rtol=1e-5)
    assert found.variance == pytest.approx(found.operator_variance.mean())
    assert result.variance.sel(gain="printed") / found.variance == pytest.approx(2 * np.pi, 1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "seen in 'neutral' and 'rare'"),
        ({"reference": "nuetral"}, "Did you mean 'neutral'"),
        ({"conditions": ["speech"]}, "no condition 'speech'"),
        ({"conditions": ["neutral"]}, "only the reference"),
        ({"conditions": ["turned"], "crop_px": 12, "bank_size": 2}, "three or more"),
        ({"conditions": ["turned"], "crop_px": 3}, "do not fit images of 3×3"),
    ],
)
def test_an_impossible_point_is_refused(table, tmp_path, params, message):
    assert message in refusal(tmp_path, one("stability", table, **BANK | params))


def test_a_set_without_conditions_is_refused(tmp_path):
    table = write_table(tmp_path, zip(FACES, "aabb", strict=True))
    assert "path, label and condition" in refusal(tmp_path, one("stability", table, **BANK))


def test_london_faces_match_an_independent_implementation(client, shared, tmp_path):
    # Ten banks leave a standard error of 0.03 in r, too much to compare by.
    grid = {"separation": [0, 3, 6, 9], "bank": {"range": 60}}
    spec = one("stability", shared / "data" / "london-faces", grid, sigma=4)
    found = run(client, tmp_path, it=spec)["it"]
    expected = [[0.84, 0.56, 0.67, 0.74], [0.61, 0.35, 0.41, 0.51]]
    np.testing.assert_allclose(found.stability.mean("bank").T, expected, atol=0.05)
    np.testing.assert_allclose(found.variance.mean("bank"), [92, 434, 971, 1170], rtol=0.15)
