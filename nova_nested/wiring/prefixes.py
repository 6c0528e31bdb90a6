"""A routed child's own allowed address pairs, such as the prefix of a Kubernetes node's pods.

A host that routes sees a packet's destination, and not the next hop that its sender chose. So the
host is told which port each prefix is behind, and that works only for a prefix that has one port.
"""

import dataclasses
import functools
import ipaddress
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from nova_nested.cloud import neutron, rest
from nova_nested.db import engine, hosts, records
from nova_nested.protocol import messages

Prefix = ipaddress.IPv4Network | ipaddress.IPv6Network

_INSTEAD = "Remove the pair, or use a host with another attachment."
# A routed child has its IPv6 addresses without their subnet's length.
_IPV6_SUBNET = 64


@dataclasses.dataclass(frozen=True)
class Routing:
    """What a host does with one port's pairs."""

    told: messages.Prefixes | msgspec.UnsetType = msgspec.UNSET
    # Why it does not route one of them.
    refusal: str | None = None


def to_allow(binding: records.PortBinding, port: neutron.Port) -> list[str]:
    """The prefixes that the ports below a child must allow. Each has its length."""
    return sorted(str(each) for each in _claimed(port) if _is_beyond(each, binding.port))


def is_prefix(paired: str) -> bool:
    """Whether a pair has a length, as a child's prefixes do and its addresses do not."""
    return "/" in paired


def are_on(port: neutron.Port) -> bool:
    return any(is_prefix(each.ip_address) for each in port.allowed_address_pairs)


def read(
    cloud: rest.Cloud,
    database: engine.Database,
    routed: Sequence[tuple[records.PortBinding, neutron.Port]],
    max_pairs: int,
) -> dict[str, Routing]:
    """The routing of those ports that have pairs, by their IDs."""
    paired = [(binding, port) for binding, port in routed if port.allowed_address_pairs]
    wanted = {port.network_id for binding, port in paired if to_allow(binding, port)}
    listed = neutron.among(cloud, neutron.Port, wanted, by="network_id")
    networks = {
        each: Network({i: port for i, port in listed.items() if port.network_id == each}, max_pairs)
        for each in {port.network_id for _, port in paired}
    }
    found = {}
    for binding, port in paired:
        with database.transaction() as connection:
            host = hosts.get(connection, binding.host_id)
            is_parent = hosts.count(connection, parent_id=binding.server_id) > 0
        is_capable = host is not None and host.has(messages.Capability.PREFIXES)
        found[port.id] = networks[port.network_id].routing(binding, port, is_capable, is_parent)
    return found


class Network:
    """The prefixes of one network's ports. No I/O."""

    def __init__(self, ports: Mapping[str, neutron.Port], max_pairs: int) -> None:
        self._ports, self._max_pairs = ports, max_pairs
        claimants: dict[Prefix, list[neutron.Port]] = {}
        for port in ports.values():
            for prefix in _claimed(port):
                claimants.setdefault(prefix, []).append(port)
        self._owners = {prefix: _without_carriers(each) for prefix, each in claimants.items()}

    def routing(
        self, binding: records.PortBinding, port: neutron.Port, is_capable: bool, is_parent: bool
    ) -> Routing:
        own, refusals = [], []
        for pair in port.allowed_address_pairs:
            prefix = _parsed(pair.ip_address)
            is_address = prefix.num_addresses == 1 and not _is_beyond(prefix, binding.port)
            # A parent's pairs hold its children's addresses, which are routed as its own are.
            if is_address and (is_parent or prefix in _addresses(port)):
                continue
            if reason := self._obstacle(binding, port, prefix, is_capable):
                refusals.append(
                    f"The host does not route the allowed address pair {pair.ip_address} of port "
                    f"{port.id}. {reason}"
                )
            else:
                own += _route(prefix, port)
        refusal = min(refusals, default=None)
        if not is_capable or not to_allow(binding, port):
            return Routing(refusal=refusal)
        peers = _in_order(list(self._of_peers(binding, port)))
        return Routing(messages.Prefixes(_in_order(own), peers), refusal)

    def _obstacle(
        self, binding: records.PortBinding, port: neutron.Port, prefix: Prefix, is_capable: bool
    ) -> str | None:
        if prefix not in _claimed(port):
            return f"It has another MAC than the port. {_INSTEAD}"
        if not _is_beyond(prefix, binding.port):
            return (
                "address-pair carries only prefixes outside the port's subnets, of an IP version "
                f"in which the port has an address. {_INSTEAD}"
            )
        if not is_capable:
            return "The host's owner has to upgrade its agent."
        if len(self._owners.get(prefix, ())) > 1:
            return "Another port of the network has the same pair. Give each port its own prefix."
        carriers = (self._ports[each] for each in binding.carriers if each in self._ports)
        for carrier in (each for each in carriers if each.port_security_enabled):
            wanted = {*_addresses(port), *map(_parsed, to_allow(binding, port))}
            missing = wanted - _claimed(carrier)
            is_full = len(carrier.allowed_address_pairs) + len(missing) > self._max_pairs
            if is_full and prefix in missing:
                return "The host's own port takes no more pairs. Move the server to another host."
        return None

    def _of_peers(
        self, binding: records.PortBinding, port: neutron.Port
    ) -> Iterator[messages.Route]:
        # Behind another host that routes, IPv6 has only that host as a neighbour.
        is_nested, own = len(binding.carriers) > 1, _claimed(port)
        for prefix, owners in self._owners.items():
            if len(owners) == 1 and prefix not in own and _is_beyond(prefix, binding.port):
                if is_nested and prefix.version == 6:
                    yield messages.Route(str(prefix), messages.LINK_GATEWAY)
                else:
                    yield from _route(prefix, owners[0])


def _without_carriers(claimants: Sequence[neutron.Port]) -> list[neutron.Port]:
    """A parent's port has copies of its children's pairs, and shows that by their addresses."""
    addresses = {each for port in claimants for each in _addresses(port)}
    return [port for port in claimants if addresses.isdisjoint(_claimed(port) - _addresses(port))]


def _route(prefix: Prefix, port: neutron.Port) -> list[messages.Route]:
    """The route to a prefix by way of a port, if that has an address of the IP version."""
    usable = (each for each in port.addresses if _parsed(each).version == prefix.version)
    return [messages.Route(str(prefix), each) for each in sorted(usable)[:1]]


def _in_order(routes: Sequence[messages.Route]) -> tuple[messages.Route, ...]:
    return tuple(sorted(set(routes), key=lambda each: each.destination)[: messages.MAX_PREFIXES])


def _is_beyond(prefix: Prefix, guest: messages.Port) -> bool:
    """Whether the prefix lies behind a port. Who has an address on the link is a matter of ARP."""
    links = [each for each in map(_parsed, guest.addresses) if each.version == prefix.version]
    if prefix.version == 6:
        links = [each.supernet(new_prefix=min(each.prefixlen, _IPV6_SUBNET)) for each in links]
    is_special = prefix.is_link_local or prefix.is_loopback or prefix.is_multicast
    return bool(links) and not is_special and not any(map(prefix.overlaps, links))


def _claimed(port: neutron.Port) -> set[Prefix]:
    """The port's pairs that have its own MAC."""
    own = ("", port.mac_address.lower())
    pairs = (each for each in port.allowed_address_pairs if each.mac_address.lower() in own)
    return {_parsed(each.ip_address) for each in pairs}


def _addresses(port: neutron.Port) -> set[Prefix]:
    return set(map(_parsed, port.addresses))


@functools.lru_cache(4 * messages.MAX_PREFIXES)
def _parsed(text: str) -> Prefix:
    return ipaddress.ip_network(text, strict=False)
