"""Other people's machines. What differs on Windows is injected."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sweep import bundled
from sweep.clusters import profiles
from sweep.clusters.daemon import client
from sweep.clusters.daemon.state import ClusterDir

ROOT = Path(__file__).parents[2]

WITHOUT_SIGNAL_HANDLERS = """
import asyncio
del asyncio.SelectorEventLoop.add_signal_handler
from sweep.cli import main
main()
"""


def test_output_to_a_cp1252_pipe_is_utf8(tmp_path):
    (folder := tmp_path / "σ′").mkdir()
    done = subprocess.run(
        [sys.executable, "-m", "sweep", "cluster", "certificate", folder / "cluster.pem"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert "σ′" in done.stdout.decode(), done.stderr


def test_a_scheduler_runs_and_stops_on_a_loop_without_signal_handlers(user, command):
    command("cluster", "certificate", user.folder / "cluster.pem")
    options = "--certificate=cluster.pem", "--host=127.0.0.1", "--port=0", "--dashboard=127.0.0.1:0"
    scheduler = user.start(
        sys.executable, "-c", WITHOUT_SIGNAL_HANDLERS, "cluster", "scheduler", *options
    )
    user.wait_for(lambda: "dashboard at" in user.log() or scheduler.poll())
    scheduler.send_signal(signal.SIGTERM)
    assert scheduler.wait() == 0, user.log()


AS_ON_MACOS = """
import multiprocessing, sys
from unittest.mock import patch
from sweep.clusters import processes

with patch.object(sys, "platform", "darwin"):
    processes.prepare_workers()
print(multiprocessing.get_start_method())
"""


def test_on_macos_workers_are_not_forked(user):
    assert user.run(sys.executable, "-c", AS_ON_MACOS) == "spawn\n"


def test_on_windows_the_daemon_has_its_own_console_and_is_stopped_by_a_file(tmp_path, monkeypatch):
    def refuse(*_, **options):
        raise RuntimeError(options)

    directory = ClusterDir(tmp_path / "cluster")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
        patch.setattr(subprocess, "CREATE_NO_WINDOW", 0x8000000, raising=False)
        patch.setattr(subprocess, "Popen", refuse)
        patch.setattr(psutil.Process, "terminate", refuse)
        with (
            pytest.raises(RuntimeError) as caught,
            client.start(profiles.Local(), directory, "run"),
        ):
            pass
        assert not directory.is_stop_requested()
        directory.request_stop(psutil.Process())
    assert caught.value.args[0]["creationflags"] == 0x8000200
    assert directory.is_stop_requested()


def test_the_image_needs_no_account_or_home_folder():
    """Docker is not run. This holds the Dockerfile to what its processes need under any uid."""
    text = bundled.cluster_files()["Dockerfile"].read_text()
    env = dict(re.findall(r"(\w+)=(\S+)", " ".join(re.findall(r"^ENV .*", text, re.MULTILINE))))
    assert env["USER"]  # Or `getpass.getuser` raises.
    for folder in (env["HOME"], env["NUMBA_CACHE_DIR"], re.findall(r"WORKDIR (\S+)", text)[-1]):
        assert Path(folder).is_relative_to("/tmp")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ('-c) exec {python} -c "import sys; sys.version_info = 3, 9, 6; $2";;', "is Python 3.9"),
        (
            "-m) mkdir -p .venv/bin; touch .venv/bin/python; echo no ensurepip; exit 1;;",
            "ensurepip",
        ),
    ],
    ids=["too old", "no venv"],
)
def test_make_names_an_unfit_python_and_keeps_no_venv(user, fault, message):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, user.folder)
    script = f'#!/bin/sh\ncase $1 in {fault} esac\nexec {{python}} "$@"\n'
    user.program("python3", script.format(python=sys.executable))
    assert message in user.run("make", "install", fails=True)
    assert not (user.folder / ".venv").exists()
