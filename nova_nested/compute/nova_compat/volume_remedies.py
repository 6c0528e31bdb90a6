"""The remedies for an attach or a detach that was cut short, in Nova's own steps."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nova.compute import utils as compute_utils
from nova.objects import fields
from oslo_concurrency import lockutils
from oslo_serialization import jsonutils

from nova_nested.compute.nova_compat.volumes import AttachingManager
from nova_nested.compute.volume import attachment_plan
from nova_nested.compute.volume.attachment_plan import Mapping, Remedy, VolumeState
from nova_nested.compute.volume.exceptions import Undecided


@contextlib.contextmanager
def turn(compute: AttachingManager, server_id: str) -> Iterator[bool]:
    """Take the lock of Nova's attach and detach, and our own. Yields False if either is held."""
    novas = lockutils.internal_lock(server_id)
    if not novas.acquire(blocking=False):
        yield False
        return
    try:
        with compute.served.locks.hold(server_id, wait=False) as is_held:
            yield is_held
    finally:
        novas.release()


def apply(
    compute: AttachingManager,
    context: Any,
    server: Any,
    volume_id: str,
    mapping: Any,
    state: VolumeState,
) -> None:
    """Carry out the remedy for this state, within `turn`."""
    volumes = compute.served.volumes
    match attachment_plan.remedy(state):
        case Remedy.FINISH_ATTACH:
            info = _connect(compute, context, server, mapping, state)
            try:
                volumes.attach(server, info)
            except Undecided:
                raise
            except Exception:
                compute.volume_api.attachment_delete(context, mapping.attachment_id)
                mapping.destroy()
                raise
            _complete(compute, context, server, mapping)
        case Remedy.COMPLETE:
            volumes.adopt(server, mapping, _connect(compute, context, server, mapping, state))
            _complete(compute, context, server, mapping)
        case Remedy.FINISH_DETACH:
            compute._finish_detach(context, mapping, server)
        case Remedy.FORGET:
            _forget(compute, context, server, mapping)
        case Remedy.REATTACH:
            volumes.attach(server, jsonutils.loads(mapping.connection_info))
        case Remedy.TAKE_FROM_HOST:
            volumes.detach(server, volume_id)


def _connect(
    compute: AttachingManager, context: Any, server: Any, mapping: Any, state: VolumeState
) -> Any:
    if (state.mapping, state.attachment) == (Mapping.CONNECTED, "attaching"):
        return jsonutils.loads(mapping.connection_info)
    connector = compute.driver.get_volume_connector(server)
    updated = compute.volume_api.attachment_update(
        context, mapping.attachment_id, connector, mapping.device_name
    )
    return {**updated["connection_info"], "serial": mapping.volume_id}


def _complete(compute: AttachingManager, context: Any, server: Any, mapping: Any) -> None:
    mapping.volume_size = compute.volume_api.get(context, mapping.volume_id)["size"]
    mapping.save()
    compute.volume_api.attachment_complete(context, mapping.attachment_id)
    compute_utils.notify_about_volume_attach_detach(
        context,
        server,
        compute.host,
        action=fields.NotificationAction.VOLUME_ATTACH,
        phase=fields.NotificationPhase.END,
        volume_id=mapping.volume_id,
    )


def _forget(compute: AttachingManager, context: Any, server: Any, mapping: Any) -> None:
    compute.served.volumes.close(server.uuid, mapping.volume_id)
    # Nova's conductor may have reserved the volume, and died before it noted that.
    for attachment_id, status in compute._attachments(mapping).items():
        if status == "reserved":
            compute.volume_api.attachment_delete(context, attachment_id)
    if mapping.tag and server.device_metadata:
        compute._delete_disk_metadata(server, mapping)
    mapping.destroy()
