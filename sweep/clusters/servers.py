"""How every scheduler and worker that we start is set up, whichever manager starts it."""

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
from distributed import Nanny, Scheduler, Security

from sweep.clusters import dashboard, processes, tls
from sweep.errors import ClusterError

LOOPBACK = "127.0.0.1:0"

_DEFAULTS = {
    "scheduler": {
        # The driver retries a task whose workers die, so Dask need not try four times first.
        "allowed-failures": 1,
        # A stage that holds the GIL stops its worker's heartbeats, and so does a laptop's sleep.
        # A dead worker or a broken link is still noticed, as its connection closes.
        "worker-ttl": None,
        # No task waits behind a long one while another worker is free.
        "worker-saturation": 1.0,
        "active-memory-manager": {"start": False},  # Tasks' values are a few bytes.
    },
    "worker": {
        "multiprocessing-method": None,  # The process's own, which `prepare_workers` has set.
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
    """The user's own Dask configuration overrides the defaults, but not the rest."""
    dask.config.update_defaults({"distributed": _DEFAULTS})
    # Bokeh's own setting overrides Dask's, and alone allows any port, as a tunnel needs.
    os.environ["BOKEH_ALLOW_WS_ORIGIN"] = "127.0.0.1,localhost"
    dask.config.set(
        {
            "distributed.scheduler.http.routes": dashboard.ROUTES,
            "distributed.worker.http.routes": [],
            "temporary-directory": processes.scratch(),
        }
    )


def scheduler_options(host: str, security: Security) -> dict[str, Any]:
    return {
        "host": host,
        "port": 0,
        "protocol": "tls://",
        "security": security,
        "dashboard": False,
        "dashboard_address": LOOPBACK,
        "plugins": [dashboard.Pages()],
    }


def worker_options(memory: int, security: Security) -> dict[str, Any]:
    """One thread a process: a crash then takes one task with it, and the GIL is not shared."""
    return {
        "nthreads": 1,
        "memory_limit": memory,
        "security": security,
        "dashboard_address": LOOPBACK,
    }


def run_scheduler(host: str, port: int, certificate: str, dashboard_address: str) -> None:
    """Serve until signalled."""
    options = scheduler_options(host, tls.security(certificate))
    options.update(port=port, dashboard_address=dashboard_address)

    async def serve() -> None:
        scheduler = await Scheduler(**options)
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

    A certificate of "-" comes as a line of JSON on standard input, and the workers then also
    stop when that closes.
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
