"""Moving single servers. All progress is read from Nova, so a crash loses none."""

import datetime
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from oslo_log import log

from nova_nested.cloud import rest, scheduling, servers
from nova_nested.common import names
from nova_nested.controller.drain import drain_plan, group_turns, move_plan
from nova_nested.controller.drain.move_plan import Step
from nova_nested.db import engine, events, hosts, rebalances, records, server_moves, zones
from nova_nested.db.records import MoveState
from nova_nested.sandbox import live_migration, text

LOG = log.getLogger(__name__)

_KEPT = datetime.timedelta(days=1)
_ACTIONS = {"migration": "migrate", "live-migration": "live-migration"}
_NOT_LIVE = "It cannot move live after all, and the rebalance may not stop it."


class Mover:
    """Takes each move that a zone's owner or a rebalance has asked for one step further."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, turns: group_turns.GroupTurns
    ) -> None:
        self._database, self._cloud, self._turns = database, cloud, turns

    def advance(self, watched: Mapping[str, str]) -> bool:
        """Advance every move, and return whether there was one. `GroupTurns` has `watched`."""
        moves = self._database.run(server_moves.find, state=MoveState.MOVING)
        for move in moves:
            try:
                # A person may have a reason to move a server beside one that is unhealthy.
                self._step(move, watched if move.by_rebalance else {})
            except rest.CloudError as error:
                LOG.warning("Could not move server %s: %s", move.server_id, error)
                self._show(move, f"{rest.summary(error)} The move goes on by itself.")
        return bool(moves)

    def _step(self, move: records.ServerMove, watched: Mapping[str, str]) -> None:
        server = servers.get(self._cloud, move.server_id)
        if server and server.status == "UNKNOWN":
            raise rest.Unreliable(f"The cell of server {server.id} is down.")
        own = move_plan.own_migrations(move, servers.moves_of(self._cloud, move.server_id))
        step = move_plan.next_step(move, server, own, records.now())
        if server and step in (Step.ASK, Step.JUDGE):
            self._ask(move, server, own, watched)
        elif step in (Step.WAIT, Step.CONFIRM):
            self._show(move, step.value)
            if step is Step.CONFIRM:
                servers.try_to(self._cloud, move.server_id, "confirmResize")
        else:
            arrived = move_plan.arrival(own) if step is Step.DONE else None
            target_id = names.host_id_of(arrived.dest_compute) if arrived else None
            self._database.run(_end, move, server, step.value, target_id)

    def _ask(
        self,
        move: records.ServerMove,
        server: servers.Server,
        own: Sequence[servers.Move],
        watched: Mapping[str, str],
    ) -> None:
        """Ask Nova. Only a live migration that a host has turned down gets another try."""
        if own and not self._was_turned_down(own[-1]):
            self._database.run(_end, move, server, self._why_failed(move, own[-1]))
            return
        if move.by_rebalance and (why := self._why_dropped(move, server)):
            self._database.run(_end, move, server, why)
            return
        if self._turns.must_wait(server.id, watched):
            self._show(move, f"The server {group_turns.WAITS}")
            return
        is_live = not drain_plan.were_turned_down(own, server.id) and self._can_be_live(
            move, server
        )
        if not (is_live or move.may_stop or server.status == "SHUTOFF"):
            self._database.run(_end, move, server, _NOT_LIVE)
            return
        target = move.target_id and names.service_name(move.target_id)
        (action,) = drain_plan.moving(records.Task.DRAIN, server, is_live, target)
        self._database.run(server_moves.update, server.id, tries=move.tries + 1)
        try:
            servers.act(self._cloud, server.id, action.name, action.arguments)
        except (rest.Conflict, rest.BadRequest, rest.Forbidden) as error:
            refusal = f"Nova refused the move: {text.clean(rest.explanation(error), 400)}"
            self._database.run(_end, move, server, refusal)

    def _why_dropped(self, move: records.ServerMove, server: servers.Server) -> str | None:
        """What has come up against a rebalance's move while it waited."""
        if server.is_pinned or server.locked:
            return "The server has been pinned or locked meanwhile."
        rebalance = self._database.run(rebalances.get, move.zone_id)
        is_wanted = rebalance and rebalance.state is rebalances.RebalanceState.RUNNING
        return None if is_wanted or move.tries else "The rebalance was cancelled before it began."

    def _was_turned_down(self, last: servers.Move) -> bool:
        is_unbegun = (last.migration_type, last.status) == ("live-migration", "error")
        return is_unbegun and servers.was_refused_live(self._cloud, last.instance_uuid)

    def _can_be_live(self, move: records.ServerMove, server: servers.Server) -> bool:
        with self._database.transaction() as connection:
            zone = zones.get(connection, move.zone_id)
            its_hosts = {each.id: each for each in hosts.find(connection, zone_id=move.zone_id)}
        source = its_hosts.get(move.source_id)
        if not zone or not source or server.status not in servers.RUNNING:
            return False
        others = [each for each in its_hosts.values() if move.target_id in (None, each.id)]
        asked = servers.image_properties(self._cloud, server.id), server.flavor.extra_specs
        return not live_migration.why_cold(*asked, zone, source, others)

    def _why_failed(self, move: records.ServerMove, last: servers.Move) -> str:
        if why := servers.why_failed(self._cloud, move.server_id, _ACTIONS[last.migration_type]):
            return f"{Step.JUDGE.value} {why}"
        if not last.dest_compute:
            why = scheduling.destination(self._cloud, move.server_id, move.target_id).reason
        usual = "The server's action log says why. Fix the cause, and ask again."
        return f"{Step.JUDGE.value} {why or usual}"

    def _show(self, move: records.ServerMove, message: str) -> None:
        if message != move.message:
            self._database.run(server_moves.update, move.server_id, message=message)


def _end(
    connection: sa.Connection,
    move: records.ServerMove,
    server: servers.Server | None,
    message: str,
    arrived_on: str | None = None,
) -> None:
    """Record a move's end, which is a failure unless the server has `arrived_on` a host."""
    state = MoveState.DONE if arrived_on else MoveState.FAILED
    target = hosts.get(connection, arrived_on) if arrived_on else None
    message = f"The server has moved to host {target.name}." if target else message
    server_moves.forget_ended(connection, records.now() - _KEPT)
    ended = {"state": state, "message": message, "target_id": arrived_on or move.target_id}
    server_moves.update(connection, move.server_id, **ended)
    if source := hosts.get(connection, move.source_id):
        named = f"{server.name} ({server.id})" if server else move.server_id
        kind = "server.moved" if arrived_on else "server.move_failed"
        events.add(connection, source, kind, f"Server {named}: {message}")
