"""What each host is told of the ports that it may reach without the cloud. No I/O.

A host enforces the rules of both ends of a frame, so that a peer's root cannot skip its own. Each
rule is cut down to the addresses that the host needs it for.
"""

import bisect
import collections
import dataclasses
import ipaddress
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import replace
from oslo_utils import netutils

from nova_nested.cloud import neutron
from nova_nested.protocol import messages, wire
from nova_nested.protocol.peers import Peer
from nova_nested.wiring import firewall

_MOST_BYTES = wire.MAX_TO_HOST_BYTES // 2


@dataclasses.dataclass(frozen=True)
class Facts:
    """What Neutron says of some ports."""

    ports: Mapping[str, neutron.Port]
    groups: Mapping[str, neutron.SecurityGroup]
    address_groups: Mapping[str, neutron.AddressGroup]


class Network:
    """One zone's ports on one network that may have direct paths."""

    def __init__(
        self, ports: Sequence[neutron.Port], hosts: Mapping[str, str], facts: Facts
    ) -> None:
        """`hosts` has the ID of each port's host."""
        self._ports, self._hosts = sorted(_unambiguous(ports), key=lambda each: each.id), hosts
        self.host_ids = frozenset(hosts[each.id] for each in self._ports)
        members: dict[str, list[str]] = collections.defaultdict(list)
        for port in self._ports:
            for group in port.security_groups:
                members[group] += port.addresses
        listed = {key: each.addresses for key, each in facts.address_groups.items()}
        groups = firewall.Groups(facts.groups, {**members, **listed})
        self._addresses = {each.id: _addresses_of(each) for each in self._ports}
        self._firewalls = {each.security_groups: groups.firewall(each) for each in self._filtered()}
        rules = {rule for each in self._firewalls.values() if each for rule in each.rules}
        every = _Addresses(a for addresses in self._addresses.values() for a in addresses)
        self._matched = {each: every.matched_by(each) for each in rules}

    def for_host(
        self, host_id: str, peers: Collection[str], room: int
    ) -> messages.DirectNetwork | None:
        """None unless the host's ports have another to talk to. It has `room` for that many."""
        own = [each for each in self._ports if self._hosts[each.id] == host_id]
        ports = [*own, *(each for each in self._ports if self._hosts[each.id] in peers)][:room]
        if not own or len(ports) < 2:
            return None
        # A peer's port talks to this host's alone.
        partners = {
            is_own: self._addresses_of(ports if is_own else own) for is_own in (True, False)
        }
        policies: dict[messages.Policy, int] = {}
        indexes: dict[tuple[bool, tuple[str, ...]], int] = {}
        told = []
        for port in ports:
            is_own = self._hosts[port.id] == host_id
            if port.port_security_enabled and (is_own, port.security_groups) not in indexes:
                policy = self._policy(port, partners[is_own])
                indexes[is_own, port.security_groups] = policies.setdefault(policy, len(policies))
            index = indexes[is_own, port.security_groups] if port.port_security_enabled else None
            place, mac = None if is_own else self._hosts[port.id], port.mac_address.lower()
            told.append(messages.DirectPort(port.id, place, mac, self._addresses[port.id], index))
        return messages.DirectNetwork(own[0].network_id, tuple(told), tuple(policies))

    def _filtered(self) -> Iterable[neutron.Port]:
        """One port for each choice of groups."""
        return {p.security_groups: p for p in self._ports if p.port_security_enabled}.values()

    def _addresses_of(self, ports: Iterable[neutron.Port]) -> dict[int, frozenset[str]]:
        every = [address for port in ports for address in self._addresses[port.id]]
        return {v: frozenset(a for a in every if (":" in a) == (v == 6)) for v in (4, 6)}

    def _policy(
        self, port: neutron.Port, partners: Mapping[int, frozenset[str]]
    ) -> messages.Policy:
        whole = self._firewalls[port.security_groups] or messages.Firewall()
        rules = []
        for rule in whole.rules:
            if matched := self._matched[rule] & partners[rule.ip_version]:
                is_any = matched == partners[rule.ip_version]
                rules.append(replace(rule, peers=None if is_any else tuple(sorted(matched))))
        return messages.Policy(tuple(dict.fromkeys(rules)), whole.stateful)


def networks(hosts: Mapping[str, str], facts: Facts) -> list[Network]:
    """The networks of one zone's ports. `hosts` has the ID of each one's host."""
    found: dict[str, list[neutron.Port]] = collections.defaultdict(list)
    for port in (facts.ports[each] for each in hosts if each in facts.ports):
        if _may_be_direct(port, facts):
            found[port.network_id].append(port)
    return [Network(found[each], hosts, facts) for each in sorted(found)]


def neighbours(host_id: str, of_zone: Iterable[Network]) -> list[str]:
    """The other hosts that have a port on one of a host's networks."""
    shared = (each.host_ids for each in of_zone if host_id in each.host_ids)
    return sorted(set[str]().union(*shared) - {host_id})


def table(
    host_id: str, of_zone: Iterable[Network], peers: Sequence[Peer]
) -> messages.SetDirectPaths:
    """A host's table. Whatever is beyond its limits is left out, and so goes through the cloud."""
    by_id = {each.host_id: each for each in peers[: messages.MAX_DIRECT_PEERS]}
    told, room, free_bytes = [], messages.MAX_DIRECT_PORTS, _MOST_BYTES
    for network in filter(None, (each.for_host(host_id, by_id, room) for each in of_zone)):
        if (size := len(msgspec.msgpack.encode(network))) <= free_bytes:
            told.append(network)
            room, free_bytes = room - len(network.ports), free_bytes - size
    used = {port.host_id for network in told for port in network.ports}
    return messages.SetDirectPaths(tuple(told), tuple(p for p in peers if p.host_id in used))


def _may_be_direct(port: neutron.Port, facts: Facts) -> bool:
    """A limit of QoS is for all of a port's traffic, of which only Neutron could see the whole."""
    has_groups = all(each in facts.groups for each in port.security_groups)
    return port.admin_state_up and has_groups and not port.policy_id


def _addresses_of(port: neutron.Port) -> tuple[str, ...]:
    link_local = str(netutils.get_ipv6_addr_by_EUI64("fe80::/64", port.mac_address))
    return tuple(sorted({str(ipaddress.ip_address(a)) for a in (*port.addresses, link_local)}))


def _unambiguous(ports: Sequence[neutron.Port]) -> list[neutron.Port]:
    """Two ports have one address only if one was read before the other took it over."""
    addresses = {each.id: _addresses_of(each) for each in ports}
    holders = collections.Counter(a for each in addresses.values() for a in each)
    return [each for each in ports if all(holders[a] == 1 for a in addresses[each.id])]


class _Addresses:
    """Addresses in order, so that those in a block are quick to find."""

    def __init__(self, addresses: Iterable[str]) -> None:
        parsed = map(ipaddress.ip_address, addresses)
        self._sorted = sorted((each.version, int(each), str(each)) for each in parsed)

    def matched_by(self, rule: messages.Rule) -> frozenset[str]:
        found: set[str] = set()
        for block in map(ipaddress.ip_network, rule.peers or ["0.0.0.0/0", "::/0"]):
            bounds = int(block.network_address), int(block.broadcast_address) + 1
            low, high = (bisect.bisect_left(self._sorted, (block.version, at, "")) for at in bounds)
            found.update(text for _, _, text in self._sorted[low:high])
        return frozenset(found)
