"""A Dask preload for the scheduler. It writes a line for each task, with its own CPU time."""

import json
import os
import time
from pathlib import Path
from typing import Any

from distributed import Scheduler, SchedulerPlugin


class _Recorder(SchedulerPlugin):
    def __init__(self, scheduler: Scheduler) -> None:
        self._tasks: Any = scheduler.tasks
        self._file = Path(os.environ["SWEEP_TASK_LOG"]).open("w", buffering=1)  # noqa: SIM115

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if (start, finish) == ("processing", "memory"):
            task = self._tasks[key]
            (times,) = (each for each in details["startstops"] if each["action"] == "compute")
            line = {
                "key": key,
                "stage": task.prefix.name,
                # The key of the task's first node, or the name of the sweep that it assembles.
                "subject": task.run_spec.args[1].partition(" ")[0],
                "after": [source.key for source in task.dependencies],
                "priority": task.priority,
                "start": times["start"],
                "stop": times["stop"],
                "pid": os.getpid(),
                "cpu": time.process_time(),
            }
            print(json.dumps(line), file=self._file)


def dask_setup(scheduler: Scheduler) -> None:
    scheduler.add_plugin(_Recorder(scheduler))
