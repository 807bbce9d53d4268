"""Find the blocks and points that sweeps need and the store lacks, and divide them into tasks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from sweep.engine.graph.experiment import Mosaic
from sweep.engine.graph.joining import joined
from sweep.engine.graph.mosaics import MapBlock, MosaicGroup
from sweep.engine.graph.stages import Node, Nodes, Stage, walk
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.graph.task import UNKNOWN_COST, Task, block_folder, block_path
from sweep.engine.store.objects import PACKS, Store
from sweep.engine.store.records import WANTED, Record
from sweep.errors import DamageError

_PACK_SECONDS = 2.0
_FEWEST_PACKS, _MOST_PACKS = 8, 2000


#: The blocks that a task loads, and the unstored nodes with a cost that it computes from them.
Reads = tuple[Node, ...]


def stored_inputs(sources: Iterable[Node | Nodes]) -> list[Node]:
    """The stored nodes whose blocks must be loaded to get the values of `sources`."""
    return [node for node in walk(sources, lambda node: node.is_stored) if node.is_stored]


class Graph:
    """An index of a sweep's nodes, including the nodes that write its mosaics and maps as zarr.

    Most nodes are small, unstored steps inside a task. They are visited only here, and only once.
    """

    def __init__(self, sweep: Sweep) -> None:
        #: Every node that is kept in the store, by key, inputs first.
        self.nodes: dict[str, Node] = {}
        #: What each stored node and each point reads, by key. Equal tuples are mostly shared.
        self.reads: dict[str, Reads] = {}
        #: The nodes, stored or not, whose code or arguments are the user's.
        self.user_nodes: list[Node] = []
        self.stages: set[Stage] = set()
        add = self._adder()
        add(sweep.roots())
        for part in sweep.parts():
            if isinstance(part, Node) and not part.is_stored:
                self.reads[part.key] = add(part.inputs)
        every, stages = list(self.nodes.values()), set(self.stages)
        #: The nodes that write each mosaic's chunks, by the mosaic's key.
        self.chunk_writers: dict[str, Nodes] = {}
        shown: dict[str, Nodes] = {}
        for part in sweep.parts():
            if isinstance(part, Mosaic):
                group, _ = MosaicGroup.of(part)
                if (key := group.key) not in shown:
                    shown[key] = group.chunk_writers()
                self.chunk_writers[part.key] = shown[key]
        #: Maps that are kept but are not part of the result, by the path of their zarr group.
        #: Each entry has a description, and the node that writes the group.
        self.maps: dict[str, tuple[str, Node]] = {}
        for maps in dict.fromkeys(node.maps for node in every if isinstance(node, MapBlock)):
            if maps and maps.key not in shown and not sweep.search:
                path, node = maps.as_zarr_group(self.nodes)
                self.maps[path] = maps.description, node
        self.writers: list[Node | Nodes] = [*shown.values()]
        self.writers += (node for _, node in self.maps.values())
        add(self.writers)
        add(sweep.kept)
        self.stages = stages

    def _adder(self) -> Callable[[Sequence[Node | Nodes]], Reads]:
        """Return a function that adds nodes to the graph, and returns what their values need."""
        known: dict[str, Reads] = {}
        unions: dict[tuple[int, ...], Reads] = {}

        def add(sources: Sequence[Node | Nodes]) -> Reads:
            parts = []
            for source in sources:
                if (reads := known.get(source.key)) is None:
                    reads = add(source.inputs)
                    if isinstance(source, Node):
                        self.stages.add(source.stage)
                        if source.has_user_code:
                            self.user_nodes.append(source)
                        if source.stage.is_stored:
                            self.nodes[source.key], self.reads[source.key] = source, reads
                            reads = (source,)
                        elif source.cost:
                            reads = (*reads, source)
                    known[source.key] = reads
                parts.append(reads)
            if len(parts) == 1:
                return parts[0]
            if (union := unions.get(ids := tuple(map(id, parts)))) is None:
                union = unions[ids] = tuple(dict.fromkeys(chain(*parts)))
            return union

        return add


GRAPHS: WeakKeyDictionary[Sweep, Graph] = WeakKeyDictionary()


def graph_of(sweep: Sweep) -> Graph:
    if sweep not in GRAPHS:
        GRAPHS[sweep] = Graph(sweep)
    return GRAPHS[sweep]


class Inventory:
    """The keys that a store holds. Each stage's folder is listed once, when it is first needed."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._keys = cache(self._list)

    def holds(self, node: Node, packed: bool = False) -> bool:
        return node.key in self._keys(node.stage, packed)

    def _list(self, stage: Stage, packed: bool) -> set[str]:
        if self._store and packed:
            return {
                key for _, pack in self._store.load_all(f"{PACKS}/{stage.name}") for key in pack
            }
        return set(self._store.names(block_folder(stage)) if self._store else ())


def pending(
    sweeps: Collection[Sweep],
    held: Inventory,
    given_up: Collection[str] = (),
    lost: Iterable[Node] = (),
) -> list[Task]:
    """The tasks that complete `sweeps` and restore the `lost` blocks. Inputs come first.

    `given_up` has the keys of nodes that have failed in this run, which are not tried again.
    """
    reads = {key: found for sweep in sweeps for key, found in graph_of(sweep).reads.items()}
    blocks: dict[str, Task] = {}
    points: dict[tuple[str, frozenset[str]], dict[str, Node]] = defaultdict(dict)

    def require(nodes: Iterable[Node]) -> list[Node]:
        inputs = [node for node in nodes if node.is_stored]
        for node in inputs:
            if not (node.key in blocks or node.key in given_up or held.holds(node)):
                blocks[node.key] = Task((node,), require(reads[node.key]), False, reads[node.key])
        return inputs

    groups: dict[tuple[str, int], dict[str, Node]] = {}
    for sweep in sweeps:
        for part in sweep.parts():
            if isinstance(part, Node) and not (part.key in given_up or held.holds(part, True)):
                name, own = part.stage.name, reads[part.key]
                if (name, id(own)) not in groups:
                    stored = frozenset([node.key for node in own if node.stage.is_stored])
                    groups[name, id(own)] = points[name, stored]
                groups[name, id(own)][part.key] = part

    counts = Counter(name for (name, _), group in points.items() for _ in group)
    packs = []
    for (name, _), group in points.items():
        # Points with the same first input go together, since a worker keeps few prepared values.
        alike = defaultdict(list)
        for node in group.values():
            alike[node.inputs[0].key if node.inputs else ""].append(node)
        nodes = list(chain(*alike.values()))
        inputs = require(reads[nodes[0].key])
        for batch in _batches(nodes, counts[name]):
            distinct = {id(reads[node.key]): reads[node.key] for node in batch}
            own = tuple({node.key: node for node in chain(*distinct.values())}.values())
            packs.append(Task(batch, inputs, True, own))
    require(node for sweep in sweeps if sweep.search for node in sweep.kept if node.stage.is_input)
    require(stored_inputs([*(node for sweep in sweeps for node in graph_of(sweep).writers), *lost]))
    return [*joined(list(blocks.values())), *packs]


def _batches(nodes: list[Node], stage_count: int) -> Iterator[tuple[Node, ...]]:
    """Cut points into packs of a few seconds each, but into enough packs for several workers."""
    fewest, most = stage_count / _MOST_PACKS, math.ceil(stage_count / _FEWEST_PACKS)
    batch: list[Node] = []
    seconds = 0.0
    for node in nodes:
        batch.append(node)
        seconds += (node.cost or UNKNOWN_COST).seconds
        if len(batch) >= most or (seconds >= _PACK_SECONDS and len(batch) >= fewest):
            yield tuple(batch)
            batch, seconds = [], 0.0
    if batch:
        yield tuple(batch)


def all_nodes(sweeps: Iterable[Sweep]) -> dict[str, Node]:
    """Every node of the sweeps that is kept in the store, by key, inputs first."""
    return {key: node for sweep in sweeps for key, node in graph_of(sweep).nodes.items()}


def caught_up(store: Store, sweep: Sweep) -> Sweep:
    """Advance a sweep with `select` through every step whose validation points are stored."""
    values: dict[str, Any] = {}
    stages: set[str] = set()
    while sweep.search:
        for stage in {node.stage.name for node in sweep.search.nodes} - stages:
            stages.add(stage)
            for _, pack in store.load_all(f"{PACKS}/{stage}"):
                values |= pack
        if any(node.key not in values for node in sweep.search.nodes):
            break
        sweep = sweep.next_step(values)
    return sweep


def record_request(store: Store, sweep: Sweep) -> None:
    """Record the keys that a run will use, so that `clean` keeps their blocks and packs."""
    store.save(f"{WANTED}/{sweep.name}", {"key": sweep.key, "nodes": list(all_nodes([sweep]))})


def lost_blocks(store: Store, sweeps: Iterable[Sweep]) -> Iterator[Node]:
    """The blocks that the sweeps' stored results were made from, and that are now missing."""
    for sweep in sweeps:
        with suppress(DamageError):
            if paths := set(Record.load(store, sweep.name).lost_sources(store)):
                yield from (n for n in all_nodes([sweep]).values() if block_path(n) in paths)
