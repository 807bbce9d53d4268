"""Compute nodes on this process's threads, with no store. A value is dropped after its last use."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.system import CPU_COUNT

from sweep.engine.graph.experiment import Mosaic
from sweep.engine.graph.stacks import Stack, pieces, require_rows
from sweep.engine.graph.stages import Node, check_unchanged, walk
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.runtime.evaluate import Cache, compute
from sweep.engine.runtime.executors import Call, Threads
from sweep.engine.runtime.ingest import import_all
from sweep.engine.runtime.layout import arrange, cells_of, point_reader
from sweep.engine.runtime.thread_limit import one_thread
from sweep.engine.store import codec
from sweep.engine.store.chunks import fill_value

if TYPE_CHECKING:
    import xarray as xr

#: Imports past this much are checked, dropped, and read again when their turn comes.
KEPT_IMPORT_BYTES = 64 * 2**20

#: A list for each value, by key, empty until it is computed. Only those who need it hold one.
Slots = dict[str, list[Any]]
#: Wraps an iterable of so many items, to show progress.
Track = Callable[[Iterable[Any], int], Iterable[Any]]


def evaluate(
    roots: Sequence[Node], threads: int | None = None, cache: Cache | None = None
) -> Iterator[Any]:
    """The value of each root in turn, on one thread a core by default.

    Work goes in the order of the roots, so put those that share inputs side by side. All
    `imported` stages run first, and every bad file is reported before anything else is computed.
    `cache` supplies and receives the values that a run would store or prepare.
    """
    slots: Slots = defaultdict(list)
    root_keys, threads = {root.key for root in roots}, threads or CPU_COUNT

    def is_cached(node: Node) -> bool:
        if cache is not None and (entry := cache.get(node.key)):
            slots[node.key].append(entry[0])
        return bool(slots[node.key])

    def finish(node: Node, value: Any) -> Any:
        if node.is_stored and node.has_user_code:
            if node.key in root_keys:
                return value  # A point's values may be of types that only a result takes.
            value = codec.decode(codec.encode(value))  # As it would come from a store.
        if cache is not None and node.stage.kind != "inline":
            cache.keep(node, value)
        return value

    def fill(node: Node, own: Slots) -> None:
        given = {key: slot[0] for key, slot in own.items() if slot}
        own[node.key].append(finish(node, compute(node, lambda source: given[source.key])))
        own.clear()

    nodes = [node for node in walk(roots, is_cached) if not slots[node.key]]
    check_unchanged(nodes)
    # As on a worker: the threads are ours, and sums come in the same order.
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        size = 0.0
        for node, value in import_all([n for n in nodes if n.stage.kind == "imported"], _alone):
            if (size := size + (node.cost.disk if node.cost else 0)) <= KEPT_IMPORT_BYTES:
                slots[node.key].append(finish(node, value))
        calls: dict[str, Call] = {}
        for node in (node for node in nodes if not slots[node.key]):
            keys = [source.key for source in walk(node.inputs, lambda _: True)]
            after = [calls[key] for key in keys if key in calls]
            own = {key: slots[key] for key in (node.key, *keys)}
            calls[node.key] = Call(node.stage.name, fill, (node, own), after)
        executor, wanted = Threads(pool, threads), deque(slots[root.key] for root in roots)
        executor.submit(list(calls.values()))
        slots.clear()
        while wanted:
            while not wanted[0]:
                for _, error in executor.finished():
                    if error:
                        raise error
            yield wanted.popleft()[0]


def dataset(
    sweep: Sweep,
    threads: int | None = None,
    cache: Cache | None = None,
    track: Track | None = None,
) -> xr.Dataset:
    """The result of a sweep of one point, in memory."""
    (parts,) = sweep.points
    arrays, stacks, targets = {}, {}, defaultdict[tuple[str, int], list[Any]](list)
    for mosaic in (part for part in sweep.parts() if isinstance(part, Mosaic)):
        dtype, (stack, index) = np.dtype(mosaic.dtype), Stack.of(mosaic)
        arrays[mosaic.name] = np.full(mosaic.shape, fill_value(dtype), dtype)
        stacks[key := stack.key] = stack
        targets[key, index].append(arrays[mosaic.name])
    # All variables advance through the images together, so that what they share is soon dropped.
    work = [
        (place / len(stack.tiles), key, tile)
        for key, stack in stacks.items()
        for place, tile in enumerate(stack.tiles)
    ]
    work.sort(key=lambda item: item[0])
    work += [(1, "", part) for part in sweep.parts() if isinstance(part, Node)]

    computed: Iterable[Any] = evaluate([node for *_, node in work], threads, cache)
    if track:
        computed = track(computed, len(work))
    values, filled = {}, dict.fromkeys(stacks, 0)
    for (_, key, node), value in zip(work, computed, strict=True):
        if not key:
            values[node.key] = cells_of(node, value)
            continue
        (rows, *row_shape), first = stacks[key].shapes[0], filled[key]
        filled[key] += len(value)
        if filled[key] <= rows:
            for piece in pieces(value, first, None if stacks[key].usual else tuple(row_shape)):
                for array in targets[key, piece.array]:
                    np.copyto(array[piece.row :][*map(slice, piece.values.shape)], piece.values)
    for key, stack in stacks.items():
        require_rows(filled[key], stack.shapes[0][0])

    import xarray as xr

    (group,) = arrange(sweep, [point_reader(sweep, values)(parts)], np.ones(1, bool))
    large = {name: (dims, arrays[name], own) for name, (dims, _, own) in group.mosaics.items()}
    labels = {
        name: (dims, each.copy(), own) for name, (dims, each, own) in group.coordinates.items()
    }
    return xr.Dataset(group.variables | large, labels, sweep.attrs | {"inputs": sweep.inputs})


def _alone(node: Node) -> Any:
    return compute(node, _alone)
