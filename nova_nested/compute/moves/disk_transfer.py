"""Taking a stopped server's disk from one host to another, in a resize or a migration.

The source makes a copy ready and sets the server aside. The destination, once it has admitted the
server, has the two hosts open a stream for each disk. A resize on the same host needs neither.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import msgspec
from nova import exception
from nova.compute import vm_states
from oslo_log import log

from nova_nested.common import workloads
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.host import resuming
from nova_nested.compute.moves import peer_rpc
from nova_nested.compute.moves.route import Route
from nova_nested.compute.servers import guests, hardware, images
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import block_devices
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.sandbox import disks, tickets
from nova_nested.sandbox.live_migration import MOST_STATE_BYTES
from nova_nested.sandbox.tickets import Purpose, Terms
from nova_nested.server_settings import vm_properties

LOG = log.getLogger(__name__)


class HeldDisks(msgspec.Struct, frozen=True):
    """The copies that a move's source holds. As JSON, it is what Nova calls `disk_info`."""

    # In bytes, by slot. A root that is a volume has none.
    sizes: dict[int, int]
    # The destination is the source, and takes the disks as they are.
    in_place: bool = False


class DiskTransfer:
    """Sending or receiving a server's disks in a cold move."""

    def __init__(self, host: ServedHost) -> None:
        self._host, self._guests, self._exports = host, host.guests, host.exports

    def leave(
        self,
        instance: Any,
        destination: str,
        flavor: Any,
        vifs: Any,
        mappings: Sequence[Any],
        grace: int,
    ) -> str:
        """Return where the disks wait, which Nova hands to the destination."""
        runtime, there = workloads.runtime_of(instance), self._host.read_record(destination)
        has_root = not block_devices.boots_from_volume(mappings)
        reason = workloads.unsupported(flavor, runtime, boots_from_volume=not has_root)
        reason = workloads.shrinking(instance.flavor, flavor, mappings) or reason
        old, new = hardware.as_made(instance), hardware.as_made(instance, flavor)
        if old.firmware != new.firmware:
            reason = vm_properties.SWITCHES_SECURE_BOOT
        if self._host.record.needs_upgrade:
            reason = tickets.UPGRADE
        if there is None or not disks.may_pass_unread(self._host.record, there):
            reason = "A server on a delegated host moves only within its zone."
        if reason:
            raise exception.InstanceFaultRollback(exception.ResizeError(reason=reason))
        in_place = resizes_in_place(self._host, destination)
        try:
            self._guests.stop(instance, grace)
            sizes = {} if in_place else self._export(instance, mappings)
            self._guests.set_aside(instance)
            # The session then follows the old disk, even if the server is deleted at once.
            self._host.woken.set()
        except Exception as error:
            self._exports.end(instance.uuid)
            # If this fails too, Nova shows an error, and the server is brought back later.
            self._guests.bring_back(instance, vifs, instance.vm_state != vm_states.STOPPED)
            raise exception.InstanceFaultRollback(error) from error
        LOG.debug("Its disks wait for %s: %s", destination, sizes, instance=instance)
        return msgspec.json.encode(HeldDisks(sizes, in_place)).decode()

    def arrive(
        self,
        context: Any,
        migration: Any,
        instance: Any,
        disk_info: str,
        vifs: Any,
        image_meta: Any,
        mappings: Sequence[Any],
        start: bool,
    ) -> None:
        held = msgspec.json.decode(disk_info, type=HeldDisks)
        brought: dict[int, messages.Image] = {}

        def bring() -> dict[int, messages.Image]:
            if held.in_place:
                return {messages.ROOT_SLOT: images.BLANK}
            arrival = _Arrival(self._host, context, migration, instance)
            for slot, size in held.sizes.items():
                brought[slot] = arrival.fetch(slot, size)
            arrival.end()
            return brought

        try:
            self._guests.create(
                context,
                instance,
                image_meta,
                vifs,
                start=start,
                mappings=mappings,
                bring_disks=bring,
                in_place=held.in_place,
            )
        except Exception:
            # The host would keep those that have arrived, as it cannot know that the move is over.
            for image in brought.values():
                self._host.images.abort(image)
            raise

    def _export(self, instance: Any, mappings: Sequence[Any]) -> dict[int, int]:
        """Have the host hold the server's disks ready. Return their sizes by slot."""
        sizes, is_container = {}, workloads.runtime_of(instance) == "container"
        if not block_devices.boots_from_volume(mappings):
            sizes[messages.ROOT_SLOT] = self._exports.begin(instance, is_container)
        for disk in _ephemeral(instance.flavor, mappings):
            sizes[disk.slot] = self._exports.begin_local_disk(instance.uuid, disk)
        if hardware.as_made(instance).has_state:
            sizes[messages.FILES_SLOT] = self._exports.begin_vm_files(
                instance.uuid, MOST_STATE_BYTES
            )
        return sizes


class _Arrival:
    """The fetching of one server's disks from its source."""

    def __init__(self, host: ServedHost, context: Any, migration: Any, instance: Any) -> None:
        self._host, self._context, self._instance = host, context, instance
        self._move_id, self._source_name = migration.uuid, migration.source_compute
        source = host.read_record(self._source_name)
        if source is None or not disks.may_pass_unread(source, host.record):
            raise Explained(text="The source is no longer a host of this zone.")
        self._source: records.Host = source
        self._runtime, self._route = workloads.runtime_of(instance), Route(host, context, source)
        self._is_resumable = resuming.is_possible(source, host.record)
        # The slot and the start of the last stream that was opened.
        self._opened: tuple[int, int | None] | None = None

    def fetch(self, slot: int, size: int) -> messages.Image:
        host = self._host
        image = images.named(self._move_id, disks.move_format(self._runtime), False)
        if slot != messages.ROOT_SLOT:
            image = images.named(f"{self._move_id} {slot}", "blocks", keep=False)
        send_from = functools.partial(self._send, image, slot, size)
        try:
            if self._is_resumable:
                whole = Terms.of(host.record, Purpose.DISK_IN, self._instance.uuid, size)
                resuming.carry(host, whole, lambda: resuming.arrived_at(host, image), send_from)
            else:
                send_from(None)
        except Exception:
            host.images.abort(image)
            raise
        return image

    def end(self) -> None:
        """Have the source drop its copy of a VM's disk, which it would keep until the confirm."""
        if self._is_resumable and self._runtime == "vm":
            with contextlib.suppress(Explained):
                request = messages.EndExport(self._instance.uuid)
                peer_rpc.ask_host(self._context, self._source_name, request)

    def _send(self, image: messages.Image, slot: int, size: int, start: int | None) -> None:
        host, context, server_id = self._host, self._context, self._instance.uuid
        if self._opened and guests.is_deleted(context, server_id):
            raise exception.InstanceNotFound(instance_id=server_id)
        if self._opened == (slot, start):
            # A path may take a connection and then pass nothing, as with a wrong MTU.
            self._route.is_direct = False
        rest = size - (start or 0)
        leaving = Terms.of(self._source, Purpose.DISK_OUT, server_id, rest)
        arriving = Terms.of(host.record, Purpose.DISK_IN, server_id, rest)
        limit_gb = disks.largest_copy_gb(self._instance.flavor, self._runtime)
        with self._route.stream(arriving, leaving) as (ours, theirs):
            if start is None:
                peer_rpc.send_disk(context, self._source_name, server_id, theirs, slot)
            else:
                export = messages.SendExport(server_id, theirs, slot, start)
                peer_rpc.ask_host(context, self._source_name, export)
            self._opened = slot, start
            request = messages.ReceiveImage(image, ours, size, self._runtime, limit_gb, start)
            host.link.tell_once(request, host.shared.streams.longest_seconds(arriving))


def resizes_in_place(host: ServedHost, other_end: str) -> bool:
    """Whether a move between this host and the one with that name leaves the disks as they are."""
    return other_end == host.name and host.record.has(messages.Capability.RESIZE_IN_PLACE)


def _ephemeral(flavor: Any, mappings: Sequence[Any]) -> list[messages.LocalDisk]:
    return [each for each in block_devices.local_disks(flavor, mappings) if each.format != "swap"]
