"""The process that copies between a volume's client and its stream."""

import contextlib
import socket

from nova_nested.agent import identity, relays
from nova_nested.common import pump
from nova_nested.protocol import messages

# A dead stream must end, or its client would not ask for another.
_OPTIONS = (
    (socket.TCP_NODELAY, True),
    (socket.TCP_USER_TIMEOUT, 20_000),
    (socket.TCP_KEEPIDLE, 10),
    (socket.TCP_KEEPINTVL, 5),
)


def start(client: socket.socket, who: identity.Identity, ticket: messages.Ticket) -> None:
    """Return once the stream is open."""
    with client:
        relays.start(__name__, relays.Orders(who, ticket, client.fileno()))


def main() -> None:
    orders, stream = relays.open_stream()
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option, value in _OPTIONS:
        stream.setsockopt(socket.IPPROTO_TCP, option, value)
    with stream, socket.socket(fileno=orders.client) as client, contextlib.suppress(OSError):
        pump.pump(stream, client)


if __name__ == "__main__":
    main()
