"""Two computations never share a key, and built-in stages keep those that stores hold."""

import copy
import enum
import pickle
import threading
from collections import OrderedDict, namedtuple
from dataclasses import InitVar, dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import PIL
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweep
from sweep.datasets.image_sets import images, picked
from sweep.engine.graph.keys import Keyed, caching_code_keys, content_key
from sweep.engine.graph.stages import Nodes
from sweep.engine.runtime import shipping
from sweep.engine.runtime.job import Job, JobRef, versions
from sweep.engine.store.objects import Store
from sweep.errors import ClusterError, SpecError
from sweep.experiments.detection import detect
from sweep.models.hmax.layers import hmax_c1
from sweep.vision.hmax.gabor import Filters


@sweep.stage()
def echo(*args, **kwargs):
    return args, kwargs


@dataclass(frozen=True)
class Square:
    width: object


@dataclass(frozen=True)
class Disc:
    width: object


@dataclass
class Hidden:
    given: InitVar[int]

    def __post_init__(self, given):
        self.kept = given

    @cached_property
    def twice(self):
        return 2 * self.kept


class Level(enum.IntEnum):
    ONE = 1


Pair = namedtuple("Pair", "a b")


def are_distinct(nodes):
    return not [(a.args, b.args) for a, b in combinations(nodes, 2) if a.key == b.key]


def test_built_in_stages_keep_the_keys_of_store_format_1(monkeypatch):
    monkeypatch.setattr(detect, "version", 1)  # Its values have changed since.
    block = images(Keyed(None, ["ab", "cd"]), 140)
    c1 = hmax_c1(block, filters=Filters())
    some = picked(Nodes([c1]), np.array([0, 0]), np.array([1, 0]))
    rows = np.arange(2), np.array([True, False]), np.int64(1)
    point = detect(Nodes([some]), *rows, (3, 0, 1), "svm", {"cost": 1.0})
    assert [node.key for node in (block, c1, some, point)] == [
        "9b633a5e76dd1bba48c6d90eac91e910",
        "4fd26a566d534d4ff5cfaeb0bd8e4348",
        "c5289cf032c70a00c49514b3b59b8060",
        "25429c9b6a86409deae0b683490fd521",
    ]
    values = None, True, 1, 1.5, "σ", b"b", [1, (2,)], {"a": np.float32(2)}, np.eye(2)
    assert content_key(*values) == "c7225d871866e32a66cc8de665c15ee2"


def test_values_that_look_alike_have_keys_of_their_own():
    ones, node = np.ones(2), echo()
    values = [
        *(1, 1.0, True, "1", b"1", bytearray(b"1"), 1 + 0j, Fraction(1), Level.ONE, Path("1")),
        *(0.0, -0.0, None, 2**70, 2**71, ["int", hex(2**70)]),
        *(np.int64(1), np.int32(1), np.float64(1), np.float32(1), np.array(1), np.array([1])),
        *([1, 2], (1, 2), {1, 2}, frozenset({1, 2}), Pair(1, 2), range(1, 3), ["tuple", [1, 2]]),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2)),
        *(Square(2), Disc(2), {"width": 2}, Square, Disc, Hidden(1), Hidden(2)),
        *(ones, ones[None], ones.view(np.int64), ones.astype(object), pd.Series(ones)),
        *(np.ma.array(ones), np.ma.array(ones, mask=[0, 1]), np.ma.array(ones, mask=[1, 0])),
        *(ones.view([("a", float)]), ones.view([("b", float)]), pd.Series(ones, index=[1, 0])),
        {"__array__": (ones.dtype.str, ones.shape, ones.tobytes())},
        *(node, Nodes([node]), node.key, {"node": node.key}),
        *(np.mean, np.max, np.add, np.add.reduce, max, "a".join, "b".join),
    ]
    assert are_distinct([echo(value) for value in values])
    calls = echo(1, 2), echo((1, 2)), echo(1, b=2), echo(a=1, b=2), echo(b=2, a=1), echo("b", 1, 2)
    assert are_distinct(calls)


# Few distinct atoms, so that values often differ in type or structure alone.
ATOMS = st.sampled_from(
    [None, 0, 1, 0.0, 1.0, False, True, "", "a", "list", b"a", np.int8(1), np.float64(1), Level.ONE]
) | st.builds(np.ones, st.sampled_from([(), 1, (1, 1), 0]), st.sampled_from(["i8", "f8", "?"]))
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.lists(inner, max_size=2).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "width", "node", 1]), inner, max_size=2)
        | st.builds(Square, inner)
        | st.builds(Disc, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=20, max_size=20))
def test_keys_are_equal_exactly_when_values_are(values):
    # For these values, `repr` shows every difference of type, shape, order and content.
    values += copy.deepcopy(values)
    found = {(repr(value), echo(value).key) for value in values}
    assert len(found) == len({text for text, _ in found}) == len({key for _, key in found})


def test_use_and_memory_layout_change_no_key():
    used, loop, array = Hidden(1), [], np.arange(6).reshape(2, 3)
    loop.append(loop)
    before = echo(used, loop, array, array).key
    assert used.twice == 2
    assert echo(used, copy.deepcopy(loop), np.asfortranarray(array), array.copy()).key == before


def functions():
    def pool(values):
        return max(values)

    yield pool

    def pool(values):
        return min(values)

    yield pool
    yield from (lambda x: x + 1, lambda x: x - 1, lambda x: x + 1.0, np.mean, np.max)
    for number in (1, 2):
        yield lambda x, number=number: x + number
        yield (lambda kept: lambda x: x + kept)(number)
        yield partial(np.add, number)
        yield type("Model", (), {"gain": number})


def test_functions_of_one_name_have_keys_of_their_own():
    with caching_code_keys():
        assert are_distinct([sweep.stage()(function)(1) for function in functions()])
        assert are_distinct([sweep.stage(version)(max)(1) for version in (0, 1)])
    assert sweep.stage()(lambda: 0).name == "lambda"


def test_a_users_function_may_be_an_argument_of_a_built_in_stage():
    nodes = [picked(function, [1], 0) for function in functions()]
    assert are_distinct([*nodes, picked(np.mean, (1,), 0)])
    assert [node.key for node in nodes] == [picked(f, [1], 0).key for f in functions()]
    arrived = pickle.loads(shipping.dumps(nodes[0]))
    assert arrived.stage is picked
    assert arrived.args[0]([1, 9]) == 9


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([echo()], r"holds a node.*sweep.Nodes"),
        (Square(Nodes([])), "holds a node"),
        (threading.Lock(), "holds a lock.*inside the stage"),
        (iter([1]), "used up"),
        (np.random.default_rng(0), "sweep.rng"),
        (object(), "bare"),
        (np.frompyfunc(lambda x: x, 1, 1), "holds a ufunc"),
    ],
)
def test_what_cannot_be_keyed_is_refused(value, message):
    for stage in (echo, picked):
        with pytest.raises(SpecError, match=f"in the stage {stage.name}, an argument .*{message}"):
            stage(value)


@pytest.mark.parametrize("package", ["pillow", "opencv"])
def test_a_worker_with_another_image_library_is_refused(tmp_path, package):
    assert versions()["pillow"] == PIL.__version__
    store = Store.at(tmp_path / "s.zarr")
    store.create()
    job_ref = JobRef.save(store, "run", Job([]))
    assert package in dict(job_ref.versions)
    with pytest.raises(ClusterError, match=f"has {package} .* the submitter has 0.1"):
        replace(job_ref, versions=((package, "0.1"),)).admit("a worker")


def test_pixels_in_memory_stay_out_of_the_job():
    stack = sweep.images.Images(np.random.default_rng(0).random((20, 200, 200)))
    entries = sweep.images.open_images(stack).entries
    assert len(shipping.dumps(images(Keyed(entries, "digest"), None))) < 200_000
