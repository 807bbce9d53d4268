"""Input that only the submitter can read, for a stage that is worth running on a worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sweep.engine.graph.stages import Keyed, Node


@dataclass(frozen=True, eq=False)
class Upload:
    """Iterates over `read` of each source. As `Keyed`, it is an `imported` stage's first argument.

    The items must be values that a store takes. On a worker the stage gets another iterable.
    """

    read: Callable[[Any], Any]
    sources: Sequence[Any]
    #: About how many bytes each item has.
    sizes: Sequence[int]

    stays_with_submitter: ClassVar[bool] = True

    def __iter__(self) -> Iterator[Any]:
        return map(self.read, self.sources)


def upload_of(node: Node) -> Upload | None:
    first = node.args[0] if node.args else None
    return first.value if isinstance(first, Keyed) and isinstance(first.value, Upload) else None
