"""The worked examples run as the manual says."""

import shutil
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import sweep

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_notebook_runs_from_submitting_to_plotting(tmp_path):
    notebook = nbformat.read(EXAMPLES / "first_sweep.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert sum("image/svg+xml" in data for data in shown) == 2
    assert "46 blocks and points to compute" in shown[-1]["text/plain"]


def test_an_experiment_of_ones_own_is_shared_reported_and_never_stale(client, tmp_path):
    folder = Path(shutil.copytree(EXAMPLES, tmp_path / "examples"))
    arguments = folder / "contrast_energy.yaml", tmp_path / "out.zarr"
    stages = {stage.name: stage.total for stage in sweep.plan(*arguments).stages}
    assert stages == {"image_files": 6, "images": 6, "edges": 3 * 6, "recognise": 3 * 5}
    before = sweep.run(*arguments, client=client, progress=False)["energy"].accuracy.load()
    assert (before > 0.5).any()
    sweep.write_report(arguments[1], tmp_path / "report")
    assert (tmp_path / "report/energy-accuracy.png").exists()

    source = folder / "contrast_energy.py"
    source.write_text(source.read_text().replace("== labels", "!= labels"))
    after = sweep.run(*arguments, client=client, replace=True, progress=False)["energy"].accuracy
    assert abs(before + after - 1).max() < 1e-12
