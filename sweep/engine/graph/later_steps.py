"""What a sweep with `select` will compute after the step that is planned, as far as is known."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from sweep.engine.graph import tpe
from sweep.engine.graph.selection import Selection
from sweep.engine.graph.stages import Node, walk
from sweep.errors import SpecError


def later_nodes(step: Selection) -> Iterator[tuple[Node, float]]:
    """Nodes that stand for that work, each with how many more like it there will be."""
    choices, trials = step.choices, list(zip(*step.asked, strict=True))
    used = [
        walk(node for asked in trial for own in asked.folds for fold in own for node in fold)
        for trial in trials
    ]
    # What two trials share, later ones will share too.
    users = Counter(node.key for nodes in used for node in nodes)
    if left := choices.trials - len(step.history[0]) - len(trials):
        own = (node for nodes in used for node in nodes if users[node.key] == 1)
        yield from ((node, left / len(trials)) for node in own)

    possible = (
        candidate | tpe.settings_of(asked.trial, choices.distributions)
        for asked in step.asked[0]
        for candidate, folds in zip(choices.candidates, asked.folds, strict=True)
        if folds
    )
    for settings in islice(possible, 1):
        with suppress(SpecError):
            parts = (part for each in choices.results for part in choices.build(each | settings))
            tested = walk(part for part in parts if isinstance(part, Node))
            yield from ((node, 1) for node in tested if node.key not in users)
