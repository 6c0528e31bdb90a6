"""What to do next to get a host's servers off it. No side effects."""

import dataclasses
import datetime
import itertools
from collections.abc import Collection, Mapping, Sequence

from nova_nested.cloud.scheduling import Ties
from nova_nested.cloud.servers import Move, Server
from nova_nested.controller.drain.order import Order
from nova_nested.controller.remedies import Remedy
from nova_nested.db.records import Drain, Task

_AT_ONCE = 2
_NAMED_AT_MOST = 5
# For a server that fitted nowhere. Looking for a host costs the server nothing.
_RETRY = datetime.timedelta(seconds=20)
# An evacuation that no host has taken up by then has lost its message.
_UNANSWERED = datetime.timedelta(minutes=10)
MOVABLE = ("ACTIVE", "SHUTOFF")
_LIVE = "live-migration"
MOVING_ACTIONS = ("migrate", "os-migrateLive")
STARTING = ("resize_prep", "migrating")
REBUILT = ("done", "completed")
# The statuses of a parent that runs nothing.
OFF = ("SHUTOFF", "SHELVED", "SHELVED_OFFLOADED")


@dataclasses.dataclass(frozen=True)
class Action:
    """One of Nova's server actions."""

    server_id: str
    name: str
    arguments: object = None


@dataclasses.dataclass(frozen=True)
class Plan:
    """The actions to take now, and how far the drain has got."""

    actions: tuple[Action, ...] = ()
    progress: str = ""
    is_stuck: bool = False
    is_done: bool = False
    # Whether the host keeps the disks of servers that are rebuilt elsewhere. None is no change.
    keeps_disks: bool | None = None
    # The server whose health is to be waited for. Empty for none, and None is no change.
    watched: str | None = None
    # Why a drain that saves room is given up.
    called_off: str | None = None


@dataclasses.dataclass(frozen=True)
class Health:
    """What a drain knows of health checks."""

    # The host's servers that have one. Each of them moves alone.
    checked: Collection[str] = ()
    # The one that moves now, or has moved and is not known to be healthy.
    watched: str | None = None
    # Why that one holds up the drain from its new host, and whether time alone may mend that.
    fact: str | None = None
    is_hopeful: bool = True


def plan(
    task: Task,
    children: Sequence[Server],
    moves: Sequence[Move],
    now: datetime.datetime,
    awaited: Sequence[Move] = (),
    live: Collection[str] = (),
    ties: Mapping[str, Ties] | None = None,
    health: Health | None = None,
    kept: Mapping[str, tuple[str, Remedy]] | None = None,
) -> Plan:
    """Plan a drain's next step. `moves` are those from the host since it began, newest first.

    The host is not empty before the `awaited` moves are over, whoever began them. The servers
    in `live` can move while they run, and those that are `kept` may not move.
    """
    order, health = Order(children, ties or {}), health or Health()
    latest, kept = latest_moves(moves, task), kept or {}
    under_way = {server for server, move in latest.items() if not move.is_over}
    if task is not Task.DRAIN:
        under_way = being_rebuilt(children, moves, now)
    actions = [Action(s, "confirmResize") for s in under_way if latest[s].status == "finished"]
    others = {m.instance_uuid: m for m in awaited if m.instance_uuid not in under_way}
    left = len({*under_way, *others, *(each.id for each in children)})
    if health.fact:
        told = f"{health.fact} {'The drain waits.' if health.is_hopeful else Remedy.MakeHealthy}"
        return Plan(tuple(actions), f"{left} server(s) left. {told}", not health.is_hopeful)
    if not left:
        return Plan(is_done=True, watched="")
    idle = [
        child
        for child in order.in_turn()
        if child.id not in under_way
        and child.id not in others
        and not (child.task and task is Task.DRAIN)
        # One that is rebuilt has left since the children were listed.
        and not (child.id in latest and task is not Task.DRAIN and _is_rebuilt(latest[child.id]))
    ]
    obstacles = _obstacles(task, idle, latest, live, order, kept)
    ready = [
        child
        for child in idle
        if obstacles.get(child.id, ("", Remedy.MakeRoom))[1] is Remedy.MakeRoom
        and not order.is_early(child.id)
        and (child.id not in latest or _age(latest[child.id], now) >= _RETRY)
    ]
    # A server has its task before its move has a record.
    busy = under_way | {each.id for each in children if each.task in STARTING}
    alone = {*health.checked, health.watched, *filter(order.is_tied, (e.id for e in children))}
    starting = _next_to_move(ready, busy, alone)
    watched = health.watched if health.watched in busy else ""
    for child in starting:
        watched = child.id if child.id in health.checked else watched
        # It is recorded a pass before it moves, so that no crash forgets to wait for it.
        if child.id not in health.checked or child.id == health.watched:
            actions += moving(task, child, child.id in live)
    for server_id, move in others.items():
        if task is Task.DRAIN and move.status == "finished":
            unconfirmed = (f"Server {server_id} has an unconfirmed move.", Remedy.EndMove)
            obstacles = {server_id: unconfirmed} | obstacles
    cold = [e.name for e in children if e.status == "ACTIVE" and e.id not in {*live, *kept}]
    progress = _progress(left, list(obstacles.values()), cold if task is Task.DRAIN else [])
    return Plan(tuple(actions), progress, is_stuck=len(obstacles) == left, watched=watched)


def latest_moves(moves: Sequence[Move], task: Task = Task.DRAIN) -> dict[str, Move]:
    """By server, the newest of those moves that the task makes."""
    kinds = ("migration", _LIVE) if task is Task.DRAIN else ("evacuation",)
    return {m.instance_uuid: m for m in reversed(moves) if m.migration_type in kinds}


def off_limits(drain: Drain, children: Sequence[Server]) -> dict[str, tuple[str, Remedy]]:
    """The pinned servers, with why they stay, unless a person has asked for the task."""
    remedy = Remedy.DrainPinned if drain.task is Task.DRAIN else Remedy.EvacuatePinned
    pinned = (each for each in children if drain.by_pool and each.is_pinned)
    return {each.id: (f"{each.name} is pinned.", remedy) for each in pinned}


def _obstacles(
    task: Task,
    idle: Sequence[Server],
    latest: Mapping[str, Move],
    live: Collection[str],
    order: Order,
    kept: Mapping[str, tuple[str, Remedy]],
) -> dict[str, tuple[str, Remedy]]:
    """By server, what keeps it on the host. Only one that lacks room is tried again unasked."""
    found, homeless = {}, {}
    for child in idle:
        last = latest.get(child.id)
        if child.id in kept:
            found[child.id] = kept[child.id]
        elif last and last.dest_compute and (task is Task.DRAIN or last.status == "failed"):
            # Each try stops the server or copies all of it, so only its owner asks for another.
            again = Remedy.DrainAgain if task is Task.DRAIN else Remedy.EvacuateAgain
            found[child.id] = (f"{child.name} failed to move.", again)
        elif task is Task.DRAIN and child.status not in MOVABLE and child.id not in live:
            found[child.id] = (f"{child.name} is {child.status}.", Remedy.MakeMovable)
        elif last and last.is_over and not last.dest_compute:
            fact = f"{child.name} fits on no other host of the zone."
            homeless[child.id] = (fact, Remedy.MakeRoom)
    held = order.held_back(found.keys() | homeless.keys()) | order.held_back(found)
    for child in (each for each in idle if each.id in held):
        fact = f"{child.name} has to stay with {held[child.id].name}."
        found[child.id] = (fact, Remedy.MoveCompanion)
    return homeless | found


def _next_to_move(
    ready: Sequence[Server], busy: Collection[str], alone: Collection[str | None]
) -> list[Server]:
    """The servers whose moves begin now. None passes one that waits to move alone."""
    if any(each in alone for each in busy):
        return []
    if ready and ready[0].id in alone:
        return [] if busy else [ready[0]]
    together = itertools.takewhile(lambda each: each.id not in alone, ready)
    return list(together)[: max(_AT_ONCE - len(busy), 0)]


def _progress(left: int, obstacles: Sequence[tuple[str, Remedy]], cold: Sequence[str]) -> str:
    progress, named = f"{left} server(s) left.", obstacles[:_NAMED_AT_MOST]
    for remedy in dict.fromkeys(each for _, each in named):
        progress += f" {' '.join(fact for fact, each in named if each is remedy)} {remedy}"
    if cold:
        more = f" and {len(cold) - _NAMED_AT_MOST} more" * (len(cold) > _NAMED_AT_MOST)
        progress += f" To be stopped for the move: {', '.join(cold[:_NAMED_AT_MOST])}{more}."
    return progress


def _is_rebuilt(move: Move) -> bool:
    return move.status in REBUILT


def _age(move: Move, now: datetime.datetime) -> datetime.timedelta:
    return now.replace(tzinfo=None) - move.created_at


def being_rebuilt(
    children: Sequence[Server], moves: Sequence[Move], now: datetime.datetime
) -> set[str]:
    """The servers with an evacuation under way. After a lost one, Nova reuses the older record."""
    start = now.replace(tzinfo=None) - _UNANSWERED
    return {each.id for each in children} & {
        move.instance_uuid
        for move in moves
        if move.migration_type == "evacuation"
        and not move.is_over
        and (move.status != "accepted" or move.created_at > start)
    }


def after_return(children: Sequence[Server], moves: Sequence[Move], now: datetime.datetime) -> Plan:
    """End the evacuation of a host that is connected again."""
    if under_way := being_rebuilt(children, moves, now):
        return Plan(progress=f"Waiting for {len(under_way)} server(s) that are being rebuilt.")
    tried = [each for each in moves if each.migration_type == "evacuation"]
    # Nova puts a server in error when it finds no host for it, though nothing was done to it.
    untouched = {m.instance_uuid for m in tried} - {
        m.instance_uuid for m in tried if m.dest_compute
    }
    actions = tuple(
        Action(child.id, "os-resetState", {"state": "active"})
        for child in children
        if child.id in untouched and child.status == "ERROR"
    )
    has_rebuilt = any(each.status in REBUILT for each in tried)
    return Plan(actions, is_done=True, keeps_disks=None if has_rebuilt else False)


def restarting(parent: Server) -> Plan:
    """Start the parent of a host that has returned while that parent was being stopped."""
    start = () if parent.task else (Action(parent.id, "os-start"),)
    return Plan(start, "The host has returned. Starting its parent again.")


def after_deleting(
    children: Sequence[Server], confirmed: Sequence[Server], awaited: Sequence[Move]
) -> Plan:
    """How far a forced reclaim has got, which deletes only the `confirmed` children."""
    if not children or confirmed:
        return Plan(progress="Deleting its servers.", is_done=not children and not awaited)
    named = ", ".join(each.name for each in children[:_NAMED_AT_MOST])
    return Plan(
        progress=f"{len(children)} server(s) came after the reclaim was asked for, and are kept: "
        f"{named}. {Remedy.ConfirmAgain}",
        is_stuck=True,
    )


def were_turned_down(moves: Sequence[Move], server_id: str) -> bool:
    """Whether two live migrations of it have not even begun. One may be bad luck."""
    tried = [m for m in moves if (m.instance_uuid, m.migration_type) == (server_id, _LIVE)]
    return sum(each.status == "error" for each in tried) > 1


def moving(task: Task, child: Server, is_live: bool, to: str | None = None) -> list[Action]:
    """The actions that move a server. `to` is a host's name in Nova."""
    if is_live:
        return [Action(child.id, "os-migrateLive", {"host": to, "block_migration": "auto"})]
    if task is Task.DRAIN:
        return [Action(child.id, "migrate", to and {"host": to})]
    is_ready = not child.task and child.status in (*MOVABLE, "ERROR")
    reset = [] if is_ready else [Action(child.id, "os-resetState", {"state": "error"})]
    return [*reset, Action(child.id, "evacuate", {})]
