"""The process that copies between a volume's client and its stream.

It outlives the agent, so that servers can still write to their volumes while the host shuts down.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading

import msgspec

from nova_nested.agent import identity, streams
from nova_nested.agent.errors import AgentError
from nova_nested.common import pump
from nova_nested.protocol import messages

_OPEN = b"open\n"
# A dead stream must end, or its client would not ask for another.
_OPTIONS = (
    (socket.TCP_NODELAY, True),
    (socket.TCP_USER_TIMEOUT, 20_000),
    (socket.TCP_KEEPIDLE, 10),
    (socket.TCP_KEEPINTVL, 5),
)


class _Orders(msgspec.Struct):
    who: identity.Identity
    ticket: messages.Ticket
    client: int


def start(client: socket.socket, who: identity.Identity, ticket: messages.Ticket) -> None:
    """Return once the stream is open."""
    with client:
        orders = msgspec.json.encode(_Orders(who, ticket, client.fileno()))
        relay = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[client.fileno()],
            cwd="/",
            start_new_session=True,
        )
    threading.Thread(target=relay.wait, daemon=True).start()
    assert relay.stdin and relay.stdout
    with relay.stdin:
        relay.stdin.write(orders)
    with relay.stdout:
        if (said := relay.stdout.readline()) != _OPEN:
            raise AgentError(said.decode(errors="replace") or "The volume's relay has failed.")


def main() -> None:
    orders = msgspec.json.decode(sys.stdin.buffer.read(), type=_Orders)
    try:
        stream = streams.dial(orders.who, orders.ticket)
    except AgentError as error:
        print(error, end="")
        return
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option, value in _OPTIONS:
        stream.setsockopt(socket.IPPROTO_TCP, option, value)
    os.write(sys.stdout.fileno(), _OPEN)
    with stream, socket.socket(fileno=orders.client) as client, contextlib.suppress(OSError):
        pump.pump(stream, client)


if __name__ == "__main__":
    main()
