"""Several runs on one store: alive, cancelled and dead."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

import sweep
from sweep.engine.store import lock
from sweep.engine.store.objects import Store
from sweep.engine.store.status import Status
from sweep.errors import DamageError, RunError, StoreError

SLOW, GRID = {"pause": 0.1}, {"x": {"range": 24}}


@pytest.fixture
def store(bench, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 0.6)
    Store.at(bench.store).create()
    return Store.at(bench.store)


def mark_from_afar(store, heartbeat):
    status = Status("afar", "goal", ["toy"], state="running", heartbeat=heartbeat)
    marker = {"process": ["another machine", 1, 0.0], "status": status.to_dict()}
    store.save(f"{lock.MARKERS}/afar.driver", marker)


def test_a_running_sweep_is_joined_by_its_own_command_and_refuses_others(bench, client):
    sweep.run(bench.plan(SLOW, grid=GRID), client=client, detach=True, progress=False)
    assert not sweep.status(bench.store).is_over
    other = bench.plan(grid={"x": [7]})
    for act in (
        lambda: sweep.run(other, client=client, progress=False),
        lambda: sweep.clean(bench.store, everything=True),
        lambda: sweep.verify(bench.store),
    ):
        with pytest.raises(StoreError, match="in use by a run of toy"):
            act()
    np.testing.assert_array_equal(bench.run(SLOW, grid=GRID).value, 153 * np.arange(24))
    assert bench.calls() == {"ramp": 3, "measure": 24}


def test_a_run_returns_only_when_its_driver_has_left_the_store(tmp_path):
    (store := Store.at(tmp_path / "out.zarr")).create()
    status = Status("afar", "goal", ["toy"])
    with ThreadPoolExecutor(1) as pool:
        with lock.heartbeat(store, status, "driver"):
            lock.record_end(store, status, "done")
            seen = pool.submit(
                lambda: [(s.state, store.names(lock.MARKERS)) for s in lock.follow(store, "afar")]
            )
            time.sleep(0.2)  # A busy driver may take any time to delete its marker.
        assert seen.result() == [("done", [])]
    # A driver that died before it could delete its marker is not waited for.
    mark_from_afar(store, heartbeat=0)
    assert [status.state for status in lock.follow(store, "afar")] == ["done"]


def test_the_same_run_started_thrice_at_once_computes_once(bench, client):
    with ThreadPoolExecutor(3) as pool:
        plans = [bench.plan(grid=GRID)] * 3
        for results in pool.map(lambda p: sweep.run(p, client=client, progress=False), plans):
            np.testing.assert_array_equal(results["toy"].value, 153 * np.arange(24))
    assert bench.calls() == {"ramp": 3, "measure": 24}


def test_of_many_who_claim_a_store_one_holds_it_at_a_time(bench):
    store, holders, most = Store.at(bench.store), set(), []
    store.create()

    def compete(name):
        with suppress(lock.BusyError), lock.claim(store, Status(name, "goal", ["toy"])):
            holders.add(name)
            time.sleep(0.05)
            most.append(len(holders))
            holders.remove(name)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(compete, "abcdef"))
    assert max(most) == 1


def test_cancel_stops_a_run_and_keeps_its_blocks(bench, client, command):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(bench.run, SLOW, grid={"x": {"range": 200}})
        while len(list(bench.store.glob("_work/blocks/*/*"))) < 3:
            assert not running.done()
            time.sleep(0.01)
        assert command("cancel", bench.store)[0].startswith("Cancelled.")
        with pytest.raises(RunError, match="was cancelled"):
            running.result()
    assert sweep.open(bench.store).unfinished == ["toy"]
    assert "Run: cancelled" in command("status", bench.store)[0]
    assert command("cancel", bench.store)[0] == "Nothing is running.\n"
    assert {task.stage for task in bench.plan(SLOW, grid=GRID).tasks} == {"measure"}


@pytest.mark.parametrize("clock_error", [-1e6, 0, 1e6])
def test_a_dead_runs_marker_reads_as_stalled_and_blocks_nobody(store, clock_error):
    mark_from_afar(store, time.time() + clock_error)
    assert list(lock.follow(store))[-1].state == "stalled"
    store.write(f"{lock.MARKERS}/damaged.driver", b"?")
    with lock.claim(store, Status("new", "goal", ["toy"])):
        assert lock.is_cancelled(store, "afar")


def test_a_live_run_with_a_slow_clock_is_not_taken_for_dead(store, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 20)
    stop = threading.Event()

    def beat():
        while not stop.wait(0.1):
            mark_from_afar(store, time.time() - 3600)

    mark_from_afar(store, time.time() - 3600)
    threading.Thread(target=beat, daemon=True).start()
    try:
        assert sweep.status(store.url).state == "running"
        with pytest.raises(lock.BusyError):
            lock.refuse_if_busy(store)
    finally:
        stop.set()


def test_a_queued_run_keeps_upkeep_away_and_yields_to_a_newer_run(store):
    lock.record(store, Status("waiting", "goal", ["toy"], state="queued"))
    with pytest.raises(lock.BusyError):
        sweep.clean(store.url)
    lock.record_start(store, Status("newer", "goal", ["toy"]))
    assert lock.read_status(store, "waiting").state == "cancelled"


def test_a_run_that_left_no_marker_and_no_ending_has_stalled(store, command):
    lock.record_start(store, Status("gone", "goal", ["toy"]))
    output, error = command("status", "--watch", store)
    assert "Run: stalled" in output
    assert isinstance(error, RunError)
    assert sweep.cancel(store.url).state == sweep.status(store.url).state == "cancelled"


@pytest.mark.parametrize("error", [StoreError, DamageError], ids=["unreadable", "absent"])
def test_a_failed_read_of_the_heartbeat_is_no_news_of_the_run(store, monkeypatch, error):
    status, read, errors = (
        Status("alive", "goal", ["toy"], state="running"),
        Store.read,
        [error] * 2,
    )

    def flaky(self, path):
        if errors and path.startswith(lock.MARKERS):
            raise errors.pop()("failed")
        return read(self, path)

    lock.record_start(store, status)
    with lock.heartbeat(store, status, "driver"):
        monkeypatch.setattr(Store, "read", flaky)
        assert next(lock.follow(store)).state == "running"
    assert not errors


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts from the boot time")
def test_a_run_is_alive_after_the_clock_was_set(store, monkeypatch):
    with lock.heartbeat(store, Status("alive", "goal", ["toy"], state="running"), "driver"):
        later = psutil.boot_time() + 3600
        monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: later)
        assert lock.read_status(store).state == "running"
