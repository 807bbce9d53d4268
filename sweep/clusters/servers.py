"""The settings of every scheduler and worker that we start, on any kind of cluster."""

import asyncio
import json
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import dask
from distributed import Nanny, Security, Worker

from sweep.clusters import dashboard, processes, tls
from sweep.clusters.connection import dashboard_link
from sweep.errors import ClusterError

LOOPBACK = "127.0.0.1:0"

_DEFAULTS = {
    "scheduler": {
        # The driver retries a task whose workers die, so Dask need not try four times first.
        "allowed-failures": 1,
        # A stage that holds the GIL stops its worker's heartbeats, and so does a laptop's sleep.
        # A dead worker or a broken link is still noticed, as its connection closes.
        "worker-ttl": None,
        # Give a worker one task at a time, so that no task waits while another worker is free.
        "worker-saturation": 1.0,
        "active-memory-manager": {"start": False},  # Tasks' values are a few bytes.
    },
    "worker": {
        "multiprocessing-method": None,  # Use the method that `prepare_workers` has set.
        # Results are in the store. With nothing to spill, a paused worker would never resume.
        "memory": {"target": False, "spill": False, "pause": False, "monitor-interval": "500ms"},
        "profile": {"interval": "100ms"},
    },
    # At their usual rates, Dask's own clocks take 4% of a core.
    "admin": {"tick": {"interval": "500ms", "cycle": "2s"}, "system-monitor": {"interval": "2s"}},
    # Looking for GPUs slows every start.
    "diagnostics": {"nvml": False},
}


def configure() -> None:
    """Set up Dask. The user's configuration overrides `_DEFAULTS`, but not the routes served."""
    dask.config.update_defaults({"distributed": _DEFAULTS})
    # A tunnel may use any port. Bokeh's own setting can allow that, and Dask's cannot.
    os.environ["BOKEH_ALLOW_WS_ORIGIN"] = "127.0.0.1,localhost"
    dask.config.set(
        {
            "distributed.scheduler.http.routes": dashboard.ROUTES,
            "temporary-directory": processes.scratch(),
        }
    )


def scheduler_options(host: str, security: Security) -> dict[str, Any]:
    return {
        "host": host,
        "port": 0,
        "protocol": "tls://",
        "security": security,
        "dashboard_address": LOOPBACK,
    }


class _WorkerWithoutHttp(Worker):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Open no HTTP port. Nothing needs one, and other users of the machine could read it."""


def worker_options(memory: int, security: Security) -> dict[str, Any]:
    """A worker has one thread, so a crash loses only one task, and tasks do not share the GIL."""
    return {
        "nthreads": 1,
        "memory_limit": memory,
        "security": security,
        "worker_class": _WorkerWithoutHttp,
    }


def run_scheduler(host: str, port: int, certificate: str, dashboard_address: str) -> None:
    """Serve until signalled."""
    options = scheduler_options(host, tls.security(certificate))
    options.update(port=port, dashboard_address=dashboard_address)

    async def serve() -> None:
        scheduler = await dashboard.DashboardScheduler(**options)
        if sys.stdout.isatty():  # The link holds the secret, and others may be able to read a log.
            fallback = f"http://127.0.0.1:{scheduler.http_server.port}/status"
            print(
                "Dashboard:", dashboard_link("", fallback, dask_scheduler=scheduler)[0], flush=True
            )
        await _first_of(scheduler.finished())
        await asyncio.to_thread(dashboard.close, "stalled")

    _serve(serve(), f"no scheduler can listen at {host}:{port}")


def run_workers(
    address: str,
    certificate: str,
    *,
    name: str,
    count: int,
    memory: int,
    timeout: float,
    lifetime: float | None,
) -> None:
    """Work until signalled, the scheduler goes, or `lifetime` seconds are over.

    If `certificate` is "-", the certificate is read as a line of JSON from standard input. The
    workers then also stop when standard input closes.
    """
    is_piped = certificate == "-"
    security = tls.security(json.loads(sys.stdin.readline()) if is_piped else certificate)
    if is_piped:
        threading.Thread(target=_exit_when_input_closes, daemon=True).start()
    options = worker_options(memory, security)
    options.update(death_timeout=timeout)

    async def work(nanny: Nanny) -> None:
        await nanny
        await nanny.finished()

    async def serve() -> None:
        nannies = [Nanny(address, name=f"{name}-{index}", **options) for index in range(count)]
        await _first_of(asyncio.gather(*map(work, nannies)), timeout=lifetime)
        # Unregister first, or Dask would blame the tasks that are running.
        requests = [
            nanny.scheduler.unregister(address=worker, expected=True, stimulus_id="retire")
            for nanny in nannies
            if (worker := nanny.worker_address)
        ]
        with suppress(OSError):
            await asyncio.wait_for(asyncio.gather(*requests), 5)

    _serve(serve(), f"{name} cannot join the scheduler at {address}")


def _serve(work: Coroutine[Any, Any, None], failure: str) -> None:
    configure()
    try:
        # Not `asyncio.run`, which would wait for every server to wind down.
        asyncio.new_event_loop().run_until_complete(work)
    except (OSError, RuntimeError, ValueError) as error:
        raise ClusterError(
            f"{failure} ({error.__cause__ or error}). "
            "Check the address, the certificate and any firewall."
        ) from None


async def _first_of(work: Any, timeout: float | None = None) -> None:
    """Wait for the work, a signal or the timeout."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Not `loop.add_signal_handler`, which Windows lacks.
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(signalled.set))
    waits = [task, asyncio.ensure_future(signalled.wait())]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    if task.done():
        task.result()


def _exit_when_input_closes() -> None:
    sys.stdin.read()
    processes.exit_now()
