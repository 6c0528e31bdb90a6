"""/v1/zones/{zone_id}/rebalance"""

import uuid
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from nova_nested.api import errors, rebalance_forecast
from nova_nested.api.call import Call
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import rebalance as policy
from nova_nested.api.schemas import rebalance as schema
from nova_nested.api.schemas.common import Id
from nova_nested.controller.packing import rebalance_plan
from nova_nested.db import hosts, rebalances, records
from nova_nested.db.rebalances import RebalanceState

_MOST_STAYING = 500


def plan_rebalance(call: Call, zone_id: Id, query: schema.RebalanceTerms) -> schema.RebalancePlan:
    """Say which servers a rebalance would move where, which it would stop, and which stay."""
    with call.database.transaction() as connection:
        zone = _own_zone(call, connection, zone_id, policy.SHOW)
        its_hosts = hosts.find(connection, zone_id=zone_id)
    found, is_checked = rebalance_forecast.plan(call.cloud, zone, its_hosts, query.cold)
    names = {each.id: each.name for each in its_hosts}
    moves = _moves(_steps(found), names)
    return schema.RebalancePlan(
        zone.packing, moves, *_staying(found, names), is_checked, found.is_partial
    )


def start_rebalance(call: Call, zone_id: Id, body: schema.RebalanceTerms) -> schema.NewRebalance:
    """Plan the moves that follow the zone's packing, and start making them one at a time."""
    with call.database.transaction() as connection:
        zone = _own_zone(call, connection, zone_id, policy.START)
        _check_at_rest(connection, zone)
        its_hosts = hosts.find(connection, zone_id=zone_id)
    found, _ = rebalance_forecast.plan(call.cloud, zone, its_hosts, body.cold)
    rebalance = rebalances.Rebalance(
        zone_id=zone_id,
        id=str(uuid.uuid4()),
        created_at=records.now(),
        packing=zone.packing,
        may_stop=body.cold,
        steps=_steps(found),
    )
    if not found.moves:
        rebalance = replace(rebalance, state=RebalanceState.DONE, message="No server was moved.")
    with call.database.transaction() as connection:
        _check_at_rest(connection, visible_zone(call, connection, zone_id, lock=True))
        rebalances.put(connection, rebalance)
    stopped = sum(bool(each.stop_reason) for each in found.moves)
    told = f"Asked for a rebalance, which moves {len(found.moves)} server(s) and stops {stopped}."
    call.note("zone.rebalance", zone, message=told, rebalance_id=rebalance.id)
    names = {each.id: each.name for each in its_hosts}
    staying, more = _staying(found, names)
    return schema.NewRebalance(
        **asdict(_view(rebalance, names)),
        staying=staying,
        more_staying=more,
        is_partial=found.is_partial,
    )


def show_rebalance(call: Call, zone_id: Id) -> schema.Rebalance:
    """Show a zone's latest rebalance."""
    with call.database.transaction() as connection:
        zone = _own_zone(call, connection, zone_id, policy.SHOW)
        return _view(_latest(connection, zone), hosts.names(connection, [zone_id]))


def cancel_rebalance(call: Call, zone_id: Id) -> schema.Rebalance:
    """Cancel a rebalance. The move that is under way is finished, and no move is undone."""
    with call.database.transaction() as connection:
        zone = _own_zone(call, connection, zone_id, policy.START, lock=True)
        rebalance = _latest(connection, zone)
        if is_running := rebalance.state is RebalanceState.RUNNING:
            rebalance = replace(rebalance, state=RebalanceState.CANCELLING)
            rebalances.put(connection, rebalance)
        names = hosts.names(connection, [zone_id])
    if is_running:
        told = "Cancelled the rebalance."
        call.note("zone.rebalance_cancel", zone, message=told, rebalance_id=rebalance.id)
    return _view(rebalance, names)


def _own_zone(
    call: Call, connection: sa.Connection, zone_id: str, rule: str, lock: bool = False
) -> records.Zone:
    zone = visible_zone(call, connection, zone_id, lock)
    call.authorize(rule, zone.project_id)
    return zone


def _latest(connection: sa.Connection, zone: records.Zone) -> rebalances.Rebalance:
    if found := rebalances.get(connection, zone.id):
        return found
    raise errors.ApiError(
        404, "rebalance.not_found", f"No rebalance of zone {zone.name} has been asked for."
    )


def _check_at_rest(connection: sa.Connection, zone: records.Zone) -> None:
    last = rebalances.get(connection, zone.id)
    if last and not last.is_over:
        raise errors.ApiError(
            409,
            "rebalance.running",
            f"Zone {zone.name} is being rebalanced already. Wait until that is over, or cancel it.",
        )


def _steps(found: rebalance_plan.Plan) -> tuple[rebalances.Step, ...]:
    return tuple(
        rebalances.Step(
            server_id=each.child.id,
            name=each.child.name,
            source_id=each.source_id,
            target_id=each.target_id,
            stop_reason=each.stop_reason,
        )
        for each in found.moves
    )


def _moves(
    steps: Sequence[rebalances.Step], names: Mapping[str, str]
) -> list[schema.RebalanceMove]:
    return [
        schema.RebalanceMove(
            server_id=each.server_id,
            server_name=each.name,
            source_host_id=each.source_id,
            host_id=each.target_id,
            source_host_name=names.get(each.source_id),
            host_name=names.get(each.target_id),
            stop_reason=each.stop_reason,
            state=each.state,
            reason=each.reason,
        )
        for each in steps
    ]


def _staying(
    found: rebalance_plan.Plan, names: Mapping[str, str]
) -> tuple[list[schema.StayingServer], int]:
    listed = [
        schema.StayingServer(e.child.id, e.child.name, e.host_id, names[e.host_id], e.reason)
        for e in found.stays[:_MOST_STAYING]
    ]
    return listed, len(found.stays) - len(listed)


def _view(rebalance: rebalances.Rebalance, names: Mapping[str, str]) -> schema.Rebalance:
    return schema.Rebalance(
        id=rebalance.id,
        zone_id=rebalance.zone_id,
        state=rebalance.state,
        message=rebalance.message,
        packing=rebalance.packing,
        cold=rebalance.may_stop,
        moves=_moves(rebalance.steps, names),
        created_at=rebalance.created_at,
    )
