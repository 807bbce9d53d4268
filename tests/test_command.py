"""The command as a process."""

import subprocess
import sys

import pytest

from sweep import bundled


def sweep(folder, *arguments):
    command = [sys.executable, "-m", "sweep", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_first_sweep_from_init_to_a_second_run(tmp_path):
    assert sweep(tmp_path, "init").returncode == 0
    assert "To compute: 106 blocks and points" in sweep(tmp_path, "plan", "starter.yaml").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["starter.yaml"]

    first = sweep(tmp_path, "run", "starter.yaml")
    assert "Dashboard: http://127.0.0.1:" in first.stderr
    assert "recognise: 80/80" in first.stderr
    assert "accuracy ± s.e." in first.stdout
    assert first.stdout.strip().endswith(f"Store: {tmp_path / 'starter.zarr'}")

    second = sweep(tmp_path, "run", "starter.yaml")
    assert "Computed nothing" in second.stdout
    assert not second.stderr
    assert second.stdout.splitlines()[:-1] == first.stdout.splitlines()[:-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo"], "Did you mean 'demo'"),
        (["run", "starter", "--set", "banks.grid.sigam=[2]"], "Did you mean 'sigma'"),
        (["run", "starter", "--set", "banks.images=absent"], "absent does not exist"),
        (["run", "starter", "--data", "demo"], "write NAME=PATH"),
        (["run", "starter", "--store", "."], "holds other files"),
        (["show", "absent.zarr"], "no store is there"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tmp_path, arguments, message):
    (tmp_path / "mine.txt").touch()
    done = sweep(tmp_path, *arguments)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_help_imports_no_science():
    script = "import sys, sweep.cli; print(*{'numpy', 'dask', 'pydantic'} & {*sys.modules})"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


def test_list_names_all_that_is_bundled(command):
    output, _ = command("list")
    assert all(name in output for name in (*bundled.pipelines(), *bundled.cluster_files()))
    assert "Distance between the lobes" in command("list", "filter_banks")[0]
