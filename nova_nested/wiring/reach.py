"""Which networks a host can put a server on. No side effects."""

from collections.abc import Iterable

from nova_nested.common import names
from nova_nested.db import records

_REMEDIES = {
    names.BRIDGE: "It bridges only onto flat networks that it is wired to and that the operator "
    "has allowed for its zone.",
    names.ADDRESS_PAIR: "It routes only for its parent's own networks, where its project owns "
    "them or the operator has allowed them.",
    names.TRUNK: "Its parent has no port. Attach one.",
}


def networks(host: records.Host, with_room: bool = True) -> frozenset[str] | None:
    """Their IDs. None stands for all."""
    if any(each.trunk_id for each in host.uplinks):
        return None
    wired = host.facts.physical_networks if host.facts else ()
    bridged = host.networking.bridged if host.networking else {}
    return frozenset(
        {network for network, physical in bridged.items() if physical in wired}
        | {each.network_id for each in host.uplinks if each.free_pairs != 0 or not with_room}
    )


def free_addresses(host: records.Host) -> int | None:
    """None where there is no limit."""
    free = [each.free_pairs for each in host.uplinks]
    return None if not free or None in free else sum(filter(None, free))


def refusal(host: records.Host, wanted: Iterable[str]) -> str | None:
    """Room is left for Neutron to judge, since our count of it lags."""
    reached = networks(host, with_room=False)
    missing = [] if reached is None else sorted(set(wanted) - reached)
    if not missing:
        return None
    remedy = _REMEDIES.get(host.networking.attachment, "") if host.networking else ""
    return f"The host cannot reach network {missing[0]}. {remedy}".strip()
