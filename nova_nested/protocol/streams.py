"""What a gateway asks its worker about a stream."""

import re

from nova_nested.protocol import messages, wire
from nova_nested.protocol.dialing import PROTOCOL

# Appended to the path of the worker's socket.
SOCKET_SUFFIX = ".streams"
MAX_LOCAL_BYTES = 32 * 1024

# In a ClientHello, each name follows a byte that is its length.
_OFFER = re.compile(re.escape(bytes([len(PROTOCOL)]) + PROTOCOL.encode()) + rb"\x24([0-9a-f-]{36})")


def home_named_in(client_hello: bytes) -> str | None:
    """The worker that a TLS hello names, or None if the connection is not for a stream."""
    found = _OFFER.search(client_hello)
    return found[1].decode() if found else None


class Redeem(messages.Message, frozen=True):
    """Spend a ticket. Answered by Limits that come with a socket, or by hanging up."""

    secret: bytes
    # As verified by the gateway, in DER. Empty for a user.
    certificate: bytes


class Limits(messages.Message, frozen=True):
    """The limits within which the gateway joins a stream to that socket."""

    most_from_host: int
    # How long no byte may pass. None for as long as the connection lives.
    idle_seconds: float | None

    @property
    def is_transfer(self) -> bool:
        """Whether the stream carries a file. Only such streams may not pause."""
        return self.idle_seconds is not None


UNLIMITED = Limits(2**63 - 1, None)
QUESTIONS, ANSWERS = wire.Reader[Redeem](Redeem), wire.Reader[Limits](Limits)
