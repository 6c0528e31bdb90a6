"""Joining a connection of Nova's noVNC proxy to a VM's display on its host."""

import socket

from nova.console import type as console_types

from nova_nested.common import pump
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers.consoles import serial_relay
from nova_nested.protocol import messages
from nova_nested.sandbox import tickets

_VERSION = b"RFB 003.008\n"
# What the server says and the client answers, up to the point where Nova's proxy stops reading:
# the version, the one security type "none", and success.
_HANDSHAKE = ((_VERSION, _VERSION), (b"\1\1", b"\1"), (bytes(4), b""))
_HANDSHAKE_SECONDS = 10


class VncRelays(serial_relay.Relays):
    """The graphical sessions of a worker."""

    console_type = console_types.ConsoleVNC
    options = "[vnc] server_proxyclient_address and [compute] vnc_port"

    def relay(
        self, proxy: socket.socket, host: HostContext, server_id: str, greeting: bytes
    ) -> None:
        """Relay VNC. Each side shakes hands with us, so the proxy parses no byte of a host's."""
        terms = tickets.Terms.of(host.record, tickets.Purpose.DISPLAY, server_id)
        with host.shared.streams.to_host(terms) as (ticket, stream):
            host.link.tell_once(messages.AttachDisplay(server_id, ticket))
            for said, answer in _HANDSHAKE:
                _expect(stream, said)
                stream.sendall(answer)
            proxy.sendall(greeting)
            for said, answer in _HANDSHAKE:
                proxy.sendall(said)
                _expect(proxy, answer)
            pump.pump(stream, proxy)


def _expect(peer: socket.socket, wanted: bytes) -> None:
    peer.settimeout(_HANDSHAKE_SECONDS)
    for byte in wanted:
        if peer.recv(1) != bytes([byte]):
            raise ConnectionAbortedError("not the handshake of a VNC session")
