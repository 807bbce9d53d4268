import asyncio
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import requests
from distributed import Client, Security
from distributed.comm import connect
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.ioloop import IOLoop
from tornado.websocket import websocket_connect

import sweep
from sweep.clusters import tls

IMPATIENT = "from sweep.engine.store import lock; lock.STALE_SECONDS = 3; import sweep.__main__"


async def admits(address, security):
    arguments = security.get_connection_args("client") if security else {}
    try:
        await (await connect(address, timeout=3 if security else 0.3, **arguments)).close()
    except OSError:
        return False
    return True


def opens_websocket(site, origin):
    """Bokeh answers 403 to a foreign origin before it looks at anything else."""
    request = HTTPRequest(f"{site.replace('http', 'ws')}/status/ws", headers={"Origin": origin})
    loop = IOLoop(make_current=False)
    try:
        loop.run_sync(lambda: websocket_connect(request)).close()
    except HTTPClientError as error:
        return error.code != 403
    finally:
        loop.close()
    return True


def test_a_kept_cluster_serves_several_sweeps_on_loopback_alone(user, assert_as_local):
    profile = user.write("mine.yaml", kind="local", workers=1)
    site = user.site(user.sweep("cluster", "up", profile))
    members = user.processes()

    assert site in user.sweep("run", user.toy(), "--cluster", profile)
    assert_as_local(sweep.open(user.folder / "toy.zarr"), user.folder / "toy.yaml")
    (user.folder / "trace/raise-2").touch()
    second = "run", "toy.yaml", "--store", "<b>x.zarr", "--performance-report", "report.html"
    assert "no good at 2" in user.refusal(*second, "--cluster", "mine")
    report = (user.folder / "report.html").read_text()
    assert "Dask Performance Report" in report
    assert '"ramp"' in report

    sockets = [each for member in members for each in member.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    page = requests.get(f"{site}/sweeps").text
    assert "&lt;b&gt;x.zarr" in page
    assert "no good at 2" in page
    assert re.findall(r'class="state (\w+)', page) == ["failed", "done"]
    assert requests.get(f"{site}/sweeps", headers={"Host": "site.example"}).status_code == 403
    assert 'href="sweeps"' in requests.get(f"{site}/status").text
    assert opens_websocket(site, "http://localhost:9000")
    assert not opens_websocket(site, "http://site.example")
    assert not opens_websocket(site, "http://localhost.site.example")

    assert "up, kept" in user.sweep("cluster", "list")
    user.write(profile, kind="local", workers=2)
    assert "has changed" in user.refusal("cluster", "up", profile)
    user.sweep("cluster", "down", profile)
    user.wait_until_all_is_gone()


def test_a_local_cluster_lets_no_one_else_act(user):
    # Routes that the user's own Dask configuration adds are not served either.
    user.env["DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES"] = "['distributed.http.scheduler.api']"
    printed = user.sweep("cluster", "up", user.write("mine.yaml", kind="local", workers=1))
    address, certificate, link = re.findall(r": (\S+)", printed)[:3]
    keys = {"tls_ca_file": certificate, "tls_client_cert": certificate}
    security = Security(require_encryption=True, **keys)
    with Client(address, security=security, set_as_default=False) as client:
        ((worker, about),) = client.scheduler_info()["workers"].items()
        # A stage may hold the GIL, and so stop its worker's heartbeats, for any length of time.
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.worker_ttl) is None

    ports = {int(each.rpartition(":")[2]) for each in (address, worker, about["nanny"])}
    site = link.removesuffix("/status")
    sockets = [each for process in user.processes() for each in process.net_connections()]
    listening = {each.laddr.port for each in sockets if each.status == "LISTEN"}
    assert listening == {*ports, urlsplit(site).port}

    tls.write_certificate(other := user.folder / "other.pem")
    stranger = tls.security(str(other), authority=certificate)

    async def knock():
        ways = ("tls", security), ("tls", stranger), ("tcp", None)
        knocks = (admits(f"{way}://127.0.0.1:{port}", key) for port in ports for way, key in ways)
        return await asyncio.gather(*knocks)

    assert asyncio.run(knock()) == [True, False, False] * 3
    for path in ("hardware", "hardware/ws", "api/v1/retire_workers", "proxy/1/localhost/status"):
        assert requests.get(f"{site}/{path}").status_code == 404
    for path in ("status", "graph", "metrics", "info/main/logs.html", "json/identity.json"):
        assert requests.get(f"{site}/{path}").ok
        assert requests.get(f"{site}/{path}", headers={"Host": "site.example"}).status_code == 403

    root, _, secret = site.rpartition("/")
    wrong = secret[:-1] + ("0" if secret[-1] != "0" else "1")
    pages = "", "status", "sweeps", "sweeps/updates", "metrics", "health", "sitemap.json"
    for prefix in (root, f"{root}/{wrong}", f"{root}/{secret[:-1]}"):
        for path in (*pages, "json/identity.json", "info/main/logs.html", "statics/css/base.css"):
            reply = requests.get(f"{prefix}/{path}", timeout=60)
            assert reply.status_code == 403
            assert "is private" in reply.text
        assert not opens_websocket(prefix, "http://localhost")
    assert requests.get(f"{site}/").url == link


CHATTY = """
import os
import sweep

os.environ["SET_WHILE_PLANNING"] = "7" + " " * 100_000

@sweep.stage()
def chat():
    print("more than a pipe holds " * 10_000, flush=True)
    return {"seen": int(os.getenv("SET_WHILE_PLANNING"))}

@sweep.experiment(sweep.Parameters)
def chatty(p, context):
    return chat()
"""


def test_workers_get_the_submitters_environment_and_print_to_a_log(user):
    (user.folder / "chatty.py").write_text(CHATTY)
    pipeline = user.write("chatty.yaml", sweeps={"it": {"experiment": "chatty.py"}})
    assert "Did you mean" in user.refusal("run", pipeline, "--only", "its")
    assert not user.processes()

    assert "more than a pipe" not in user.sweep("run", pipeline, "--workers", 1)
    result = sweep.open(user.folder / "chatty.zarr")["it"]
    assert result.seen == 7
    user.wait_until_all_is_gone()


def test_a_run_outlasts_a_pause_of_all_its_processes(user):
    submitter = user.start(sys.executable, "-c", IMPATIENT, "run", user.gated_toy(), "--workers", 1)
    user.wait_for(lambda: "ramp: 0/3" in user.log())
    processes = sorted(user.processes(), key=lambda process: process.pid != submitter.pid)
    for process in processes[::-1]:
        process.suspend()
        time.sleep(0.1)
    time.sleep(3.5)
    for process in processes:  # The submitter wakes first, to a silent driver.
        process.resume()
        time.sleep(0.3)
    (user.folder / "gate").unlink()
    assert submitter.wait() == 0, user.log()


def test_a_detached_run_goes_on_alone_and_is_rejoined(user, assert_as_local, tmp_path_factory):
    command = "run", user.gated_toy(), "--workers", "1"
    user.env["TMPDIR"] = str(tmp_path_factory.mktemp("t"))  # Short, since it will hold a socket.
    site = user.site(user.sweep(*command, "--detach"))
    assert site in user.sweep("status", "toy.zarr")
    assert "toy.zarr" in requests.get(f"{site}/sweeps").text
    assert requests.get(f"{site}/absent").status_code == 404  # The scheduler logs this request.
    secret = site.rpartition("/")[2]
    assert secret not in str([(each.cmdline(), each.environ()) for each in user.processes()])
    holders = set()
    for path in [*(user.folder / "toy.zarr").rglob("*"), *Path(user.env["TMPDIR"]).rglob("*")]:
        with suppress(OSError):  # It is a folder, or was replaced just now.
            if secret.encode() in path.read_bytes():
                holders.add((path.name[:8], path.parent.stat().st_mode & 0o777))
    assert holders == {("endpoint", 0o700), ("sweep-li", 0o700)}

    followers = [
        user.start_sweep("status", "toy.zarr", "--watch", log="watching"),
        user.start_sweep(*command, log="again"),
    ]
    for log in ("watching", "again"):
        user.wait_for(lambda log=log: "ramp: 0/3" in (user.folder / log).read_text())
    (user.folder / "gate").unlink()
    assert [follower.wait() for follower in followers] == [0, 0]
    assert user.calls("ramp") == user.calls("measure") == 3
    user.wait_until_all_is_gone()
    assert_as_local(sweep.open(user.folder / "toy.zarr"), user.folder / "toy.yaml")


def test_a_worker_with_another_version_is_named_before_any_computing(user):
    user.sweep("cluster", "certificate", "cluster.pem")
    secure = "--certificate=cluster.pem"
    anywhere = "--host=127.0.0.1", "--port=0", "--dashboard=127.0.0.1:0"
    scheduler = user.start_sweep("cluster", "scheduler", secure, *anywhere)
    address = user.wait_for(lambda: re.search(r"tls://\S+", (user.folder / "log").read_text()))[0]
    (metadata := user.folder / "old/zarr-2.18.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: zarr\nVersion: 2.18.0\n")
    user.start_sweep("cluster", "worker", address, secure, "--nthreads=1", PYTHONPATH="old")
    pattern = r"Starting worker compute stream, (\S+)"
    worker = user.wait_for(lambda: re.search(pattern, (user.folder / "log").read_text()))[1]

    profile = user.write("lab.yaml", kind="existing", address=address, certificate="cluster.pem")
    assert f"worker {worker} has zarr 2.18.0" in user.refusal(
        "run", user.toy(), "--cluster", profile
    )
    assert not user.calls("ramp")
    scheduler.send_signal(signal.SIGTERM)
    user.wait_until_all_is_gone()
