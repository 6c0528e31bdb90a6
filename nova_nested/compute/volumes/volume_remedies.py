"""The remedies for an attach or a detach that was cut short, in Nova's own steps."""

from typing import Any

from nova.compute import utils as compute_utils
from nova.objects import fields
from oslo_serialization import jsonutils

from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.volumes import attachment_plan
from nova_nested.compute.volumes.attachment_plan import Mapping, Remedy, VolumeState
from nova_nested.compute.volumes.exceptions import Undecided
from nova_nested.compute.volumes.nova_attachments import NovaAttachments


def apply(
    attachments: NovaAttachments,
    context: Any,
    server: Any,
    volume_id: str,
    mapping: Any,
    state: VolumeState,
) -> None:
    """Carry out the remedy for this state, while holding the server's locks."""
    volumes, steps = attachments.volumes, attachments.steps
    match attachment_plan.remedy(state):
        case Remedy.FINISH_ATTACH:
            info = _connect(steps, context, server, mapping, state)
            try:
                volumes.attach(server, info)
            except Undecided:
                raise
            except Exception:
                steps.cinder.attachment_delete(context, mapping.attachment_id)
                mapping.destroy()
                raise
            _complete(steps, context, server, mapping)
        case Remedy.COMPLETE:
            volumes.adopt(server, mapping, _connect(steps, context, server, mapping, state))
            _complete(steps, context, server, mapping)
        case Remedy.FINISH_DETACH:
            attachments.finish_detach(context, mapping, server)
        case Remedy.FORGET:
            _forget(attachments, context, server, mapping)
        case Remedy.REATTACH:
            volumes.attach(server, jsonutils.loads(mapping.connection_info))
        case Remedy.TAKE_FROM_HOST:
            volumes.detach(server, volume_id)


def _connect(steps: NovaSteps, context: Any, server: Any, mapping: Any, state: VolumeState) -> Any:
    if (state.mapping, state.attachment) == (Mapping.CONNECTED, "attaching"):
        return jsonutils.loads(mapping.connection_info)
    connector = steps.driver.get_volume_connector(server)
    updated = steps.cinder.attachment_update(
        context, mapping.attachment_id, connector, mapping.device_name
    )
    return {**updated["connection_info"], "serial": mapping.volume_id}


def _complete(steps: NovaSteps, context: Any, server: Any, mapping: Any) -> None:
    mapping.volume_size = steps.cinder.get(context, mapping.volume_id)["size"]
    mapping.save()
    steps.cinder.attachment_complete(context, mapping.attachment_id)
    compute_utils.notify_about_volume_attach_detach(
        context,
        server,
        server.host,
        action=fields.NotificationAction.VOLUME_ATTACH,
        phase=fields.NotificationPhase.END,
        volume_id=mapping.volume_id,
    )


def _forget(attachments: NovaAttachments, context: Any, server: Any, mapping: Any) -> None:
    attachments.volumes.close(server.uuid, mapping.volume_id)
    # Nova's conductor may have reserved the volume, and died before it noted that.
    for attachment_id, status in attachments.statuses(mapping).items():
        if status == "reserved":
            attachments.steps.cinder.attachment_delete(context, attachment_id)
    if mapping.tag and server.device_metadata:
        attachments.steps.forget_disk_tag(server, mapping)
    mapping.destroy()
