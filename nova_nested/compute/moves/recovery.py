"""Finishing or undoing the moves, of any kind, that a crash or a lost message has left stuck."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import nova.conf
from nova import context as nova_context
from nova import exception, objects
from oslo_log import log

from nova_nested.compute.host import events, nova_records
from nova_nested.compute.moves import states
from nova_nested.compute.moves.cold import ColdMoves
from nova_nested.compute.moves.evacuations import Evacuations
from nova_nested.compute.moves.live import LiveMoves
from nova_nested.compute.moves.states import Kind, MoveState, Remedy
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.db.records import Task

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_BRIEF_PATIENCE, _LONGEST_PATIENCE = 2, 3600


class Recovery:
    """Reads the state of one host's moves, and carries out what `states.remedy` prescribes."""

    def __init__(
        self, host: ServedHost, cold: ColdMoves, live: LiveMoves, evacuations: Evacuations
    ) -> None:
        self._host, self._live = host, live
        self._remedies: dict[Remedy, Callable[[Any, Any, Any], None]] = {
            Remedy.GIVE_UP: cold.give_up,
            Remedy.GO_BACK: cold.go_back,
            Remedy.COME_BACK: cold.come_back,
            Remedy.TAKE_BACK: cold.take_back,
            Remedy.CONFIRM: cold.confirm_again,
            Remedy.CONFIRM_ALONE: cold.confirm_alone,
            Remedy.TIDY: cold.tidy,
            Remedy.UNDO_LIVE: live.undo,
            Remedy.FINISH_LIVE: live.finish,
            Remedy.COMPLETE_LIVE: live.complete,
            Remedy.MARK_EVACUATED: evacuations.mark_done,
            Remedy.ADOPT_EVACUATED: evacuations.adopt,
            Remedy.ABANDON_EVACUATION: evacuations.abandon,
        }
        # By server: how it last stood, since when, and how many remedies it has had.
        self._stuck: dict[str, tuple[MoveState, float, int]] = {}

    def look(self) -> bool:
        """See to the servers that Nova places here. False if a move needs looking at again."""
        context = nova_context.get_admin_context()
        placed = objects.InstanceList.get_by_host(context, self._host.name, ["flavor"])
        moving = [
            each.uuid
            for each in placed
            if each.task_state in states.TASKS or each.old_flavor or each.new_flavor
        ]
        self._stuck = {each: self._stuck[each] for each in moving if each in self._stuck}
        is_settled = True
        for server_id in moving:
            try:
                is_settled &= self._look_at(context, server_id)
            except exception.InstanceNotFound:
                continue
            except Exception:
                LOG.exception("Cannot finish or undo the move of %s", server_id)
                is_settled = False
        return is_settled

    def resume(self, move_id: int, server_id: str) -> bool:
        """See to a move whose next step can only be this host's, wherever Nova has the server.

        Return whether anything was done or is under way.
        """
        if self._is_worked_on(server_id):
            return True
        context = nova_context.get_admin_context()
        with contextlib.suppress(exception.NotFound), self._host.move_locks.hold(server_id):
            server = nova_records.server(context, server_id)
            move = nova_records.move(context, move_id)
            state = self._state(Kind.of(move.migration_type), server, move)
            # An evacuation may have been sent elsewhere since. The others are left to `look`.
            is_evacuation = state.kind is Kind.EVACUATION
            is_ours = move.dest_compute == self._host.name if is_evacuation else not state.is_here
            if is_ours and (remedy := states.remedy(state)):
                self._apply(context, server, move, state, remedy)
                return True
        return False

    def _look_at(self, context: Any, server_id: str) -> bool:
        if self._is_worked_on(server_id):
            self._stuck.pop(server_id, None)
            return False
        with self._host.move_locks.hold(server_id):
            server = nova_records.server(context, server_id)
            move = nova_records.latest_move(context, server_id)
            # The server's task is set before its move has a record.
            kind = Kind.LIVE if server.task_state == states.LIVE_TASK else Kind.COLD
            move = move if move and Kind.of(move.migration_type) is kind else None
            state = self._state(kind, server, move)
            remedy = states.remedy(state)
            if remedy is None or not state.is_here:
                return server.task_state is None
            if not self._live.transfer.is_under_way(server_id) and self._is_due(server_id, state):
                self._apply(context, server, move, state, remedy)
        return False

    def _is_worked_on(self, server_id: str) -> bool:
        is_queued = self._live.transfer.is_under_way(server_id)
        return is_queued or self._host.move_locks.is_held(server_id)

    def _state(self, kind: Kind, server: Any, move: Any) -> MoveState:
        host = self._host
        source, destination = (move.source_compute, move.dest_compute) if move else (None, None)
        is_there = server.host == destination != host.name
        return MoveState(
            move_id=move and move.id,
            status=move and move.status,
            state=server.vm_state,
            task=server.task_state,
            is_claimed=bool(server.new_flavor),
            is_handed_over=bool(server.old_flavor),
            is_source_lost=host.is_lost(source),
            kind=kind,
            is_here=server.host == host.name,
            is_on_source=server.host == source,
            is_stranded=is_there and host.has_given_up_on(server.host, Task.EVACUATE),
            has_copy=kind is Kind.EVACUATION and host.link.report.has(server.uuid),
            awaits_host=server.uuid in self._live.awaiting_host,
        )

    def _is_due(self, server_id: str, state: MoveState) -> bool:
        """Whether the move has stood still for longer than its next step may take."""
        now = time.monotonic()
        before, since, tries = self._stuck.get(server_id, (state, now, 0))
        since = since if before == state else now
        patience = NOVA.rpc_response_timeout * state.awaited_calls or _BRIEF_PATIENCE
        is_due: bool = now - since >= min(patience * 2 ** (tries // 3), _LONGEST_PATIENCE)
        self._stuck[server_id] = (state, now if is_due else since, tries + is_due)
        return is_due

    def _apply(
        self, context: Any, server: Any, move: Any, state: MoveState, remedy: Remedy
    ) -> None:
        LOG.warning(
            "Migration %s of server %s is stuck in state %s: %s",
            *(move and move.uuid, server.uuid, state.status or state.task, remedy.value),
        )
        is_undone = remedy in (Remedy.GIVE_UP, Remedy.GO_BACK)
        if is_undone and state.status not in ("error", "reverting"):
            text = f"The move was stuck, and the cloud is {remedy.value}. Try it again."
            events.fail_step(context, server, "move", text)
        self._remedies[remedy](context, server, move)
