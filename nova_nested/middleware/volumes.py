"""Takes a volume from its host as soon as Nova's API has freed it without asking the worker."""

from typing import Any

import oslo_messaging
from nova import objects, rpc
from nova.compute import rpcapi
from oslo_log import log

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange

LOG = log.getLogger(__name__)


def delete_server(exchange: Exchange) -> Any:
    """The API deletes a server itself if its host is forced down, though the host may still run."""
    is_delete = exchange.request.method == "DELETE" or "forceDelete" in exchange.document
    if not is_delete or exchange.server is None or not names.host_id_of(exchange.server.host):
        return None
    host, context = exchange.server.host, exchange.cell_context
    if not any(
        each.forced_down for each in objects.ServiceList.get_by_host(context.elevated(), host)
    ):
        return None
    response = exchange.forward()
    if response.status_int < 300:
        target = oslo_messaging.Target(
            topic=rpcapi.RPC_TOPIC, namespace=names.RPC_NAMESPACE, version=names.RPC_VERSION
        )
        try:
            client = rpc.ClientRouter(rpc.get_client(target)).client(context)
            client.prepare(server=host, retry=1).cast(context, "check_exports")
        except oslo_messaging.MessagingException as error:
            LOG.warning("The volumes of %s are left to its worker's next check: %s", host, error)
    return response
