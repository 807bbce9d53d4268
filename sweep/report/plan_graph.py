"""Draw a plan: its stages, the flow between them, their tasks, and the blocks that are shared."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from sweep.engine.graph.experiment import Labels, Mosaic
from sweep.engine.graph.missing_work import graph_of, stored_inputs
from sweep.engine.graph.plan import Plan
from sweep.engine.graph.stages import Node, Nodes, walk

# In inches.
_WIDTH, _HEIGHT, _COLUMN, _ROW = 2.0, 0.8, 2.7, 1.15
_COLOURS = {"own": "#f2f2f2", "points": "#cfe3f5", "sweeps": "#fbe0b5", "result": "#d5ecd0"}


@dataclass
class Box:
    title: str
    lines: list[str]
    kind: str
    #: The titles of the boxes that feed it.
    inputs: set[str] = field(default_factory=set)


def boxes_of(plan: Plan) -> dict[str, Box]:
    """A box for each stored stage and each result, by its title. Writing chunks is left out."""
    nodes = {node.key: node for s in plan.sweeps for node in walk(s.roots()) if node.is_stored}
    points = (
        [p.tiles if isinstance(p, Mosaic) else p for p in parts if not isinstance(p, Labels)]
        for sweep in plan.sweeps
        for parts in sweep.points
    )
    by_points = Counter(nodes[key].stage.name for key in _shared(points) & nodes.keys())
    users = Counter(key for sweep in plan.sweeps for key in graph_of(sweep).nodes)
    by_sweeps = Counter(nodes[key].stage.name for key in nodes if users[key] > 1)

    boxes = {}
    names = {node.stage.name for node in nodes.values()}
    for load in (load for load in plan.stages if load.name in names):
        kind = "sweeps" if by_sweeps[load.name] else "points" if by_points[load.name] else "own"
        lines = [f"{load.total:,} needed, {load.pending:,} to do", _count(load.tasks, "task")]
        if shared := by_sweeps[load.name] or by_points[load.name]:
            lines.append(f"{shared:,} shared between {kind}")
        boxes[load.name] = Box(load.name, lines, kind)

    @cache
    def stages_under(source: Node | Nodes) -> set[str]:
        return {node.stage.name for node in stored_inputs([source])}

    for node in nodes.values():
        boxes[node.stage.name].inputs.update(*map(stages_under, node.inputs))
    for sweep in plan.sweeps:
        lines = [
            _count(len(sweep.points), "point"),
            "to do" if sweep in plan.outdated else "stored",
        ]
        title = f"result: {sweep.name}"
        boxes[title] = Box(
            title, lines, "result", set[str]().union(*map(stages_under, sweep.roots()))
        )
    return boxes


def draw_plan(plan: Plan, path: Path) -> None:
    """Save the diagram, in the format that the suffix names. Values flow from left to right."""
    boxes = boxes_of(plan)
    routes = _routes(boxes)
    places = _places(routes, boxes)
    width, height = (max(place[axis] for place in places.values()) for axis in (0, 1))
    figure = Figure((width + _COLUMN, height + _ROW))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(-_COLUMN / 2, width + _COLUMN / 2), ylim=(height + _ROW / 2, -_ROW / 2))
    axes.set_axis_off()
    for route in routes:
        for start, stop in pairwise(route):
            (x0, y0), (x1, y1) = places[start], places[stop]
            if stop not in boxes:
                axes.plot([x1 - _WIDTH / 2, x1 + _WIDTH / 2], [y1, y1], color="0.45", lw=1)
            ends = (x0 + _WIDTH / 2, y0), (x1 - _WIDTH / 2, y1)
            style = "-|>" if stop in boxes else "-"
            axes.add_patch(
                FancyArrowPatch(
                    *ends, arrowstyle=style, mutation_scale=10, color="0.45", shrinkA=0, shrinkB=0
                )
            )
    for box in boxes.values():
        x, y = places[box.title]
        corner, colour = (x - _WIDTH / 2, y - _HEIGHT / 2), _COLOURS[box.kind]
        shape = "round,pad=0,rounding_size=0.08"
        axes.add_patch(FancyBboxPatch(corner, _WIDTH, _HEIGHT, shape, fc=colour, ec="0.3"))
        size = min(9, 220 / len(box.title))
        axes.text(x, y - 0.25, box.title, ha="center", va="center", weight="bold", size=size)
        axes.text(x, y - 0.13, "\n".join(box.lines), ha="center", va="top", size=8)
    figure.savefig(path, dpi=130)


def _shared(points: Iterable[Iterable[Node | Nodes]]) -> set[str]:
    """The keys that several points need. No node is visited more than twice."""
    first: dict[str, int] = {}
    shared = set()
    for point, roots in enumerate(points):
        stack = list(roots)
        while stack:
            source = stack.pop()
            if source.key not in first:
                first[source.key] = point
            elif first[source.key] != point and source.key not in shared:
                shared.add(source.key)
            else:
                continue
            stack += source.inputs
    return shared


def _routes(boxes: dict[str, Box]) -> list[list[Hashable]]:
    """Each arrow's first box, a gap in every column that it crosses, and its last box."""
    columns = _columns(boxes)
    return [
        [source, *((source, c) for c in range(columns[source] + 1, columns[title])), title]
        for title, box in boxes.items()
        for source in sorted(box.inputs)
        if columns[source] < columns[title]
    ]


def _columns(boxes: dict[str, Box]) -> dict[str, int]:
    columns: dict[str, int] = {}

    def column(title: str) -> int:
        if title not in columns:
            columns[title] = -1  # A stage may feed itself, or one that feeds it.
            columns[title] = 1 + max(map(column, sorted(boxes[title].inputs)), default=-1)
        return columns[title]

    return {title: column(title) for title in boxes}


def _places(
    routes: list[list[Hashable]], boxes: dict[str, Box]
) -> dict[Hashable, tuple[float, float]]:
    """The centre of each box and gap. Each is placed as near its inputs' height as it can be."""
    columns: dict[int, dict[Hashable, list[Hashable]]] = defaultdict(dict)
    for title, column in _columns(boxes).items():
        columns[column][title] = []
    for route in routes:
        first = next(column for column, members in columns.items() if route[0] in members)
        for column, (start, stop) in enumerate(pairwise(route), first + 1):
            columns[column].setdefault(stop, []).append(start)
    places: dict[Hashable, tuple[float, float]] = {}
    for column, members in sorted(columns.items()):
        levels = {
            member: sum(places[each][1] for each in inputs) / max(len(inputs), 1)
            for member, inputs in members.items()
        }
        free = -_ROW / 2
        for member in sorted(levels, key=levels.__getitem__):
            half = _ROW / 2 if member in boxes else 0.08
            places[member] = column * _COLUMN, max(levels[member], free + half)
            free = places[member][1] + half
    return places


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
