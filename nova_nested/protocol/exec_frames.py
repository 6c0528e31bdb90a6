"""What passes between a user and a server: a command's input and output, a log, or files.

A frame is its kind in one byte, its length in four, and that many bytes. The user's end sends START
first, and closes the stream after EXIT or FAILURE. The `openstack` command imports this, so it
needs nothing but the standard library.
"""

import contextlib
import enum
import socket
import struct
import threading
from collections.abc import Iterator

MAX_BYTES = 256 * 1024
CHUNK_BYTES = 64 * 1024
# Rows and columns.
WINDOW = struct.Struct("!HH")
_HEADER = struct.Struct("!BI")


class Kind(enum.IntEnum):
    """What a frame holds."""

    # JSON. For a command: `command`, `user`, and for a terminal its `term` and its `window`.
    # For a log: `follow`, `timestamps`, `tail` and `since`. For a copy from the server: `source`
    # and `follow_link`. For a copy to it: `target`, `name` and `keep_owners`.
    START = 1
    # An empty one ends the input.
    STDIN = 2
    RESIZE = 3
    STDOUT = 4
    STDERR = 5
    # One byte.
    EXIT = 6
    # Why the command was not run, or the log or the copy ends early.
    FAILURE = 7
    # The server waits for a copy.
    READY = 8
    # The rest are those of `common.file_trees`.
    ENTRY = 9
    DATA = 10
    END = 11
    SKIPPED = 12


class Channel:
    """Frames on a socket. One thread may read while others send."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()

    def send(self, kind: Kind, data: bytes = b"") -> None:
        with self._sending:
            self._connection.sendall(_HEADER.pack(kind, len(data)) + data)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Yield frames until the stream ends, breaks, or announces one that is too long."""
        with contextlib.suppress(OSError, EOFError):
            while True:
                kind, length = _HEADER.unpack(self._read(_HEADER.size))
                if length > MAX_BYTES:
                    return
                yield kind, self._read(length)

    def _read(self, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            if not (more := self._connection.recv(length - len(data))):
                raise EOFError
            data += more
        return bytes(data)
