"""Separate test hosts: TLS and S3 with no shared disk, a real sshd, and a real browser."""

import json
import re
import sys

import numpy as np
import pytest
from small_sets import write_table

import sweep
from sweep.engine.spec.documents import read_yaml

pytestmark = pytest.mark.system

SECRET = "dummy-secret-3f9c1e"

DUMP_TASKS = """
import distributed, pickle, sys
from sweep.clusters import tls

def record(dask_scheduler):
    class Recorder(distributed.SchedulerPlugin):
        def transition(self, key, start, finish, **_):
            task = dask_scheduler.tasks.get(key)
            if finish == "processing":
                span = dask_scheduler.extensions["spans"].spans[task.group.span_id].name
                with open("tasks", "ab") as tasks, open("names", "a") as names:
                    pickle.dump(task.run_spec, tasks)
                    print(task.prefix.name, *span, file=names)
    dask_scheduler.add_plugin(Recorder())

client = distributed.Client(sys.argv[1], security=tls.security("cluster.pem"))
client.run_on_scheduler(record)
client.wait_for_workers(2)
"""

KNOCK = """
import asyncio, sys
from distributed.comm import connect
from sweep.clusters import tls

async def knock(address, security):
    arguments = security.get_connection_args("client") if security else {}
    try:
        await (await connect(address, timeout=3 if "tls" in address else 0.5, **arguments)).close()
    except OSError:
        return "out"
    return "in"

async def main():
    ways = [
        ("tls", tls.security("cluster.pem")),
        ("tls", tls.security("other.pem", authority="public.pem")),
        ("tcp", None),
    ]
    knocks = [knock(f"{way}://{port}", security) for port in sys.argv[1:] for way, security in ways]
    print(*await asyncio.gather(*knocks))

asyncio.run(main())
"""

S3 = """
import s3fs, sys
s3 = s3fs.S3FileSystem()
s3.mkdirs("bucket", exist_ok=True)
open("bucket", "wb").write(b"".join(map(s3.cat_file, s3.find("bucket"))))
"""

BROWSE = """
import json, shutil, sys
from playwright.sync_api import sync_playwright

NAMES = "[...Bokeh.documents[0].all_models].flatMap(model => [...model.data?.name ?? []])"
site, report = sys.argv[1:]
with sync_playwright() as driver:
    page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(f"{site}/status")
    page.wait_for_selector("canvas")
    page.wait_for_function(f"{NAMES}.includes('measure')")
    tasks = page.evaluate(NAMES)
    page.click("text=Sweeps")
    page.wait_for_selector(".failures")
    sweeps = page.inner_text("body")
    page.goto(report)
    page.wait_for_selector("text=Dask Performance Report")
print(json.dumps([sweeps, tasks]))
"""


def test_tls_and_s3_with_no_shared_disk(lab, assert_as_local):
    desk, head, *workers = hosts = lab("desk", "head", "one", "two", needs=["socat"])
    for host in hosts:
        host.env |= {
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
    desk.start(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", 9000, log="s3")
    # Each of the other hosts reaches it at its own loopback, through a relay.
    desk.start("socat", "UNIX-LISTEN:../s3.socket,fork", "TCP:127.0.0.1:9000")
    desk.sweep("cluster", "certificate", "cluster.pem")
    key = (desk.folder / "cluster.pem").read_text()
    for host in (head, *workers):
        (host.folder / "cluster.pem").write_text(key)
        host.hide(desk.folder)
        host.start("socat", "TCP-LISTEN:9000,bind=127.0.0.1,fork", "UNIX-CONNECT:../s3.socket")
        host.run("mkdir", desk.folder / "trace")
    address, secure = f"tls://{head.address}:8786", "--certificate=cluster.pem"
    head.start_sweep("cluster", "scheduler", secure, f"--host={head.address}")
    for host in workers:
        host.start_sweep("cluster", "worker", address, secure, "--nthreads=1")

    pixels = np.random.default_rng(0).integers(0, 256, (12, 40, 40))
    images = write_table(desk.folder / "images", [(p, str(i % 3)) for i, p in enumerate(pixels)])
    sweeps = read_yaml(desk.folder / desk.toy(mosaic=True))["sweeps"]
    sweeps["banks"] = {"experiment": "filter_banks", "images": images, "grid": {"bank": [0, 1]}}
    sweeps["banks"]["params"] = {"sigma": 1, "separation": 3, "bank_size": 5}
    profile = desk.write("lab.yaml", kind="existing", address=address, certificate="cluster.pem")
    command = "run", desk.write("both.yaml", sweeps=sweeps), "--cluster", profile
    desk.run(sys.executable, "-c", DUMP_TASKS, address)
    desk.wait_for(lambda: "127.0.0.1:9000" in desk.listening())
    desk.run(sys.executable, "-c", S3)

    refusal = desk.refusal(*command, "--store", "unshared.zarr")
    assert re.search(r"worker tls://10.99.0.[34]:\d+ does not see what was written", refusal)
    assert not (head.folder / "tasks").exists()

    submitted = desk.sweep(*command, "--store", "s3://bucket/out.zarr", "--detach")
    assert "ssh -N -L 8787:127.0.0.1:8787 head" in submitted
    secret = desk.site(submitted).rpartition("/")[2]
    desk.sweep("status", "s3://bucket/out.zarr", "--watch")
    assert_as_local(desk.fetch("s3://bucket/out.zarr"), desk.folder / "both.yaml")

    names = {tuple(line.split()) for line in (head.folder / "names").read_text().splitlines()}
    assert names >= {("ramp", "ramp"), ("measure", "measure"), ("assemble", "assemble")}
    desk.run(sys.executable, "-c", S3)
    logs = [path for host in hosts for path in host.folder.glob("*log")]
    for path in (desk.folder / "bucket", head.folder / "tasks", *logs):
        assert SECRET.encode() not in path.read_bytes()
        assert path.parent == desk.folder or secret.encode() not in path.read_bytes()
        assert key.splitlines()[-3].encode() not in path.read_bytes()

    # Every port that is not on loopback turns away plain TCP, and any other certificate.
    exposed = {
        f"{host.address}:{address.rpartition(':')[2]}"
        for host in (head, workers[0])
        for address in host.listening()
        if not address.startswith("127.0.0.1")
    }
    assert len(exposed) == 3  # The scheduler, a nanny and its worker.
    desk.sweep("cluster", "certificate", "other.pem")
    (desk.folder / "public.pem").write_text(key.partition("-----BEGIN PRIVATE")[0])
    assert desk.run(sys.executable, "-c", KNOCK, *exposed).split() == ["in", "out", "out"] * 3


def test_a_sweep_through_sshd(lab, assert_as_local):
    desk, node = lab("desk", "node", needs=["ssh", "sshd", "ssh-keygen"])
    for name in ("host-key", "user-key"):
        node.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name)
    (desk.folder / "known").write_text("node " + (node.folder / "host-key.pub").read_text())
    node.run("mkdir", "/run/sshd")
    settings = f"HostKey={node.folder}/host-key", f"AuthorizedKeysFile={node.folder}/user-key.pub"
    # With a home of its own, the shell there reads none of this machine's start-up files.
    settings += f"SetEnv=HOME={node.folder}", "StrictModes=no", "UsePAM=no"
    options = (f"-o{each}" for each in settings)
    node.start("/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", *options)
    node.wait_for(node.listening)

    python = node.program("a b'c $(touch ran)", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    identity = f"IdentityFile={node.folder}/user-key", f"UserKnownHostsFile={desk.folder}/known"
    profile = {
        "kind": "ssh",
        "hosts": ["node"],
        "workers": 2,
        "memory": "2GB",
        "python": python,
        "setup": [f"cd {node.folder}  # A comment", "cat > swallowed"],
        "ssh_options": [*identity, "IdentitiesOnly=yes"],
    }
    desk.write("lab.yaml", **profile | {"python": "/absent/python"})
    refusal = desk.refusal("cluster", "up", "lab.yaml")
    assert re.search("no workers started on node: .*/absent/python: No such file", refusal)

    desk.write("lab.yaml", **profile)
    command = "run", desk.toy([*range(1, 9)], pause=0.5), "--cluster", "lab.yaml"
    submitter = desk.start_sweep(*command)
    desk.wait_for(lambda: desk.calls("ramp"))
    (directory,) = desk.cluster_dirs()
    assert directory.stat().st_mode & 0o777 == 0o700
    secret = (directory / "cluster.pem").read_text().splitlines()[-3]
    processes = desk.processes() + node.processes()
    assert secret not in str([(each.cmdline(), each.environ()) for each in processes])
    assert not any(secret in log.read_text() for log in directory.glob("*.log"))
    assert not (node.folder / "ran").exists()
    assert not (node.folder / "swallowed").read_text()
    desk.kill(submitter)
    desk.wait_until_all_is_gone()
    node.wait_until_all_is_gone()

    assert re.search(r"ssh -N -L (\d+):127.0.0.1:\1 desk", desk.sweep(*command))
    assert_as_local(sweep.open(desk.folder / "toy.zarr"), desk.folder / "toy.yaml")


def test_the_pages_in_a_browser(lab):
    (desk,) = lab("desk", needs=["chromium"])
    profile = desk.write("mine.yaml", kind="local", workers=1)
    site = desk.site(desk.sweep("cluster", "up", profile))
    spec = read_yaml(desk.folder / desk.toy())["sweeps"]["toy"]
    spec["grid"]["tag"] = ["<b>x</b>"]
    (desk.folder / "trace/raise-2").touch()
    command = "run", desk.write("toy.yaml", sweeps={"toy": spec}), "--cluster", profile
    desk.refusal(*command, "--performance-report", "report.html")

    shown = desk.run(sys.executable, "-c", BROWSE, site, f"file://{desk.folder}/report.html")
    sweeps, tasks = json.loads(shown.splitlines()[-1])
    assert "tag=<b>x</b>" in sweeps
    assert re.search(r"3\s+<b>x</b>\s+459", sweeps)
    assert "no longer updates" not in sweeps
    assert {"ramp", "measure"} <= set(tasks)
