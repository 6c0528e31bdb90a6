"""The process that copies frames between ports' taps and the stream to one tunnel service."""

import contextlib
import socket
import time

from nova_nested.agent.link import identity, relays
from nova_nested.agent.network import devices
from nova_nested.common import files
from nova_nested.protocol import messages
from nova_nested.protocol.tunnel_frames import Kind
from nova_nested.tunnel import tap
from nova_nested.tunnel.tunnel_end import TunnelEnd

# A port is named before its server starts, and its tap is made anew with each start.
_LOOK_SECONDS = 0.05


def start(who: identity.Identity, ticket: messages.Ticket) -> None:
    """Return once the stream is open."""
    relays.start(__name__, relays.Orders(who, ticket))


def carry(stream: socket.socket) -> None:
    """Carry frames until the stream ends in OSError. The worker then sends a new ticket."""
    named: set[bytes] = set()

    def note(kind: int, port: bytes) -> None:
        if kind == Kind.ADD:
            named.add(port)
        elif kind == Kind.REMOVE:
            named.discard(port)
            end.remove(port)

    end, looked_at = TunnelEnd(stream, note), 0.0
    while True:
        now = time.monotonic()
        lacks_some = len(end.taps) < len(named)
        if lacks_some and now >= looked_at + _LOOK_SECONDS:
            looked_at = now
            for port in named - end.taps.keys():
                # Opening a tap that is not there would make one. Another relay may still have it.
                if devices.is_up(name := devices.carrier_name_of(port.hex())):
                    with contextlib.suppress(OSError):
                        end.add(port, tap.open_for_tunnel(name))
        end.step(_LOOK_SECONDS if lacks_some else 1)


def main() -> None:
    files.raise_open_limit()
    with relays.open_stream()[1] as stream, contextlib.suppress(OSError):
        carry(stream)


if __name__ == "__main__":
    main()
