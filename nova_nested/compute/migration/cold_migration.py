"""Taking a stopped server's disk from one host to another, in a resize or a migration.

The source makes a copy ready and sets the server aside. The destination, once it has admitted the
server, joins a stream of the source's to one of its own. A host without streams needs Glance.
"""

import functools
from collections.abc import Sequence
from typing import Any

from nova import exception
from nova.compute import vm_states
from oslo_log import log

from nova_nested.cloud import migration_images
from nova_nested.common import names, vm_properties, workloads
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.host_context import HostContext
from nova_nested.compute.migration import peer_rpc
from nova_nested.compute.virt import hardware, images
from nova_nested.compute.virt.exports import Exports
from nova_nested.compute.virt.guests import Guests
from nova_nested.compute.volume import block_devices
from nova_nested.protocol import messages
from nova_nested.sandbox import disks
from nova_nested.sandbox.live_migration import MOST_STATE_BYTES
from nova_nested.sandbox.tickets import Purpose, Terms

LOG = log.getLogger(__name__)

# Nova's disk_info is an image's ID in Glance, or this and the sizes of the copies that the source
# holds, by slot. A root that is a volume has none. A VM's state may follow, as SLOT=SIZE.
_HELD = "stream:"


class ColdMigration:
    """One host's part in moves, as their source or their destination."""

    def __init__(
        self, host: HostContext, guests: Guests, exports: Exports, sender: images.ImageSender
    ) -> None:
        self._host, self._guests, self._exports, self._sender = host, guests, exports, sender
        self._cloud, self._streams = host.shared.cloud, host.shared.streams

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
        runtime, can_stream = workloads.runtime_of(instance), self._can_stream_to(destination)
        has_root = not block_devices.boots_from_volume(mappings)
        ephemeral = _ephemeral(instance.flavor, mappings)
        reason = workloads.unsupported(flavor, runtime, boots_from_volume=not has_root)
        reason = workloads.shrinking(instance.flavor, flavor, mappings) or reason
        if ephemeral and not can_stream:
            reason = "An ephemeral disk moves only between hosts that have streams."
        old, new = hardware.as_made(instance), hardware.as_made(instance, flavor)
        if old.has_state and not can_stream:
            reason = "UEFI variables and a TPM move only between hosts that have streams."
        if old.firmware != new.firmware:
            reason = vm_properties.SWITCHES_SECURE_BOOT
        if not names.host_id_of(destination):
            reason = "A server on a delegated host moves only within its zone."
        if reason:
            raise exception.InstanceFaultRollback(exception.ResizeError(reason=reason))
        disk_info = None
        try:
            self._guests.stop(instance, grace)
            if can_stream or not has_root:
                held = [self._exports.begin(instance, runtime == "container") if has_root else 0]
                held += [self._exports.begin_local_disk(instance.uuid, d) for d in ephemeral]
                disk_info = _HELD + ",".join(map(str, held))
                if old.has_state:
                    size = self._exports.begin_vm_files(instance.uuid, MOST_STATE_BYTES)
                    disk_info += f",{messages.FILES_SLOT}={size}"
            else:
                with self._exports.fetch(instance) as (file, disk_format):
                    disk_info = migration_images.store(
                        self._cloud, instance.uuid, file, disk_format
                    )
            self._guests.set_aside(instance)
        except Exception as error:
            self._exports.end(instance.uuid)
            if disk_info:
                self._discard(disk_info)
            # If this fails too, Nova shows an error, and the server is brought back later.
            self._guests.bring_back(instance, vifs, instance.vm_state != vm_states.STOPPED)
            raise exception.InstanceFaultRollback(error) from error
        LOG.debug("Its disk waits for %s as %s", destination, disk_info, instance=instance)
        return disk_info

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
        brought: dict[int, messages.Image] = {}

        def bring() -> dict[int, messages.Image]:
            if not disk_info.startswith(_HELD):
                brought[messages.ROOT_SLOT] = self._from_glance(instance, disk_info)
                return brought
            held = (each.rpartition("=") for each in disk_info.removeprefix(_HELD).split(","))
            sizes = ((int(slot or place), int(size)) for place, (slot, _, size) in enumerate(held))
            for slot, size in sizes:
                if size:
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
            )
        except Exception:
            # The host would keep those that have arrived, as it cannot know that the move is over.
            for image in brought.values():
                self._sender.abort(image)
            raise
        finally:
            self._discard(disk_info)

    def _can_stream_to(self, destination: str) -> bool:
        """Both streams go to the destination's worker."""
        here, there = self._host.record, self._host.read_record(destination)
        if there is None or not disks.may_pass_unread(here, there):
            return False
        return all(self._streams.can_join(each, there.worker_id) for each in (here, there))

    def _from_source(
        self, context: Any, migration: Any, instance: Any, slot: int, size: int
    ) -> messages.Image:
        source, here = self._host.read_record(migration.source_compute), self._host.record
        if source is None or not disks.may_pass_unread(source, here):
            raise Explained(text="The source is no longer a host of this zone.")
        runtime = workloads.runtime_of(instance)
        image = images.named(migration.uuid, disks.export_format(runtime, as_blocks=True), False)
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
            self._sender.abort(image)
            raise
        return image

    def _from_glance(self, instance: Any, image_id: str) -> messages.Image:
        runtime = workloads.runtime_of(instance)
        image = images.named(image_id, disks.export_format(runtime), keep=False)
        limit_gb = disks.largest_copy_gb(instance.flavor, runtime)
        fetch = functools.partial(migration_images.fetch, self._cloud, image_id)
        return self._sender.send(instance.uuid, image, image_id, runtime, limit_gb, fetch)

    def _discard(self, disk_info: str) -> None:
        if not disk_info.startswith(_HELD):
            migration_images.discard(self._cloud, disk_info)


def _ephemeral(flavor: Any, mappings: Sequence[Any]) -> list[messages.LocalDisk]:
    return [each for each in block_devices.local_disks(flavor, mappings) if each.format != "swap"]
