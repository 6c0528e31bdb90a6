"""What the API asks of a worker: a user's ticket, and what hosts say of their servers."""

from collections.abc import Callable, Mapping, Sequence

import msgspec
import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from nova_nested.common import broker
from nova_nested.common.exceptions import ExecFailed
from nova_nested.protocol import messages
from nova_nested.protocol.health import Health
from nova_nested.protocol.user_streams import Use

LOG = log.getLogger(__name__)

_TOPIC = "nova-nested-compute"
_TIMEOUT = 10


class Reading(msgspec.Struct, frozen=True):
    """A host's word on one of its servers. It is shown, and a drain waits for `health`."""

    consumption: messages.Consumption | None = None
    exit: messages.Exit | None = None
    root_volume: messages.Filesystem | None = None
    health: Health | None = None


# The IDs of servers, by their host's.
ServersByHost = Mapping[str, Sequence[str]]
# Of a worker's ID, a host's and a server's. Raises ExecFailed.
OpenExec = Callable[[str, str, str, Use], messages.Ticket]
# Of a worker's ID and its hosts' servers. By server ID, for those that a host has answered for.
Measure = Callable[[str, ServersByHost], dict[str, Reading]]


class Client:
    """The API's end."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._workers = broker.client(conf, _TOPIC, timeout=_TIMEOUT, retry=1)

    def open_exec(self, worker_id: str, host_id: str, server_id: str, use: Use) -> messages.Ticket:
        """The command or the path itself goes from the user to the host."""
        # During an upgrade, the worker may be one that knows only exec.
        more = {} if use is Use.EXEC else {"use": use.value}
        try:
            worker = self._workers.prepare(server=worker_id)
            answer = worker.call({}, "open_exec", host_id=host_id, server_id=server_id, **more)
        except oslo_messaging.MessagingException:
            raise ExecFailed("The worker of the server's host did not answer. Try again.") from None
        if isinstance(answer, str):
            raise ExecFailed(answer)
        return msgspec.convert(answer, messages.Ticket)

    def measure(self, worker_id: str, servers: ServersByHost) -> dict[str, Reading]:
        try:
            answer = self._workers.prepare(server=worker_id).call({}, "measure", servers=servers)
        except oslo_messaging.MessagingException as error:
            LOG.warning("Worker %s did not measure its hosts' servers: %s", worker_id, error)
            return {}
        return msgspec.convert(answer, dict[str, Reading])


def listen(conf: cfg.ConfigOpts, worker_id: str, **methods: Callable[..., object]) -> None:
    """Answer the API with the worker's `open_exec` and `measure`."""
    broker.serve(conf, _TOPIC, worker_id, broker.endpoint(**methods), wait=False)
