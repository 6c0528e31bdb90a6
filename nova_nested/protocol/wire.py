"""How messages travel: WebSocket paths, limits and MessagePack framing."""

import asyncio
import contextlib
import enum
from typing import Generic, TypeVar

import msgspec
from websockets.asyncio.connection import Connection
from websockets.typing import Subprotocol

from nova_nested.protocol import frames, messages

# The WebSocket handshake picks the newest version that both ends list.
VERSIONS = (Subprotocol("nova-nested.v2"),)

AUTHORITIES_PATH = "/authorities"
JOIN_PATH = "/join"
LINK_PATH = "/link"
# Only between the gateway and compute, which so knows that hosts can get in.
PRESENCE_PATH = "/presence"

# Set by the gateway on its local connection to compute: the verified certificate, base64 DER.
CERTIFICATE_HEADER = "Client-Certificate"
# Set on its connection for presence: the HOST:PORT at which other gateways pass streams to it.
# The first names a private port, and the second the one that hosts use. The worker answers with
# text frames, each of which lists every gateway's.
PEER_HEADER, ADDRESS_HEADER = "Peer-Address", "Gateway-Address"
# The gateway's text frames to compute, on whether it hears from the host. A host's are never text.
QUIET, HEARD = "quiet", "heard"

MAX_JOIN_BYTES = 32 * 1024
MAX_FROM_HOST_BYTES = 512 * 1024
MAX_TO_HOST_BYTES = 8 * 1024 * 1024

_CLOSE_SECONDS = 2


class Close(enum.IntEnum):
    """The codes with which the cloud closes a WebSocket."""

    # The cloud cannot serve the host at present, for example because the worker is down.
    TRY_AGAIN = 1013
    # The host has broken the protocol.
    BROKEN_PROTOCOL = 4000
    # The host is no longer delegated, or another key has joined as this host.
    NOT_DELEGATED = 4001
    # Another connection of the same host has replaced this connection.
    REPLACED = 4002
    # Another machine is connected with the same key, and still answers.
    CLONED = 4003
    # The host is in quarantine.
    QUARANTINED = 4004


class ProtocolError(Exception):
    """A frame is not a message that may come here. The text may quote the frame."""


T = TypeVar("T")


class Reader(Generic[T]):
    """Decodes a frame as one of the messages that may come here."""

    def __init__(self, expected: object) -> None:
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(expected)

    def read(self, frame: bytes | str) -> T:
        if isinstance(frame, str):
            raise ProtocolError("expected a binary frame")
        try:
            return self._decoder.decode(frame)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ProtocolError(str(error)) from None


async def hang_up(connection: Connection, code: int = 1000, reason: str = "") -> None:
    """Close, even if the other end has stopped reading."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CLOSE_SECONDS):
            await connection.close(code, reason)
    if not connection.transport.is_closing():
        connection.transport.abort()


def encode(message: messages.Message) -> bytes:
    return msgspec.msgpack.encode(message)


CALLS = Reader[frames.Call](frames.Call)
FROM_HOST = Reader[frames.Answer | frames.Changed](frames.Answer | frames.Changed)
JOINS = Reader[messages.Join](messages.Join)
JOIN_ANSWERS = Reader[messages.Credentials | messages.JoinRefused](
    messages.Credentials | messages.JoinRefused
)
