"""Showing Neutron the TCP connections that have lost their direct path.

Neutron's firewall knows nothing of them, and drops what the server sends until the client has
sent something. A client that only waits for data would wait for good. So the client gets a tickle:
a segment from outside its window, which it has to answer with an ACK. That goes through the cloud.
"""

import contextlib
import ipaddress
import socket
import struct
import time
from collections.abc import Collection, Iterator, Sequence

from nova_nested.agent.network import devices
from nova_nested.agent.network.direct import conntrack, ruleset
from nova_nested.agent.network.direct.switch import Switch
from nova_nested.agent.system import background, netns
from nova_nested.common import threads
from nova_nested.protocol.messages import DirectNetwork

# The line may lose the answer, and the server's host may be late to give up the direct path.
_PAUSES = (1, 2, 5)
_ACK, _WINDOW, _HOPS = 0x10, 1024, 64


def clients(switch: Switch, network: DirectNetwork, lost: Collection[str]) -> None:
    """Tickle this host's clients of the connections from or to the ports with the `lost` MACs."""
    if not lost:
        return
    with background.logged(f"hand the connections on network {network.id} to the cloud"):
        with netns.entered(switch.namespace):
            connections = conntrack.open_connections()
        if frames := list(_frames(connections, network, lost)):
            _send(frames)
            threads.start(_repeat, frames)


def _frames(
    connections: Sequence[conntrack.Connection], network: DirectNetwork, lost: Collection[str]
) -> Iterator[tuple[str, bytes]]:
    ports = {ipaddress.ip_address(a).packed: port for port in network.ports for a in port.addresses}
    for tracked in (each for each in connections if each.mark & ruleset.OPENER):
        back = tracked.reversed() if tracked.mark & ruleset.OPENED_BY_ORIGINAL else tracked
        server, client = ports.get(back.source), ports.get(back.destination)
        if server and client and not client.host_id and (server.mac in lost or client.mac in lost):
            macs = bytes.fromhex((client.mac + server.mac).replace(":", ""))
            yield devices.name_for(client.id), macs + _packet(back)


def _packet(way: conntrack.Connection) -> bytes:
    """An Ethernet type and an empty segment, whose numbers are zero."""
    addresses = way.source + way.destination
    start = struct.pack("!HH8xBBH", way.source_port, way.destination_port, 0x50, _ACK, _WINDOW)
    pseudo_header = addresses + struct.pack("!HH", socket.IPPROTO_TCP, 20)
    segment = start + _checksum(pseudo_header + start) + bytes(2)
    if len(way.source) > 4:
        header = struct.pack("!IHBB", 6 << 28, len(segment), socket.IPPROTO_TCP, _HOPS)
        return b"\x86\xdd" + header + addresses + segment
    header = struct.pack("!BxH4xBB", 0x45, 20 + len(segment), _HOPS, socket.IPPROTO_TCP)
    return b"\x08\x00" + header + _checksum(header + addresses) + addresses + segment


def _checksum(data: bytes) -> bytes:
    # The sum of 16-bit words in ones' complement is the whole number's remainder.
    return (-int.from_bytes(data, "big") % 0xFFFF).to_bytes(2, "big")


def _repeat(frames: Sequence[tuple[str, bytes]]) -> None:
    for pause in _PAUSES:
        time.sleep(pause)
        _send(frames)


def _send(frames: Sequence[tuple[str, bytes]]) -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        for device, frame in frames:
            with contextlib.suppress(OSError):
                wire.sendto(frame, socket.MSG_DONTWAIT, (device, 0))
