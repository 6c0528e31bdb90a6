"""How a file travels in a stream: without its holes, and with a hash.

With numbers as 64 bits in network order, it is:

1. `MAGIC`, and the size of the file.
2. For each extent, in order: its offset, its length and its bytes.
3. An extent without bytes, at the end of the file.
4. The XXH3 hash, of 128 bits, of all the above.

In the resumable form the magic is `RESUMABLE_MAGIC`, the extents begin at an agreed offset, which
seeds the hash, and the hash so far follows each of them. So all that arrived before a cut is known
to be right, and the sender needs to remember nothing. Older agents know only the first form.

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

MAGIC, RESUMABLE_MAGIC = b"nova-nested extents 2\n", b"nova-nested extents 3\n"
_HEADER, _EXTENT = struct.Struct(f"!{len(MAGIC)}sQ"), struct.Struct("!QQ")
# Only the last extent may be shorter than a sector, which bounds the work that a sender can cause.
_SECTOR, _LONGEST = 512, 1024**2
_DIGEST_BYTES = xxhash.xxh3_128().digest_size


class BrokenTransfer(Exception):
    """A file did not arrive whole. The text says how."""


class CutTransfer(BrokenTransfer):
    """The stream has ended or stalled. Nothing says that the file is at fault."""


def most_bytes(size: int) -> int:
    """The most bytes that a file, or its rest, of this size can take in a stream."""
    return _HEADER.size + size + (size // _SECTOR + 2) * (_EXTENT.size + _DIGEST_BYTES)


def send(file: IO[bytes], stream: socket.socket, start: int | None = None) -> None:
    """Send a file's extents, in the resumable form if given a start. The file must not change.

    Raises OSError for the stream, and BrokenTransfer for the file.
    """
    digest, descriptor = xxhash.xxh3_128(seed=start or 0), file.fileno()
    size = os.fstat(descriptor).st_size

    def put(data: bytes | memoryview) -> None:
        digest.update(data)
        stream.sendall(data)

    put(_HEADER.pack(_magic(start), size))
    for offset, data in _read(descriptor, start or 0, size):
        put(_EXTENT.pack(offset, len(data)))
        put(data)
        if start is not None:
            stream.sendall(digest.digest())
    put(_EXTENT.pack(size, 0))
    stream.sendall(digest.digest())


def receive(
    stream: socket.socket,
    size: int,
    write: Callable[[memoryview, int], object],
    start: int | None = None,
) -> None:
    """Pass each extent and its offset to `write`. The sender is not trusted.

    Given a start, each extent is checked first, and a later stream may start where one ends.
    """
    digest, buffer = xxhash.xxh3_128(seed=start or 0), memoryview(bytearray(_LONGEST))

    def take(length: int) -> memoryview:
        digest.update(data := _fill(stream, buffer[:length]))
        return data

    def check() -> None:
        if _fill(stream, memoryview(bytearray(_DIGEST_BYTES))) != digest.digest():
            raise BrokenTransfer("its hash is wrong")

    if _HEADER.unpack(take(_HEADER.size)) != (_magic(start), size):
        raise BrokenTransfer("it is not of the size that was announced")
    end = start or 0
    while (extent := _EXTENT.unpack(take(_EXTENT.size))) != (size, 0):
        offset, length = extent
        is_misplaced = offset < end or (end := offset + length) > size
        if is_misplaced or length > _LONGEST or (length < _SECTOR and end != size):
            raise BrokenTransfer("it is malformed")
        data = take(length)
        if start is not None:
            check()
        write(data, offset)
    check()


def _magic(start: int | None) -> bytes:
    return MAGIC if start is None else RESUMABLE_MAGIC


def _fill(stream: socket.socket, buffer: memoryview) -> memoryview:
    rest = buffer
    while rest:
        try:
            count = stream.recv_into(rest)
        except TimeoutError:
            raise CutTransfer("its stream stalled") from None
        except OSError:
            count = 0
        if not count:
            raise CutTransfer("its stream was cut")
        rest = rest[count:]
    return buffer


def _read(descriptor: int, start: int, size: int) -> Iterator[tuple[int, memoryview]]:
    buffer = memoryview(bytearray(_LONGEST))
    try:
        for offset, length in _extents(descriptor, start, size):
            if os.preadv(descriptor, [buffer[:length]], offset) != length:
                raise BrokenTransfer("the file shrank while it was sent")
            yield offset, buffer[:length]
    except OSError as error:
        raise BrokenTransfer(f"the file cannot be read ({error})") from None


def _extents(descriptor: int, end: int, size: int) -> Iterator[tuple[int, int]]:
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
