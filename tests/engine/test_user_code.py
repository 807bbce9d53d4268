"""Users' code is keyed by what it does, and runs on workers that cannot see its files."""

import importlib
import os
import pickle
import runpy
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest

import sweep
from sweep.engine.graph.stages import check_unchanged
from sweep.engine.runtime import shipping
from sweep.engine.spec.user_code import describe, load_module
from sweep.errors import SpecError

HELPER = "import threading\nLOCK = threading.Lock()\ndef gain():\n    return NUMBER\n"
ON_PATH = "sys.path.append(str(Path(__file__).with_name('lib')))\n"

#: Ways to write `f`, such that `f(2)` is twice NUMBER. A string is `own.py`, with `HELPER` beside
#: it as `helper.py` and `lib/deep.py`.
WAYS = {
    "constant": "def f(x): return x * NUMBER",
    "global": "G = {'gain': np.array([NUMBER])}\ndef f(x): return x * G['gain'][0]",
    "default": "def f(x, *, gain=NUMBER): return x * gain",
    "closure": "f = (lambda gain: lambda x: x * gain)(NUMBER)",
    "partial": "f = functools.partial(lambda gain, x: x * gain, NUMBER)",
    "lambdas": "g, f = lambda x: 0, (lambda: lambda x: x * NUMBER)()",
    "no source": "exec('def f(x): return x * [NUMBER, 0][:1][0]')",
    "getattr": {
        "own.py": "import gains\ndef f(x): return x * getattr(gains, 'G')",
        "gains.py": "G = NUMBER",
    },
    "module passed on": "import helper\ndef g(m): return m.gain()\ndef f(x): return x * g(helper)",
    "class inside": """
        G = NUMBER
        def f(x):
            class Inner:
                gain = G
            return x * Inner.gain
    """,
    "neighbour": "import helper\ndef f(x): return x * helper.gain()",
    "sys.path": ON_PATH + "from deep import gain\ndef f(x): return x * gain()",
    "no __init__": "import lib.deep\ndef f(x): return x * lib.deep.gain()",
    "import_module": "m = importlib.import_module('helper')\ndef f(x): return x * m.gain()",
    "by location": """
        spec = importlib.util.spec_from_file_location('m', Path(__file__).with_name('helper.py'))
        m = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(m)
        def f(x): return x * m.gain()
    """,
    "package": {
        "own.py": "import pack.outer\ndef f(x): return x * pack.outer.gain()",
        "pack/__init__.py": "",
        "pack/outer.py": "from . import inner\ndef gain(): return inner.G",
        "pack/inner.py": "G = NUMBER",
    },
    "import inside": ON_PATH + "def f(x):\n    from deep import gain\n    return x * gain()",
    "package inside": {
        "own.py": "def f(x):\n    import pack.outer as outer\n    return x * outer.gain()",
        "pack/__init__.py": "",
        "pack/outer.py": "def gain():\n    from . import inner\n    return inner.G",
        "pack/inner.py": "G = NUMBER",
    },
    "import in an inner function": """
        def f(x):
            def g():
                import lib.deep
                return lib.deep.gain()
            return x * g()
    """,
    "optional import": {
        "own.py": """
            def f(x):
                try: from needs_gpu import gain
                except ImportError: from helper import gain
                return x * gain()
        """,
        "needs_gpu.py": "import no_such_library",
    },
    "module state": {
        "own.py": "import state\ndef f(x):\n    state.x = x\n    return state.read()",
        "state.py": "x = 0\ndef read(): return x * NUMBER",
    },
    "library inside": """
        import xml.sax.saxutils
        from scipy.stats import norm
        FROZEN = norm(0, 2)
        def f(x):
            import math
            one = norm.cdf(0) + FROZEN.cdf(0)
            return math.prod([x, NUMBER, one, len(xml.sax.saxutils.escape('a'))])
    """,
    "wraps": {
        "own.py": "from deco import scaled\n@scaled\ndef f(x): return x",
        "deco.py": "def scaled(f): return functools.wraps(f)(lambda x: f(x) * NUMBER)",
    },
    "library wrapper": """
        @contextlib.contextmanager
        def gain(): yield NUMBER
        @np.errstate(all='ignore')
        def f(x):
            with gain() as g: return x * g
    """,
    "lru_cache": "@functools.lru_cache\ndef f(x): return x and NUMBER + f(x - 1)",
    "singledispatch": """
        f = functools.singledispatch(lambda x: 0)
        f.register(int, lambda x: x * NUMBER + f(None))
    """,
    "numba": {
        "own.py": "import numba, fast\n@numba.njit\ndef f(x): return x * fast.gain()",
        "fast.py": "import numba\nG = NUMBER\n@numba.njit(cache=True)\ndef gain(): return G",
    },
    "numba types": """
        import numba
        cut = numba.njit('i8(i8)')(lambda x: x * NUMBER)
        fixed = numba.vectorize(['f8(f8)'])(lambda x: x + 0.5)
        free = numba.vectorize(lambda x: x)
        @numba.guvectorize(['f8[:], f8[:]'], '(n)->()')
        def first(row, out): out[0] = row[0]
        def f(x): return cut(free(fixed(first([x, 0.0]))))
    """,
    "class": """
        class Level(enum.Enum):
            HIGH = NUMBER
        @dataclasses.dataclass(frozen=True)
        class Base:
            extra: list = dataclasses.field(default_factory=list)
            @functools.cached_property
            def gain(self): return Level['HIGH'].value
        class Scale(Base):
            def __call__(self, x): return x * self.gain
        f = Scale()
    """,
    "slots": """
        @dataclasses.dataclass(slots=True)
        class Settings:
            gain: int = NUMBER
        def f(x): return x * Settings().gain
    """,
    "pydantic": """
        class Settings(sweep.Parameters):
            gain: int | None = NUMBER
        def f(x): return x * Settings().gain
    """,
}
if sys.version_info >= (3, 14):
    WAYS["lazy annotation"] = "def f(x: OnlyForTypeCheckers): return x * NUMBER"
PRELUDE = (
    "import contextlib, dataclasses, enum, functools, importlib.util, sys, sweep, numpy as np; "
    "from pathlib import Path\n"
)


def write(folder, way, number=3):
    files = way if isinstance(way, dict) else {"own.py": way}
    for name, text in {"helper.py": HELPER, "lib/deep.py": HELPER, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        prelude = PRELUDE if name in ("own.py", "deco.py") else ""
        (folder / name).write_text(prelude + dedent(text).replace("NUMBER", str(number)))
    return folder / "own.py"


def node_of(path):
    return sweep.stage()(load_module(path).f)(2)


def value(node):
    return node.stage.function(*node.args)


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_changes_the_key_and_reaches_a_worker_without_the_files(tmp_path, client, way):
    folder = tmp_path / "code"
    old, again, new = (node_of(write(folder, WAYS[way], number)) for number in (3, 3, 4))
    assert old.key == again.key != new.key
    sent = [shipping.dumps(node) for node in (old, new)]
    shutil.rmtree(folder)

    def on_worker():
        # The driver of a search makes keys from code that it was sent.
        nodes = [*map(pickle.loads, sent)]
        return [(node.stage(2).key, node.stage.function(2)) for node in nodes]

    assert client.submit(on_worker, pure=False).result() == [(old.key, 6), (new.key, 8)]
    if way != "numba":  # It would write its cache beside the files.
        assert [value(old), value(new)] == [6, 8]
    if way != "module state":  # Use changes no key, unless the function itself changes a global.
        check_unchanged([old, new])


def test_keys_are_the_same_in_another_process(tmp_path):
    ways = [*WAYS.values(), "S = {'a', 'b', 'c'}\ndef f(x): return x in S or x in {'d', 'e', 'f'}"]
    paths = [write(tmp_path / str(number), way) for number, way in enumerate(ways)]
    script = (
        "import sys, sweep, pathlib; from sweep.engine.spec.user_code import load_module\n"
        "for p in sys.argv[1:]: print(sweep.stage()(load_module(pathlib.Path(p)).f)(2).key)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    theirs = subprocess.check_output([sys.executable, "-c", script, *paths], env=environment)
    assert theirs.decode().split() == [node_of(path).key for path in paths]


def test_comments_layout_moves_and_unread_code_change_no_key(tmp_path):
    way = """
        import helper, logging
        log = logging.getLogger(__name__)
        @dataclasses.dataclass
        class A:
            size: int = 1
        g, h = lambda: 1, lambda: 2
        def f(x):
            try: return A, helper.gain(), log, h, x.mean
            except KeyError: pass
    """
    edited = """
        import helper, logging
        log, mean = logging.getLogger(__name__), iter([])
        # A comment
        @dataclasses.dataclass
        class A:
            size: int = (1)
        h = lambda: 2
        def f(x):
            "A docstring."
            try:
                return (A, helper.gain(),  # Another
                        log, h, x.mean)
            except KeyError:
                pass
    """
    edited = {"own.py": edited, "helper.py": f"\n{HELPER}OTHER = 1"}
    assert node_of(write(tmp_path / "a", way)).key == node_of(write(tmp_path / "b", edited)).key


def test_a_file_that_was_edited_after_it_was_read_does_not_lend_its_key(tmp_path):
    stale = load_module(write(tmp_path, WAYS["constant"], 71))
    fresh = node_of(write(tmp_path, WAYS["constant"], 72))
    assert sweep.stage()(stale.f)(2).key != fresh.key


def test_the_layout_of_a_notebooks_cell_changes_no_key():
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    script = (
        f"from {shell.__module__} import InteractiveShell; import sys; shell = InteractiveShell()\n"
        "for cell in sys.argv[1:]: shell.run_cell(cell).raise_error()"
    )
    cell = "import math, sweep\n@sweep.stage()\ndef f(x):\n try:{}\n finally: x\nprint(f(1).key)"
    bodies = " return math.sin(x)", " # Note\n  return math.sin(\nx)", " return math.cos(x)"
    keys = subprocess.check_output([sys.executable, "-c", script, *map(cell.format, bodies)])
    first, same, other = keys.split()
    assert first == same != other


def test_a_numba_functions_types_are_in_its_key(tmp_path):
    way = "import numba\nf = numba.njit(NUMBER)(lambda x: x)"
    types = "", "'i8(i8)'", "'f4(f4)'"
    assert len({node_of(write(tmp_path, way, each)).key for each in types}) == 3


def test_a_torch_tensor_counts_by_its_values(tmp_path):
    torch = pytest.importorskip("torch")
    way = """
        import torch
        torch.manual_seed(0)
        MEAN, DEVIATION = torch.tensor([[1.0, 2], [NUMBER, 4]])[:, :, None]
        NETWORK = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).eval()
        @torch.no_grad()
        def f(x): return NETWORK, MEAN, x * DEVIATION[0].item()
    """
    old, again, new = (node_of(write(tmp_path, way, number)) for number in (3, 3, 4))
    assert old.key == again.key != new.key
    arrived = pickle.loads(shipping.dumps(new))
    assert (arrived.stage(2).key, value(arrived)[-1]) == (new.key, 8)

    def tensors():
        eye = torch.eye(2)
        yield from (eye, eye.flatten(), eye.double(), eye.numpy(), torch.nn.Parameter(eye))
        for each in eye + 1, eye + 2:
            yield from (each.bfloat16(), each.to_sparse(), each.requires_grad_())

    kept, stage = [*tensors(), *tensors()], sweep.stage()(len)
    keys = [stage(tensor).key for tensor in kept]
    assert keys[:11] == keys[11:]
    assert len({*keys}) == 11


def test_an_installed_model_or_stage_counts_by_its_packages_code(tmp_path, monkeypatch):
    models = """
        import sweep
        from gainlab import gains
        def retina(image): return image[0] * gains.G
        @sweep.stage()
        def scaled(x): return x * gains.G
    """
    files = {
        "gainlab/__init__.py": "",
        "gainlab/models.py": models,
        "gainlab/gains.py": "G = NUMBER",
    }
    write(folder := tmp_path / "site-packages", files)
    monkeypatch.syspath_prepend(folder)
    installed = importlib.import_module("gainlab.models")
    params = {"features": installed.retina, "classes": 2, "width_px": 9}
    spec = {"sweeps": {"it": {"experiment": "categorization", "images": "demo", "params": params}}}
    models, stages = [], []
    for number in 3, 3, 4:
        write(folder, files, number)
        models += sweep.plan(spec, tmp_path / "s.zarr").sweeps[0].point_keys
        stages.append(installed.scaled(2).key)
    assert models[0] == models[1] != models[2]
    assert stages[0] == stages[1] != stages[2]
    assert value(pickle.loads(shipping.dumps(installed.scaled(2)))) == 6


def test_two_folders_keep_their_own_helpers_and_leave_the_process_as_it_was(tmp_path):
    path = sys.path[:]
    modules = [load_module(write(tmp_path / str(n), WAYS["import inside"], n)) for n in (3, 4)]
    assert [module.f(1) for module in modules] == [3, 4]
    assert sys.path == path
    assert "deep" not in sys.modules


def test_an_imported_module_is_keyed_and_shipped_too(tmp_path, monkeypatch, client):
    source = """
        import functools
        G = 3
        class Box:
            @functools.cache
            def get(self): return G
        def f(x):
            from imported_twin import ONE
            return x * Box().get() * ONE
    """
    write(tmp_path, {"imported_here.py": source, "imported_twin.py": "ONE = 1"})
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("imported_here")
    staged = sweep.stage()(module.f)
    old = staged(2)
    module.G = 4
    assert staged(2).key != old.key
    sent = shipping.dumps(staged)
    assert client.submit(lambda: pickle.loads(sent).function(2)).result() == 8


def test_a_notebooks_stage_follows_the_cells_that_run_after_it():
    cells = {"__name__": "__main__", "sweep": sweep}
    exec("@sweep.stage()\ndef f(x):\n    return helper(x)", cells)
    nodes = []
    for cell in ("G = [1]\ndef helper(x): return x / G[0]", "G[0] = 0", "unread = 1"):
        exec(cell, cells)
        nodes.append(cells["f"](1))
    assert nodes[0].key != nodes[1].key == nodes[2].key
    with pytest.raises(SpecError, match=r"\(f\), or a global .* plan again"):
        check_unchanged(nodes[:1])
    with pytest.raises(ZeroDivisionError) as caught:
        value(pickle.loads(shipping.dumps(nodes[1])))
    assert describe(caught.value).endswith("(in helper, line 2)")


def test_an_error_in_a_shipped_helper_names_its_file_and_line(tmp_path):
    node = node_of(write(tmp_path, WAYS["import inside"], "1 / 0"))
    with pytest.raises(ZeroDivisionError) as caught:
        value(pickle.loads(shipping.dumps(node)))
    assert describe(caught.value).endswith("(deep.py, line 4)")


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("import helper\ndef f(x): return helper.LOCK", "stage f, LOCK holds a lock.*inside"),
        ("R = np.random.default_rng(0)\ng = lambda: R\ndef f(x): g()", "g > R is a random.*rng"),
        ("def f(x): importlib.import_module('helper')", "`import_module`.*top of the file"),
        (f"def f(x):\n    {ON_PATH}    import deep", "`sys.path`.*top of the file"),
        ("exec('def f(x): from lib.deep import gain')", "your module `lib.deep`"),
        ("G = 1\ndef f(x): return globals()['G']", "calls `globals`"),
        ("sys.exit(0)", r"\(own.py, line 2\). Remove the call of `sys.exit`"),
        ("@sweep.stage\ndef f(x): pass", r"@sweep.stage\(\) \(own.py, line 2\)"),
    ],
)
def test_code_that_cannot_be_keyed_is_refused(tmp_path, way, message):
    with pytest.raises(SpecError, match=message):
        node_of(write(tmp_path, way))


def test_a_run_refuses_an_argument_that_changed_after_its_call(tmp_path, client):
    source = """
        OPTIONS = {}
        read = sweep.stage()(lambda options: {"y": options["seed"]})
        @sweep.experiment(sweep.Parameters)
        def own(p, context):
            OPTIONS["seed"] = p.seed
            return read(OPTIONS)
    """
    spec = {"sweeps": {"own": {"experiment": write(tmp_path, source), "grid": {"seed": [1, 2]}}}}
    with pytest.raises(SpecError, match="changed after the stage was called"):
        sweep.run(spec, tmp_path / "s.zarr", client=client, progress=False)


def test_an_experiment_may_choose_its_helper_by_name(tmp_path):
    source = """
        @sweep.experiment(sweep.Parameters)
        def own(p, context):
            return sweep.stage()(importlib.import_module("deep").gain)()
    """

    def gain(number):
        spec = {"experiment": write(tmp_path, ON_PATH + dedent(source), number)}
        (planned,) = sweep.plan({"sweeps": {"own": spec}}, tmp_path / "s.zarr").sweeps
        return value(planned.points[0][0])

    assert [gain(3), gain(4)] == [3, 4]


def test_a_model_that_exits_is_an_error(tmp_path):
    path = write(tmp_path, "@sweep.model\ndef f(image): sys.exit(0)")
    with pytest.raises(SpecError, match=r"\(own.py, line 3\). Remove the call of `sys.exit`"):
        sweep.features([[[0, 1], [2, 3]]], features=path)


@pytest.mark.timeout(60)
def test_a_pool_of_processes_in_a_model_is_given_a_remedy_and_does_not_hang(tmp_path):
    source = """
        import multiprocessing
        def brightest(row): return max(row)
        @sweep.model
        def f(image):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(brightest, image)
    """
    with pytest.raises(SpecError, match=r"own.py, line 8.*Use a plain loop"):
        sweep.features([[[0, 1], [2, 3]]], features=write(tmp_path, source))


def test_a_pool_of_processes_in_a_stage_is_given_a_remedy(tmp_path, client):
    source = """
        import multiprocessing
        @sweep.stage()
        def total():
            with multiprocessing.Pool(1) as pool:
                return {"y": sum(pool.map(abs, [1, -1]))}
        own = sweep.experiment(sweep.Parameters)(lambda p, context: total())
    """
    spec = {"sweeps": {"own": {"experiment": write(tmp_path, source)}}}
    with pytest.raises(sweep.SweepError, match=r"own.py, line 6.*Use a plain loop"):
        sweep.run(spec, tmp_path / "s.zarr", client=client, progress=False)


def test_a_new_store_gets_none_of_the_values_that_workers_hold(tmp_path, run_here):
    number, store = tmp_path / "number.txt", tmp_path / "s.zarr"
    block = sweep.stage()(lambda: int(number.read_text()))
    loaded = sweep.stage(kind="prepared")(lambda: int(number.read_text()))
    both = sweep.stage()(lambda block, loaded: {"block": block, "loaded": loaded})
    own = sweep.experiment(sweep.Parameters)(lambda p, context: both(block(), loaded()))
    for expected in 3, 4:
        number.write_text(str(expected))
        result = run_here({"sweeps": {"own": {"experiment": own}}}, store)["own"]
        assert (result.block.item(), result.loaded.item()) == (expected, expected)
        shutil.rmtree(store)


def test_a_script_may_use_its_model_on_the_second_line_of_a_statement(tmp_path):
    source = """
        @sweep.model
        def rows(image): return image.mean(axis=1)
        found = max(0,
            sweep.evaluate("categorization", images="demo", classes=2, features=rows).accuracy)
    """
    assert runpy.run_path(str(write(tmp_path, source)), run_name="__main__")["found"] > 0.5
