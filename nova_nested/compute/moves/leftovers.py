"""Removing what servers have left on a host and in Placement, once Nova gives the evidence."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import nova.conf
from msgspec.structs import replace
from nova import context as nova_context
from nova import objects
from nova.compute import power_state
from oslo_log import log

from nova_nested.compute.exceptions import HostFailed
from nova_nested.compute.host import nova_records
from nova_nested.compute.moves import evacuations, states
from nova_nested.compute.moves.recovery import Recovery
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.sandbox import evidence
from nova_nested.sandbox.evidence import Fate

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_NAMED_AT_MOST = 5


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The result of one look for leftovers."""

    shown: records.Leftovers | None = None
    # An operation is under way, which may leave something.
    is_waiting: bool = False


class Cleaner:
    """Finds and removes one host's leftovers."""

    def __init__(self, host: ServedHost, steps: NovaSteps, recovery: Recovery) -> None:
        self._host, self._steps, self._recovery = host, steps, recovery

    def strangers(self, placed: Collection[str]) -> set[str]:
        """The servers whose disks the host has, though Nova does not place them there."""
        return self._host.link.report.unplaced({*placed, *self._host.guests.admitted})

    def clean(self, placed: Collection[str]) -> Outcome:
        context, guests = nova_context.get_admin_context(read_deleted="yes"), self._host.guests
        pending_deletes = set(guests.pending_deletes())
        in_question = self.strangers(placed) | pending_deletes
        held = self._steps.consumers(context).difference(placed)
        if not in_question and not held and not self._evacuations(context):
            guests.has_pending_deletes = False
            return Outcome(self._shown({}))
        found = objects.MigrationList.get_by_filters(context, {"host": self._host.name})
        incoming = (evacuations.KIND, "pre-migrating", self._host.name, False)
        arriving = [
            self._recovery.resume(each.id, each.instance_uuid)
            for each in found
            if (each.migration_type, each.status, each.dest_compute, each.deleted) == incoming
        ]
        latest = {each.instance_uuid: each for each in sorted(found, key=lambda each: each.id)}
        servers = nova_records.servers(context, in_question)
        fates: dict[str, Fate | None] = {}
        for server_id in sorted(in_question):
            try:
                server, move = servers.get(server_id), latest.get(server_id)
                fates[server_id] = self._settle(
                    context, server_id, server, move, server_id in pending_deletes
                )
            except HostFailed as error:
                LOG.warning("Cannot remove the disk of server %s: %s", server_id, error)
                fates[server_id] = None
        guests.has_pending_deletes = False
        is_waiting = not self._free_allocations(context, found, held) or any(arriving)
        return Outcome(self._shown(fates), is_waiting or Fate.WAIT in fates.values())

    def _shown(self, fates: Mapping[str, Fate | None]) -> records.Leftovers | None:
        """What the record says of missing servers stays as it is."""
        shown = self._host.record.leftovers or records.Leftovers()
        unknown, not_removed = _few(fates, Fate.UNKNOWN), _few(fates, None)
        return replace(shown, unknown=unknown, not_removed=not_removed).or_none()

    def _settle(
        self, context: Any, server_id: str, server: Any, move: Any, is_pending_delete: bool
    ) -> Fate | None:
        """Decide and carry out a leftover's fate. None if it should go and did not."""
        guests, link = self._host.guests, self._host.link
        is_related = is_pending_delete or move or (server and server.host == self._host.name)
        if not is_related:
            return Fate.UNKNOWN
        with self._host.locks.hold(server_id, wait=False) as is_held:
            if (
                not is_held
                or server_id in guests.admitted
                or self._host.move_locks.is_held(server_id)
            ):
                return Fate.WAIT
            # Again, now that nothing can bring the server here meanwhile.
            server = nova_records.servers(context, [server_id]).get(server_id)
            seen, last = self._evidence(context, server, move)
            report, fate, may_be_stranded = link.report, Fate.KEEP, False
            is_pending_delete = server_id in guests.pending_deletes()
            if is_pending_delete or report.has(server_id):
                fate = evidence.of_server(seen, last, is_pending_delete)
                is_spared = not is_pending_delete and NOVA.running_deleted_instance_action != "reap"
                if fate is Fate.KEEP:
                    guests.cancel_delete(server_id)
                elif fate is Fate.REMOVE and server and server.deleted and is_spared:
                    fate = Fate.UNKNOWN
                elif fate is Fate.REMOVE and not is_pending_delete and self._keeps(server, move):
                    if report.is_running(server_id):
                        guests.change(messages.StopServer(server_id, 0))
                    fate = Fate.UNKNOWN
                elif fate is Fate.REMOVE and not guests.destroy(server_id):
                    return None
            if report.has_old_disk(server_id) and fate is not Fate.WAIT:
                fate = evidence.of_old_disk(seen, last, guests.has(server_id))
                if fate is Fate.REMOVE:
                    guests.change(messages.DropAside(server_id))
                else:
                    may_be_stranded = bool(move and move.migration_type in ("migration", "resize"))
        # Not under the server's lock, which a move takes after its own.
        if may_be_stranded and self._recovery.resume(move.id, server_id):
            return Fate.WAIT
        return fate

    def _evidence(
        self, context: Any, server: Any, move: Any
    ) -> tuple[evidence.Server | None, evidence.Move | None]:
        here = self._host.name
        seen = server and evidence.Server(
            is_deleted=bool(server.deleted),
            is_here=server.host == here,
            is_busy=server.task_state is not None,
            is_moving=not server.deleted and bool(server.old_flavor),
            has_disk=server.power_state != power_state.NOSTATE,
        )
        if not move:
            return seen, None
        is_superseded = (
            server
            and move.migration_type == evacuations.KIND
            and any(
                each.id != move.id
                and (each.source_compute, each.dest_compute) == (move.source_compute, server.host)
                and each.updated_at >= move.created_at
                for each in evacuations.succeeded(context, server.uuid)
            )
        )
        return seen, evidence.Move(move.status, move.source_compute == here, bool(is_superseded))

    def _keeps(self, server: Any, move: Any) -> bool:
        """Whether a pool has rebuilt the server elsewhere, and keeps its old disk for the owner."""
        is_rebuilt = move and move.migration_type == evacuations.KIND and not server.deleted
        return bool(is_rebuilt and self._host.record.keeps_disks)

    def _evacuations(self, context: Any) -> Any:
        wanted = {"host": self._host.name, "migration_type": evacuations.KIND}
        found = objects.MigrationList.get_by_filters(
            context.elevated("no"), wanted | {"status": ["done", "pre-migrating"]}
        )
        # The source completes one that is done, and the destination ends one that is not.
        return [e for e in found if (e.status == "done") == (e.source_compute == wanted["host"])]

    def _free_allocations(self, context: Any, found: Any, held: Collection[str]) -> bool:
        """Free the allocations kept for a return that cannot come. False during a move."""
        client, is_settled = self._steps.placement, True
        for move in (each for each in found if each.source_compute == self._host.name):
            if move.migration_type == "evacuation" and move.status == "done" and not move.deleted:
                if move.instance_uuid in held:
                    client.remove_provider_tree_from_instance_allocation(
                        context, move.instance_uuid, self._host.id
                    )
                states.advance(move, "completed")
            elif move.uuid in held:
                if move.is_live_migration and move.status == states.SWITCHED and not move.deleted:
                    self._recovery.resume(move.id, move.instance_uuid)
                is_over = move.deleted or move.status in ("confirmed", "completed")
                if is_over and not self._host.move_locks.is_held(move.instance_uuid):
                    self._steps.free_move_allocation(context, move)
                elif is_over or move.status != "finished":
                    is_settled = False
        return is_settled


def _few(fates: Mapping[str, Fate | None], wanted: Fate | None) -> tuple[str, ...]:
    return tuple(server_id for server_id, fate in fates.items() if fate is wanted)[:_NAMED_AT_MOST]
