"""Which hosts may connect to each other directly, and what each is told of the other. No I/O."""

import hmac
import ipaddress
import secrets
from collections.abc import Iterable

from nova_nested.db import records
from nova_nested.protocol.messages import SECRET_BYTES, Capability
from nova_nested.protocol.peers import Peer

_THIS_NETWORK = ipaddress.ip_network("0.0.0.0/8")


def believed_addresses(reported: Iterable[str]) -> tuple[str, ...]:
    """The addresses that peers may dial, in their usual spelling and in the host's order."""
    return tuple(dict.fromkeys(filter(None, map(_dialable, reported))))


def may_meet(one: records.Host, other: records.Host) -> bool:
    """Whether two hosts may be each other's peers. The cloud must admit the links of both."""
    is_pair = one.id != other.id and one.zone_id == other.zone_id
    return is_pair and is_in_good_standing(one) and is_in_good_standing(other)


def peer(host: records.Host, other: records.Host, cloud_secret: bytes) -> Peer | None:
    """What `host` is told of `other`, or None if the two may not meet.

    Every worker derives the same secret for a pair, and a new one once either host has a new key.
    """
    if not may_meet(host, other):
        return None
    pair = " ".join(sorted(f"{each.id} {each.key_fingerprint}" for each in (host, other)))
    return _as_peer(other, hmac.digest(cloud_secret, pair.encode(), "sha256"))


def may_transfer(one: records.Host, other: records.Host) -> bool:
    """Whether two hosts may try to exchange a move's bytes directly."""
    are_able = all(each.has(Capability.DIRECT_MOVES) and _addresses(each) for each in (one, other))
    return are_able and may_meet(one, other)


def for_stream(one: records.Host, other: records.Host) -> tuple[Peer, Peer]:
    """What each of two hosts is told of the other, with a secret for one stream alone."""
    secret = secrets.token_bytes(SECRET_BYTES)
    return _as_peer(other, secret), _as_peer(one, secret)


def _as_peer(host: records.Host, secret: bytes) -> Peer:
    return Peer(host.id, host.key_fingerprint or "", _addresses(host), secret)


def _addresses(host: records.Host) -> tuple[str, ...]:
    return host.facts.addresses if host.facts else ()


def is_in_good_standing(host: records.Host) -> bool:
    is_delegated = host.phase is records.Phase.DELEGATED and not host.parent_is_gone
    return is_delegated and host.key_fingerprint is not None and not host.quarantine


def _dialable(text: str) -> str | None:
    """None for an address that means something else on each machine, or is no one machine's."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    is_mapped = isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is not None
    is_local = address.is_loopback or address.is_link_local or address in _THIS_NETWORK
    is_special = address.is_multicast or address.is_unspecified or address.is_reserved
    return None if is_mapped or is_local or is_special else str(address)
