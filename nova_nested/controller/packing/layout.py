"""A zone's hosts and servers as the planners see them, and where a server fits. No side effects."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

from nova_nested.cloud.scheduling import Ties
from nova_nested.protocol.messages import Size

NOTHING = Size(0, 0, 0)
PINNED = "It is pinned, so it is never moved automatically."
TIED = "Its server group or the hint same_host keeps it with another server."
UNLIKE = "Its new host differs in CPU or attachment, or has an older QEMU."


@dataclasses.dataclass(frozen=True)
class Child:
    """A server on a host."""

    id: str
    size: Size
    name: str = ""
    is_running: bool = True
    # Why it cannot move while it runs, to whichever host.
    why_cold: str | None = None
    is_pinned: bool = False
    # Why its state keeps it from moving now.
    obstacle: str | None = None
    ties: Ties = dataclasses.field(default_factory=Ties)
    ports: frozenset[str] = frozenset()
    # What its host has to offer, such as a runtime.
    needs: frozenset[str] = frozenset()
    # The hosts that the scheduler has refused it.
    barred: frozenset[str] = frozenset()
    # How many it has, by resource class.
    devices: Mapping[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Host:
    """A host with its servers."""

    id: str
    capacity: Size
    children: Sequence[Child] = ()
    name: str = ""
    # Whether it takes servers.
    is_open: bool = True
    # What is allocated beyond its servers, as to a create or a move that is under way.
    held: Size = NOTHING
    # The most that one server may take, if overcommit makes that less than the capacity.
    largest: Size | None = None
    offers: frozenset[str] = frozenset()
    busy_ports: frozenset[str] = frozenset()
    # How many it has for its servers, by resource class.
    devices: Mapping[str, int] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A zone's hosts."""

    hosts: Sequence[Host]
    packing: str = "spread"
    # By their IDs, whether a running VM can pass from one host to another.
    are_alike: Callable[[str, str], bool] = lambda source_id, target_id: True


@dataclasses.dataclass(frozen=True)
class Move:
    """A planned move."""

    child: Child
    source_id: str
    target_id: str
    # Why the server is stopped for it, if it is.
    stop_reason: str | None = None


class Draft:
    """A layout in which moves are tried out."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.hosts = {host.id: host for host in layout.hosts}
        self.children: dict[str, dict[str, Child]] = {each: {} for each in self.hosts}
        self.used = {host.id: host.held for host in layout.hosts}
        self._places: dict[str, str] = {}
        self._members: dict[str, list[str]] = collections.defaultdict(list)
        # A hint binds both servers, though only one of them has it.
        self._beside: dict[str, set[str]] = collections.defaultdict(set)
        self._apart: dict[str, set[str]] = collections.defaultdict(set)
        for host in layout.hosts:
            for child in host.children:
                self._arrive(child, host.id)
                self._note_ties(child)

    def _note_ties(self, child: Child) -> None:
        ties = child.ties
        if ties.member_of:
            self._members[ties.member_of.id].append(child.id)
        for named, bound in ((ties.follows, self._beside), (ties.avoids, self._apart)):
            for other in named - {child.id}:
                bound[child.id].add(other)
                bound[other].add(child.id)

    def fullness(self, host_id: str) -> float:
        """The share of its memory that is in use, by which the scheduler packs and spreads."""
        return self.used[host_id].memory_mb / max(self.hosts[host_id].capacity.memory_mb, 1)

    def partners(self, child: Child) -> set[str]:
        """The servers that it has to share a host with, or wishes to and does."""
        found, group = self._beside[child.id] & self._places.keys(), child.ties.member_of
        if group and not group.keeps_apart:
            here = self.children[self._places[child.id]]
            found |= {e for e in self._members[group.id] if group.policy == "affinity" or e in here}
        return found - {child.id}

    def why_stays(self, child: Child, may_stop: bool) -> str | None:
        """Why the server is not moved for the sake of room, whichever hosts have some."""
        if child.is_pinned:
            return PINNED
        if self.partners(child):
            # They would be apart between their moves, and for good if one of those failed.
            return TIED
        if child.is_running and child.why_cold and not may_stop:
            return f"It would have to be stopped. {child.why_cold}"
        return child.obstacle

    def move_of(self, child: Child, target_id: str) -> Move:
        source_id, reason = self._places[child.id], None
        if child.is_running:
            is_live = not child.why_cold and self._layout.are_alike(source_id, target_id)
            reason = None if is_live else child.why_cold or UNLIKE
        return Move(child, source_id, target_id, reason)

    def has_room(self, size: Size, host_id: str) -> bool:
        host = self.hosts[host_id]
        is_free = _is_within(size, host.capacity, beside=self.used[host_id])
        return is_free and _is_within(size, host.largest or host.capacity)

    def takes(self, child: Child, host_id: str, may_stop: bool) -> bool:
        """Whether the server can move to the host."""
        host, there = self.hosts[host_id], self.children[host_id]
        if not host.is_open or child.id in there or not self.has_room(child.size, host_id):
            return False
        if host_id in child.barred or not child.needs <= host.offers:
            return False
        for name, count in child.devices.items():
            in_use = sum(each.devices.get(name, 0) for each in there.values())
            if in_use + count > host.devices.get(name, 0):
                return False
        if child.ports and child.ports & host.busy_ports.union(*(e.ports for e in there.values())):
            return False
        if not self._apart[child.id].isdisjoint(there):
            return False
        group = child.ties.member_of
        if group and group.keeps_apart:
            fellows = sum(each in there for each in self._members[group.id])
            if fellows >= group.most_per_host:
                return False
        return may_stop or not self.move_of(child, host_id).stop_reason

    def apply(self, move: Move) -> None:
        self._relocate(move.child, move.target_id)

    def undo(self, moves: Iterable[Move]) -> None:
        for move in moves:
            self._relocate(move.child, move.source_id)

    def _relocate(self, child: Child, host_id: str) -> None:
        former = self._places[child.id]
        del self.children[former][child.id]
        self.used[former] = add(self.used[former], child.size, -1)
        self._arrive(child, host_id)

    def _arrive(self, child: Child, host_id: str) -> None:
        self.children[host_id][child.id], self._places[child.id] = child, host_id
        self.used[host_id] = add(self.used[host_id], child.size)


def add(one: Size, other: Size, times: int = 1) -> Size:
    return Size(
        one.vcpus + times * other.vcpus,
        one.memory_mb + times * other.memory_mb,
        one.disk_gb + times * other.disk_gb,
    )


def _is_within(size: Size, most: Size, beside: Size = NOTHING) -> bool:
    return (
        size.memory_mb + beside.memory_mb <= most.memory_mb
        and size.vcpus + beside.vcpus <= most.vcpus
        and size.disk_gb + beside.disk_gb <= most.disk_gb
    )
