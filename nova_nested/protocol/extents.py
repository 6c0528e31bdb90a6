"""How a file travels in a stream: without its holes, and with a hash.

With numbers as 64 bits in network order, it is:

1. `MAGIC`, and the size of the file.
2. For each extent, in order: its offset, its length and its bytes.
3. An extent without bytes, at the end of the file.
4. The XXH3 hash, of 128 bits, of all the above.

The hash is against accidents: TLS keeps out strangers, and a sender can hash whatever it likes. On
a processor without instructions for it, SHA-256 costs more than all the rest of a transfer.

Both ends hold one extent at a time. The sender reads the file itself, so a host with a full disk
can still be drained.
"""

import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from typing import IO

import xxhash

MAGIC = b"nova-nested extents 2\n"
_HEADER, _EXTENT = struct.Struct(f"!{len(MAGIC)}sQ"), struct.Struct("!QQ")
# Only the last extent may be shorter than a sector, which bounds the work that a sender can cause.
_SECTOR, _LONGEST = 512, 1024**2
_DIGEST_BYTES = xxhash.xxh3_128().digest_size


class BrokenTransfer(Exception):
    """A file did not arrive whole. The text says how."""


def most_bytes(size: int) -> int:
    """The most bytes that a file of this size can take in a stream."""
    return _HEADER.size + size + (size // _SECTOR + 2) * _EXTENT.size + _DIGEST_BYTES


def send(file: IO[bytes], stream: socket.socket) -> None:
    """Send a file's extents. The file must not change meanwhile."""
    digest, descriptor = xxhash.xxh3_128(), file.fileno()
    size = os.fstat(descriptor).st_size

    def put(data: bytes | memoryview) -> None:
        digest.update(data)
        stream.sendall(data)

    put(_HEADER.pack(MAGIC, size))
    buffer = memoryview(bytearray(_LONGEST))
    for offset, length in _extents(descriptor, size):
        if os.preadv(descriptor, [buffer[:length]], offset) != length:
            raise BrokenTransfer("the file shrank while it was sent")
        put(_EXTENT.pack(offset, length))
        put(buffer[:length])
    put(_EXTENT.pack(size, 0))
    stream.sendall(digest.digest())


def receive(stream: socket.socket, size: int, write: Callable[[memoryview, int], object]) -> None:
    """Pass each extent and its offset to `write`. The sender is not trusted."""
    digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(_LONGEST))

    def take(length: int) -> memoryview:
        digest.update(data := _fill(stream, buffer[:length]))
        return data

    if _HEADER.unpack(take(_HEADER.size)) != (MAGIC, size):
        raise BrokenTransfer("it is not of the size that was announced")
    end = 0
    while (extent := _EXTENT.unpack(take(_EXTENT.size))) != (size, 0):
        offset, length = extent
        is_misplaced = offset < end or (end := offset + length) > size
        if is_misplaced or length > _LONGEST or (length < _SECTOR and end != size):
            raise BrokenTransfer("it is malformed")
        write(take(length), offset)
    if _fill(stream, buffer[:_DIGEST_BYTES]) != digest.digest():
        raise BrokenTransfer("its hash is wrong")


def _fill(stream: socket.socket, buffer: memoryview) -> memoryview:
    rest = buffer
    while rest:
        try:
            count = stream.recv_into(rest)
        except TimeoutError:
            raise BrokenTransfer("its stream stalled") from None
        except OSError:
            count = 0
        if not count:
            raise BrokenTransfer("its stream was cut")
        rest = rest[count:]
    return buffer


def _extents(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    end = 0
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        for offset in range(start, end, _LONGEST):
            yield offset, min(_LONGEST, end - offset)
