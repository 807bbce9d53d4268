"""The dashboard of a scheduler that we start: our Sweeps page, and Dask's read-only pages.

Any user of the machine can reach its port, so every address begins with a secret, as in
http://127.0.0.1:8787/SECRET/status. The secret is in the path and not in a cookie, because a
browser would send a cookie to other users' ports too.
"""

import asyncio
import json
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

from distributed import Scheduler
from tornado import web
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.iostream import StreamClosedError
from tornado.routing import Router

from sweep.engine.runtime.executors import HANDING_OVER
from sweep.engine.runtime.job import JobRef
from sweep.engine.store import lock
from sweep.engine.store.status import State, Status
from sweep.errors import ClusterError, StoreError, SweepError

#: Dask's plain routes. Its proxy and its API are left out, since they can act on the workers.
ROUTES = [
    "distributed.http.scheduler.prometheus",
    "distributed.http.scheduler.info",
    "distributed.http.scheduler.json",
    "distributed.http.health",
    "distributed.http.statics",
]

# Dask's Bokeh pages are listed by name, so that we never serve a new one that we have not read.
# Opening its Hardware page, for example, runs benchmarks on every worker.
_PAGES = ["status", "workers", "tasks", "system", "profile", "graph"]
_PLOTS = [
    "exceptions",
    "individual-task-stream",
    "individual-progress",
    "individual-group-progress",
    "individual-workers-memory",
    "individual-cpu",
    "individual-compute-time-per-key",
    "individual-scheduler-system",
]

_RUNS_SHOWN = _ROWS_SHOWN = 20
_CLOSE_SECONDS = 3

#: The last known status of this scheduler's latest runs, oldest first.
_followed: dict[JobRef, Status] = {}
_open_pages: set[web.RequestHandler] = set()
_closing = threading.Event()
#: Set once the end of every run is recorded, so that open pages can show it.
_closed = threading.Event()


def follow(job_ref: JobRef, status: Status) -> None:
    """Add a run that is about to start here. A scheduler that is stopping refuses it."""
    _followed[job_ref] = status
    # The run is registered before this check, so that a simultaneous `close` either sees the run or
    # causes it to be refused.
    if HANDING_OVER.is_set() or _closing.is_set():
        del _followed[job_ref]
        raise ClusterError("the scheduler is about to stop. Run the command again.")
    for old in list(_followed)[:-_RUNS_SHOWN]:
        del _followed[old]


def latest() -> dict[JobRef, Status]:
    """The status of every followed run. If a store cannot be read, its last status is kept."""
    for job_ref, known in list(_followed.items()):
        if not known.is_over or known.state == "stalled":
            with suppress(StoreError):
                _followed[job_ref] = lock.read_status(job_ref.store, job_ref.run) or known
    return dict(_followed)


def close(state: State, error: str = "") -> None:
    """Before the scheduler exits, end its unfinished runs in `state`, and tell open pages."""
    _closing.set()
    for job_ref, status in latest().items():
        if not status.is_over:
            lock.record_end(job_ref.store, status, state, error)
    _closed.set()
    deadline = time.monotonic() + _CLOSE_SECONDS
    while _open_pages and time.monotonic() < deadline:
        time.sleep(0.01)


class DashboardScheduler(Scheduler):
    """A scheduler whose HTTP server answers only requests that hold `dashboard_secret`."""

    def __init__(self, **options: Any) -> None:
        self.dashboard_secret = secrets.token_hex(16)
        options["dashboard"] = False  # `_LazyBokehPages` serves Dask's pages instead.
        super().__init__(**options)
        self.get_task_stream()  # Start recording now, since the dashboard may be opened later.

    def start_http_server(self, routes: list[Any], *arguments: Any, **options: Any) -> None:
        Scheduler.start_http_server(self, [], *arguments, **options)
        ours: list[Any] = [
            ("/", web.RedirectHandler, {"url": "status"}),
            ("/sweeps", _SweepsPage),
            ("/sweeps/updates", _SweepsUpdates),
        ]
        site = _Site([*ours, *routes, (".*", _LazyBokehPages(self))], secret=self.dashboard_secret)
        self.http_server.request_callback = site


class _Site(web.Application):
    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        """Every request passes through here, including those that open a websocket."""
        secret = self.settings["secret"]
        has_secret = secrets.compare_digest(
            request.path[1 : len(secret) + 1].encode(), secret.encode()
        )
        # The pages' links are all relative, so neither the pages nor their logs need the secret.
        request.path = request.path.removeprefix(f"/{secret}")
        request.uri = (request.uri or "").removeprefix(f"/{secret}")
        # Checking the host name blocks DNS rebinding.
        if not has_secret or request.host_name not in ("127.0.0.1", "localhost"):
            return self.get_handler_delegate(request, _Forbidden)
        return super().find_handler(request, **kwargs)


class _Forbidden(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish(
            "This dashboard is private. Open the whole link that sweep run or sweep status "
            "prints, at 127.0.0.1 or localhost."
        )


@lru_cache(_RUNS_SHOWN * 50)
def _summaries(job_ref: JobRef, name: str) -> list[Any]:
    """The tables that `sweep show` prints for a finished sweep, with their intervals."""
    from sweep.results.summary import stored_summaries

    try:
        return stored_summaries(job_ref.store, name, _ROWS_SHOWN)
    except SweepError:  # The user has removed the result, or a later run is replacing it.
        return []


class _SweepsPage(web.RequestHandler):
    def get_template_path(self) -> str:
        return str(Path(__file__).parent)

    async def get(self) -> None:
        self.write(await self._html())

    async def _html(self, *, with_summaries: bool = True) -> str:
        followed = await asyncio.to_thread(latest)
        summaries = {
            (job_ref, name): await asyncio.to_thread(_summaries, job_ref, name)
            for job_ref, status in followed.items()
            for name in status.published
            if with_summaries
        }
        return self.render_string(
            "sweeps.html",
            followed=list(followed.items())[::-1],
            summaries=summaries,
            now=time.time(),
            clock=lambda seconds: timedelta(seconds=round(seconds)),
        ).decode()


class _SweepsUpdates(_SweepsPage):
    """Server-sent events. Polling would miss the end of a run, because the cluster stops then."""

    async def get(self) -> None:
        self.set_header("Content-Type", "text/event-stream")
        _open_pages.add(self)
        try:
            is_last = False
            while not is_last:
                is_last = await asyncio.to_thread(_closed.wait, 1)
                # The first summary takes seconds, and a closing cluster may not wait for it. So
                # the page is told the run's final state first.
                for with_summaries in (False, True) if is_last else (True,):
                    html = await self._html(with_summaries=with_summaries)
                    self.write(f"data: {json.dumps(html)}\n\n")
                    await self.flush()
        except StreamClosedError:
            pass
        finally:
            _open_pages.remove(self)


@dataclass
class _LazyBokehPages(Router):
    """Importing Bokeh takes half a second, so it is put off until a Bokeh page is requested."""

    scheduler: Scheduler

    @cached_property
    def _site(self) -> web.Application:
        from distributed.dashboard.core import BokehApplication
        from distributed.dashboard.scheduler import applications, template_variables

        pages = {f"/{name}": applications[f"/{name}"] for name in _PAGES + _PLOTS}
        plots = [
            plot for plot in template_variables(self.scheduler)["plots"] if plot["url"] in _PLOTS
        ]
        menu = {"pages": ["sweeps", *_PAGES, "info"], "plots": plots}
        site = BokehApplication(pages, self.scheduler, template_variables=menu)
        site.initialize(IOLoop.current())
        site.start()
        return cast(web.Application, site)

    def find_handler(self, request: HTTPServerRequest, **_: Any) -> Any:
        return self._site.find_handler(request)
