"""Who is at work on a store. One run at a time writes results; a dead one blocks nobody.

Each process that acts for a run keeps a marker fresh. A newcomer writes its own marker before
it looks for others', so of two that start together at least one sees the other and withdraws.
"""

from __future__ import annotations

import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import psutil

from sweep.engine.status import Status
from sweep.engine.store import WORK, Store
from sweep.errors import DamageError, StoreError

#: A marker that has not changed for this long was left by a dead run.
STALE_SECONDS = 20.0

MARKERS = f"{WORK}/running"
CANCELS = f"{WORK}/cancel"
LAST_RUN = f"{WORK}/last_run"

Role = Literal["submitter", "driver"]


class BusyError(StoreError):
    """Another run is at work on the store."""

    def __init__(self, store: Store, other: Status) -> None:
        super().__init__(
            f"{store} is in use by a run of {', '.join(other.sweeps)}. Wait for it with "
            "`sweep status --watch`, stop it with `sweep cancel`, or give another --store."
        )
        self.other = other


@contextmanager
def marking(store: Store, status: Status, role: Role) -> Iterator[None]:
    """Publish `status`, as it changes, for as long as the block lasts."""
    path = f"{MARKERS}/{status.run}.{role}"
    me = psutil.Process()
    process = [socket.gethostname(), me.pid, me.create_time()]
    stop = threading.Event()

    def beat() -> None:
        status.heartbeat = time.time()
        store.save(path, {"process": process, "status": status.to_dict()})

    def keep_beating() -> None:
        while not stop.wait(0.25 if store.is_local else 2):
            # RuntimeError: a dict grew while it was being copied. The next beat will do.
            with suppress(StoreError, RuntimeError):
                beat()

    beat()
    thread = threading.Thread(target=keep_beating, name="sweep-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        with suppress(StoreError):
            store.delete(path)


@contextmanager
def claim(store: Store, status: Status) -> Iterator[None]:
    """Hold the store for this run, or raise `BusyError`."""
    while True:
        if other := _outlast(store):
            raise BusyError(store, other)
        with marking(store, status, "submitter"):
            if all(name.startswith(status.run) for name in store.names(MARKERS)):
                yield
                return
        time.sleep(random.uniform(0, 0.5))


def read_status(store: Store) -> Status | None:
    """The run at work on the store, or else the last one."""
    markers = _markers(store)
    last = None
    with suppress(DamageError):
        last = Status.from_dict(store.load(LAST_RUN))
    # A driver knows more than the submitter that started it.
    for _, marker in sorted(markers.items(), key=lambda item: not item[0].endswith("driver")):
        status = Status.from_dict(marker["status"])
        if last is None or last.run != status.run:
            if _has_exited(marker) or time.time() - status.heartbeat > STALE_SECONDS:
                status.state = "stalled"
            return status
    return last


def record_end(store: Store, status: Status) -> None:
    status.heartbeat = time.time()
    store.save(LAST_RUN, status.to_dict())


def request_cancel(store: Store, run: str) -> None:
    store.save(f"{CANCELS}/{run}", True)


def is_cancelled(store: Store, run: str) -> bool:
    return store.exists(f"{CANCELS}/{run}")


def _markers(store: Store) -> dict[str, Any]:
    return dict(store.load_all(MARKERS))


def _outlast(store: Store) -> Status | None:
    """Return a live run, or clear away dead ones. It watches markers: clocks may disagree."""
    names, first = store.names(MARKERS), _markers(store)
    deadline = time.monotonic() + STALE_SECONDS
    while watched := {n: m for n, m in _markers(store).items() if not _has_exited(m)}:
        for name, marker in watched.items():
            if marker != first.get(name):
                return Status.from_dict(marker["status"])
        if time.monotonic() > deadline:
            # It may only be cut off. If it comes back, it will find this and stop.
            for name in watched:
                request_cancel(store, name.partition(".")[0])
            break
        time.sleep(0.1)
    for name in names:
        store.delete(f"{MARKERS}/{name}")
    return None


def _has_exited(marker: dict[str, Any]) -> bool:
    """Whether the marker's process is known to be gone; only its own machine can tell."""
    host, pid, created = marker["process"]
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(pid)
        return bool(abs(process.create_time() - created) > 2 or process.status() == "zombie")
    except psutil.NoSuchProcess:
        return True
