"""The images of each class that may train, validate and test.

The images of one group always stay on the same side of a split. Files with identical bytes count as
one image; see `_without_copies`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from sweep.engine.graph.experiment import lasting
from sweep.engine.spec.streams import rng
from sweep.errors import SpecError, suggest
from sweep.images import Entry, ImageSet

Conditions = str | tuple[str, ...] | None
G = TypeVar("G", bound=Hashable)


class Pool(NamedTuple):
    """Rows of one class, in the set's order."""

    train: list[int]
    test: list[int]
    #: The set's fixed validation part.
    val: list[int]
    #: The rows of `train` that no split tests.
    reserved: list[int]


class Pools(dict[str, Pool]):
    """The pool of each class. It is hashed by identity, so that `Context.once` can take it."""

    __hash__ = object.__hash__  # type: ignore[assignment]


@lasting
def pools_of(
    source: ImageSet,
    train_on: Conditions,
    test_on: Conditions,
    reserve: int,
    seed: int,
    split: int | None,
    folds: int | None,
) -> Pools:
    entries = source.entries
    if unlabelled := next((entry for entry in entries if not entry.label), None):
        raise SpecError(
            f"{unlabelled.name} in {source.name} has no class. "
            "Put each image in its class's folder, or list them in a table with a `label` column."
        )
    train_in, test_in = _conditions(source, train_on), _conditions(source, test_on)
    trains = [e.condition in train_in if train_in else e.condition not in test_in for e in entries]
    tests = [e.condition in test_in if test_in else e.condition not in train_in for e in entries]
    sides = _fixed_sides(source)
    if folds and any(sides):
        raise SpecError(
            f"{source.name} fixes its own training and test images, so it cannot be dealt into "
            "folds. Remove `folds`, or the set's split."
        )
    free = [row for row, side in enumerate(sides) if trains[row] and side in ("", "train")]
    reserved = _reserved(entries, free, reserve)
    for row in reserved:
        sides[row] = "train"
    _deal_sides(entries, sides, seed, split, folds)

    roles = [
        (
            trains[row] and side in ("", "train"),
            tests[row] and side in ("", "test"),
            (trains[row] or tests[row]) and side == "val",
        )
        for row, side in enumerate(sides)
    ]
    pools = Pools({entry.label: Pool([], [], [], []) for entry in entries})
    for row in _without_copies(entries, roles, reserved):
        has_roles = *roles[row], roles[row][0] and row in reserved
        for rows, has_role in zip(pools[entries[row].label], has_roles, strict=True):
            rows.extend([row] * has_role)
    return pools


def deal_groups(members: Iterable[tuple[G, str]]) -> list[G]:
    """List the groups in (group, class) pairs, so that groups of the same classes are adjacent.

    Dealing them out in turn then spreads each class evenly.
    """
    classes: dict[G, set[str]] = defaultdict(set)
    for group, label in members:
        classes[group].add(label)
    return sorted(classes, key=lambda group: sorted(classes[group]))


def _without_copies(
    entries: Sequence[Entry], roles: Sequence[tuple[bool, bool, bool]], reserved: set[int]
) -> list[int]:
    """The rows that take part, given whether each row may train, test and validate.

    Of identical files, keep a reserved file, or else one that may train, or else the first. If the
    set puts one copy in training and another in the test, keep both: a point that trains on the
    training copy then leaves the test copy unscored, and counts it among its `copies`.
    """
    kept: dict[str, int] = {}
    tested: dict[str, int] = {}
    for row in sorted(range(len(entries)), key=lambda r: (r not in reserved, not roles[r][0])):
        if any(roles[row]):
            first = kept.setdefault(digest := entries[row].digest, row)
            is_across = roles[first][:2] == (True, False) and roles[row][:2] == (False, True)
            if is_across and first not in reserved:
                tested.setdefault(digest, row)
    return sorted([*kept.values(), *tested.values()])


def _conditions(source: ImageSet, given: Conditions) -> tuple[str, ...]:
    wanted = (given,) if isinstance(given, str) else given or ()
    known = dict.fromkeys(entry.condition for entry in source.entries if entry.condition)
    for condition in wanted:
        if condition not in known:
            raise SpecError(
                f"{source.name} has no condition {condition!r}. {suggest(condition, known)}"
            )
    return wanted


def _fixed_sides(source: ImageSet) -> list[str]:
    """The fixed side of each image: `train`, `val` or `test`.

    The side is "" if neither the image nor its group has one.
    """
    groups: dict[str, str] = {}
    for entry in source.entries:
        if (
            entry.group
            and entry.split
            and groups.setdefault(entry.group, entry.split) != entry.split
        ):
            raise SpecError(
                f"{source.name} puts the group {entry.group!r} on both sides of its split. "
                "Move it to one side, or drop the `split` or `group` column."
            )
    sides = [entry.split or groups.get(entry.group, "") for entry in source.entries]
    if {*sides} == {"train", "val"}:
        # With nothing else to test on, `val` becomes the test part, so it must not also be used to
        # choose settings.
        return [side.replace("val", "test") for side in sides]
    return sides


def _reserved(entries: Sequence[Entry], rows: list[int], count: int) -> set[int]:
    """The first `count` images of each class among `rows`, and the rest of their groups."""
    by_class: dict[str, list[int]] = defaultdict(list)
    for row in rows:
        by_class[entries[row].label].append(row)
    firsts = {row for own in by_class.values() for row in own[:count]}
    groups = {entries[row].group for row in firsts} - {""}
    return firsts | {row for row, entry in enumerate(entries) if entry.group in groups}


def _deal_sides(
    entries: Sequence[Entry], sides: list[str], seed: int, split: int | None, folds: int | None
) -> None:
    """Give a side to each group that has none, so that each class reaches both sides.

    With `folds`, an image that has no group is dealt too, together with any identical files.
    """
    members: dict[str, list[int]] = defaultdict(list)
    for row, entry in enumerate(entries):
        if (entry.group or folds) and not sides[row]:
            members[entry.group or entry.digest].append(row)
    # A fold that lacked a class would be scored on the other classes alone.
    sizes = Counter(
        label for rows in members.values() for label in {entries[r].label for r in rows}
    )
    if folds and sizes and sizes[label := min(sizes, key=sizes.__getitem__)] < folds:
        raise SpecError(
            f"folds: the class {label!r} has {sizes[label]} distinct images or groups, too few to "
            f"put one in each of {folds} folds. Lower `folds`, or leave it out of `classes`."
        )
    groups, (deal, tested) = list(members), divmod(split or 0, folds) if folds else (split, 1)
    if deal is not None:
        groups = [groups[i] for i in rng(seed, "groups", deal).permutation(len(groups))]
    dealt = deal_groups((g, entries[row].label) for g in groups for row in members[g])
    for turn, group in enumerate(dealt):
        for row in members[group]:
            sides[row] = "test" if turn % (folds or 2) == tested else "train"
