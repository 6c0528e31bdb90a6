"""What each host of a move asks of the other, whose worker may be another."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
import nova.conf
import oslo_messaging
from nova import exception, objects, rpc, servicegroup
from oslo_log import log

from nova_nested.common import names
from nova_nested.common.exceptions import CannotWire, Unusable
from nova_nested.compute.exceptions import Explained, HostError, Refused, TransferCut
from nova_nested.compute.host import resuming
from nova_nested.compute.host.link import Link
from nova_nested.compute.nova_compat import service
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)
NOVA = nova.conf.CONF

_NAMESPACE, _VERSION = names.RPC_NAMESPACE, names.RPC_VERSION
TARGET = oslo_messaging.Target(namespace=_NAMESPACE, version=_VERSION)
# What a worker may have another's host do, and what that host may answer.
Request = messages.MeetPeer | messages.SendExport | messages.EndExport
Answer = messages.Done | messages.PeerUnreachable
ANSWERS: tuple[type[Answer], ...] = (messages.Done, messages.PeerUnreachable)


def explaining(method: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    """Let a method return its errors to `ask`, since oslo.messaging would not carry ours."""

    @functools.wraps(method)
    def answer(*arguments: Any, **named: Any) -> dict[str, Any]:
        try:
            return {"result": method(*arguments, **named)}
        except (exception.NovaException, CannotWire, Refused, Unusable) as error:
            return {"problem": str(error)}

    return answer


class SourceEndpoint:
    """Served beside Nova's manager, on the host's own queues."""

    target = TARGET

    def __init__(self, link: Link) -> None:
        self._link = link

    def has_old_disk(self, context: Any, server_id: str) -> bool:
        try:
            return self._link.refresh().has_old_disk(server_id)
        except HostError:
            return False

    @explaining
    def describe_vm(self, context: Any, server_id: str) -> Any:
        described = self._link.ask(messages.DescribeVm(server_id), messages.RunningVm)
        return msgspec.to_builtins(described)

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

    def ask_host(self, context: Any, request: str) -> dict[str, Any]:
        try:
            answer = self._link.ask_once(msgspec.json.decode(request, type=Request), *ANSWERS)
        except HostError as error:
            return {"problem": str(error), "is_cut": resuming.is_cut(error)}
        return {"result": msgspec.to_builtins(answer)}


def is_up(context: Any, host: str) -> bool:
    """A call to a host that is not would wait for its whole timeout."""
    try:
        record = objects.Service.get_by_compute_host(context.elevated(), host)
    except exception.NotFound:
        return False
    return bool(servicegroup.API().service_is_up(record))


def describe_vm(context: Any, source: str, server_id: str) -> messages.RunningVm:
    answer = ask(context, source, "describe_vm", server_id=server_id)
    return msgspec.convert(answer, messages.RunningVm)


def has_old_disk(context: Any, source: str, server_id: str) -> bool:
    """Whether the source has the server's old disk. False too if it cannot be asked."""
    try:
        is_there = is_up(context, source)
        return bool(is_there and call(context, source, "has_old_disk", server_id=server_id))
    except Exception as error:
        LOG.warning("Cannot ask %s for the disk: %s", source, error)
        return False


def send_disk(
    context: Any, source: str, server_id: str, ticket: messages.Ticket, slot: int
) -> None:
    more = {"ticket": msgspec.to_builtins(ticket), "slot": slot}
    try:
        problem = call(context, source, "send_disk", server_id=server_id, **more)
    except oslo_messaging.MessagingTimeout:
        problem = "Its worker did not answer."
    if problem:
        raise Explained(text=f"The source did not send the disk. {problem}")


def ask_host(context: Any, host: str, request: Request) -> Answer:
    """Send a request to another worker's host, once. Raises TransferCut if it may work later."""
    try:
        answer = call(context, host, "ask_host", request=msgspec.json.encode(request).decode())
    except oslo_messaging.MessagingException:
        answer = {"problem": "Its worker did not answer.", "is_cut": is_up(context, host)}
    if "problem" in answer:
        is_disk = isinstance(request, messages.SendExport)
        what = "The source did not send the disk." if is_disk else "The other host has failed."
        raise (TransferCut if answer["is_cut"] else Explained)(text=f"{what} {answer['problem']}")
    result: Answer = msgspec.convert(answer["result"], Answer)
    return result


def ask(context: Any, host: str, method: str, **arguments: Any) -> Any:
    """Call an `explaining` method of another host."""
    if "problem" in (answer := call(context, host, method, **arguments)):
        raise Explained(text=answer["problem"])
    return answer["result"]


def call(context: Any, host: str, method: str, is_long: bool = False, **arguments: Any) -> Any:
    """A long one lasts for as long as the other worker shows that it is at it."""
    target = oslo_messaging.Target(
        topic=service.LASTING_TOPIC, namespace=_NAMESPACE, version=_VERSION, server=host
    )
    patience = {"timeout": NOVA.long_rpc_timeout, "call_monitor_timeout": NOVA.rpc_response_timeout}
    client = rpc.get_client(target).prepare(**patience if is_long else {})
    return client.call(context, method, **arguments)
