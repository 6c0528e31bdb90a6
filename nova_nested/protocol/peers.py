"""What a host is told of another host of its zone, so that the two can connect directly."""

from typing import Annotated

from msgspec import Meta

from nova_nested.protocol.values import SECRET_BYTES, Address, Uuid, Value

# TCP ports on every host. They are fixed, so a host cannot point its peers at another service.
FRAMES_PORT, TRANSFERS_PORT = 8797, 8798
MAX_ADDRESSES = 8

Addresses = Annotated[tuple[Address, ...], Meta(max_length=MAX_ADDRESSES)]


class Peer(Value, frozen=True):
    """Another host of the zone: how to recognise that host, and where it may be reachable."""

    host_id: Uuid
    # The SHA-256 of the peer's public key, as a SubjectPublicKeyInfo in DER.
    key_fingerprint: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    # The addresses that the peer has reported. Any of them may lead to a stranger, or nowhere.
    addresses: Addresses
    # Only the two hosts and the cloud know this secret. The connecting host has to prove it.
    secret: Annotated[bytes, Meta(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]

    def __repr__(self) -> str:
        """Name the peer, and keep its secret out of logs."""
        return f"Peer({self.host_id}, {self.addresses})"
