"""The status that a run reports. Progress displays read this from the store, and nothing else."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

#: A run is queued while it waits for its scheduler's next batch job, with no process of its own.
State = Literal["starting", "running", "queued", "stalled", "done", "failed", "cancelled"]

LINK_FILE_PREFIX = "sweep-link-"


@dataclass
class StageProgress:
    """One stage's progress. Only blocks or points that were absent when the run began count."""

    total: int = 0
    done: int = 0
    failed: int = 0
    #: This includes the wait for the stages that this stage depends on.
    seconds_left: float | None = None


@dataclass
class Status:
    run: str
    #: A key that is equal for runs that would publish the same results.
    goal: str
    sweeps: list[str]
    skipped: dict[str, str] = field(default_factory=dict)
    state: State = "starting"
    started: float = field(default_factory=time.time)
    heartbeat: float = 0.0
    #: The dashboard's link. If the link holds a secret, this is the path of a private file that
    #: holds the link, because other people may be able to read the store.
    dashboard_source: str = ""
    threads: int = 0
    seconds_left: float | None = None
    #: What the workers have found on decoding the user's files; "" once all have proved good.
    input_files: Literal["", "unchecked", "bad"] = ""
    stages: dict[str, StageProgress] = field(default_factory=dict)
    published: list[str] = field(default_factory=list)
    #: The sum and count over the replicates computed so far, by sweep, settings and measure.
    partial_results: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)
    #: By sweep, the number of settings that `partial_results` has no room for.
    rows_left_out: dict[str, int] = field(default_factory=dict)
    #: For each sweep with an adaptive search, a line that reports the best trial so far.
    best_so_far: dict[str, str] = field(default_factory=dict)
    #: The first few failures, each with `sweep`, `point`, `stage` and `error`.
    failures: list[dict[str, str]] = field(default_factory=list)
    error: str = ""

    @property
    def is_over(self) -> bool:
        return self.state not in ("starting", "running", "queued")

    @property
    def dashboard(self) -> str:
        """The dashboard's link, or "" if this user cannot read it."""
        with suppress(OSError, ValueError):
            if (file := Path(self.dashboard_source)).name.startswith(LINK_FILE_PREFIX):
                return file.read_text(encoding="utf-8") if file.is_file() else ""
            return self.dashboard_source
        return ""

    def to_dict(self) -> dict[str, Any]:
        """The status as a dict, which shares its lists and dicts with the status itself."""
        return vars(self) | {"stages": {name: vars(stage) for name, stage in self.stages.items()}}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Status:
        stages = {name: StageProgress(**stage) for name, stage in values["stages"].items()}
        # Another release may have written other fields.
        known = {each.name: values[each.name] for each in fields(cls) if each.name in values}
        return replace(cls(**known), stages=stages)
