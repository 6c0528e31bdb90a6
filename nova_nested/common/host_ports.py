"""The ports of a host's own addresses, and who may publish on them. A port is named "80/tcp"."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

# No container gets these: the host needs each, and does not hold it at all times.
RESERVED = {
    "22/tcp": "ssh",
    "68/udp": "DHCP",
    "546/udp": "DHCP",
    "8797/tcp": "its peers",
    "8798/tcp": "its peers",
}
_PUBLISHERS, _BUSY = "nested_publishers", "nested_busy_ports"
_OWNER, _MEMBERS = "owner", "members"
_MOST_NAMED = 3


def name_of(port: Any) -> str:
    """The host's side of a published port, from the settings or from a message."""
    return f"{port.host_port}/{port.protocol}"


def listed(ports: Iterable[str]) -> str:
    """A few of the ports, for a message that has to fit a fault."""
    every = sorted(ports, key=lambda each: (len(each), each))
    return ", ".join(every[:_MOST_NAMED]) + " and others" * (len(every) > _MOST_NAMED)


@dataclasses.dataclass(frozen=True)
class Terms:
    """What a host offers. The scheduler reads it from the statistics of the compute node."""

    # Its agent can publish ports.
    is_able: bool = False
    members_may_publish: bool = False
    # Those on which the host's own programs listen.
    busy: frozenset[str] = frozenset()

    def to_stats(self) -> dict[str, str]:
        publishers = _MEMBERS if self.members_may_publish else _OWNER
        return {_PUBLISHERS: publishers, _BUSY: ",".join(sorted(self.busy))} if self.is_able else {}

    @classmethod
    def from_stats(cls, stats: Mapping[str, str | None]) -> Self:
        busy = frozenset(filter(None, (stats.get(_BUSY) or "").split(",")))
        return cls(_PUBLISHERS in stats, stats.get(_PUBLISHERS) == _MEMBERS, busy)
