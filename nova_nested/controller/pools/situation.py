"""What a pool's planners are given, and the changes that they ask for. No side effects."""

import dataclasses
import datetime
from collections.abc import Callable, Sequence
from typing import Any

from nova_nested.controller.pools import healing
from nova_nested.db.records import Host, Phase, Pool

# Given some hosts and a pool's `consolidate`, or None for its owner's order: the ID of the one
# that costs least to empty. With a policy, None if none can be emptied.
Cheapest = Callable[[Sequence[Host], str | None], str | None]


@dataclasses.dataclass(frozen=True)
class Situation:
    """All that a pool's plan depends on."""

    pool: Pool
    # All the zone's but the dormant ones, oldest first.
    zone_hosts: Sequence[Host]
    now: datetime.datetime
    # Since when hosts have had a way in, if they have.
    reachable_since: datetime.datetime | None
    patience: datetime.timedelta
    # The pool's standby hosts for which no parent has been asked.
    dormant: Sequence[Host] = ()
    # How many more hosts nova-nested's own quotas allow the pool.
    allowance: int = 1000
    most_standbys: int = 40
    is_trusted: bool = False
    cheapest: Cheapest = lambda hosts, policy: None

    @property
    def hosts(self) -> list[Host]:
        return [each for each in self.zone_hosts if each.pool_id == self.pool.id]

    @property
    def active(self) -> list[Host]:
        """The pool's hosts, less those that are kept only for their disks."""
        return [each for each in self.hosts if not each.is_kept]

    @property
    def silence(self) -> healing.Silence:
        return healing.Silence(self.zone_hosts, self.now, self.reachable_since, self.patience)

    @property
    def counted(self) -> list[Host]:
        return [each for each in self.hosts if each.phase is Phase.DELEGATED and not each.surplus]

    @property
    def is_on_demand(self) -> bool:
        """Whether creates may start hosts. Those of a trusted zone would lack their approval."""
        return self.pool.max_size is not None and not self.pool.deleting and not self.is_trusted

    @property
    def is_backing_off(self) -> bool:
        return self.pool.retry_at is not None and self.now < self.pool.retry_at


@dataclasses.dataclass
class Changes:
    """New values for the records of a pool and its hosts, to be written all or not at all."""

    pool: dict[str, Any] = dataclasses.field(default_factory=dict)
    # By host ID.
    hosts: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # How many standby hosts to add.
    new_standbys: int = 0
    # Each has its subject, its type and its message.
    events: list[tuple[Pool | Host, str, str]] = dataclasses.field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.pool or self.hosts or self.new_standbys)
