"""Carrying out rebalances. Each move is handed to the mover, and all progress is in the records."""

import collections

import sqlalchemy as sa
from msgspec.structs import replace
from oslo_db import exception as db_errors
from oslo_log import log

from nova_nested.cloud import rest, scheduling, servers
from nova_nested.controller import state
from nova_nested.controller.drain import health_watch
from nova_nested.controller.packing import rebalance_plan, survey
from nova_nested.db import engine, events, hosts, leases, rebalances, records, server_moves, zones
from nova_nested.db.rebalances import Rebalance, RebalanceState, Step, StepState
from nova_nested.db.records import MoveState

LOG = log.getLogger(__name__)

_OPEN = (StepState.PLANNED, StepState.MOVING, StepState.ARRIVED)
_CANCELLED = "The rebalance was cancelled."
_REPACKED = "The zone's packing has changed, which ends the rebalance."
_MOVED_BY_HAND = "The zone's owner is moving it, or has."
_AFTER_FAILURE = "No more servers are moved. Fix the cause, or pin the server, and rebalance again."


class Rebalancer:
    """Takes each zone's rebalance one step further."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, health: health_watch.HealthWatch
    ) -> None:
        self._database, self._cloud, self._health = database, cloud, health
        self._survey = survey.Survey(cloud)

    def advance(self) -> bool:
        """Advance every rebalance, and return whether there was one."""
        found = self._database.run(rebalances.under_way)
        for rebalance in found:
            try:
                self._advance(rebalance)
            except rest.CloudError as error:
                LOG.warning("Could not rebalance zone %s: %s", rebalance.zone_id, error)
                message = f"{rest.summary(error)} The rebalance goes on by itself."
                self._save(rebalance, replace(rebalance, message=message))
        return bool(found)

    def watched(self) -> dict[str, str]:
        """The servers that are moving or not yet healthy, each with the host that it leaves."""
        return {
            step.server_id: step.source_id
            for each in self._database.run(rebalances.under_way)
            for step in each.steps
            if step.state in (StepState.MOVING, StepState.ARRIVED)
        }

    def _advance(self, rebalance: Rebalance) -> None:
        step = next((each for each in rebalance.steps if each.state in _OPEN), None)
        is_cancelled = rebalance.state is RebalanceState.CANCELLING
        if step is None:
            self._save(rebalance, _ended(rebalance, RebalanceState.DONE))
        elif step.state is StepState.MOVING:
            self._follow(rebalance, step)
        elif is_cancelled:
            self._save(rebalance, _ended(rebalance, RebalanceState.CANCELLED, _CANCELLED))
        elif step.state is StepState.ARRIVED:
            self._await_health(rebalance, step)
        else:
            self._begin(rebalance, step)

    def _begin(self, rebalance: Rebalance, step: Step) -> None:
        """Judge the move again by what its two hosts have now, and hand it to the mover."""
        seen = self._database.run(_read_ends, rebalance.zone_id, step)
        zone = seen.zones.get(rebalance.zone_id)
        if zone is None or zone.packing != rebalance.packing:
            self._save(rebalance, _ended(rebalance, RebalanceState.CANCELLED, _REPACKED))
            return
        if why := self._objection(rebalance, step, zone, seen):
            self._save(rebalance, _with(rebalance, step, StepState.SKIPPED, why))
            return
        server, earlier = (
            servers.get(self._cloud, step.server_id),
            servers.moves_of(self._cloud, step.server_id),
        )
        move = records.ServerMove(
            server_id=step.server_id,
            zone_id=zone.id,
            source_id=step.source_id,
            target_id=step.target_id,
            created_at=records.now(),
            after_migration=max((each.id for each in earlier), default=0),
            by_rebalance=True,
            may_stop=rebalance.may_stop,
        )
        was_running = bool(server and server.status == "ACTIVE")
        try:
            begun = _with(rebalance, step, StepState.MOVING, was_running=was_running)
            self._save(rebalance, _telling(begun, f"{step.name} is about to move."), move)
        except db_errors.DBDuplicateEntry:
            self._save(rebalance, _with(rebalance, step, StepState.SKIPPED, _MOVED_BY_HAND))

    def _objection(
        self, rebalance: Rebalance, step: Step, zone: records.Zone, seen: state.Wanted
    ) -> str | None:
        ends = [seen.hosts[each] for each in (step.source_id, step.target_id) if each in seen.hosts]
        if len(ends) < 2 or not all(map(seen.is_connected, ends)):
            return "One of its two hosts is gone, or is not connected."
        planned = {each.server_id for each in rebalance.steps if each.state is StepState.PLANNED}
        layout, server_id = self._survey.read(zone, ends), step.server_id
        return (
            rebalance_plan.objection(layout, server_id, step.target_id, planned, rebalance.may_stop)
            or scheduling.destination(self._cloud, server_id, step.target_id).reason
        )

    def _follow(self, rebalance: Rebalance, step: Step) -> None:
        found = self._database.run(server_moves.find, server_id=step.server_id)
        move = next((each for each in found if each.by_rebalance), None)
        if move is None:
            changed = _with(rebalance, step, StepState.SKIPPED, _MOVED_BY_HAND)
        elif move.state is MoveState.DONE:
            changed = _with(
                rebalance, step, StepState.ARRIVED if step.was_running else StepState.DONE
            )
        elif move.state is MoveState.MOVING:
            changed = _telling(rebalance, f"{step.name}: {move.message}")
        elif not move.tries or servers.get(self._cloud, step.server_id) is None:
            # Nova was never asked, or the server was deleted: neither speaks against other moves.
            changed = _with(rebalance, step, StepState.SKIPPED, move.message)
        else:
            changed = _failed(rebalance, step, f"{step.name}: {move.message}")
        self._save(rebalance, changed)

    def _await_health(self, rebalance: Rebalance, step: Step) -> None:
        seen = self._database.run(_read_ends, rebalance.zone_id, step)
        holding = self._health.of_moved(step.server_id, seen)
        if holding is None:
            changed = _with(rebalance, step, StepState.DONE)
        elif holding.is_hopeful:
            changed = _telling(rebalance, str(holding.fact))
        else:
            changed = _failed(rebalance, step, str(holding.fact))
        self._save(rebalance, changed)

    def _save(
        self, before: Rebalance, after: Rebalance, move: records.ServerMove | None = None
    ) -> None:
        if after != before:
            self._database.run(_record, before, after, move)


def _read_ends(connection: sa.Connection, zone_id: str, step: Step) -> state.Wanted:
    """The zone and the two hosts of a move. The controller's pass leaves out a zone at rest."""
    return state.Wanted(
        {each.id: each for each in zones.find(connection, id=zone_id)},
        {each.id: each for each in hosts.with_ids(connection, (step.source_id, step.target_id))},
        frozenset(leases.live_workers(connection)),
        {},
        records.now(),
    )


def _record(
    connection: sa.Connection, before: Rebalance, after: Rebalance, move: records.ServerMove | None
) -> None:
    """Record progress and the next move as one, unless the owner has cancelled meanwhile."""
    zone = zones.get(connection, before.zone_id, lock=True)
    if rebalances.get(connection, before.zone_id) != before:
        return
    if move:
        server_moves.add(connection, move)
    rebalances.put(connection, after)
    if zone and after.is_over:
        events.add(connection, zone, f"zone.rebalance_{after.state}", after.message)


def _with(
    rebalance: Rebalance, step: Step, became: StepState, reason: str | None = None, **more: bool
) -> Rebalance:
    changed = replace(step, state=became, reason=reason, **more)
    return replace(rebalance, steps=tuple(changed if e is step else e for e in rebalance.steps))


def _telling(rebalance: Rebalance, progress: str) -> Rebalance:
    left = sum(each.state in _OPEN for each in rebalance.steps)
    return replace(rebalance, message=f"{left} move(s) left. {progress}")


def _failed(rebalance: Rebalance, step: Step, why: str) -> Rebalance:
    """End at the first failure, since its cause may well harm the next server too."""
    failed = _with(rebalance, step, StepState.FAILED, why)
    return _ended(failed, RebalanceState.FAILED, f"{why} {_AFTER_FAILURE}")


def _ended(rebalance: Rebalance, became: RebalanceState, why: str = "") -> Rebalance:
    closed = {StepState.PLANNED: StepState.SKIPPED, StepState.ARRIVED: StepState.DONE}
    steps = tuple(replace(e, state=closed.get(e.state, e.state)) for e in rebalance.steps)
    counts = collections.Counter(each.state for each in steps)
    told = f"{why} Moved {counts[StepState.DONE]} of {len(steps)} server(s).".strip()
    if became is RebalanceState.DONE and counts[StepState.SKIPPED]:
        told += " The other moves were skipped, as the zone has changed. Rebalance again for those."
    return replace(rebalance, steps=steps, state=became, message=told)
