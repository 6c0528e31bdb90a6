"""Drawing zones, hosts and children. No side effects."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

from nova_nested.client.resources import Child, Host, Zone

_UNITS = {"vcpus": "vCPUs", "memory_mb": "MiB", "disk_gb": "GiB"}


@dataclasses.dataclass(frozen=True)
class _Node:
    label: str
    below: Sequence["_Node"] = ()


@dataclasses.dataclass(frozen=True)
class Forest:
    """The zones, hosts and servers that there are to draw."""

    zones: Sequence[Zone]
    hosts: Sequence[Host]
    # By host ID.
    children: Mapping[str, Sequence[Child]]

    def draw(self, only: Zone | None = None) -> str:
        """A host hangs under its parent where that is in the picture, and else under its zone."""
        drawn = {child.id for children in self.children.values() for child in children}
        roots = []
        for zone in [only] if only else self.zones:
            own = [host for host in self.hosts if host.zone_id == zone.id]
            if only:
                drawn = {child.id for host in own for child in self._above(host)}
            tops = [host for host in own if host.parent_id not in drawn]
            if tops or not own:
                roots.append(self._zone(zone, tops))
        return "".join(f"{line}\n" for root in roots for line in _lines(root))

    def _zone(self, zone: Zone, hosts: Sequence[Host]) -> _Node:
        label = f"zone {zone.name} ({zone.availability_zone}) {zone.status}"
        return _Node(label, [self._host(host) for host in hosts])

    def _host(self, host: Host) -> _Node:
        children = self.children.get(host.id, ())
        amounts = []
        for field, unit in _UNITS.items():
            used = sum(child.size[field] for child in children)
            amounts.append(f"{unit} {used} used, {max(host.capacity[field] - used, 0)} free")
        label = f"host {host.name} {host.status}: {'; '.join(amounts)}"
        return _Node(label, [self._child(child) for child in children])

    def _child(self, child: Child) -> _Node:
        size = ", ".join(f"{child.size[field]} {unit}" for field, unit in _UNITS.items())
        below = [
            self._zone(zone, [host])
            for host in self._hosts_made_of(child)
            for zone in self.zones
            if zone.id == host.zone_id
        ]
        return _Node(f"server {child.name} {child.status}: {size}", below)

    def _above(self, host: Host) -> Iterator[Child]:
        for child in self.children.get(host.id, ()):
            yield child
            for upper in self._hosts_made_of(child):
                yield from self._above(upper)

    def _hosts_made_of(self, child: Child) -> list[Host]:
        return [self._by_parent[child.id]] if child.id in self._by_parent else []

    @functools.cached_property
    def _by_parent(self) -> dict[str, Host]:
        return {host.parent_id: host for host in self.hosts}


def _lines(node: _Node) -> Iterator[str]:
    yield node.label
    for position, branch in enumerate(node.below, 1):
        first, rest = ("└─ ", "   ") if position == len(node.below) else ("├─ ", "│  ")
        for number, line in enumerate(_lines(branch)):
            yield (rest if number else first) + line
