"""How a scheduler shows that it runs our filters: by a trait in Placement that names the time.

Nova's API shows when each scheduler last reported, by the same clock, so the two can be compared.
"""

import datetime
import hashlib
from collections.abc import Collection, Mapping

PREFIX = "CUSTOM_NESTED_FILTERS_"
INTERVAL = 15
_LONGEST_LAG = 3 * INTERVAL


def prefix_of(scheduler_host: str) -> str:
    return f"{PREFIX}{hashlib.sha256(scheduler_host.encode()).hexdigest()[:12].upper()}_"


def trait(scheduler_host: str, now: float) -> str:
    return f"{prefix_of(scheduler_host)}{int(now)}"


def lacking(reported_at: Mapping[str, datetime.datetime], traits: Collection[str]) -> list[str]:
    """The schedulers, of those that are up, which have reported well after their filters did."""

    def latest(host: str) -> int:
        times = (each.removeprefix(prefix_of(host)) for each in traits)
        return max(map(int, filter(str.isdecimal, times)), default=0)

    return sorted(h for h, at in reported_at.items() if at.timestamp() - latest(h) > _LONGEST_LAG)
