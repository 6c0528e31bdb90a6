"""Refuses an image that a child's host cannot run. Nova's scheduler would leave it in ERROR."""

from typing import Any

from nova import exception, objects
from nova.image import glance
from nova.policies import servers
from oslo_utils import uuidutils

from nova_nested.common import feature_advice, workloads
from nova_nested.middleware import devices, updates
from nova_nested.middleware.exchange import Exchange, bad_request
from nova_nested.protocol.features import IMAGE_FORMATS
from nova_nested.scheduler import needs


def refuse_image(exchange: Exchange) -> Any:
    image_id = exchange.section("rebuild").get("imageRef")
    if not uuidutils.is_uuid_like(image_id) or not exchange.is_child:
        return None
    server, admin = exchange.server, exchange.cell_context.elevated()
    if not exchange.may(servers.SERVERS % "rebuild"):
        return None
    try:
        image = objects.ImageMeta.from_dict(glance.API().get(exchange.context, image_id))
        node = objects.ComputeNode.get_by_host_and_nodename(admin, server.host, server.node)
    except (exception.NovaException, ValueError):
        # Nova meets the same, and has its own words for it.
        return None
    offered = workloads.offered_by(each.to_list() for each in node.supported_hv_specs)
    wanted = workloads.Workload.of_image(image)
    reason = None
    if wanted.runtime != workloads.runtime_of(server) and updates.is_update(exchange):
        reason = (
            "An update cannot turn a container into a VM, or a VM into a container. Create a new "
            "server."
        )
    elif wanted.runtime != workloads.runtime_of(server) and devices.has_devices(server):
        reason = (
            "A device is for containers or for VMs, and the image is for the other kind. Resize "
            "the server to a flavor without devices first."
        )
    elif image_id != server.image_ref:
        reason = workloads.mismatch(wanted, offered, "the server's host", "another image")
    if not reason and wanted.runtime == "container":
        reason = _unreadable(exchange.context, str(image_id), node.uuid)
    if reason:
        return bad_request(f"Cannot rebuild server {server.display_name}. {reason}")
    return None


def _unreadable(context: Any, image_id: str, provider: str) -> str | None:
    """Why the host cannot unpack the image. It would say so only when the old disk is gone."""
    if not needs.hosts_lack(IMAGE_FORMATS, uuid=provider):
        return None
    needed = needs.of_container_image(context, image_id)
    lacked = [each for each in needed if needs.hosts_lack([each], uuid=provider)]
    return feature_advice.refusal("Its host lacks", lacked) if lacked else None
