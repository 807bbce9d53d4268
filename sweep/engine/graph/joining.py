"""Join several blocks into one task, for a stage whose calls share work (see `Stage.together`).

Such a stage pairs two things, as C2 pairs images with a dictionary. The first is loaded from
blocks, and the second is a `prepared` value. Each block keeps its own key, so joining tasks changes
no stored value.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from sweep.engine.graph.stages import Node
from sweep.engine.graph.task import Task

# A joined task holds at most this many bytes of prepared values, and as many again of blocks.
_MOST_BYTES = 128 * 2**20
_SHORTEST_SECONDS, _LONGEST_SECONDS = 2.0, 16.0
_FEWEST_TASKS, _AMPLE_TASKS = 8, 24


def joined(blocks: list[Task]) -> list[Task]:
    """Join the tasks that can share work. In both lists, a task comes after its inputs."""
    by_stage = defaultdict(list)
    for task in blocks:
        if task.nodes[0].stage.together:
            by_stage[task.stage].append(task)
    if not by_stage:
        return blocks
    makers = {task.nodes[0].key: task for task in blocks}
    for tasks in by_stage.values():
        makers |= {key: task for task in map(_join, _groups(tasks)) for key in task.keys}

    ordered: dict[int, Task] = {}

    def visit(task: Task | None) -> None:
        if task and id(task) not in ordered:
            for node in task.inputs:
                visit(makers.get(node.key))
            ordered[id(task)] = task

    for task in makers.values():
        visit(task)
    return list(ordered.values())


def _groups(tasks: list[Task]) -> Iterator[list[Task]]:
    """Divide one stage's tasks into the groups to join.

    Neighbouring tasks whose prepared values fit in memory together are sorted by the block that
    they load, and are then cut into groups of a few seconds each.
    """
    total = sum(task.seconds for task in tasks)
    seconds = min(max(total / _AMPLE_TASKS, _SHORTEST_SECONDS), _LONGEST_SECONDS)
    count = math.ceil(len(tasks) / _FEWEST_TASKS)
    for run in _runs(tasks, _prepared_bytes):
        keys = dict.fromkeys(node.key for task in run for node in task.inputs[:1])
        places = {key: place for place, key in enumerate(keys)}
        run.sort(key=lambda task: places[task.inputs[0].key])
        for part in _runs(run, _block_bytes):
            needed = sum(task.seconds for task in part) / seconds
            size = math.ceil(len(part) / max(math.ceil(needed), math.ceil(len(part) / count)))
            yield from (part[start : start + size] for start in range(0, len(part), size))


def _prepared_bytes(node: Node) -> float:
    return node.cost.memory if node.cost and not node.is_stored else 0


def _block_bytes(node: Node) -> float:
    return node.cost.disk if node.cost and node.is_stored else 0


def _runs(tasks: list[Task], size_of: Callable[[Node], float]) -> Iterator[list[Task]]:
    """Split the list wherever the values that its tasks read would exceed `_MOST_BYTES`."""
    run: list[Task] = []
    held: set[str] = set()
    size = 0.0
    for task in tasks:
        more = sum(size_of(node) for node in task.reads if node.key not in held)
        if run and more and size + more > _MOST_BYTES:
            yield run
            run, held, size, more = [], set(), 0, sum(map(size_of, task.reads))
        run.append(task)
        held.update(node.key for node in task.reads)
        size += more
    yield run


def _join(tasks: list[Task]) -> Task:
    reads = list({node.key: node for task in tasks for node in task.reads}.values())
    nodes = tuple(node for task in tasks for node in task.nodes)
    return replace(tasks[0], nodes=nodes, inputs=[n for n in reads if n.is_stored], reads=reads)
