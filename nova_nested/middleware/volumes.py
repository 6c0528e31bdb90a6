"""Takes a server's volumes from its host before Nova's API frees them without asking the worker."""

from typing import Any

import nova.conf
import oslo_messaging
from nova import objects, rpc, servicegroup
from oslo_log import log
from oslo_utils import timeutils

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange, conflict

LOG = log.getLogger(__name__)
CONF = nova.conf.CONF

# Nova looks at the host's heartbeat a moment after we do.
_SAFE_SHARE = 0.9
# A worker may have to wait for the lease of another that has just died.
_FENCE_SECONDS = 45


def delete_server(exchange: Exchange) -> Any:
    """The API deletes a server itself if its host is down, though the host may still write."""
    rule = "os_compute_api:servers:delete"
    if exchange.request.method != "DELETE":
        rule = "os_compute_api:os-deferred-delete:force"
        if "forceDelete" not in exchange.document:
            return None
    if not exchange.is_child or not exchange.may(rule):
        return None
    server, context = exchange.server, exchange.cell_context
    if (server.locked and not context.is_admin) or _is_safely_up(context, server.host):
        return None
    mappings = objects.BlockDeviceMappingList.get_by_instance_uuid(context, server.uuid)
    if not (volume_ids := [each.volume_id for each in mappings if each.volume_id]):
        return None
    anywhere = rpc.get_client(oslo_messaging.Target(topic=names.EXPORTS_TOPIC))
    workers = rpc.ClientRouter(anywhere).client(context).prepare(timeout=_FENCE_SECONDS, retry=1)
    try:
        workers.call(context, "fence", volume_ids=volume_ids)
    except Exception as error:
        LOG.warning("Cannot end the exports of server %s: %s", server.uuid, error)
        return conflict(
            f"Cannot delete server {server.display_name} now: its host is down but may still write "
            "to its volumes, and the cloud's worker has not yet cut off the host's access. Try "
            "again later, or ask the operator."
        )
    return None


def _is_safely_up(context: Any, host: str) -> bool:
    longest = CONF.service_down_time * _SAFE_SHARE
    return any(
        servicegroup.API().service_is_up(each)
        and not (each.last_seen_up and timeutils.is_older_than(each.last_seen_up, longest))
        for each in objects.ServiceList.get_by_host(context.elevated(), host)
    )
