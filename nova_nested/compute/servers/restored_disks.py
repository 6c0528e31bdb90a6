"""Sending a restored server's ephemeral disks and firmware state, which Nova cannot take."""

from collections.abc import Sequence
from typing import Any

from nova import exception
from nova.compute import vm_states
from oslo_utils import units

from nova_nested.common import workloads
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers import images
from nova_nested.db import backups, restores
from nova_nested.protocol import messages
from nova_nested.sandbox import disks, tickets


def send(
    host: HostContext,
    sender: images.ImageSender,
    context: Any,
    instance: Any,
    local: Sequence[messages.LocalDisk],
) -> dict[int, messages.Image]:
    """Send what the first build of a restored server needs, and return that by slot."""
    runtime = workloads.runtime_of(instance)
    parts = _parts(host, instance) if instance.vm_state == vm_states.BUILDING else []
    if parts and not host.record.has(messages.Capability.BACKUPS):
        raise _refusal(instance, tickets.UPGRADE)
    sizes, sent = {each.slot: each.size_mb // units.Ki for each in local}, {}
    for part in parts:
        kind: str = "raw" if part.kind is backups.Kind.FIRMWARE else disks.snapshot_format(runtime)
        if (size_gb := sizes.get(part.slot, 0)) < part.size_gb:
            raise _refusal(
                instance,
                f"The backup has an ephemeral disk of {part.size_gb} GiB. Restore it with a flavor "
                "that has one too.",
            )
        image = images.named(f"{instance.uuid} {part.image_id}", kind, keep=False)
        sent[part.slot] = sender.send(
            context, instance, image, str(part.image_id), runtime, size_gb or 1
        )
    return sent


def _parts(host: HostContext, instance: Any) -> list[backups.Part]:
    """A user can set any tag, so it counts only for a restore of the server's own project."""
    tags = (each.tag for each in instance.tags if each.tag.startswith(restores.TAG_PREFIX))
    for tag in tags:
        with host.shared.database.transaction() as connection:
            restore = restores.get(connection, tag.removeprefix(restores.TAG_PREFIX))
            backup = restore and backups.get(connection, restore.backup_id)
        if restore and backup and restore.project_id == instance.project_id:
            wanted = (backups.Kind.EPHEMERAL, backups.Kind.FIRMWARE)
            return [each for each in backup.parts if each.kind in wanted]
    return []


def _refusal(instance: Any, reason: str) -> Exception:
    error: Exception = exception.BuildAbortException(instance_uuid=instance.uuid, reason=reason)
    return error
