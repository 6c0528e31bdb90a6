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
    """The contents of a frame."""

    # The user says in JSON what is wanted. A command has `command` and `user`, and with a terminal
    # also `term` and `window`. A log has `follow`, `timestamps`, `tail` and `since`. A copy from
    # the server has `source` and `follow_link`. A copy to the server has `target`, `name` and
    # `keep_owners`.
    START = 1
    # The body is input for the command. An empty body ends the input.
    STDIN = 2
    # The body is the terminal's new rows and columns, in 16 bits each.
    RESIZE = 3
    # The body is the command's standard output, or a part of the log.
    STDOUT = 4
    # The body is the command's standard error.
    STDERR = 5
    # The body is the exit status, in one byte.
    EXIT = 6
    # The body says why the command was not run, or why the log or the copy ends early.
    FAILURE = 7
    # The host is ready to receive a copy.
    READY = 8
    # A file, a folder or a link begins. This kind and the later kinds belong to a copy.
    ENTRY = 9
    # The body is a part of a file's contents.
    DATA = 10
    # A file or a folder ends.
    END = 11
    # The body is the path of a device, a pipe or a socket that the copy leaves out.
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
