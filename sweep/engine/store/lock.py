"""The lock on a store. One run at a time writes results, and a dead run blocks no other.

Each process that acts for a run rewrites a small marker file several times a second, as its
heartbeat. A new run writes its own marker before it looks for other markers, so if two runs start
together, at least one sees the other and withdraws. A run that seems dead is also cancelled, in
case it was only cut off and comes back.
"""

from __future__ import annotations

import math
import os
import random
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from sweep.engine.store.objects import WORK, Store
from sweep.engine.store.process_ids import ProcessId
from sweep.engine.store.status import State, Status
from sweep.errors import RunError, StoreError

#: A marker that has not changed while it was watched for this long was left by a dead run.
STALE_SECONDS = 20.0

MARKERS = f"{WORK}/running"
CANCELS = f"{WORK}/cancel"
#: The status of each of the latest runs, written when it begins and when it ends.
LOG = f"{WORK}/runs"

RESUME = "Finished blocks are kept; run the same command again to resume."

Role = Literal["submitter", "driver", "upkeep"]


class BusyError(StoreError):
    """Another run is at work on the store."""

    def __init__(self, store: Store, other: Status) -> None:
        super().__init__(
            f"{store} is in use by a run of {', '.join(other.sweeps)}. Wait for it with "
            "`sweep status --watch`, or stop it with `sweep cancel`; nothing was changed."
            if other.sweeps
            else f"{store} is being cleaned or repaired. Try again when that is over."
        )
        self.other = other


class CancelledError(RunError):
    def __init__(self, store: Store) -> None:
        super().__init__(f"the run on {store} was cancelled. {RESUME}")


@contextmanager
def repeating(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` at this interval, on another thread, until the `with` block ends."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def heartbeat(store: Store, status: Status, role: Role) -> Iterator[None]:
    """Keep this process's marker up to date with `status`, until the `with` block ends."""
    path = f"{MARKERS}/{status.run}.{role}"
    process = list(ProcessId.of(os.getpid()))

    def beat() -> None:
        status.heartbeat = time.time()
        store.save(path, {"process": process, "status": status.to_dict()})

    def try_to_beat() -> None:
        # A RuntimeError means that a dict grew while it was being saved. The next beat will do.
        with suppress(StoreError, RuntimeError):
            beat()

    try:
        try:
            beat()
        except StoreError:
            beat()  # The lock's holder may have deleted the half-written first marker as litter.
        with repeating(_beat_seconds(store), try_to_beat):
            yield
    finally:
        with suppress(StoreError):
            store.delete(path)


@contextmanager
def claim(store: Store, status: Status, role: Role = "submitter") -> Iterator[None]:
    """Lock the store for this run, or raise `BusyError`."""
    while True:
        for name in refuse_if_busy(store):
            request_cancel(store, _run_of(name))
            store.delete(f"{MARKERS}/{name}")
        with heartbeat(store, status, role):
            if {_run_of(name) for name in store.names(MARKERS)} <= {status.run}:
                yield
                return
        time.sleep(random.uniform(0, 0.5))


def require_idle(store: Store) -> None:
    """Raise `BusyError` if a run is alive, or is queued and will still need its files."""
    if (latest := read_status(store)) and latest.state == "queued":
        raise BusyError(store, latest)
    refuse_if_busy(store)


def upkeep(store: Store) -> AbstractContextManager[None]:
    """Lock the store for cleaning or repair."""
    return claim(store, Status(uuid.uuid4().hex, goal="", sweeps=[]), "upkeep")


def refuse_if_busy(store: Store) -> list[str]:
    """Raise `BusyError` if a run is alive. Otherwise return the markers that dead runs left."""
    monitors: dict[str, _HeartbeatMonitor] = defaultdict(lambda: _HeartbeatMonitor(store))
    stopwatch = _Stopwatch(store)
    while True:
        names, markers = store.names(MARKERS), dict(store.load_all(MARKERS))
        # A marker that cannot be read is damaged. If its run is alive, it will soon be rewritten.
        in_doubt = names != list(markers) and stopwatch.read() < 4 * _beat_seconds(store)
        for name, marker in markers.items():
            status, monitor = _status_in(marker), monitors[name]
            if status.state == "stalled" or (is_alive := monitor.is_alive(status)) is False:
                continue
            in_doubt = True
            is_ending = stopwatch.read() < STALE_SECONDS and is_cancelled(store, status.run)
            if is_alive and monitor.has_beaten and not is_ending:
                raise BusyError(store, status)
        if not in_doubt:
            return names
        time.sleep(_beat_seconds(store) / 2)


def read_status(store: Store, run: str | None = None) -> Status | None:
    """The status that a run last reported, by default for the latest run.

    This does not notice a run whose heartbeat has stopped on another machine; `follow` does.
    """
    for _ in range(2):  # The driver's marker may replace the submitter's during the reading.
        # A driver knows more than the submitter that started it.
        markers = sorted(store.load_all(MARKERS), key=lambda item: item[0].endswith("driver"))
        reported = {_run_of(name): _status_in(m) for name, m in markers if "upkeep" not in name}
        logged = {name: Status.from_dict(values) for name, values in store.load_all(LOG)}
        known = {name: replace(status, state="stalled") for name, status in logged.items()}
        known |= reported | {name: status for name, status in logged.items() if status.is_over}
        for name in (name for name, status in logged.items() if status.state == "queued"):
            state: State = "cancelled" if is_cancelled(store, name) else "queued"
            known[name] = replace(logged[name], state=state)
        if run:
            status = known.get(run)
        else:
            status = max(known.values(), key=lambda s: (not s.is_over, s.started), default=None)
        if status is None or status.state != "stalled":
            break
    return status


def follow(store: Store, run: str | None = None) -> Iterator[Status]:
    """Yield a run's status repeatedly, until the run is over or has stalled."""
    monitor, start = _HeartbeatMonitor(store), time.monotonic()
    while status := _read_with_retries(store, run):
        run = status.run
        is_alive = status.state == "queued" or monitor.is_alive(status)
        if is_alive is False and not status.is_over:
            status.state = "stalled"
        if status.state in ("done", "failed"):
            _wait_for_driver(store, run)
        if status.is_over:
            yield status
            return
        if is_alive:
            yield status
        # Look often at first, to see a short run end at once, and less often as the run goes on.
        beats = min(max((time.monotonic() - start) / 10, 0.1 if store.is_local else 0.5), 1.8)
        time.sleep(beats * _beat_seconds(store))


def _wait_for_driver(store: Store, run: str) -> None:
    """Wait until the driver has deleted its marker, which it does just after logging the end."""
    monitor = _HeartbeatMonitor(store)
    with suppress(StoreError):  # The marker is gone.
        while (status := _status_in(store.load(f"{MARKERS}/{run}.driver"))).state != "stalled":
            if not monitor.is_alive(status):
                return
            time.sleep(_beat_seconds(store) / 25)


def _read_with_retries(store: Store, run: str | None) -> Status | None:
    """Read a run's status, and try again after a failed read or a briefly missing marker."""
    stopwatch = _Stopwatch(store)
    while True:
        try:
            status = read_status(store, run)
            is_missing = status.state == "stalled" if status else run is not None
            if not is_missing or stopwatch.read() > 2 * _beat_seconds(store):
                return status
        except StoreError:
            if stopwatch.read() > STALE_SECONDS:
                raise
        time.sleep(_beat_seconds(store) / 2)


def record(store: Store, status: Status) -> None:
    status.heartbeat = time.time()
    store.save(f"{LOG}/{status.run}", status.to_dict())


def record_end(store: Store, status: Status, state: State, error: str = "") -> None:
    """Log how a run ended. If the store cannot be written, the run will read as stalled."""
    with suppress(StoreError):
        record(store, replace(status, state=state, error=error))


def record_start(store: Store, status: Status) -> None:
    """Enter a run in the log. The previous run stays there, since someone may be following it."""
    earlier = {}
    for name, values in store.load_all(LOG):
        earlier[name] = values["started"]
        if values["state"] == "queued":
            request_cancel(store, name)  # Otherwise it could overwrite newer results later.
    # The latest run must be the last to have started, whatever the machines' clocks say.
    status.started = max([status.started, *(started + 1e-3 for started in earlier.values())])
    for name in set(store.names(LOG)) - {max(earlier, key=earlier.__getitem__, default="")}:
        store.delete(f"{LOG}/{name}")
    record(store, status)


def request_cancel(store: Store, run: str) -> None:
    store.touch(f"{CANCELS}/{run}")


def is_cancelled(store: Store, run: str) -> bool:
    return store.exists(f"{CANCELS}/{run}")


def stop_if_cancelled(store: Store, run: str) -> None:
    if is_cancelled(store, run):
        raise CancelledError(store)


class _Stopwatch:
    """A stopwatch that ignores long gaps between its readings.

    Whatever paused this process, such as a laptop's sleep, may have paused the run too.
    """

    def __init__(self, store: Store) -> None:
        self._max_step, self._last, self._seconds = 2 * _beat_seconds(store), time.monotonic(), 0.0

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._last, self._max_step)
        self._last = now
        return self._seconds


class _HeartbeatMonitor:
    """Judges a run by whether its heartbeat changes, since its machine's clock may be wrong."""

    def __init__(self, store: Store) -> None:
        self._grace_seconds = min(12 * _beat_seconds(store), STALE_SECONDS)
        self._last, self._deadline, self._is_fresh = math.nan, 0.0, False
        self._stopwatch = _Stopwatch(store)
        self.has_beaten = False

    def is_alive(self, status: Status) -> bool | None:
        """Whether the run is alive, or None while that is still in doubt."""
        if status.heartbeat != self._last:
            self.has_beaten = not math.isnan(self._last)
            age = 0 if self.has_beaten else max(time.time() - status.heartbeat, 0)
            timeout = max(STALE_SECONDS - age, self._grace_seconds)
            self._last, self._deadline = status.heartbeat, self._stopwatch.read() + timeout
            self._is_fresh = age < STALE_SECONDS
        if self._stopwatch.read() > self._deadline:
            return False
        return self._is_fresh or None


def _beat_seconds(store: Store) -> float:
    return 0.25 if store.is_local else 2


def _run_of(marker: str) -> str:
    return marker.partition(".")[0]


def _status_in(marker: dict[str, Any]) -> Status:
    status = Status.from_dict(marker["status"])
    has_exited = ProcessId(*marker["process"]).has_exited()
    return replace(status, state="stalled") if has_exited else status
