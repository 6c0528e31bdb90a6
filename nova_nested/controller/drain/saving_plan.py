"""When a drain that only saves room is given up, and how it ends. No side effects.

Such a drain waits for nobody. Once it is stuck, its pool has the host take servers again.
"""

import datetime
from collections.abc import Collection, Mapping, Sequence

from nova_nested.cloud.scheduling import Ties
from nova_nested.cloud.servers import Move, Server
from nova_nested.controller.drain import drain_plan
from nova_nested.controller.drain.order import Order
from nova_nested.db.records import Drain

# How long it waits for what it has not begun itself, such as a snapshot or a user's resize.
_PATIENCE = datetime.timedelta(minutes=10)


def objection(
    drain: Drain,
    children: Sequence[Server],
    moves: Sequence[Move],
    awaited: Sequence[Move],
    live: Collection[str],
    ties: Mapping[str, Ties],
    health: drain_plan.Health,
    now: datetime.datetime,
) -> str | None:
    """Why the host cannot be emptied after all. `moves` are the drain's own, newest first."""
    if health.fact and not health.is_hopeful:
        return health.fact
    order, busy = Order(children, ties), _moving(children, moves)
    for child in (each for each in children if each.id not in busy):
        if order.companions(child.id):
            return f"{child.name} has to stay with another server."
        if why := _of_state(child, drain, live) or _of_last_move(child, moves, live):
            return f"{child.name} {why}."
    last = max((e.updated_at or e.created_at for e in moves), default=None)
    since = last.replace(tzinfo=datetime.UTC) if last else drain.started_at
    if not busy and (children or awaited or health.fact) and now - since > _PATIENCE:
        return health.fact or "No server could leave the host for ten minutes."
    return None


def _of_state(child: Server, drain: Drain, live: Collection[str]) -> str | None:
    if drain.consolidate == "never":
        return "has come to the host, and the pool moves no server to save room"
    if child.is_pinned:
        return "is pinned"
    if child.locked:
        return "is locked"
    if child.task or child.id in live or child.status in ("SHUTOFF", "BUILD"):
        return None
    if child.status != "ACTIVE":
        return f"is {child.status}"
    return None if drain.may_stop else "cannot move live, and is not stopped to save room"


def _of_last_move(child: Server, moves: Sequence[Move], live: Collection[str]) -> str | None:
    last = drain_plan.latest_moves(moves).get(child.id)
    if last is None:
        return None
    if last.dest_compute:
        return "failed to move"
    # A live migration that was turned down is tried once more, and then cold if that is allowed.
    is_hopeless = child.id in live and drain_plan.were_turned_down(moves, child.id)
    is_cold = last.migration_type == "migration"
    return "fits on no other host of the zone" if is_hopeless or is_cold else None


def giving_up(why: str, children: Sequence[Server], moves: Sequence[Move]) -> drain_plan.Plan:
    """Begin no more moves, and see those through that are under way."""
    confirmations = tuple(
        drain_plan.Action(server_id, "confirmResize")
        for server_id, move in drain_plan.latest_moves(moves).items()
        if move.status == "finished"
    )
    return drain_plan.Plan(
        confirmations,
        f"{why} So the pool keeps the host.",
        watched="",
        called_off=why,
        is_stuck=not _moving(children, moves),
    )


def _moving(children: Sequence[Server], moves: Sequence[Move]) -> set[str]:
    begun = {key for key, move in drain_plan.latest_moves(moves).items() if not move.is_over}
    return begun | {each.id for each in children if each.task in drain_plan.STARTING}
