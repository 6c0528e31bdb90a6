"""Telling a network that some addresses are now behind this host's MAC."""

import contextlib
import socket
import struct
import time
from collections.abc import Sequence

from nova_nested.common import threads

# The cloud may not allow the addresses yet when the first goes out.
_PAUSES = (0, 1, 2, 5)
_ARP = 0x0806
_IPV6_FREEBIND = 78
_ARP_REQUEST = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1)
_OVERRIDING_ADVERTISEMENT = struct.pack("!BBHI", 136, 0, 0, 0x20000000)
_TARGET_MAC_OPTION = bytes((2, 1))


def repeatedly(device: str, mac: str, addresses: Sequence[str]) -> None:
    def announce_all() -> None:
        for pause in _PAUSES:
            time.sleep(pause)
            for address in addresses:
                with contextlib.suppress(OSError):
                    send = _advertise if ":" in address else _arp
                    send(device, bytes.fromhex(mac.replace(":", "")), address)

    threads.start(announce_all)


def _arp(device: str, mac: bytes, address: str) -> None:
    packed = socket.inet_aton(address)
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wire:
        request = _ARP_REQUEST + mac + packed + bytes(6) + packed
        wire.sendto(request, (device, _ARP, 0, 0, b"\xff" * 6))


def _advertise(device: str, mac: bytes, address: str) -> None:
    target = socket.inet_pton(socket.AF_INET6, address)
    with socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as wire:
        wire.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        wire.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
        # From the address itself. OVN takes one from a link-local address as news of that alone.
        wire.setsockopt(socket.IPPROTO_IPV6, _IPV6_FREEBIND, 1)
        wire.bind((address, 0))
        all_nodes = ("ff02::1", 0, 0, socket.if_nametoindex(device))
        wire.sendto(_OVERRIDING_ADVERTISEMENT + target + _TARGET_MAC_OPTION + mac, all_nodes)
