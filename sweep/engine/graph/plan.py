"""A plan says what a run would compute, and what that would take. Making it writes nothing."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sweep.engine.graph.missing_work import Inventory, all_nodes, caught_up, lost_blocks, pending
from sweep.engine.graph.stages import Node, content_key
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.graph.task import Task
from sweep.engine.graph.upgrades import asks_for_stored_points
from sweep.engine.store import lock
from sweep.engine.store.objects import METADATA, Store
from sweep.engine.store.records import (
    RECORDS,
    WANTED,
    Record,
    has_result,
    place_to_keep,
    wanted_key,
)
from sweep.errors import DamageError, StoreError


@dataclass(frozen=True)
class StageLoad:
    """One stage's share of a plan. Time is on one reference core, and sizes are in bytes."""

    name: str
    total: int
    pending: int
    tasks: int
    seconds: float
    disk: float
    memory: float
    #: False if some pending nodes have no estimate, and so are left out of the figures above.
    is_estimated: bool


@dataclass(frozen=True, repr=False)
class Plan:
    store: Store
    sweeps: list[Sweep]
    #: The reason for each optional sweep that cannot run.
    skipped: dict[str, str]
    #: The sweeps that have no stored result, or whose stored result differs from what they ask for.
    outdated: list[Sweep]
    tasks: list[Task]
    #: The sweeps as the pipeline gives them, before `select` has read any stored score.
    requested: list[Sweep]

    @property
    def points(self) -> int:
        return sum(len(sweep.points) for sweep in self.sweeps)

    @property
    def pending(self) -> int:
        """How many blocks and points a run would compute."""
        return sum(len(task.nodes) for task in self.tasks)

    @property
    def goal(self) -> str:
        return content_key(sorted((sweep.name, sweep.key) for sweep in self.sweeps))

    @cached_property
    def reads(self) -> list[Node]:
        """The blocks that the tasks load, and the unstored nodes with a cost that they compute."""
        return list({node.key: node for task in self.tasks for node in task.reads}.values())

    @cached_property
    def stages(self) -> list[StageLoad]:
        totals = Counter(node.stage.name for node in all_nodes(self.sweeps).values())
        loads = []
        for name, total in totals.items():
            tasks = [task for task in self.tasks if task.stage == name]
            nodes = [node for task in tasks for node in task.nodes]
            costs = [node.cost for node in nodes if node.cost]
            load = StageLoad(
                name,
                total,
                pending=len(nodes),
                tasks=len(tasks),
                seconds=sum(cost.seconds for cost in costs),
                disk=sum(cost.disk for cost in costs),
                memory=max((cost.memory for cost in costs), default=0),
                is_estimated=len(costs) == len(nodes),
            )
            loads.append(load)
        return loads

    def conflicts(self) -> list[str]:
        """Why the run would need `--replace`: a sentence for each result that it would alter."""
        found = (_conflict(self.store, sweep) for sweep in self.outdated)
        return [reason for reason in found if reason]

    def refuse_conflicts(self, *, overwrite: bool = False) -> None:
        if (reasons := self.conflicts()) and not overwrite:
            raise StoreError(
                f"{self.store}: {'; '.join(reasons)}. Add --replace to overwrite, or give "
                "another sweep name or --store; nothing was changed."
            )

    @cached_property
    def notices(self) -> list[str]:
        """A notice for each edited or damaged result that the run will set aside."""
        places = {sweep.name: place_to_keep(self.store, sweep.name) for sweep in self.outdated}
        return [
            f"{name} is no longer as rfsweep wrote it: it has been edited, added to or damaged. "
            f"Before it is replaced, all of it is set aside as the group {place} of {self.store}."
            for name, place in places.items()
            if place
        ]

    def withdraw_other_requests(self) -> None:
        """Mark the stored results that this plan asks for as no longer superseded.

        A result is superseded if a run set out to replace it, and then failed or was stopped.
        """
        asked = {sweep.name: sweep.key for sweep in self.sweeps if sweep not in self.outdated}
        stale = [name for name in asked if wanted_key(self.store, name) not in (None, asked[name])]
        # The store may be read-only, or another run may be making that replacement now.
        with suppress(StoreError):
            if stale:
                lock.require_idle(self.store)
            for name in stale:
                self.store.delete(f"{WANTED}/{name}")

    def __repr__(self) -> str:
        return (
            f"<Plan for {self.store}: {len(self.sweeps)} sweeps, {self.points:,} points; "
            f"{self.pending:,} blocks and points to compute, in {len(self.tasks):,} tasks>"
        )


def make_plan(store: Store, requested: list[Sweep], skipped: dict[str, str]) -> Plan:
    is_created, sweeps = store.is_created(), requested
    outdated = [sweep for sweep in sweeps if not (is_created and _is_current(store, sweep))]
    if is_created:
        outdated = [caught_up(store, sweep) for sweep in outdated]
        sweeps = list({sweep.name: sweep for sweep in (*sweeps, *outdated)}.values())
    tasks = tasks_for(store, outdated) if is_created else pending(outdated, Inventory(None))
    return Plan(store, sweeps, skipped, outdated, tasks, requested)


def tasks_for(store: Store, sweeps: list[Sweep]) -> list[Task]:
    return pending(sweeps, Inventory(store), lost=lost_blocks(store, sweeps))


def _is_current(store: Store, sweep: Sweep) -> bool:
    """Whether the store has this very result, complete and unchanged, with all of its blocks."""
    try:
        record = Record.load(store, sweep.name)
        if record.key != sweep.key or record.failures or record.lost_sources(store):
            return False
        for path in record.files:
            record.read(store, sweep.name, path)
    except DamageError:
        return False
    return True


def _conflict(store: Store, sweep: Sweep) -> str:
    """Why running this sweep would need `--replace`, or "" if it would not."""
    twins = [name for name in store.names(RECORDS) if name.casefold() == sweep.name.casefold()]
    if twins and sweep.name not in twins:
        raise StoreError(
            f"{store} holds {twins[0]!r}. Use exactly that name, or one that differs by more than "
            "letter case."
        )
    try:
        record = Record.load(store, sweep.name)
    except DamageError:
        if not store.exists(sweep.name) or wanted_key(store, sweep.name) == sweep.key:
            return ""
        signs = f"{RECORDS}/{sweep.name}", f"{WANTED}/{sweep.name}", f"{sweep.name}/{METADATA}"
        if not any(map(store.exists, signs)):
            raise StoreError(
                f"{store}/{sweep.name} was not made by rfsweep, and is left alone. Move it, or "
                "give the sweep another name."
            ) from None
        return f"{sweep.name} is there, and no record says what it holds"
    stored = set(record.points)
    lost = len(stored - set(sweep.request.claims))
    if lost and has_result(store, sweep.name) and not asks_for_stored_points(sweep, store, record):
        return (
            f"this run would drop or change {lost:,} of the {len(stored):,} stored points of "
            f"{sweep.name}, as its parameters, images or code differ"
        )
    return ""
