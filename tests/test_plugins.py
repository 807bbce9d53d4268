"""Models and experiments from other packages."""

import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import sweep
from sweep.engine.runtime.job import Job, JobRef
from sweep.errors import ClusterError, SpecError

EXAMPLE = Path(__file__).parents[1] / "examples/plugin"
PROJECT = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
FEW = {"images": "demo", "classes": 3, "height_px": 32}
CAPTION = "How many errors each point made."


def install(site, name, entry_points, **modules):
    """Write what an installer writes: the package's metadata, and its modules."""
    (metadata := site / f"{name}-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = []
    for group, entries in entry_points.items():
        lines += [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    for module, source in modules.items():
        (site / f"{module}.py").write_text(source)


def forget(site):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(site)):
            del sys.modules[name]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, with the example package in it."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLE / "ourlab", (site := tmp_path / "site-packages") / "ourlab")
    install(site, PROJECT["name"], PROJECT["entry-points"])
    monkeypatch.syspath_prepend(site)
    yield site
    forget(site)


def pipeline(experiment, features, **sections):
    params = {"features": features, "classes": 3, "height_px": 32}
    body = {"experiment": experiment, "images": "demo", "params": params}
    return {"sweeps": {"it": body | sections}}


def test_an_outside_package_runs_on_a_cluster_with_select_compare_and_a_report(
    site, client, command
):
    grid = {"layer": "all", "alpha": [0.01, 100], "split": [0, 1, 2]}
    spec = pipeline("naming", "retina", grid=grid, select={"over": ["alpha"], "folds": 2})
    client.run(lambda folder: __import__("site").addsitedir(folder), str(site))
    try:
        result = sweep.run(spec, "out.zarr", client=client, progress=False)["it"]
        imported = client.run(lambda: "ourlab.models" in __import__("sys").modules)
    finally:
        client.run(lambda folder: __import__("sys").path.remove(folder), str(site))
    assert any(imported.values())
    assert result.layer.values.tolist() == ["cones", "ganglion"]
    point = result.sel(layer="ganglion", split=1)
    given = {"features": "ourlab.models:retina", "split": 1, "alpha": point.selected_alpha.item()}
    alone = sweep.evaluate("ourlab.experiments:naming", **FEW, **given)
    assert point.accuracy.item() == alone.accuracy.item() > 1 / 3

    output, error = command("compare", "out.zarr", "it", "--between", "layer")
    assert error is None
    assert "ganglion" in output
    forget(site)
    assert command("report", "out.zarr")[1] is None
    assert CAPTION in Path("out-report/index.html").read_text(encoding="utf-8")
    assert Path("out-report/it_errors.png").exists()
    assert sweep.plan(spec, "out.zarr").pending == 0


def test_a_worker_with_another_release_of_a_plug_in_is_refused(site):
    plan = sweep.plan(pipeline("naming", "grey"), "out.zarr")
    plan.store.create()
    job_ref = JobRef.save(plan.store, "run", Job(plan.sweeps))
    assert job_ref.load("a worker").sweeps[0].name == "it"
    forget(site)
    (site / "ourlab/__init__.py").write_text("RELEASE = 2")
    with pytest.raises(ClusterError, match="a worker has another release of the package ourlab"):
        job_ref.load("a worker")


def test_a_plug_in_is_listed_without_importing_it(site, command):
    assert "ourlab.models:retina" in command("list")[0]
    assert "ourlab" not in sys.modules
    for name in "retina", "ourlab.models:retina":
        assert "centre_px" in command("list", name)[0]
    for name in "naming", "ourlab.experiments:naming":
        assert "error_count" in command("list", name)[0]


@pytest.mark.parametrize("name", ["retina", "ourlab.models:retina"])
def test_a_saved_plug_in_predicts_without_trust(site, name):
    sweep.fit(**FEW, features=name, layer="cones", classifier="ridge").save("it.model")
    found = sweep.predict("it.model", "demo")
    np.testing.assert_array_equal(found.predicted[:10], found.label[:10])


def test_a_store_or_a_saved_model_imports_only_entry_points(site, run_here, command):
    spec = pipeline("ourlab.experiments:naming", "grey")
    spec["sweeps"]["model"] = pipeline("categorization", "ourlab.models:retina")["sweeps"]["it"]
    run_here(spec, "out.zarr")
    source = {"images": "demo", "source": ("out.zarr", "model")}
    sweep.fit(**source).save("it.model")
    # The package can still be imported, but no longer has entry points.
    shutil.rmtree(site / "ourlab-1.0.dist-info")
    forget(site)
    for arguments in ("show", "out.zarr"), ("status", "out.zarr"), ("report", "out.zarr"):
        assert command(*arguments)[1] is None
    assert "has figures of its own" in Path("out-report/index.html").read_text(encoding="utf-8")
    with pytest.raises(SpecError, match=r"would run ourlab\.models:retina.*--trust"):
        sweep.fit(**source)
    with pytest.raises(SpecError, match=r"would run ourlab\.models:retina.*--trust"):
        sweep.predict("it.model", "demo")
    assert "ourlab" not in sys.modules

    assert len(sweep.fit(**source, trust=True).classes) == 3
    command("report", "out.zarr", "--experiment", "ourlab.experiments:naming")
    assert CAPTION in Path("out-report/index.html").read_text(encoding="utf-8")


def test_a_broken_or_clashing_plug_in_fails_only_where_it_is_used(site, command):
    models = {"retina": "rival:flat", "grey": "rival:flat", "broken": "faulty:x", "odd": "rival:x"}
    entries = {"rfsweep.models": models, "rfsweep.experiments": {"odd": "rival:flat"}}
    rival = "x = 1\ndef flat(image): return image[0, :2]"
    install(site, "rival", entries, rival=rival, faulty="import absent")
    install(site, "damaged", {})
    (site / "damaged-1.0.dist-info/entry_points.txt").write_text("[rfsweep.models]\nnonsense")
    problems = {
        "retina": "ourlab and rival each offer 'retina'.*ourlab.models:retina or rival:flat",
        "broken": "could not be loaded.*No module named 'absent'.*reinstall rival",
        "odd": "odd is not a model",
        "ourlab.models:retna": "could not be loaded.*Check the spelling",
        "brokn": "Did you mean 'broken'",
    }
    for name, message in problems.items():
        with pytest.raises(SpecError, match=message):
            sweep.features(**FEW, features=name)
    with pytest.raises(SpecError, match="odd is not an experiment"):
        sweep.evaluate("odd")
    assert sweep.features(**FEW, features="grey").sizes["feature"] == 32 * 32
    assert sweep.features(**FEW, features="rival:flat").sizes["feature"] == 2
    assert command("list")[0].count("taken") == 3


@pytest.mark.parametrize(
    ("figures", "note"),
    [
        (lambda name, result: [1 / 0], "ZeroDivisionError"),
        (lambda name, result: [3], "yield sweep"),
    ],
)
def test_a_faulty_figure_leaves_the_rest_of_the_report(tmp_path, run_here, figures, note):
    @sweep.experiment(sweep.Parameters, figures=figures)
    def constant(p, context):
        return sweep.stage()(lambda: {"answer": 4242})()

    run_here({"sweeps": {"it": {"experiment": constant}}}, tmp_path / "out.zarr")
    page = sweep.write_report(tmp_path / "out.zarr", tmp_path / "report", experiments=[constant])
    assert note in page.read_text(encoding="utf-8")
    assert "answer" in page.read_text(encoding="utf-8")
