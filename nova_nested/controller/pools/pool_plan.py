"""From a pool and its hosts to what should change. No side effects."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

from nova_nested.controller import conditions
from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Host, Phase, Pool, Status, Task
from nova_nested.sandbox import claims

_BOOTS_AT_ONCE = 5
_GROW_ABOVE, _SHRINK_BELOW = 0.8, 0.6


@dataclasses.dataclass(frozen=True)
class Situation:
    """All that a pool's plan depends on."""

    pool: Pool
    # All the zone's, oldest first.
    zone_hosts: Sequence[Host]
    now: datetime.datetime
    # Since when hosts have had a way in, if they have.
    reachable_since: datetime.datetime | None
    patience: datetime.timedelta

    @property
    def hosts(self) -> list[Host]:
        return [each for each in self.zone_hosts if each.pool_id == self.pool.id]

    @property
    def counted(self) -> list[Host]:
        return [each for each in self.hosts if each.phase is Phase.DELEGATED and not each.surplus]


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to change about a pool's hosts now."""

    boots: int = 0
    # Hosts that become surplus, or go on to their next task.
    tasks: Mapping[str, Task] = dataclasses.field(default_factory=dict)
    reclaims: tuple[str, ...] = ()


def next_changes(seen: Situation) -> Plan:
    pool, size = seen.pool, 0 if seen.pool.deleting else seen.pool.size
    tasks = {host.id: Task.FENCE for host in _failed(seen)}
    counted = [each for each in seen.counted if each.id not in tasks]
    ready = [each for each in counted if each.status is Status.READY]
    leaving = [each for each in seen.hosts if each.surplus and each.phase is Phase.DELEGATED]
    for host in leaving:
        # Evacuating before there is room would only put the servers in error.
        may_go = len(ready) >= size or pool.failures
        if host.emptying and host.emptying.task is Task.FENCE and may_go:
            tasks[host.id] = Task.EVACUATE
    outdated = [each for each in counted if each.template != pool.template]
    is_calm = len(ready) == len(counted) and not leaving and not tasks
    boots = size - len(counted) + bool(outdated and is_calm and len(counted) == size)
    has_spare = len(ready) > size if outdated and size else len(counted) > size
    if has_spare and (not leaving or not size):
        first = min(reversed(counted), key=lambda h: (h not in outdated, h.status is Status.READY))
        tasks |= dict.fromkeys((h.id for h in ([first] if size else counted)), Task.DRAIN)
    if pool.failures:
        is_waiting = bool(pool.retry_at and seen.now < pool.retry_at)
        is_trying = any(each.status is Status.PENDING for each in counted)
        boots = 0 if is_waiting or is_trying else min(boots, 1)
    reclaims = tuple(each.id for each in leaving if each.emptying and each.emptying.is_done)
    return Plan(min(max(boots, 0), _BOOTS_AT_ONCE), tasks, reclaims)


def healing(seen: Situation) -> Reason:
    joined = [each for each in seen.zone_hosts if _is_in_service(each)]
    silent = [each for each in joined if conditions.failing_since(each, "Connected")]
    if seen.reachable_since is None:
        return Reason.GatewayDown
    return Reason.ManySilent if len(silent) > max(1, len(joined) // 2) else Reason.CanHeal


def scaled_size(seen: Situation, used: Mapping[str, int]) -> int:
    """One more host when the pool is nearly full, and one fewer when the rest would have room."""
    pool, hosts = seen.pool, seen.hosts
    if pool.min_size is None or pool.max_size is None or verdict(seen)[0] is not Status.READY:
        return pool.size
    fullness = max(
        amount / (sum(claims.offers(each)[name].capacity for each in hosts) or 1)
        for name, amount in used.items()
    )
    size = pool.size
    if fullness > _GROW_ABOVE:
        size += 1
    elif fullness * size < _SHRINK_BELOW * (size - 1):
        size -= 1
    return min(max(size, pool.min_size), pool.max_size)


def verdict(seen: Situation) -> conditions.StatusAndConditions:
    pool, hosts = seen.pool, seen.hosts
    settled = [
        each
        for each in seen.counted
        if each.template == pool.template and each.status is not Status.PENDING
    ]
    if not len(hosts) == len(settled) == pool.size:
        at_size, status = Reason.Changing, Status.ERROR if pool.failures else Status.CHANGING
    elif all(each.status is Status.READY for each in hosts):
        at_size, status = Reason.AtSize, Status.READY
    else:
        at_size, status = Reason.HostsUnready, Status.UNAVAILABLE
    reasons = {"CanBoot": Reason.BackingOff if pool.failures else Reason.CanBoot, "AtSize": at_size}
    reasons |= {"CanHeal": healing(seen)} if pool.heal else {}
    retry = (
        f"{pool.failure} The next try is at {pool.retry_at:%H:%M:%S} UTC."
        if pool.retry_at
        else None
    )
    shown = conditions.from_reasons(reasons, pool.conditions, seen.now, {Reason.BackingOff: retry})
    return Status.DELETING if pool.deleting else status, shown


def _failed(seen: Situation) -> list[Host]:
    if not seen.pool.heal or not seen.reachable_since or not healing(seen).holds:
        return []
    return [
        host
        for host in seen.counted
        if _is_in_service(host)
        and (since := conditions.failing_since(host, "Connected"))
        and seen.now - max(since, seen.reachable_since) >= seen.patience
    ]


def _is_in_service(host: Host) -> bool:
    """One that its owner has disabled may be off on purpose."""
    return host.status not in (Status.PENDING, Status.RECLAIMING) and not host.disabled
