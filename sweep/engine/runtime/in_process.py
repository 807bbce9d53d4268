"""Compute nodes on this process's threads, with no store. A value is dropped after its last use."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.system import CPU_COUNT

from sweep.engine.graph.experiment import Mosaic
from sweep.engine.graph.mosaics import MosaicGroup, placed_rows, require_rows
from sweep.engine.graph.stages import Node, check_unchanged, walk
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.runtime.evaluate import Cache, compute
from sweep.engine.runtime.input_files import from_files, read_inputs
from sweep.engine.runtime.layout import arrange, cells_of, point_reader
from sweep.engine.runtime.thread_limit import one_thread
from sweep.engine.store import codec
from sweep.engine.store.chunks import fill_value

if TYPE_CHECKING:
    import xarray as xr

#: Decoded files beyond this much are only checked at first, and are read again when needed.
KEPT_INPUT_BYTES = 64 * 2**20

#: Takes an iterable and its length, and shows progress as the items are consumed.
Track = Callable[[Iterable[Any], int], Iterable[Any]]


def evaluate(
    roots: Sequence[Node], threads: int | None = None, cache: Cache | None = None
) -> Iterator[Any]:
    """Yield the value of each root in turn. By default there is one thread for each core.

    Work follows the order of the roots, so put roots that share inputs next to each other. The
    user's files are read first, and every bad file is reported before anything else is computed.
    `cache` supplies and receives the values that a run would store or prepare.
    """
    values: dict[str, Any] = {}
    root_keys = {root.key for root in roots}

    def is_leaf(node: Node) -> bool:
        if cache is not None and (entry := cache.get(node.key)):
            values[node.key] = entry[0]
        return node.key in values or node.stage.kind == "decoded"

    def finish(node: Node, value: Any) -> Any:
        if node.is_stored and node.has_user_code:
            if node.key in root_keys:
                return value  # A point's values may be of types that only a result takes.
            value = codec.decode(codec.encode(value))  # As it would come from a store.
        if cache is not None and node.stage.kind != "inline":
            cache.keep(node, value)
        return value

    def work(node: Node, given: dict[str, Any]) -> Any:
        fetch = from_files if node.stage.kind == "decoded" else lambda source: given[source.key]
        return finish(node, compute(node, fetch))

    nodes = [node for node in walk(roots, is_leaf) if node.key not in values]
    check_unchanged(nodes)
    # As on a worker, each stage gets one thread, so that sums are added in the same order.
    with one_thread():
        size = 0.0
        for node, value in read_inputs([node for node in nodes if node.stage.is_input]):
            if (size := size + (node.cost.disk if node.cost else 0)) <= KEPT_INPUT_BYTES:
                values[node.key] = finish(node, value)
        absent = [node for node in nodes if node.key not in values]
        yield from _run_on_threads(absent, work, values, roots, threads or CPU_COUNT)


def _run_on_threads(
    nodes: Sequence[Node],
    work: Callable[[Node, dict[str, Any]], Any],
    values: dict[str, Any],
    roots: Sequence[Node],
    threads: int,
) -> Iterator[Any]:
    """Put `work` of each node into `values` once its inputs are there, and yield the roots' values.

    Of the nodes that are ready, the earliest goes first, so that few values are held at a time.
    """
    places = {node.key: place for place, node in enumerate(nodes)}
    inputs = {n.key: [each.key for each in walk(n.inputs, lambda _: True)] for n in nodes}
    uses_left = Counter(chain(*inputs.values(), (root.key for root in roots)))
    sorter = TopologicalSorter({key: places.keys() & own for key, own in inputs.items()})
    sorter.prepare()
    ready: list[int] = []
    running: dict[Future[Any], str] = {}

    def release(keys: list[str]) -> None:
        uses_left.subtract(keys)
        for key in (key for key in keys if not uses_left[key]):
            values.pop(key, None)

    with ThreadPoolExecutor(threads) as pool:
        for root in roots:
            while root.key not in values:
                for key in sorter.get_ready():
                    heapq.heappush(ready, places[key])
                while ready and len(running) < threads:
                    node = nodes[heapq.heappop(ready)]
                    # An inline stage's value may read these lazily, after they have left `values`.
                    given = {key: values.get(key) for key in inputs[node.key]}
                    running[pool.submit(work, node, given)] = node.key
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    values[key := running.pop(future)] = future.result()
                    sorter.done(key)
                    release(inputs[key])
            yield values[root.key]
            release([root.key])


def dataset(
    sweep: Sweep,
    threads: int | None = None,
    cache: Cache | None = None,
    track: Track | None = None,
) -> xr.Dataset:
    """The result of a sweep of one point, in memory."""
    (parts,) = sweep.points
    arrays, groups, targets = {}, {}, defaultdict[tuple[str, int], list[Any]](list)
    for mosaic in (part for part in sweep.parts() if isinstance(part, Mosaic)):
        dtype, (source, number) = np.dtype(mosaic.dtype), MosaicGroup.of(mosaic)
        arrays[mosaic.name] = np.full(mosaic.shape, fill_value(dtype), dtype)
        groups[source.key] = source
        targets[source.key, number].append(arrays[mosaic.name])
    # All mosaics advance through their rows together, so the blocks they share can soon be dropped.
    work = [
        (place / len(source.tiles), key, tile)
        for key, source in groups.items()
        for place, tile in enumerate(source.tiles)
    ]
    work.sort(key=lambda item: item[0])
    work += [(1, "", part) for part in sweep.parts() if isinstance(part, Node)]

    computed: Iterable[Any] = evaluate([node for *_, node in work], threads, cache)
    if track:
        computed = track(computed, len(work))
    values, filled = {}, dict.fromkeys(groups, 0)
    for (_, key, node), value in zip(work, computed, strict=True):
        if not key:
            values[node.key] = cells_of(node, value)
            continue
        (rows, *row_shape), first = groups[key].shapes[0], filled[key]
        filled[key] += len(value)
        if filled[key] <= rows:
            exact_shape = None if groups[key].usual else tuple(row_shape)
            for number, row, own in placed_rows(value, first, exact_shape):
                for array in targets[key, number]:
                    np.copyto(array[row:][*map(slice, own.shape)], own)
    for key, source in groups.items():
        require_rows(filled[key], source.shapes[0][0])

    import xarray as xr

    (group,) = arrange(sweep, [point_reader(sweep, values)(parts)], np.ones(1, bool))
    large = {name: (dims, arrays[name], own) for name, (dims, _, own) in group.mosaics.items()}
    labels = {
        name: (dims, each.copy(), own) for name, (dims, each, own) in group.coordinates.items()
    }
    return xr.Dataset(group.variables | large, labels, sweep.attrs | {"inputs": sweep.inputs})
