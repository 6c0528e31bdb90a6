"""How the API asks a worker for an exec. The command itself goes from the user to the host."""

import threading
from collections.abc import Callable
from typing import Any

import msgspec
import oslo_messaging
from oslo_config import cfg

from nova_nested.common import broker
from nova_nested.common.exceptions import ExecFailed
from nova_nested.protocol import messages

_TOPIC = "nova-nested-compute"
_TIMEOUT = 10

# Of a worker's ID, a host's and a server's. Raises ExecFailed.
OpenExec = Callable[[str, str, str], messages.Ticket]


def client(conf: cfg.ConfigOpts) -> OpenExec:
    target = oslo_messaging.Target(exchange=broker.EXCHANGE, topic=_TOPIC)
    workers = oslo_messaging.get_rpc_client(
        broker.rpc_transport(conf), target, timeout=_TIMEOUT, retry=1
    )

    def open_exec(worker_id: str, host_id: str, server_id: str) -> messages.Ticket:
        try:
            worker = workers.prepare(server=worker_id)
            answer = worker.call({}, "open_exec", host_id=host_id, server_id=server_id)
        except oslo_messaging.MessagingException:
            raise ExecFailed("The worker of the server's host did not answer. Try again.") from None
        if isinstance(answer, str):
            raise ExecFailed(answer)
        return msgspec.convert(answer, messages.Ticket)

    return open_exec


class _Endpoint:
    def __init__(self, issue: Callable[[str, str], messages.Ticket]) -> None:
        self._issue = issue

    def open_exec(self, context: object, host_id: str, server_id: str) -> Any:
        """A ticket, or the words of a refusal."""
        try:
            return msgspec.to_builtins(self._issue(host_id, server_id))
        except ExecFailed as refusal:
            return str(refusal)


def listen(
    conf: cfg.ConfigOpts, worker_id: str, issue: Callable[[str, str], messages.Ticket]
) -> None:
    target = oslo_messaging.Target(exchange=broker.EXCHANGE, topic=_TOPIC, server=worker_id)
    server = oslo_messaging.get_rpc_server(broker.rpc_transport(conf), target, [_Endpoint(issue)])
    threading.Thread(target=server.start, daemon=True).start()
