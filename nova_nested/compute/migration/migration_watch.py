"""Finishing or undoing moves that are stuck after a crash or a lost message."""

import datetime
import time
from collections.abc import Callable
from typing import Any

import nova.conf
from nova import context as nova_context
from nova import exception, objects
from nova.compute import task_states
from oslo_log import log
from oslo_utils import timeutils

from nova_nested.common import names
from nova_nested.compute.manager import manager
from nova_nested.compute.migration import migration_plan
from nova_nested.compute.nova_compat import evacuations, events, live_migrations, migrations
from nova_nested.db.records import Task

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_LOOK_SECONDS = 10
_BRIEF_PATIENCE = 2
_LONGEST_PATIENCE = 3600
# For clocks that differ, and for transactions that commit late.
_OVERLAP = datetime.timedelta(seconds=5)
_NEWEST = 50
# It may try several hosts for a live migration.
_CONDUCTORS_CALLS = 5
_OPEN = (*migration_plan.LEAVING, *migration_plan.LIVE, "confirming", "reverting")
_KINDS = ("migration", "resize")
_UNDOING = (migration_plan.Remedy.GIVE_UP, migration_plan.Remedy.GO_BACK)


def watch_forever(suspect: Callable[[str], None]) -> None:
    """Name the hosts with a move under way, in a few calls for all of a worker's hosts."""
    context, since = nova_context.get_admin_context(), timeutils.utcnow(with_timezone=True)
    while True:
        time.sleep(_LOOK_SECONDS)
        now = timeutils.utcnow(with_timezone=True)
        try:
            find = objects.MigrationList.get_by_filters
            under_way = find(context, {"status": [*_OPEN]})
            # The filter by time of change does not survive the way to the conductor.
            newest = find(context, {}, sort_keys=["updated_at"], sort_dirs=["desc"], limit=_NEWEST)
            changed = [each for each in newest if each.updated_at and each.updated_at > since]
            # An earlier evacuation of the same server may have left a copy on its destination.
            rebuilt = {e.instance_uuid for e in changed if e.migration_type == evacuations.KIND}
            changed += [move for each in rebuilt for move in evacuations.arrivals(context, each)]
        except Exception as error:
            LOG.warning("Cannot read the moves: %s", error)
            continue
        found, since = [*under_way, *changed], now - _OVERLAP
        for name in {each for move in found for each in (move.source_compute, move.dest_compute)}:
            if host_id := names.host_id_of(name):
                suspect(host_id)


class MigrationWatch:
    """Looks after the moves of the servers that Nova places on one host."""

    def __init__(self, compute: manager.NestedManager) -> None:
        self._compute = compute
        # By server: how it last stood, since when, and how many remedies it has had.
        self._stuck: dict[str, tuple[object, float, int]] = {}

    def look(self) -> bool:
        """False if a move needs looking at again."""
        context = nova_context.get_admin_context()
        servers = objects.InstanceList.get_by_host(
            context, self._compute.host, expected_attrs=["flavor"]
        )
        moving = [
            each.uuid
            for each in servers
            if each.task_state in (*migration_plan.TASKS, task_states.MIGRATING)
            or each.old_flavor
            or each.new_flavor
        ]
        self._stuck = {each: self._stuck[each] for each in moving if each in self._stuck}
        is_settled = True
        for server_id in moving:
            try:
                is_settled &= self._see_through(context, server_id)
            except exception.InstanceNotFound:
                continue
            except Exception:
                LOG.exception("Cannot see the move of %s through", server_id)
                is_settled = False
        return is_settled

    def _see_through(self, context: Any, server_id: str) -> bool:
        is_live = self._compute.served.live_source.is_under_way(server_id)
        if is_live or migrations.is_busy(self._compute, server_id):
            self._stuck.pop(server_id, None)
            return False
        with migrations.turn(self._compute, server_id):
            server = migrations.server_by_id(context, server_id)
            move = migrations.latest_move(context, server_id)
            if server.task_state == task_states.MIGRATING:
                self._see_live_through(context, server, move)
                return False
            move = move if move and move.migration_type in _KINDS else None
            state = migration_plan.MigrationState(
                move_id=move and move.id,
                status=move and move.status,
                state=server.vm_state,
                task=server.task_state,
                is_claimed=bool(server.new_flavor),
                is_handed_over=bool(server.old_flavor),
                is_source_lost=move is not None and self._is_lost(move.source_compute),
            )
            remedy = migration_plan.remedy(state)
            if remedy is None or server.host != self._compute.host:
                return server.task_state is None
            if self._is_due(server_id, state, int(state.may_await_others)):
                LOG.warning(
                    "Migration %s of server %s is stuck in state %s: %s",
                    *(move and move.uuid, server_id, state.status or state.task, remedy.value),
                )
                if remedy in _UNDOING and state.status not in ("error", "reverting"):
                    text = f"The move was stuck, and the cloud is {remedy.value}. Try it again."
                    events.fail_step(context, server, "move", text)
                migrations.apply(self._compute, context, server, move, remedy)
        return False

    def _see_live_through(self, context: Any, server: Any, move: Any) -> None:
        source = self._compute.served.live_source
        if source.is_under_way(server.uuid) or server.host != self._compute.host:
            return
        move = move if move and move.is_live_migration else None
        state = (move and move.id, move and move.status)
        # Until it is queued, the conductor has it.
        is_ours = state[1] in migration_plan.LIVE[1:] or server.uuid in source.unreached
        waits = 0 if is_ours else _CONDUCTORS_CALLS if state[1] == "accepted" else 1
        if self._is_due(server.uuid, state, waits):
            LOG.warning("The live migration of %s is stuck in state %s", server.uuid, state[1])
            live_migrations.see_through(self._compute, context, server, move)

    def _is_due(self, server_id: str, state: object, awaited_calls: int) -> bool:
        now = time.monotonic()
        before, since, tries = self._stuck.get(server_id, (state, now, 0))
        since = since if before == state else now
        patience = NOVA.rpc_response_timeout * awaited_calls or _BRIEF_PATIENCE
        is_due: bool = now - since >= min(patience * 2 ** (tries // 3), _LONGEST_PATIENCE)
        self._stuck[server_id] = (state, now if is_due else since, tries + is_due)
        return is_due

    def _is_lost(self, name: str) -> bool:
        return self._compute.served.has_given_up_on(name, Task.EVACUATE, Task.DELETE_SERVERS)
