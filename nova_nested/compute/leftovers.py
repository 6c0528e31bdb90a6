"""Removing what servers have left on a host and in Placement, once Nova gives the evidence."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import nova.conf
from nova import context as nova_context
from nova import objects
from nova.compute import power_state
from oslo_log import log

from nova_nested.compute import link as links
from nova_nested.compute import manager
from nova_nested.compute.internals import moves, sharing
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.sandbox import evidence
from nova_nested.sandbox.evidence import Fate

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_NAMED_AT_MOST = 5


@dataclasses.dataclass(frozen=True)
class Outcome:
    shown: records.Leftovers | None = None
    # An operation is under way, which may leave something.
    is_waiting: bool = False


class Cleaner:
    """For one host."""

    def __init__(self, compute: manager.NestedManager) -> None:
        self._compute, self._driver = compute, compute.driver

    def strangers(self, placed: Collection[str]) -> set[str]:
        """The servers whose disks the host has, though Nova does not place them there."""
        report = self._driver.link.report
        if report is None:
            return set()
        return {*report.servers}.difference(placed, self._driver.guests.admitted) | {*report.aside}

    def clean(self, placed: Collection[str]) -> Outcome:
        context, guests = nova_context.get_admin_context(read_deleted="yes"), self._driver.guests
        owed = set(guests.owed())
        doubtful = self.strangers(placed) | owed
        held = sharing.consumers(self._compute, context).difference(placed)
        if not doubtful and not held and not self._evacuations(context):
            guests.has_debts = False
            return Outcome()
        found = objects.MigrationList.get_by_filters(context, {"host": self._compute.host})
        latest = {each.instance_uuid: each for each in sorted(found, key=lambda each: each.id)}
        servers = _servers(context, doubtful)
        fates: dict[str, Fate | None] = {}
        for server_id in sorted(doubtful):
            try:
                server, move = servers.get(server_id), latest.get(server_id)
                fates[server_id] = self._settle(context, server_id, server, move, server_id in owed)
            except links.HostFailed as error:
                LOG.warning("Cannot remove the disk of server %s: %s", server_id, error)
                fates[server_id] = None
        guests.has_debts = False
        is_waiting = not self._free_allocations(context, found, held)
        shown = records.Leftovers(unknown=_few(fates, Fate.UNKNOWN), not_removed=_few(fates, None))
        return Outcome(
            shown if shown != records.Leftovers() else None,
            is_waiting or Fate.WAIT in fates.values(),
        )

    def _settle(
        self, context: Any, server_id: str, server: Any, move: Any, is_owed: bool
    ) -> Fate | None:
        """None if it should go and did not."""
        guests, link = self._driver.guests, self._driver.link
        is_related = is_owed or move or (server and server.host == self._compute.host)
        if not is_related:
            return Fate.UNKNOWN
        with self._driver.ports.lock(server_id, wait=False) as is_held:
            if (
                not is_held
                or server_id in guests.admitted
                or moves.is_busy(self._compute, server_id)
            ):
                return Fate.WAIT
            # Again, now that nothing can bring the server here meanwhile.
            server = _servers(context, [server_id]).get(server_id)
            seen, last = self._evidence(server, move)
            report, fate = link.report, Fate.KEEP
            is_owed = server_id in guests.owed()
            if is_owed or (report and server_id in report.servers):
                fate = evidence.of_server(seen, last, is_owed)
                is_spared = not is_owed and NOVA.running_deleted_instance_action != "reap"
                if fate is Fate.KEEP:
                    guests.forgive(server_id)
                elif fate is Fate.REMOVE and server and server.deleted and is_spared:
                    fate = Fate.UNKNOWN
                elif fate is Fate.REMOVE and not guests.destroy(server_id):
                    return None
            if report and server_id in report.aside and fate is not Fate.WAIT:
                fate = evidence.of_old_disk(seen, last, guests.has(server_id))
                if fate is Fate.REMOVE:
                    guests.change(messages.DropAside(server_id))
                elif self._is_stranded(server, move):
                    LOG.warning("Taking the server back from its lost host", instance=server)
                    admin = nova_context.get_admin_context()
                    moves.take_back(
                        self._compute, admin, moves.server_by_id(admin, server_id), move
                    )
                    return Fate.WAIT
        return fate

    def _evidence(
        self, server: Any, move: Any
    ) -> tuple[evidence.Server | None, evidence.Move | None]:
        here = self._compute.host
        seen = server and evidence.Server(
            is_deleted=bool(server.deleted),
            is_here=server.host == here,
            is_busy=server.task_state is not None,
            is_moving=not server.deleted and bool(server.old_flavor),
            has_disk=server.power_state != power_state.NOSTATE,
        )
        return seen, move and evidence.Move(move.status, move.source_compute == here)

    def _is_stranded(self, server: Any, move: Any) -> bool:
        """On a host that is being evacuated, which would rebuild it though its disk is here."""
        return bool(
            server
            and move
            and server.old_flavor
            and server.host == move.dest_compute != self._compute.host
            and move.status in ("post-migrating", "finished", "confirming", "reverting", "reverted")
            and self._driver.is_given_up(move.dest_compute, records.Task.EVACUATE)
        )

    def _evacuations(self, context: Any) -> Any:
        wanted = {"source_compute": self._compute.host, "migration_type": "evacuation"}
        return objects.MigrationList.get_by_filters(
            context.elevated("no"), wanted | {"status": "done"}
        )

    def _free_allocations(self, context: Any, found: Any, held: Collection[str]) -> bool:
        """Those that were kept for a return that cannot come now. False if a move is under way."""
        client, is_settled = self._compute.reportclient, True
        (node,) = self._driver.get_nodenames_by_uuid()
        for move in (each for each in found if each.source_compute == self._compute.host):
            if move.migration_type == "evacuation" and move.status == "done" and not move.deleted:
                if move.instance_uuid in held:
                    client.remove_provider_tree_from_instance_allocation(
                        context, move.instance_uuid, node
                    )
                move.status = "completed"
                move.save()
            elif move.uuid in held:
                is_over = move.deleted or move.status == "confirmed"
                if is_over and not moves.is_busy(self._compute, move.instance_uuid):
                    client.delete_allocation_for_instance(
                        context, move.uuid, consumer_type="migration", force=True
                    )
                elif is_over or move.status != "finished":
                    is_settled = False
        return is_settled


def _servers(context: Any, server_ids: Collection[str]) -> dict[str, Any]:
    if not server_ids:
        return {}
    found = objects.InstanceList.get_by_filters(
        context, {"uuid": list(server_ids)}, expected_attrs=[]
    )
    return {each.uuid: each for each in found}


def _few(fates: Mapping[str, Fate | None], wanted: Fate | None) -> tuple[str, ...]:
    return tuple(server_id for server_id, fate in fates.items() if fate is wanted)[:_NAMED_AT_MOST]
