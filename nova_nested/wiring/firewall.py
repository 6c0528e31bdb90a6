"""From Neutron's security groups to what a host is to enforce."""

import dataclasses
import ipaddress
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from oslo_utils import netutils

from nova_nested.cloud import neutron, rest
from nova_nested.protocol import messages

_ICMP, _ICMP_V6 = 1, 58
PROTOCOLS = {
    **{"ah": 51, "dccp": 33, "egp": 8, "esp": 50, "gre": 47, "hopopt": 0, "icmp": _ICMP},
    **{"icmpv6": _ICMP_V6, "igmp": 2, "ip": 0, "ipip": 4, "ipv6-encap": 41, "ipv6-frag": 44},
    **{"ipv6-icmp": _ICMP_V6, "ipv6-nonxt": 59, "ipv6-opts": 60, "ipv6-route": 43, "ospf": 89},
    **{"pgm": 113, "rsvp": 46, "sctp": 132, "tcp": 6, "udp": 17, "udplite": 136, "vrrp": 112},
}


@dataclasses.dataclass(frozen=True)
class Groups:
    """Some ports' security groups, and the addresses that their rules name."""

    by_id: Mapping[str, neutron.SecurityGroup]
    # The addresses in each security group or address group that a rule names.
    members: Mapping[str, Collection[str]]

    # Many ports have the same groups, and merging a large one's addresses is dear.
    _rules: dict[tuple[str, ...], tuple[messages.Rule, ...]] = dataclasses.field(
        default_factory=dict, compare=False
    )

    @classmethod
    def read(cls, cloud: rest.Cloud, ports: Iterable[neutron.Port]) -> Self:
        wanted = (group for port in ports for group in port.security_groups)
        groups = neutron.among(cloud, neutron.SecurityGroup, wanted)
        return cls(groups, read_members(cloud, groups.values()))

    def behind(self, port: neutron.Port) -> frozenset[str]:
        """The port's own groups, and all that their rules name."""
        own = (self.by_id[each] for each in port.security_groups if each in self.by_id)
        rules = (rule for group in own for rule in group.security_group_rules)
        named = (rule.remote_group_id or rule.remote_address_group_id for rule in rules)
        return frozenset({*port.security_groups, *filter(None, named)})

    def firewall(self, port: neutron.Port) -> messages.Firewall | None:
        if not port.admin_state_up:
            return messages.Firewall()
        if not port.port_security_enabled:
            return None
        own = [self.by_id[each] for each in port.security_groups if each in self.by_id]
        if port.security_groups not in self._rules:
            rules = (self._rule(rule) for group in own for rule in group.security_group_rules)
            self._rules[port.security_groups] = tuple(sorted(set(filter(None, rules)), key=repr))
        return messages.Firewall(
            senders=_senders(port),
            rules=self._rules[port.security_groups],
            stateful=all(group.stateful for group in own),
        )

    def _rule(self, rule: neutron.GroupRule) -> messages.Rule | None:
        """Translate a rule for the host. None for one that can match nothing."""
        version: Any = 6 if rule.ethertype == "IPv6" else 4
        direction: Any = rule.direction
        named = str(rule.protocol).lower()
        protocol = int(named) if named.isdecimal() else PROTOCOLS.get(named)
        if rule.protocol and protocol is None:
            return None
        if (version, protocol) == (6, _ICMP):
            protocol = _ICMP_V6
        peers = None
        if group := rule.remote_group_id or rule.remote_address_group_id:
            peers = _blocks(self.members.get(group, ()), version)
        elif rule.remote_ip_prefix:
            peers = _blocks([rule.remote_ip_prefix], version)
        if peers == ():
            return None
        return messages.Rule(
            direction, version, protocol, rule.port_range_min, rule.port_range_max, peers
        )


def read_members(
    cloud: rest.Cloud, groups: Iterable[neutron.SecurityGroup]
) -> dict[str, frozenset[str]]:
    """The addresses in each security group or address group that these groups' rules name."""
    rules = [rule for group in groups for rule in group.security_group_rules]
    listed = (rule.remote_address_group_id for rule in rules if rule.remote_address_group_id)
    address_groups = neutron.among(cloud, neutron.AddressGroup, listed)
    named = {rule.remote_group_id for rule in rules if rule.remote_group_id}
    members = {key: frozenset(each.addresses) for key, each in address_groups.items()}
    return members | neutron.group_members(cloud, named)


def _blocks(addresses: Iterable[str], version: int) -> tuple[str, ...]:
    """Merged, since nftables takes no set whose members overlap."""
    parsed: Any = (ipaddress.ip_network(each, strict=False) for each in addresses)
    return tuple(map(str, ipaddress.collapse_addresses(n for n in parsed if n.version == version)))


def _senders(port: neutron.Port) -> tuple[messages.Sender, ...]:
    pairs = {(port.mac_address, each) for each in port.addresses}
    pairs |= {(each.mac_address, each.ip_address) for each in port.allowed_address_pairs}
    for mac in {port.mac_address, *(mac for mac, _ in pairs)}:
        pairs.add((mac, str(netutils.get_ipv6_addr_by_EUI64("fe80::/64", mac))))
    return tuple(
        messages.Sender(mac.lower(), str(ipaddress.ip_network(address, strict=False)))
        for mac, address in sorted(pairs)
    )
