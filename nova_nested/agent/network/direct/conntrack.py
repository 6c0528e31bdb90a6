"""Reading the kernel's tracked TCP connections over netlink. Many kernels have no file of them."""

import dataclasses
import os
import socket
import struct
from collections.abc import Iterator
from typing import Self

_NETLINK_NETFILTER = 12
_MESSAGE, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_ERROR, _DONE = 2, 3
_GET_CONNECTIONS, _DUMP_REQUEST = 0x101, 0x301
# The header of every message of netfilter's. All zeros ask for every address family.
_FAMILY_BYTES = 4
_ORIGINAL_TUPLE, _PROTOCOL_INFO, _MARK = 1, 4, 8
_ADDRESSES, _PORTS = 1, 2
_TCP_INFO = _TCP_STATE = 1
# SYN_RECV to CLOSE_WAIT: either end may still have data for the other.
_OPEN_STATES = range(2, 6)


@dataclasses.dataclass(frozen=True)
class Connection:
    """A TCP connection in one direction, with packed addresses."""

    source: bytes
    source_port: int
    destination: bytes
    destination_port: int
    mark: int

    def reversed(self) -> Self:
        far, near = (self.destination, self.destination_port), (self.source, self.source_port)
        return type(self)(*far, *near, self.mark)


def open_connections() -> list[Connection]:
    """The open connections of this thread's network namespace, in their original direction."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as kernel:
        kernel.settimeout(10)
        length = _MESSAGE.size + _FAMILY_BYTES
        header = _MESSAGE.pack(length, _GET_CONNECTIONS, _DUMP_REQUEST, 0, 0)
        kernel.send(header + bytes(_FAMILY_BYTES))
        return list(filter(None, map(_parse, _answers(kernel))))


def _answers(kernel: socket.socket) -> Iterator[bytes]:
    while True:
        data, start = kernel.recv(65536), 0
        while start < len(data):
            length, kind, *_ = _MESSAGE.unpack_from(data, start)
            body, start = data[start + _MESSAGE.size : start + length], start + _padded(length)
            if kind == _DONE:
                return
            if kind == _ERROR:
                raise OSError(number := -struct.unpack_from("=i", body)[0], os.strerror(number))
            yield body[_FAMILY_BYTES:]


def _parse(body: bytes) -> Connection | None:
    entry = _attributes(body)
    tcp = _attributes(_attributes(entry.get(_PROTOCOL_INFO, b"")).get(_TCP_INFO, b""))
    if _number(tcp.get(_TCP_STATE, b"")) not in _OPEN_STATES:
        return None
    original = _attributes(entry[_ORIGINAL_TUPLE])
    source, destination = (each for _, each in sorted(_attributes(original[_ADDRESSES]).items()))
    ports, mark = _attributes(original[_PORTS]), _number(entry.get(_MARK, b""))
    return Connection(source, _number(ports[2]), destination, _number(ports[3]), mark)


def _attributes(data: bytes) -> dict[int, bytes]:
    found, start = {}, 0
    while start < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, start)
        # The two highest bits are flags.
        found[kind & 0x3FFF] = data[start + _ATTRIBUTE.size : start + length]
        start += _padded(length)
    return found


def _number(data: bytes) -> int:
    return int.from_bytes(data, "big")


def _padded(length: int) -> int:
    return length + -length % 4
