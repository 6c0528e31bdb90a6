"""How a worker calls a tunnel service. Which ports that is to hold, it reads from the database."""

import threading
from collections.abc import Callable

import msgspec
import oslo_messaging
from oslo_config import cfg

from nova_nested.common import broker
from nova_nested.common.exceptions import CannotWire
from nova_nested.protocol import messages

_TOPIC = "nova-nested-tunnel"
_PLUG_SECONDS, _BRIEF_SECONDS = 30, 3


class StreamOrder(msgspec.Struct, frozen=True):
    """All that a service needs to open its end of one host's stream."""

    host_id: str
    key_fingerprint: str | None
    # Of the lease under which the worker serves the host.
    epoch: int
    ticket: messages.Ticket
    gateway_url: str
    # The gateway's HOST:PORT on the operator's own network, if it has one.
    address: str | None
    authorities: str


class Client:
    """Calls any copy of the service, by its machine's name in Neutron."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._client = broker.client(conf, _TOPIC, retry=1)

    def plug(self, service: str, port_id: str) -> None:
        """Have a service plug a port. Raises CannotWire unless the port has its tap."""
        if not self._call(service, "refresh", _PLUG_SECONDS, port_id=port_id):
            raise CannotWire("The tunnel service cannot plug the port. Ask the operator.")

    def refresh(self, service: str, port_id: str) -> None:
        """Tell a service of a change. Raises CannotWire if it is slow; it then finds it itself."""
        self._call(service, "refresh", _BRIEF_SECONDS, port_id=port_id)

    def connect(self, service: str, order: StreamOrder) -> None:
        """Have a service open a host's stream. This returns before the stream is open."""
        self._call(service, "connect", _BRIEF_SECONDS, order=msgspec.to_builtins(order))

    def _call(self, service: str, method: str, seconds: int, **arguments: object) -> object:
        try:
            copy = self._client.prepare(server=service, timeout=seconds)
            return copy.call({}, method, **arguments)
        except oslo_messaging.MessagingException:
            raise CannotWire("The tunnel service did not answer. Try again.") from None


def client(conf: cfg.ConfigOpts) -> Client:
    """The one that a process shares. It is made at the first use of a tunnel."""
    with _making:
        if not _made:
            _made.append(Client(conf))
        return _made[0]


_making = threading.Lock()
_made: list[Client] = []


def listen(
    conf: cfg.ConfigOpts, refresh: Callable[[str], bool], connect: Callable[[StreamOrder], None]
) -> None:
    """Answer workers' calls. This blocks while the broker is down."""
    broker.serve(conf, _TOPIC, conf.tunnel.host, broker.endpoint(refresh=refresh, connect=connect))
