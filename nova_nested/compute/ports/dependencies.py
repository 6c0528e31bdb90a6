"""Which servers' rules stand on which groups, networks and QoS policies. No I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from nova_nested.cloud import neutron
from nova_nested.wiring import firewall, snapshot


class Dependencies:
    """The IDs of what each server's ports depended on when they were last read."""

    def __init__(self) -> None:
        self._of_server: dict[str, frozenset[str]] = {}
        # A group's rules are known only if it is a port's own, and its members if a rule names it.
        self._groups: dict[str, neutron.SecurityGroup] = {}
        self._members: dict[str, Collection[str]] = {}
        self._policies: dict[str, neutron.QosPolicy] = {}

    def note(self, asked: Iterable[str], taken: snapshot.Snapshot) -> set[str]:
        """Take what was read for these servers. Return what turns out to have changed."""
        groups, shared = taken.groups, dict[frozenset[str], frozenset[str]]()
        for server_id in asked:
            if behind := _behind(groups, taken.servers.get(server_id, ())):
                self._of_server[server_id] = shared.setdefault(behind, behind)
            else:
                self._of_server.pop(server_id, None)
        changed = _differing(self._groups, groups.by_id)
        changed |= self.differing(groups.members, taken.policies)
        used = set[str]().union(*set(self._of_server.values()))
        self._groups = {k: v for k, v in {**self._groups, **groups.by_id}.items() if k in used}
        self._members = {k: v for k, v in {**self._members, **groups.members}.items() if k in used}
        self._policies = {
            k: v for k, v in {**self._policies, **taken.policies}.items() if k in used
        }
        return changed

    @property
    def security_groups(self) -> Collection[neutron.SecurityGroup]:
        return self._groups.values()

    @property
    def policy_ids(self) -> Collection[str]:
        return self._policies.keys()

    def differing(
        self, members: Mapping[str, Collection[str]], policies: Mapping[str, neutron.QosPolicy]
    ) -> set[str]:
        return _differing(self._members, members) | _differing(self._policies, policies)

    def servers_on(self, changed: set[str]) -> set[str]:
        found = self._of_server.items() if changed else ()
        return {server_id for server_id, behind in found if not behind.isdisjoint(changed)}


def _differing(known: Mapping[str, object], read: Mapping[str, object]) -> set[str]:
    return {key for key, each in read.items() if known.get(key, each) != each}


def _behind(groups: firewall.Groups, seen: Sequence[snapshot.Seen]) -> frozenset[str]:
    filtered = [each.port for each in seen if each.group_names is not None]
    qos = (each for port in filtered for each in (port.network_id, port.policy_id) if each)
    return frozenset(qos).union(*map(groups.behind, filtered))
