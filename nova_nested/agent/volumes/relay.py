"""The process that copies between a volume's client and its stream."""

import contextlib
import socket
from pathlib import Path

from nova_nested.agent.link import identity, relays
from nova_nested.agent.volumes import nbd_rewrite, sockets
from nova_nested.common import files, pump
from nova_nested.protocol import messages

# A dead stream must end, or its client would not ask for another.
_OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 20_000),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
)


def start(client: sockets.Client, who: identity.Identity, ticket: messages.Ticket) -> None:
    """Return once the stream is open."""
    with client.connection as connection:
        size_file = str(client.size_file) if client.size_file else None
        relays.start(__name__, relays.Orders(who, ticket, connection.fileno(), size_file))


def carry(stream: socket.socket, client: socket.socket, size_file: str | None) -> None:
    """Copy until either end hangs up. A VM, which has no `size_file`, is heard as it speaks."""
    if size_file:
        path = Path(size_file)
        nbd_rewrite.negotiate(stream, client, lambda size: files.write_atomically(path, str(size)))
    pump.pump(stream, client, edit_from_inner=nbd_rewrite.TrimRewriter() if size_file else None)


def main() -> None:
    orders, stream = relays.open_stream(_OPTIONS)
    with stream, socket.socket(fileno=orders.client) as client, contextlib.suppress(OSError):
        carry(stream, client, orders.size_file)


if __name__ == "__main__":
    main()
