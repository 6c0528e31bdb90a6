"""What to do next to get a host's servers off it. No side effects."""

import dataclasses
import datetime
from collections.abc import Collection, Sequence

from nova_nested.cloud.servers import Move, Server
from nova_nested.controller.remedies import Remedy
from nova_nested.db.records import Task

_AT_ONCE = 2
_NAMED_AT_MOST = 5
# For a server that fitted nowhere. Looking for a host costs the server nothing.
_RETRY = datetime.timedelta(seconds=20)
# An evacuation that no host has taken up by then has lost its message.
_UNANSWERED = datetime.timedelta(minutes=10)
_MOVABLE = ("ACTIVE", "SHUTOFF")
_LIVE = "live-migration"
_REBUILT = ("done", "completed")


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


def plan(
    task: Task,
    children: Sequence[Server],
    moves: Sequence[Move],
    now: datetime.datetime,
    awaited: Sequence[Move] = (),
    live: Collection[str] = (),
) -> Plan:
    """Plan a drain's next step. `moves` are those from the host since it began, newest first.

    The host is not empty before the `awaited` moves are over, whoever began them. The servers
    in `live` can move while they run.
    """
    kinds = ("migration", _LIVE) if task is Task.DRAIN else ("evacuation",)
    latest = {m.instance_uuid: m for m in reversed(moves) if m.migration_type in kinds}
    under_way = {server for server, move in latest.items() if not move.is_over}
    if task is not Task.DRAIN:
        under_way = being_rebuilt(children, moves, now)
    actions = [Action(s, "confirmResize") for s in under_way if latest[s].status == "finished"]
    others = {m.instance_uuid: m for m in awaited if m.instance_uuid not in under_way}
    if not children and not under_way and not others:
        return Plan(is_done=True)
    obstacles, room = [], _AT_ONCE - len(under_way)
    for server_id, move in others.items():
        if task is Task.DRAIN and move.status == "finished":
            obstacles.append((f"Server {server_id} has an unconfirmed move.", Remedy.EndMove))
    for child in children:
        last = latest.get(child.id)
        if child.id in under_way or child.id in others or (child.task and task is Task.DRAIN):
            continue
        if task is not Task.DRAIN and last and last.status in _REBUILT:
            # It has left since the children were listed.
            continue
        if last and last.dest_compute and (task is Task.DRAIN or last.status == "failed"):
            # Each try stops the server or copies all of it, so only its owner asks for another.
            again = Remedy.DrainAgain if task is Task.DRAIN else Remedy.EvacuateAgain
            obstacles.append((f"{child.name} failed to move.", again))
            continue
        if task is Task.DRAIN and child.status not in _MOVABLE and child.id not in live:
            obstacles.append((f"{child.name} is {child.status}.", Remedy.MakeMovable))
            continue
        if last and last.is_over and not last.dest_compute:
            obstacles.append((f"{child.name} fits on no other host of the zone.", Remedy.MakeRoom))
        if room > 0 and (not last or now.replace(tzinfo=None) - last.created_at >= _RETRY):
            room -= 1
            actions += _moving(task, child, child.id in live)
    left = len({*under_way, *others, *(each.id for each in children)})
    progress = f"{left} server(s) left."
    for remedy in dict.fromkeys(each for _, each in obstacles[:_NAMED_AT_MOST]):
        alike = (fact for fact, each in obstacles[:_NAMED_AT_MOST] if each is remedy)
        progress += f" {' '.join(alike)} {remedy}"
    cold = [each.name for each in children if each.status == "ACTIVE" and each.id not in live]
    if cold and task is Task.DRAIN:
        more = f" and {len(cold) - _NAMED_AT_MOST} more" * (len(cold) > _NAMED_AT_MOST)
        progress += f" To be stopped for the move: {', '.join(cold[:_NAMED_AT_MOST])}{more}."
    return Plan(tuple(actions), progress, is_stuck=len(obstacles) == left)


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
    has_rebuilt = any(each.status in _REBUILT for each in tried)
    return Plan(actions, is_done=True, keeps_disks=None if has_rebuilt else False)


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


def _moving(task: Task, child: Server, is_live: bool) -> list[Action]:
    if is_live:
        return [Action(child.id, "os-migrateLive", {"host": None, "block_migration": "auto"})]
    if task is Task.DRAIN:
        return [Action(child.id, "migrate")]
    is_ready = not child.task and child.status in (*_MOVABLE, "ERROR")
    reset = [] if is_ready else [Action(child.id, "os-resetState", {"state": "error"})]
    return [*reset, Action(child.id, "evacuate", {})]
