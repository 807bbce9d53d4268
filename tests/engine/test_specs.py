import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes

import sweep
from sweep.engine.spec.axes import labels, points
from sweep.engine.spec.documents import parse_yaml
from sweep.engine.spec.pipeline import parse_override
from sweep.engine.store import codec
from sweep.errors import SpecError, SweepError

BANKS = "sweeps:\n  faces:\n    experiment: filter_banks\n    images: demo\n"


def plan_text(folder, text, **options):
    path = folder / "p.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return sweep.plan(path, folder / "out.zarr", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            BANKS + "    grid: {sigam: [2]}",
            r"faces\.grid\.sigam: unknown key. Did you mean 'sigma'",
        ),
        (BANKS + "    params: {Sigma: 2}", r"faces\.params\.Sigma: .*'sigma'"),
        (BANKS + "    parms: {}", r"faces\.parms: .*'params'"),
        (BANKS + "    grid: {sigma: [2, -1]}", r"faces\.grid\.sigma: should be greater.*not -1"),
        (BANKS + "    params: {sigma: .nan}", r"faces\.params\.sigma: should be a finite"),
        (BANKS + "    params: {sigma: [2, 4]}", "belongs under `grid`"),
        (BANKS + "    params: {lobe_norm: no}", "not 'no'"),
        (BANKS + "    grid: {sigma: 2}", "give a list"),
        (BANKS + "    grid: {sigma: []}", "give a list"),
        (BANKS + "    grid: {sigma: [2, 2.0]}", "repeated"),
        (BANKS + "    grid: {bank: {range: [0, 5, 0]}}", "takes a count"),
        (BANKS + "    grid: {bank: all}", "`all` does not apply"),
        (BANKS + "    grid: {bank: {range: 1000000000000}}", "over the limit"),
        (BANKS + "    grid: {bank: {range: 2000}, seed: {range: 2000}}", "over the limit"),
        (BANKS + "    params: {sigma: 2}\n    grid: {sigma: [2]}", "'sigma' is given twice"),
        (BANKS + "    zip: {z: {sigma: [1, 2], bank: [1]}}", "sigma has 2, bank has 1"),
        (BANKS + "    zip: {sigma: [1, 2]}", "write `zip"),
        (BANKS + "    sample: {s: {n: 3, sigma: {normal: [1, 2]}}}", "kinds of range are uniform"),
        (BANKS + "    grid: {separation: [900]}", r"faces \(separation=900\): lobes"),
        (BANKS + "    images: orl", 'line 5: found duplicate key "images". Keep one'),
        (BANKS.replace("demo", "nowhere"), "nowhere"),
        (BANKS.replace("filter_banks", "filterbanks"), r"faces\.experiment: .*'filter_banks'"),
        (BANKS.replace("    images: demo\n", ""), r"faces\.images: is required"),
        (BANKS.replace("faces", "../faces"), "a name is letters"),
        (BANKS.replace("sweeps", "sweep"), "'sweeps'"),
        (BANKS.replace("    images", "\timages"), "line 4.*not tabs"),
        ("seed:\xa00\n" + BANKS, "no-break spaces"),
        ("", "should be a mapping"),
        ("a: " + "[" * 5000, "nests deeper"),
        ("a: &a [*a]", "nests deeper"),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        (b"seed: \xe9", "UTF-8"),
        ("seed: !!python/object/apply:os.getcwd []", "constructor"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_spec_gets_one_line_and_writes_nothing(tmp_path, text, message):
    with pytest.raises(SweepError, match=message) as raised:
        plan_text(tmp_path, text)
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "out.zarr").exists()


def test_aliases_cannot_blow_up():
    lines = [f"k{i}: &k{i} [{', '.join([f'*k{i - 1}'] * 9)}]" for i in range(1, 12)]
    with pytest.raises(SpecError, match="expands to over"):
        parse_yaml("\n".join(["k0: &k0 [0]", *lines]), "bomb")


def test_yaml_is_version_1_2():
    assert parse_yaml("[no, on, 1e-3, 010, 1:30]", "") == ["no", "on", 0.001, 10, "1:30"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_plan(tmp_path, encoding):
    text = BANKS + "    params:\n    grid: {sigma: [2, 4]}\n"
    saved = plan_text(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    assert saved.goal == plan_text(tmp_path, text).goal


def test_set_adds_axes_and_moves_a_parameter_between_fixed_and_swept(tmp_path):
    text = BANKS + "    params: {sigma: 2}\n    grid: {bank: {range: 3}}"
    settings = ["faces.grid.sigma=[2,4,8]", "faces.params.bank=1", "seed=5"]
    (made,) = plan_text(tmp_path, text, overrides=dict(map(parse_override, settings))).sweeps
    assert list(points(made.axes)) == [{"sigma": 2}, {"sigma": 4}, {"sigma": 8}]
    assert made.attrs["spec"]["params"].items() >= {"bank": 1, "seed": 5}.items()


def test_set_leaves_other_users_of_an_anchor_alone(tmp_path):
    text = BANKS.replace("faces:", "faces: &f") + "    params: {sigma: 2}\n  other: *f"
    plan = plan_text(tmp_path, text, overrides={"faces.params.sigma": 3})
    assert [each.attrs["spec"]["params"]["sigma"] for each in plan.sweeps] == [3, 2]


def test_an_optional_sweep_without_its_images_is_skipped_unless_it_is_all_there_is(tmp_path):
    text = BANKS + "  hard: {experiment: filter_banks, images: stirling, optional: true}"
    assert "--data stirling=PATH" in plan_text(tmp_path, text).skipped["hard"]
    with pytest.raises(SweepError, match="--data stirling=PATH"):
        plan_text(tmp_path, text, only="hard")


def test_a_dict_may_hold_ranges_and_arrays(bench):
    plan = bench.plan(
        grid={"x": np.linspace(0, 1, 3), "size": range(1, 3), "y": {"range": [4, 9, 2]}}
    )
    assert plan.sweeps[0].shape == (3, 2, 3)


def test_many_points_make_few_tasks(bench):
    plan = bench.plan(grid={"x": {"range": 300}, "y": {"range": 100}})
    assert plan.pending == 30_003
    assert len(plan.tasks) <= 2003


def test_labels_of_mixed_values_are_canonical_text():
    assert labels([1, 2.5]).tolist() == [1, 2.5]
    assert labels([True, 1, None, "a", [1, 2]]).tolist() == ["true", "1", "null", "a", "[1, 2]"]


_STORABLE = scalar_dtypes().filter(lambda dtype: dtype.kind in "biuf")


@given(arrays(_STORABLE, array_shapes(min_dims=0, min_side=0)), st.data())
def test_a_block_survives_the_trip_but_not_a_flipped_bit(array, data):
    encoded = bytearray(codec.encode({"nest": [array.T]}))
    np.testing.assert_array_equal(codec.decode(bytes(encoded))["nest"][0], array.T, strict=True)
    bit = data.draw(st.integers(0, 8 * len(encoded) - 1))
    encoded[bit // 8] ^= 1 << bit % 8
    with pytest.raises(ValueError, match="checksum"):
        codec.decode(bytes(encoded))
