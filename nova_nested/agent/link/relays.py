"""Processes that each carry one stream.

They outlive the agent, so that servers keep their volumes and networks while the host shuts down.
"""

import os
import socket
import subprocess
import sys

import msgspec

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, streams
from nova_nested.common import threads
from nova_nested.protocol import messages

_OPEN = b"open\n"


class Orders(msgspec.Struct):
    """What a relay reads from its standard input."""

    who: identity.Identity
    ticket: messages.Ticket


def start(module: str, orders: Orders) -> None:
    """Return once the stream is open."""
    relay = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="/",
        start_new_session=True,
    )
    threads.start(relay.wait)
    assert relay.stdin and relay.stdout
    with relay.stdin:
        relay.stdin.write(msgspec.json.encode(orders))
    with relay.stdout:
        if (said := relay.stdout.readline()) != _OPEN:
            raise AgentError(
                said.decode(errors="replace")
                or "The host's relay process for the stream has failed. Try again."
            )


def open_stream() -> tuple[Orders, socket.socket]:
    """Read the relay's orders and open its stream. The relay ends here if it cannot."""
    orders = msgspec.json.decode(sys.stdin.buffer.read(), type=Orders)
    try:
        stream = streams.dial(orders.who, orders.ticket)
    except AgentError as error:
        print(error, end="")
        sys.exit()
    os.write(sys.stdout.fileno(), _OPEN)
    return orders, stream
