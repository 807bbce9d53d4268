import re
import signal

import requests
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.ioloop import IOLoop
from tornado.websocket import websocket_connect

import sweep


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
    site = re.search(r"http://[\d.:]+", user.sweep("cluster", "up", profile))[0]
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


def test_a_detached_run_goes_on_alone_and_is_rejoined(user, assert_as_local):
    command = "run", user.toy(), "--workers", "1"
    # The user's experiment waits for as long as this file is there.
    (gate := user.folder / "gate").touch()
    source = user.folder / "toy.py"
    waiting = f"    while Path({str(gate)!r}).exists():\n        time.sleep(0.05)\n"
    source.write_text(source.read_text().replace("    time.sleep(pause)\n", waiting))

    assert "Dashboard: http://127.0.0.1" in user.sweep(*command, "--detach")
    followers = [
        user.start_sweep("status", "toy.zarr", "--watch", log="watching"),
        user.start_sweep(*command, log="again"),
    ]
    for log in ("watching", "again"):
        user.wait_for(lambda log=log: "ramp: 0/3" in (user.folder / log).read_text())
    gate.unlink()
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
