"""PBS and Kubernetes cannot run here. Scripts that follow their manuals stand in for them."""

import importlib.util
import sys
from pathlib import Path

import pytest
import requests

import sweep
from sweep.clusters import batch, kubernetes, profiles
from sweep.clusters.daemon.state import ClusterDir

QSUB = """#!/bin/bash
cp "$1" job.sh
setsid bash -c 'PBS_JOBID=$$.server exec bash job.sh' </dev/null >/dev/null 2>&1 &
echo $!.server | tee -a jobs
"""
QSELECT = """#!/bin/bash
for job in $(cat jobs 2>/dev/null); do grep -qs job.sh /proc/${job%.*}/cmdline && echo $job; done
exit 0
"""
QDEL = """#!/bin/bash
for job; do kill -- -$job; done
"""

# It runs each pod's command here, on loopback, so ports need no forwarding.
KUBECTL = f"""#!{sys.executable}
import json, os, re, signal, subprocess, sys, time
from pathlib import Path

def start(pod, address=""):
    line = " ".join(pod["spec"]["containers"][0]["command"]).replace("/tls/", "")
    line = re.sub(r"tls://\\S+", address, line.replace("0.0.0.0", "127.0.0.1"))
    with open("pods.log", "a") as log, open("pods", "a") as pods:
        command = [sys.executable, "-m", *re.sub("878[67]", "0", line).split()]
        pod = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        print(pod.pid, file=pods)

def ports():
    while not (found := re.search(r"Scheduler at: .*:(\\d+)\\n.*dashboard at: .*:(\\d+)",
                                  Path("pods.log").read_text())):
        time.sleep(0.1)
    return found.groups()

match sys.argv[2]:
    case "create":
        secret, cluster = json.load(sys.stdin)["items"]
        Path("cluster.pem").write_text(secret["stringData"]["cluster.pem"])
        start(cluster["spec"]["scheduler"])
        start(cluster["spec"]["worker"], f"tls://127.0.0.1:{{ports()[0]}}")
    case "get":
        print(1)
    case "port-forward":
        for near, far in zip(ports(), sys.argv[-2:]):
            print(f"Forwarding from 127.0.0.1:{{near}} -> {{far[1:]}}", flush=True)
        signal.pause()
    case "delete":
        for pod in Path("pods").read_text().split():
            os.killpg(int(pod), signal.SIGKILL)
"""

PBS = {"kind": "pbs", "workers": 1, "memory": "2GB", "max_jobs": 1, "walltime": "01:00:00"}
PODS = {"kind": "kubernetes", "image": "rfsweep", "workers": 1, "memory": "2GB"}


def test_a_sweep_through_pbs(user, assert_as_local):
    for name, script in {"qsub": QSUB, "qselect": QSELECT, "qdel": QDEL}.items():
        user.program(name, script)
    profile = user.write("pbs.yaml", **PBS, interface="lo", queue="workq", account=1234)
    user.sweep("run", user.toy(), "--cluster", profile)
    assert_as_local(sweep.open(user.folder / "toy.zarr"), user.folder / "toy.yaml")
    user.wait_until_all_is_gone()
    header = [line for line in (user.folder / "job.sh").read_text().splitlines() if "#PBS" in line]
    assert header[1:5] == [
        "#PBS -q workq",
        "#PBS -A 1234",
        "#PBS -l select=1:ncpus=1:mem=1908MB",
        "#PBS -l walltime=01:00:00",
    ]


@pytest.mark.parametrize("directive", ["--clusters=2nd", "--clusters 2nd", "-M2nd", "-N 1 -M 2nd"])
def test_jobs_sent_to_another_slurm_cluster_are_found_and_cancelled_there(
    user, monkeypatch, directive
):
    """Several clusters need SLURM's database, so this follows the manuals of its commands."""
    listing = r'case "$*" in *--clusters=2nd*) printf "CLUSTER: 2nd\n7\n8\n";; esac'
    user.program("squeue", f"#!/bin/sh\n{listing}\n")
    user.program("scancel", f'#!/bin/sh\necho "$@" > {user.folder}/log\n')
    monkeypatch.setenv("PATH", user.env["PATH"])
    profile = profiles.parse(PBS | {"kind": "slurm", "directives": [directive]}, "slurm.yaml")
    batch.Batch(profile, ClusterDir(user.folder)).release()
    assert user.log() == "--clusters=2nd 7 8\n"


def test_a_detached_sweep_through_kubectl(user, assert_as_local):
    user.program("kubectl", KUBECTL)
    profile = user.write("pods.yaml", **PODS)
    site = user.site(user.sweep("run", user.gated_toy(), "--cluster", profile, "--detach"))
    assert "toy.zarr" in requests.get(f"{site}/sweeps").text
    (user.folder / "gate").unlink()
    user.wait_until_all_is_gone()
    assert_as_local(sweep.open(user.folder / "toy.zarr"), user.folder / "toy.yaml")


def test_the_resource_fits_the_operators_schema():
    if not (package := importlib.util.find_spec("dask_kubernetes")):
        pytest.skip("needs the schema: pip install --no-deps dask-kubernetes")
    import jsonschema
    import yaml

    def closed(schema):
        """Kubernetes drops unknown fields; here they are errors."""
        if not isinstance(schema, dict):
            return schema
        strict = {"additionalProperties": False} if "properties" in schema else {}
        return strict | {key: closed(value) for key, value in schema.items()}

    file = next(Path(package.origin).parent.glob("**/crds/daskcluster.yaml"))
    version = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]["versions"][0]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    profile = profiles.parse(PODS | {"secret": "s3", "service_account": "lab"}, "pods.yaml")
    _, cluster = kubernetes.resources(profile, "sweep-1", "KEY")
    assert cluster["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.validate(cluster["spec"], schema)
    assert "KEY" not in str(cluster)
