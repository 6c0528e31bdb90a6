"""Which networks a host can put a server on. No side effects."""

from collections.abc import Iterable

from nova_nested.common import names
from nova_nested.db import records
from nova_nested.wiring import tunnel

_REMEDIES = {
    names.BRIDGE: "It bridges only onto flat networks that it is wired to and that the operator "
    "has allowed for its zone.",
    names.ADDRESS_PAIR: "It routes only for its parent's own networks, where its project owns "
    "them or the operator has allowed them.",
    names.TRUNK: "Its parent has no port. Attach one.",
    names.TUNNEL: "Its tunnel is not available. The host's attachment_reason says why.",
}


def networks(host: records.Host, with_room: bool = True) -> frozenset[str] | None:
    """The IDs of the networks that a host reaches. None stands for all."""
    return None if _has_tunnel(host) else _without_tunnel(host, with_room)


def attachments(host: records.Host, network_id: str) -> list[str]:
    """The attachments by which the host can have a port of the network, best first."""

    def own(with_room: bool) -> list[str]:
        reached = _without_tunnel(host, with_room)
        is_reached = reached is None or network_id in reached
        return [host.networking.attachment] if host.networking and is_reached else []

    return [*own(with_room=True), *[names.TUNNEL] * _has_tunnel(host), *own(with_room=False)]


def explanation(host: records.Host) -> str | None:
    """Why the host has its attachment, and what a tunnel adds or lacks."""
    if host.networking is None:
        return None
    more = ""
    if host.networking.attachment != names.TUNNEL:
        if _has_tunnel(host) and _without_tunnel(host, with_room=True) is not None:
            more = "Networks that it does not reach go through a tunnel."
    elif host.facts and not tunnel.has_capable_agent(host):
        more = "A tunnel needs a newer agent, /dev/net/tun, and no proxy but a plain HTTP one."
    elif host.facts and not _has_tunnel(host):
        more = "The operator runs no tunnel service, or has switched tunnels off."
    return f"{host.networking.reason} {more}".strip()


def _has_tunnel(host: records.Host) -> bool:
    return host.networking is not None and host.networking.has_tunnel


def _without_tunnel(host: records.Host, with_room: bool) -> frozenset[str] | None:
    if any(each.trunk_id for each in host.uplinks):
        return None
    wired = host.facts.physical_networks if host.facts else ()
    bridged = host.networking.bridged if host.networking else {}
    return frozenset(
        {network for network, physical in bridged.items() if physical in wired}
        | {each.network_id for each in host.uplinks if each.free_pairs != 0 or not with_room}
    )


def free_addresses(host: records.Host) -> int | None:
    """The number of addresses that the host can still carry, or None where there is no limit."""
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
