"""Taking a stopped server's disk from one host to another, in a resize or a migration.

The source makes a copy ready and sets the server aside. The destination, once it has admitted the
server, joins a stream of the source's to one of its own.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from nova import exception
from nova.compute import vm_states
from oslo_log import log

from nova_nested.common import workloads
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.moves import peer_rpc
from nova_nested.compute.servers import hardware, images
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.volumes import block_devices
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
        self._streams = host.shared.streams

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
            for slot, size in held.sizes.items():
                brought[slot] = self._from_source(context, migration, instance, slot, size)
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

    def _from_source(
        self, context: Any, migration: Any, instance: Any, slot: int, size: int
    ) -> messages.Image:
        source, here = self._host.read_record(migration.source_compute), self._host.record
        if source is None or not disks.may_pass_unread(source, here):
            raise Explained(text="The source is no longer a host of this zone.")
        runtime = workloads.runtime_of(instance)
        image = images.named(migration.uuid, disks.move_format(runtime), False)
        if slot != messages.ROOT_SLOT:
            image = images.named(f"{migration.uuid} {slot}", "blocks", keep=False)
        leaving = Terms.of(source, Purpose.DISK_OUT, instance.uuid, size)
        arriving = Terms.of(here, Purpose.DISK_IN, instance.uuid, size)
        limit_gb = disks.largest_copy_gb(instance.flavor, runtime)
        try:
            with self._streams.between(leaving, arriving) as (theirs, ours):
                peer_rpc.send_disk(context, migration.source_compute, instance.uuid, theirs, slot)
                request = messages.ReceiveImage(image, ours, size, runtime, limit_gb)
                self._host.link.tell_once(request, self._streams.longest_seconds(arriving))
        except Exception:
            self._host.images.abort(image)
            raise
        return image


def resizes_in_place(host: ServedHost, other_end: str) -> bool:
    """Whether a move between this host and the one with that name leaves the disks as they are."""
    return other_end == host.name and host.record.has(messages.Capability.RESIZE_IN_PLACE)


def _ephemeral(flavor: Any, mappings: Sequence[Any]) -> list[messages.LocalDisk]:
    return [each for each in block_devices.local_disks(flavor, mappings) if each.format != "swap"]
