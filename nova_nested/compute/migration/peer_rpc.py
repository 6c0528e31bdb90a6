"""What the destination of a move asks of its source, whose worker may be another."""

from typing import Any

import msgspec
import oslo_messaging
from nova import objects, rpc, servicegroup
from oslo_log import log

from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.nova_compat import service
from nova_nested.compute.transport.link import Link
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)

_NAMESPACE, _VERSION = "nova_nested", "1.0"


class SourceEndpoint:
    """Served beside Nova's manager, on the host's own queues."""

    target = oslo_messaging.Target(namespace=_NAMESPACE, version=_VERSION)

    def __init__(self, link: Link) -> None:
        self._link = link

    def has_old_disk(self, context: Any, server_id: str) -> bool:
        try:
            return self._link.refresh().has_old_disk(server_id)
        except HostError:
            return False

    def send_disk(
        self, context: Any, server_id: str, ticket: dict[str, Any], slot: int = messages.ROOT_SLOT
    ) -> str | None:
        """Have the host start sending. Return why it cannot, if it cannot."""
        request = messages.SendExport(server_id, msgspec.convert(ticket, messages.Ticket), slot)
        try:
            self._link.tell_once(request)
        except HostError as error:
            return str(error)
        return None


def has_old_disk(context: Any, source: str, server_id: str) -> bool:
    """False too if the source cannot be asked."""
    try:
        record = objects.Service.get_by_compute_host(context.elevated(), source)
        is_up = servicegroup.API().service_is_up(record)
        return bool(is_up and _call(context, source, "has_old_disk", server_id=server_id))
    except Exception as error:
        LOG.warning("Cannot ask %s for the disk: %s", source, error)
        return False


def send_disk(
    context: Any, source: str, server_id: str, ticket: messages.Ticket, slot: int
) -> None:
    # A worker from before there were further disks takes no slot.
    more = {"ticket": msgspec.to_builtins(ticket), **({"slot": slot} if slot else {})}
    try:
        problem = _call(context, source, "send_disk", server_id=server_id, **more)
    except oslo_messaging.MessagingTimeout:
        problem = "Its worker did not answer."
    if problem:
        raise Explained(text=f"The source did not send the disk. {problem}")


def _call(context: Any, source: str, method: str, **arguments: Any) -> Any:
    target = oslo_messaging.Target(
        topic=service.LASTING_TOPIC, namespace=_NAMESPACE, version=_VERSION, server=source
    )
    return rpc.get_client(target).call(context, method, **arguments)
