"""A real SLURM of one node, on a test host."""

import os
import re
import sys
from contextlib import suppress

import pytest

import sweep

pytestmark = pytest.mark.system

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node CPUs=4 RealMemory=16000
PartitionName=main Nodes=node Default=YES State=UP
"""

PROFILE = {"kind": "slurm", "workers": 2, "memory": "2GB", "max_jobs": 1, "walltime": "00:10:00"}


@pytest.fixture
def node(lab):
    (node,) = lab("node", needs=["munged", "slurmctld", "slurmd", "sbatch"])
    (node.folder / "slurm.conf").write_text(CONFIGURATION.format(folder=node.folder))
    node.env["SLURM_CONF"] = str(node.folder / "slurm.conf")
    (node.folder / "key").write_bytes(os.urandom(64))
    files = "--socket=/run/munge.socket", "--pid-file=/run/munge.pid", "--seed-file=/run/munge.seed"
    node.run(
        "munged", "--force", f"--key-file={node.folder}/key", "--log-file=/run/munge.log", *files
    )
    node.start("slurmctld", "-D", log="slurm.log")
    node.start("slurmd", "-D", log="slurm.log")
    node.wait_for(lambda: len(node.listening()) >= 2)
    return node


def submitted(node):
    """The name of every job so far."""
    return node.run("squeue", "--noheader", "--states=all", "--format=%j").split()


def wait_for_empty_queue(node):
    node.wait_for(lambda: not node.run("squeue", "--noheader"))
    node.wait_until_all_is_gone()


def test_workers_retire_and_are_replaced(node, assert_as_local):
    # A job works for 4 s, which is too short for all 12 blocks.
    keys = {"walltime": "00:00:05", "directives": ["--mem-per-cpu=2G"]}
    profile = node.write("slurm.yaml", **PROFILE | keys)
    node.sweep("run", node.toy([1], parts=12, pause=0.7), "--cluster", profile)
    assert len(submitted(node)) > 1
    wait_for_empty_queue(node)
    assert_as_local(sweep.open(node.folder / "toy.zarr"), node.folder / "toy.yaml")


def test_bad_jobs_are_explained_and_a_killed_submitter_leaves_none(node):
    command = "run", node.toy(), "--cluster", "slurm.yaml"
    node.write("slurm.yaml", **PROFILE, queue="absent")
    assert re.search("a job was refused: .*invalid partition", node.refusal(*command))
    node.write("slurm.yaml", **PROFILE, python="/absent/python")
    assert re.search("ended before its workers joined: .*No such file", node.refusal(*command))

    node.write("slurm.yaml", **PROFILE, directives=["--hold"])
    submitter = node.start_sweep(*command)
    node.wait_for(lambda: node.run("squeue", "--noheader", "--states=pending"))
    node.kill(submitter)
    wait_for_empty_queue(node)


def test_a_sweep_outlasts_its_schedulers_job(node, assert_as_local):
    command = "run", node.toy([1], parts=12, pause=0.7), "--cluster", "slurm.yaml"
    node.write("slurm.yaml", **PROFILE | {"workers": 1}, scheduler_walltime="00:00:10")
    assert "-J node node" in node.sweep(*command, "--detach")
    node.wait_for(lambda: sum(name.endswith("-scheduler") for name in submitted(node)) > 1)
    # On a busy machine, ten seconds are over before any worker starts. Give later jobs longer.
    for file in node.folder.glob(".local/**/profile.json"):
        with suppress(FileNotFoundError):  # The sweep has ended already.
            (longer := file.with_name("longer")).write_text(
                file.read_text().replace("00:00:10", "00:10:00")
            )
            longer.replace(file)
    node.sweep("status", "toy.zarr", "--watch")
    wait_for_empty_queue(node)
    assert_as_local(sweep.open(node.folder / "toy.zarr"), node.folder / "toy.yaml")


#: The `sweep` command, but its driver starts only after the scheduler's job has begun to hand over.
LATE = """
import pathlib, time
from sweep.engine.runtime import driver

def late(*arguments, hand_over=driver.hand_over):
    (endpoint,) = pathlib.Path.home().glob(".local/**/endpoint.json")
    while endpoint.read_text() != "null":
        time.sleep(0.1)
    time.sleep(1)  # Long enough for a job that did not wait to have gone.
    hand_over(*arguments)

driver.hand_over = late
import sweep.__main__
"""


def test_a_run_that_arrives_during_a_handover_is_passed_on(node):
    profile = node.write("slurm.yaml", **PROFILE, scheduler_walltime="00:00:04")
    node.run(sys.executable, "-c", LATE, "run", node.gated_toy(), "--cluster", profile, "--detach")
    node.wait_for(lambda: sum(name.endswith("-scheduler") for name in submitted(node)) > 1)
    assert re.match("Run: (queued|starting|running)", node.sweep("status", "toy.zarr"))
