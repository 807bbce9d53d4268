"""The status of a store's latest run and of its results, as text."""

import time
from collections.abc import Iterator

from rich.console import RenderableType

from sweep.cli.live import progress_table
from sweep.cli.terminal import table
from sweep.engine.store.status import Status
from sweep.errors import DamageError
from sweep.report.text import duration, printable
from sweep.results.reader import Results

_FAILURES_SHOWN = 50


def describe_status(
    results: Results, latest: Status | None, *, progress: bool
) -> Iterator[RenderableType]:
    if latest is None:
        yield "Run: none on record"
    else:
        yield f"Run: {latest.state}, {_when(latest)}"
        if progress and not latest.is_over and latest.dashboard:
            yield printable(f"Dashboard: {latest.dashboard}")
        if progress and latest.stages:
            yield progress_table(latest)

    rows = [(name, "unfinished") for name in results.unfinished]
    rows += [(name, "deleted: run it again, or see `sweep remove`") for name in results.deleted]
    failures = list(latest.failures) if latest else []
    for name in results:
        try:
            record = results.record(name)
            record.locate(results.store)
            is_earlier = results.is_superseded(record)
        except DamageError:
            rows.append((name, "damaged: see `sweep verify`"))
            continue
        state = f"lacks {len(record.failures):,} points" if record.failures else "complete"
        rows.append((name, f"{state}, but from an earlier run" if is_earlier else state))
        failures += ({"sweep": name, **failure} for failure in record.failures)
    yield ""
    yield table(["sweep", "result"], sorted(rows), left=2)

    columns = ["sweep", "point", "stage", "error"]
    if causes := list(dict.fromkeys(tuple(f[column] for column in columns) for f in failures)):
        yield ""
        yield table(columns, causes[:_FAILURES_SHOWN], left=4)
        if len(causes) > _FAILURES_SHOWN:
            yield f"and {len(causes) - _FAILURES_SHOWN:,} more"


def _when(status: Status) -> str:
    ago = duration(max(time.time() - status.heartbeat, 0))
    took = duration(max(status.heartbeat - status.started, 0))
    if status.state == "stalled":
        return f"last heartbeat {ago} ago"
    return f"{ago} ago, after {took}" if status.is_over else f"for {took}"
