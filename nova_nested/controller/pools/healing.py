"""Whether a host's silence is its own, or that of its zone or of the cloud. No side effects."""

import dataclasses
import datetime
from collections.abc import Sequence

from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Condition, Host, Status, Task

# A host has no way in while one of these is false, or is not expected to use it.
_PREREQUISITES = ("Joined", "InGoodStanding", "AgentSupported", "Enabled")


@dataclasses.dataclass(frozen=True)
class Silence:
    """How a zone's hosts have been connected lately."""

    zone_hosts: Sequence[Host]
    now: datetime.datetime
    # Since when every worker has had its gateway, if they have.
    reachable_since: datetime.datetime | None
    patience: datetime.timedelta

    @property
    def reason(self) -> Reason:
        """Silence is a host's own if most of its zone has been connected all the while."""
        if self.reachable_since is None:
            return Reason.GatewayDown
        silent = sum(bool(since(each)) or _is_being_replaced(each) for each in self.zone_hosts)
        connected = [each for each in self.zone_hosts if _is_connected(each)]
        steady = sum(not self._is_recent(each, "Connected") for each in connected)
        # A host that has just joined is no sign of an outage, as one that has just returned is.
        returned = sum(
            self._is_recent(each, "Connected") and not self._is_recent(each, "Joined")
            for each in connected
        )
        if not silent or silent + returned <= steady:
            return Reason.CanHeal
        return Reason.NoOtherHost if silent + returned == 1 else Reason.ManySilent

    @property
    def is_conclusive(self) -> bool:
        """Whether a host that is silent now could have connected, if it worked."""
        return self.reason.holds and self._has_lasted(self.reachable_since)

    def is_overdue(self, host: Host) -> bool:
        return self._has_lasted(since(host)) and self._has_lasted(self.reachable_since)

    def _is_recent(self, host: Host, kind: str) -> bool:
        found = _condition(host, kind)
        return found is not None and not self._has_lasted(found.since)

    def _has_lasted(self, start: datetime.datetime | None) -> bool:
        return start is not None and self.now - start >= self.patience


def since(host: Host) -> datetime.datetime | None:
    """The time since which a host has been silent, though it is expected and may connect."""
    link = _condition(host, "Connected")
    if link is None or link.status or host.status in (Status.PENDING, Status.RECLAIMING):
        return None
    prerequisites = [each for each in host.conditions if each.type in _PREREQUISITES]
    is_excused = host.disabled or host.quarantine or not all(e.status for e in prerequisites)
    if is_excused or any(each.reason == Reason.ServiceFailed.name for each in host.conditions):
        return None
    return max(each.since for each in (link, *prerequisites))


def has_returned(host: Host) -> bool:
    link = _condition(host, "Connected")
    return bool(link and link.status and host.connected)


def _is_connected(host: Host) -> bool:
    link = _condition(host, "Connected")
    return host.connected and host.status is not Status.PENDING and (not link or link.status)


def _is_being_replaced(host: Host) -> bool:
    return bool(host.emptying and host.emptying.task is Task.REPLACE and not has_returned(host))


def _condition(host: Host, kind: str) -> Condition | None:
    return next((each for each in host.conditions if each.type == kind), None)
