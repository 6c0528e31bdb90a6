"""Ethernet frames for tests that play a guest's or a host's root."""

import ipaddress
import struct

TCP, UDP, ICMP, ICMP_V6 = 6, 17, 1, 58
EVERYONE = "ff:ff:ff:ff:ff:ff"


def packed(address):
    return ipaddress.ip_address(address).packed


def octets(mac):
    return bytes.fromhex(mac.replace(":", ""))


def checksum(data):
    data += bytes(len(data) % 2)
    total = sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF
    return struct.pack("!H", 0xFFFF - total)


def packet(source, sink, protocol, body, checksum_at):
    """`source` and `sink` are each a MAC and an address."""
    macs, addresses = octets(sink[0]) + octets(source[0]), packed(source[1]) + packed(sink[1])
    pseudo_header = b"" if protocol == ICMP else addresses + struct.pack("!HH", protocol, len(body))
    body = body[:checksum_at] + checksum(pseudo_header + body) + body[checksum_at + 2 :]
    if ":" in source[1]:
        header = struct.pack("!IHBB", 6 << 28, len(body), protocol, 255)
        return macs + b"\x86\xdd" + header + addresses + body
    header = struct.pack("!BxH4xBB", 0x45, 20 + len(body), 64, protocol)
    return macs + b"\x08\x00" + header + checksum(header + addresses) + addresses + body


def datagram(source, sink, port, text=b"x", from_port=4000):
    return packet(
        source, sink, UDP, struct.pack("!HHH2x", from_port, port, 8 + len(text)) + text, 6
    )


def arp_reply(source, sink, claimed=None):
    """`claimed` is the MAC and the address that it announces, by default the source's."""
    claims = b"".join(octets(mac) + packed(address) for mac, address in (claimed or source, sink))
    header = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 2)
    return octets(sink[0]) + octets(source[0]) + header + claims


def advertisement(source, sink, target):
    body = struct.pack("!BxxxI", 136, 0x20000000) + packed(target) + b"\2\1" + octets(source[0])
    return packet(source, sink, ICMP_V6, body, 2)


def router_advertisement(source, sink):
    return packet(source, sink, ICMP_V6, struct.pack("!BxxxBxH8x", 134, 64, 1800), 2)


def unreachable(source, sink, about):
    """An error about the datagram in the frame `about`."""
    return packet(source, sink, ICMP, struct.pack("!BB6x", 3, 3) + about[14:], 2)


def tagged(frame):
    return frame[:12] + b"\x81\x00\x00\x02" + frame[12:]
