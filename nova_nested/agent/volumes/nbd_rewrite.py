"""The two changes that a container's volume needs in its NBD conversation.

nbdfuse reads the size once. So it is told one that no volume reaches, and the loop device above
it ends where the volume does. That limit can be raised while the filesystem is mounted.

nbdfuse also sends a punched hole as a trim, after which a block may keep its old bytes. A loop
device zeroes blocks by punching holes, so each trim becomes a write of zeros that may unmap.
"""

import socket
import struct
from collections.abc import Callable

UNLIMITED = 2**50

_GREETING_BYTES, _FLAGS_BYTES, _MOST_OPTION_BYTES = 18, 4, 64 * 1024
_OPTION, _REPLY, _EXPORT = struct.Struct("!8xII"), struct.Struct("!12xII"), struct.Struct("!HQH")
_OPT_GO, _REP_ACK, _REP_INFO, _REP_ERROR, _INFO_EXPORT = 7, 1, 3, 1 << 31, b"\0\0"

# The flags, the command and the length of a request, by its magic.
_REQUESTS = {
    bytes.fromhex("25609513"): struct.Struct("!4xHH16xI"),
    bytes.fromhex("21e41c71"): struct.Struct("!4xHH16xQ"),
}
_MAGIC_BYTES, _COMMAND_END = 4, 8
_WRITE, _TRIM, _WRITE_ZEROES, _HAS_PAYLOAD = 1, 4, 6, 1 << 5


def greeting(server: socket.socket) -> bytes:
    return _read(server, _GREETING_BYTES)


def negotiate(server: socket.socket, client: socket.socket, note: Callable[[int], None]) -> None:
    """Pass on what follows the greeting, with the size UNLIMITED. `note` gets the true size."""
    server.sendall(_read(client, _FLAGS_BYTES))
    while True:
        option, length = _OPTION.unpack(header := _read(client, _OPTION.size))
        server.sendall(header + _read(client, length))
        kind = 0
        while kind != _REP_ACK and not kind & _REP_ERROR:
            kind, length = _REPLY.unpack(header := _read(server, _REPLY.size))
            body = _read(server, length)
            if kind == _REP_INFO and body.startswith(_INFO_EXPORT):
                info, size, flags = _EXPORT.unpack(body)
                note(size)
                body = _EXPORT.pack(info, UNLIMITED, flags)
            client.sendall(header + body)
        if (option, kind) == (_OPT_GO, _REP_ACK):
            return


class TrimRewriter:
    """Turns a client's trims into writes of zeros, wherever its bytes are cut into pieces."""

    def __init__(self) -> None:
        self._header = bytearray()
        self._payload_left = 0

    def __call__(self, piece: memoryview) -> None:
        while piece:
            if self._payload_left:
                count = min(self._payload_left, len(piece))
                self._payload_left -= count
            else:
                count = self._take_header(piece)
            piece = piece[count:]

    def _take_header(self, piece: memoryview) -> int:
        """Read up to the end of the command, or from there to the end of the header."""
        header = self._header
        is_at_start = len(header) < _COMMAND_END
        layout = None if is_at_start else _REQUESTS.get(bytes(header[:_MAGIC_BYTES]))
        if not is_at_start and layout is None:
            raise ConnectionAbortedError("the client has sent no NBD request")
        count = min((layout.size if layout else _COMMAND_END) - len(header), len(piece))
        header += piece[:count]
        if len(header) == _COMMAND_END and header[-2:] == bytes((0, _TRIM)):
            piece[count - 1] = _WRITE_ZEROES
        elif layout and len(header) == layout.size:
            flags, command, length = layout.unpack(header)
            self._payload_left = length if command == _WRITE or flags & _HAS_PAYLOAD else 0
            header.clear()
        return count


def _read(source: socket.socket, count: int) -> bytes:
    if count > _MOST_OPTION_BYTES:
        raise ConnectionAbortedError("an NBD option is too long")
    data = b""
    while len(data) < count:
        if not (more := source.recv(count - len(data))):
            raise ConnectionResetError("the NBD handshake was cut short")
        data += more
    return data
