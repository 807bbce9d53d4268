"""A task is one worker's unit of work. It writes one pack of points, or one or more blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweep.engine.graph.stages import Cost, Node, Stage, content_key
from sweep.engine.store.objects import BLOCKS, DECODED, PACKS

#: The cost that is assumed for a node whose stage gives no estimate.
UNKNOWN_COST = Cost(seconds=0.2, disk=1000)


def block_folder(stage: Stage) -> str:
    return f"{DECODED if stage.kind == 'decoded' else BLOCKS}/{stage.name}"


def block_path(node: Node) -> str:
    return f"{block_folder(node.stage)}/{node.key}"


@dataclass(frozen=True, slots=True)
class Task:
    #: The nodes to compute, all of one stage.
    nodes: tuple[Node, ...]
    #: The stored nodes whose blocks the task loads.
    inputs: Sequence[Node]
    #: Whether the nodes are points, whose values are stored together as one pack.
    is_pack: bool
    #: `inputs`, and also each unstored node with a cost that the task computes along the way.
    reads: Sequence[Node] = ()

    @property
    def stage(self) -> str:
        return self.nodes[0].stage.name

    @property
    def keys(self) -> list[str]:
        return [node.key for node in self.nodes]

    @property
    def written(self) -> list[str]:
        """The key of each block that the task writes or, for a pack, the key of its first point."""
        return [self.nodes[0].key] if self.is_pack else self.keys

    @property
    def path(self) -> str:
        """Where the task's pack is stored."""
        return f"{PACKS}/{self.stage}/{content_key(self.keys)}"

    @property
    def is_import(self) -> bool:
        return self.nodes[0].stage.kind == "imported"

    @property
    def is_decoding(self) -> bool:
        return self.nodes[0].stage.kind == "decoded"

    @property
    def seconds(self) -> float:
        """The estimated time on the reference core."""
        return sum((node.cost or UNKNOWN_COST).seconds for node in self.nodes)
