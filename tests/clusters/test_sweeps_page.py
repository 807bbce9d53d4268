"""The Sweeps page in a real browser, while its cluster runs and after that has gone."""

import os
import re
import shutil

import pytest

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed; see .ci/packages.txt")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def watch(user, browser):
    """Starts a run that waits at its gate, and opens its page."""
    page = browser.new_page()
    page.set_default_timeout(60_000)

    def start(*options):
        submitter = user.start_sweep("run", user.gated_toy(), *options)
        site = user.wait_for(lambda: user.site(user.log()))
        page.goto(f"{site}/sweeps")
        page.wait_for_selector(".state.running")
        return submitter, page

    yield start
    page.close()


def final_state(page):
    page.wait_for_selector("#gone")
    assert " left" not in page.inner_text("section > p")
    return page.inner_text(".state")


def test_a_run_shows_its_forecast_keeps_a_selection_and_ends_as_done(user, watch):
    submitter, page = watch("--workers", 1)
    page.wait_for_selector("text=/about .* left/")
    assert page.request.get(page.url.replace("sweeps", "graph")).ok

    page.click("text=toy.zarr", click_count=2, position={"x": 15, "y": 8})
    selected = page.evaluate("String(getSelection())")
    page.wait_for_selector(f"text={page.inner_text('text=elapsed')}", state="detached")
    assert page.evaluate("String(getSelection())") == selected != ""

    (user.folder / "gate").unlink()
    assert final_state(page) == "done"
    assert re.search(r"x=2\s*306 n = 1", page.text_content(".results"))
    assert submitter.wait() == 0


def test_a_run_ends_as_failed(user, watch):
    _, page = watch("--workers", 1)
    (user.folder / "trace/raise-2").touch()
    (user.folder / "gate").unlink()
    assert final_state(page) == "failed"
    assert "no good at 2" in page.inner_text(".failures")


def test_a_run_ends_as_cancelled(user, watch, command):
    _, page = watch("--workers", 1)
    command("cancel", user.folder / "toy.zarr")
    assert final_state(page) == "cancelled"


def test_cluster_down_cancels_a_run(user, watch):
    profile = user.write("mine.yaml", kind="local", workers=1)
    user.sweep("cluster", "up", profile)
    submitter, page = watch("--cluster", profile)
    user.sweep("cluster", "down", profile)
    assert final_state(page) == "cancelled"
    assert submitter.wait() == 1
    assert "was cancelled" in user.log()


def test_a_finished_sweep_has_the_intervals_of_show(user, browser, command):
    profile = user.write("mine.yaml", kind="local", workers=1)
    site = user.site(user.sweep("cluster", "up", profile))
    pixels = {"experiment": "categorization", "images": "demo", "params": {"features": "grey"}}
    user.sweep("run", user.write("grey.yaml", sweeps={"grey": pixels}), "--cluster", profile)
    with browser.new_page() as page:
        page.goto(f"{site}/sweeps", timeout=60_000)
        interval = page.inner_text(".summary tr:last-child td:last-child")
    assert " to " in interval
    assert interval in command("show", user.folder / "grey.zarr")[0]
    user.sweep("cluster", "down", profile)


def test_a_killed_cluster_leaves_its_run_unknown(user, watch):
    _, page = watch("--workers", 1)
    for process in user.processes():
        if (
            "sweep.clusters.daemon.main" in process.cmdline()
            and os.getsid(process.pid) == process.pid
        ):
            process.kill()
            break
    assert final_state(page) == "unknown"
