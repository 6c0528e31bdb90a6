"""The format "blocks": a sparse file without its holes.

It is read straight from the file, so a host with a full disk can still be drained. It holds, with
numbers as 64 bits in network order:

1. `MAGIC`, the size of the file, and the number of extents.
2. The offset and length of each extent.
3. The bytes of each extent.
4. The SHA-256 of all the above.
"""

import bisect
import errno
import hashlib
import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.protocol.messages import BLOCKS_MAGIC as MAGIC

_HEADER, _EXTENT = struct.Struct(f"!{len(MAGIC)}sQQ"), struct.Struct("!QQ")
_CHUNK_BYTES = 1024**2
_DIGEST_BYTES = hashlib.sha256().digest_size


class Packed:
    """A file in this format, at any offset. The file must not change meanwhile."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._extents = list(_extents(file))
        self._head = _HEADER.pack(MAGIC, file.stat().st_size, len(self._extents))
        self._head += b"".join(_EXTENT.pack(*each) for each in self._extents)
        lengths = (length for _, length in self._extents)
        self._starts = list(itertools.accumulate(lengths, initial=len(self._head)))
        self._digest, digest = b"", hashlib.sha256()
        for offset in range(0, self._starts[-1], _CHUNK_BYTES):
            digest.update(self.read(offset, _CHUNK_BYTES))
        self._digest = digest.digest()
        self.size = self._starts[-1] + _DIGEST_BYTES

    def read(self, offset: int, length: int) -> bytes:
        end, last = offset + length, self._starts[-1]
        parts = [self._head[offset:end]]
        with self._file.open("rb", buffering=0) as file:
            index = max(bisect.bisect(self._starts, offset) - 1, 0)
            while index < len(self._extents) and self._starts[index] < end:
                start = self._starts[index]
                first, stop = max(offset, start), min(end, self._starts[index + 1])
                place = self._extents[index][0] + first - start
                parts.append(os.pread(file.fileno(), stop - first, place))
                index += 1
        return b"".join((*parts, self._digest[max(offset - last, 0) : max(end - last, 0)]))


def unpack(packed: Path, file: Path, largest: int) -> None:
    """`largest` bounds the size of the file, which another host has chosen."""
    digest = hashlib.sha256()
    damaged = AgentError("The disk arrived damaged. Try the move again.")
    with packed.open("rb") as source, file.open("wb") as target:

        def take(length: int) -> bytes:
            if len(data := source.read(length)) != length:
                raise damaged
            digest.update(data)
            return data

        magic, size, count = _HEADER.unpack(take(_HEADER.size))
        # An extent is at least one sector.
        if magic != MAGIC or size > largest or count > size // 512 + 1:
            raise damaged
        target.truncate(size)
        end = 0
        for offset, length in _EXTENT.iter_unpack(take(count * _EXTENT.size)):
            if offset < end or (end := offset + length) > size:
                raise damaged
            target.seek(offset)
            for done in range(0, length, _CHUNK_BYTES):
                target.write(take(min(_CHUNK_BYTES, length - done)))
        if source.read(_DIGEST_BYTES + 1) != digest.digest():
            raise damaged


def _extents(path: Path) -> Iterator[tuple[int, int]]:
    with path.open("rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            end = file.seek(start, os.SEEK_HOLE)
            yield start, end - start
