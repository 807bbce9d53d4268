"""A task is the work that a worker is given at one time."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweep.engine.graph.stacks import block_path
from sweep.engine.graph.stages import Cost, Node, content_key
from sweep.engine.store.objects import PACKS

#: Stands in where a stage gives no estimate.
UNKNOWN_COST = Cost(seconds=0.2, disk=1000)


@dataclass(frozen=True, slots=True)
class Task:
    """A block, some blocks that are computed together, or a pack of points with the same inputs."""

    nodes: tuple[Node, ...]
    inputs: Sequence[Node]
    is_pack: bool
    #: `inputs`, and the unstored nodes with a cost that it works out on the way.
    reads: Sequence[Node] = ()

    @property
    def stage(self) -> str:
        return self.nodes[0].stage.name

    @property
    def keys(self) -> list[str]:
        return [node.key for node in self.nodes]

    @property
    def written(self) -> list[str]:
        """A key for each object that it writes: every block's, or a pack's first point's."""
        return [self.nodes[0].key] if self.is_pack else self.keys

    @property
    def path(self) -> str:
        if self.is_pack:
            return f"{PACKS}/{self.stage}/{content_key(self.keys)}"
        return block_path(self.nodes[0])

    @property
    def is_import(self) -> bool:
        return self.nodes[0].stage.kind == "imported"

    @property
    def is_decoding(self) -> bool:
        return self.nodes[0].stage.kind == "decoded"

    @property
    def cost(self) -> Cost:
        seconds, disk, memory = zip(
            *(node.cost or UNKNOWN_COST for node in self.nodes), strict=True
        )
        return Cost(sum(seconds), sum(disk), max(memory))
