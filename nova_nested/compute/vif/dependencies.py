"""Which servers' rules stand on which security groups, address groups and ports. No I/O."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nova_nested.cloud import neutron
from nova_nested.wiring import firewall, snapshot


class _Members(NamedTuple):
    ports: frozenset[str]
    addresses: frozenset[str]


class Dependencies:
    """As they were when each server was last read."""

    def __init__(self) -> None:
        self._of_server: dict[str, frozenset[str]] = {}
        # A group's rules are known only if it is a port's own, and its members if a rule names it.
        self._rules: dict[str, neutron.SecurityGroup] = {}
        self._members: dict[str, _Members] = {}

    def note(self, asked: Iterable[str], taken: snapshot.Snapshot) -> set[str]:
        """Take what was read for these servers. Return the groups that turn out to have changed."""
        groups, named, shared = taken.groups, set[str](), dict[frozenset[str], frozenset[str]]()
        for server_id in asked:
            if behind := _behind(groups, taken.servers.get(server_id, ())):
                self._of_server[server_id] = shared.setdefault(behind, behind)
            else:
                self._of_server.pop(server_id, None)
        for group in groups.by_id.values():
            rules = group.security_group_rules
            named.update(
                filter(None, (r.remote_group_id or r.remote_address_group_id for r in rules))
            )
        members = {
            each: _Members(
                frozenset(groups.member_ports.get(each, ())),
                frozenset(groups.members.get(each, ())),
            )
            for each in named
        }
        changed = {key for key, each in groups.by_id.items() if self._rules.get(key, each) != each}
        changed |= {key for key, each in members.items() if self._members.get(key, each) != each}
        used = set[str]().union(*set(self._of_server.values()))
        self._rules = {k: v for k, v in {**self._rules, **groups.by_id}.items() if k in used}
        self._members = {k: v for k, v in {**self._members, **members}.items() if k in used}
        return changed

    def groups_touched(self, changed: Sequence[neutron.Port], gone: Iterable[str]) -> set[str]:
        """Those that the ports have joined or left, or that name an address which they now have."""
        port_ids = {*gone, *(each.id for each in changed)}
        addresses = {a.ip_address for p in changed for a in p.fixed_ips + p.allowed_address_pairs}
        touched = {group for each in changed for group in each.security_groups}
        return {
            group
            for group, members in self._members.items()
            if group in touched
            or not members.ports.isdisjoint(port_ids)
            or (members.ports and not members.addresses.isdisjoint(addresses))
        }

    def address_groups(self) -> set[str]:
        rules = (rule for group in self._rules.values() for rule in group.security_group_rules)
        return {rule.remote_address_group_id for rule in rules if rule.remote_address_group_id}

    def differing(self, address_groups: Iterable[neutron.AddressGroup]) -> set[str]:
        return {
            each.id
            for each in address_groups
            if each.id in self._members and self._members[each.id].addresses != {*each.addresses}
        }

    def servers_on(self, groups: set[str]) -> set[str]:
        found = self._of_server.items() if groups else ()
        return {server_id for server_id, behind in found if not behind.isdisjoint(groups)}


def _behind(groups: firewall.Groups, seen: Sequence[snapshot.Seen]) -> frozenset[str]:
    filtered = (each.port for each in seen if each.group_names is not None)
    return frozenset().union(*map(groups.behind, filtered))
