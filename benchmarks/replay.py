"""A recorded task graph on any number of simulated workers, and on real ones that sleep."""

import heapq
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import Bench
from benchmarks.traces import Step

_NAPS = """
import json, time
import sweep

def stage_named(name):
    def nap(place, seconds, after):
        time.sleep(seconds)
        return {{"place": place}}
    nap.__name__ = f"{{name}}_nap"
    return sweep.stage()(nap)

@sweep.experiment(sweep.Parameters)
def naps(p, context):
    steps, nodes = json.loads(open({path!r}).read()), {{}}
    stages = {{name: stage_named(name) for name in {{step[0] for step in steps}}}}

    def node(place):
        if place not in nodes:
            name, seconds, after = steps[place]
            sources = sweep.Nodes(map(node, after))
            nodes[place] = stages[name](place, seconds, sources).costing(0)
        return nodes[place]

    # With no costs to go by, the driver keeps this order, which is the recorded one.
    order = sorted(range(len(steps)), key=lambda place: steps[place][0] == "assemble")
    return stage_named("last")(-1, 0, sweep.Nodes(map(node, order))).costing(0)
"""


def replay(steps: Sequence[Step], workers: int, task_cost: float, warm_up: float) -> float:
    """The time from the first task's start to the last one's end.

    A free worker gets the first task that is ready. The scheduler deals with one task at a time,
    while the worker waits, and each worker first spends `warm_up` on imports and kernels.
    """
    waits = [len(step.after) for step in steps]
    readers: list[list[int]] = [[] for _ in steps]
    for place, step in enumerate(steps):
        for source in step.after:
            readers[source].append(place)
    ready = [place for place, count in enumerate(waits) if not count]
    running: list[tuple[float, int]] = []
    now, scheduler_free, warm, cold = 0.0, 0.0, 0, workers
    while ready or running:
        while ready and (warm or cold):
            place = heapq.heappop(ready)
            seconds = steps[place].seconds + (0 if warm else warm_up)
            warm, cold = (warm - 1, cold) if warm else (0, cold - 1)
            scheduler_free = max(now, scheduler_free) + task_cost
            heapq.heappush(running, (scheduler_free + seconds, place))
        now, place = heapq.heappop(running)
        warm += 1
        for reader in readers[place]:
            waits[reader] -= 1
            if not waits[reader]:
                heapq.heappush(ready, reader)
    return now


def sleeping(bench: Bench, steps: Sequence[Step]) -> Path:
    """A pipeline with the same graph, whose stages sleep."""
    graph, experiment = bench.fresh(".json"), bench.fresh().with_name("naps.py")
    graph.write_text(json.dumps(steps))
    experiment.write_text(_NAPS.format(path=str(graph)))
    return bench.pipeline({"experiment": experiment})
