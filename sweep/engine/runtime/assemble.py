"""Write a sweep's result from its packs and chunks, in a staging folder that no reader sees."""

import uuid
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from sweep.engine.graph.experiment import Mosaic, Part
from sweep.engine.graph.missing_work import graph_of
from sweep.engine.graph.mosaics import MosaicGroup
from sweep.engine.graph.stages import Node
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.graph.task import block_path
from sweep.engine.graph.upgrades import versions_of
from sweep.engine.runtime.evaluate import from_store
from sweep.engine.runtime.layout import Cells, Group, StageError, arrange, point_reader
from sweep.engine.spec.axes import point_label
from sweep.engine.store.arrays import GroupWriter
from sweep.engine.store.chunks import ChunkList
from sweep.engine.store.inventory import holders
from sweep.engine.store.objects import STAGING, Store
from sweep.engine.store.records import Record


def assemble(
    sweep: Sweep,
    store: Store,
    provenance: Mapping[str, Any],
    errors: Mapping[str, list[str]],
    other_packs: Container[str],
) -> Record | None:
    """Write the result to a staging folder, and return its record.

    Returns None if a point has no values and `errors` does not explain why, so that the driver
    computes that point again.

    `errors` holds the stage and the message of each node that failed, by its key.
    `other_packs` are the paths of packs that hold none of the sweep's points, and need not be read.
    """
    graph = graph_of(sweep)
    stages = sorted({node.stage.name for node in graph.nodes.values()})
    sources = dict(holders(store, stages, graph.nodes, other_packs))
    values = {key: cells for pack in sources.values() for key, cells in pack.items()}

    def lacking(part: Part) -> list[Node]:
        if isinstance(part, Mosaic):
            return [
                node for node in graph.chunk_writers[part.key] if block_path(node) not in sources
            ]
        return [part] if isinstance(part, Node) and part.key not in values else []

    absent = {part.key: lacking(part) for part in sweep.parts()}
    lost = [node for _, node in graph.maps.values() if block_path(node) not in sources]
    if any(node.key not in errors for node in lost):
        return None
    read_point, failures = point_reader(sweep, values), []
    cells: list[Cells] = [{}] * len(sweep.points)
    done = np.ones(len(sweep.points), bool)
    for place, parts in enumerate(sweep.points):
        try:
            if needs := [node for part in parts for node in absent[part.key]]:
                if not (cause := next((errors[n.key] for n in needs if n.key in errors), None)):
                    return None
                raise StageError(*cause)
            cells[place] = read_point(parts)
        except StageError as error:
            label = point_label(sweep.axes, place)
            failures.append({"point": label, "stage": error.stage, "error": error.message})
            done[place] = False

    attrs = {
        **sweep.attrs,
        "status": "incomplete" if failures else "complete",
        "points": len(done),
        "missing_points": len(failures),
        "inputs": sweep.inputs,
        "created": datetime.now(UTC).isoformat(),
        **provenance,
    }
    staged_at = f"{STAGING}/{uuid.uuid4().hex}"
    writer = GroupWriter(store, staged_at, attrs, durable=True)
    _write(writer, list(arrange(sweep, cells, done)), sweep, store)
    points = [key for key, is_done in zip(sweep.point_keys, done, strict=True) if is_done]
    if sweep.searched_for:
        points = [] if failures else sweep.request.claims
    return Record(
        name=sweep.name,
        key=sweep.key,
        points=points,
        sources=list(sources),
        failures=failures,
        files=writer.files,
        staged_at=staged_at,
        outlines=writer.outlines,
        attrs=writer.attrs,
        maps={path: about for path, (about, node) in graph.maps.items() if node not in lost},
        versions=versions_of(sweep),
    )


def _write(writer: GroupWriter, groups: list[Group], sweep: Sweep, store: Store) -> None:
    written: dict[MosaicGroup, list[ChunkList]] = {}

    def chunk_lists(mosaic: Mosaic) -> list[ChunkList]:
        if (source := MosaicGroup.of(mosaic)[0]) not in written:
            written[source] = list(
                map(from_store(store), graph_of(sweep).chunk_writers[mosaic.key])
            )
        return written[source]

    if groups[0].path:
        writer.group("", {})
    for group in groups:
        writer.group(group.path, group.coordinates)
        for name, variable in group.variables.items():
            writer.array(f"{group.path}/{name}", *variable)
        for name, (dims, spread, own) in group.mosaics.items():
            mosaics = {place: mosaic for place, mosaic in np.ndenumerate(spread) if mosaic}
            first = next(iter(mosaics.values()))
            shape, array = (*spread.shape, *first.shape), MosaicGroup.of(first)[1]
            found = {place: chunk_lists(mosaic) for place, mosaic in mosaics.items()}
            writer.array_of_chunks(f"{group.path}/{name}", dims, shape, own, found, array)
    writer.close()
    for source, lists in written.items():
        source.refer_blocks(store, lists)
