"""What the controller, the workers and the scheduler tell one another about standby hosts."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Self

_STAT = "nested_standby"


class Limit(enum.StrEnum):
    """Why a pool starts no more hosts. When several hold, the first is shown."""

    QUOTA = "quota"
    BOOT = "boot"
    JOIN = "join"
    UNFIT = "unfit"
    # The pool has yet to register standbys for all the hosts that it may start.
    BURST = "burst"
    MAX = "max"

    @property
    def message(self) -> str:
        """The cause and its remedy, in words that any user of the zone may read."""
        return _MESSAGES[self]


def explained(growth: str) -> str:
    """The message of a zone's limit, or nothing for one that this release does not know."""
    return next((each.message for each in Limit if each == growth), "")


_SEE_POOL = "The zone's owner sees why in the pool's conditions."
_MESSAGES = {
    Limit.QUOTA: f"The zone cannot start another host: its owner's quota is used up. {_SEE_POOL}",
    Limit.BOOT: f"The zone's new host failed to boot. {_SEE_POOL}",
    Limit.JOIN: f"The zone's new host booted, but did not join. {_SEE_POOL}",
    Limit.UNFIT: f"The zone's new host cannot take servers. {_SEE_POOL}",
    Limit.BURST: "The zone's pool is still preparing further hosts. Try again in a minute.",
    Limit.MAX: "The zone's pool has reached its maximum size. Delete a server, or ask the zone's "
    "owner to raise the pool's --max.",
}


@dataclasses.dataclass(frozen=True, order=True)
class Rank:
    """A standby's place in the order in which the scheduler fills them. The lowest is first."""

    # A parent that boots is paid for already.
    is_dormant: bool
    memory_mb: int
    vcpus: int
    disk_gb: int
    number: int

    def to_stats(self) -> dict[str, str]:
        """The entry in the statistics of its compute node, which the scheduler reads."""
        return {_STAT: ",".join(str(int(each)) for each in dataclasses.astuple(self))}

    @classmethod
    def from_stats(cls, stats: Mapping[str, str]) -> Self | None:
        """None for a host that is no standby."""
        if _STAT not in stats:
            return None
        is_dormant, *numbers = map(int, stats[_STAT].split(","))
        return cls(bool(is_dormant), *numbers)
