"""From a pool and its hosts to what should change. No side effects."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

from nova_nested.controller import conditions
from nova_nested.controller.pools import healing
from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Host, Phase, Pool, Status, Task
from nova_nested.sandbox import claims

_BOOTS_AT_ONCE = 5
_NAMED_AT_MOST = 5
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
    def active(self) -> list[Host]:
        """The pool's hosts, less those that are kept only for their disks."""
        return [each for each in self.hosts if not each.is_kept]

    @property
    def silence(self) -> healing.Silence:
        return healing.Silence(self.zone_hosts, self.now, self.reachable_since, self.patience)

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
    # Hosts whose healing is called off, and which count again.
    reinstated: tuple[str, ...] = ()


def next_changes(seen: Situation) -> Plan:
    pool, size, silence = seen.pool, 0 if seen.pool.deleting else seen.pool.size, seen.silence
    silent = [each for each in seen.counted if pool.heal and healing.since(each)]
    overdue = [each for each in silent if silence.is_overdue(each)]
    tasks = {host.id: Task.REPLACE for host in overdue if silence.is_conclusive}
    counted = [each for each in seen.counted if each.id not in tasks]
    ready = [each for each in counted if each.status is Status.READY]
    leaving = [
        each
        for each in (seen.hosts if pool.deleting else seen.active)
        if each.surplus and each.phase is Phase.DELEGATED
    ]
    # Evacuating before there is room would only put the servers in error.
    has_room = len(ready) >= size or bool(pool.failures)
    following = {host.id: _next_task(host, seen, has_room) for host in leaving}
    tasks |= {h.id: task for h in leaving if (task := following[h.id]) and task is not _task_of(h)}
    reinstated = tuple(host_id for host_id, task in following.items() if task is None)
    outdated = [each for each in counted if each.template != pool.template]
    is_calm = len(ready) == len(counted) and not leaving and not tasks
    needs_witness = size and overdue and silence.reason is Reason.NoOtherHost
    is_rolling = outdated and is_calm and len(counted) == size
    boots = size - len(counted) - len(reinstated) + bool(is_rolling or needs_witness)
    has_spare = len(ready) > size if outdated and size else len(counted) > size
    # The one host too many may be the silent host's replacement.
    has_spare &= not (size and silent and len(counted) == size + 1)
    if has_spare and (not leaving or not size):
        first = min(reversed(counted), key=lambda h: (h not in outdated, h.status is Status.READY))
        tasks |= dict.fromkeys((h.id for h in ([first] if size else counted)), Task.DRAIN)
    if pool.failures:
        is_waiting = bool(pool.retry_at and seen.now < pool.retry_at)
        is_trying = any(each.status is Status.PENDING for each in counted)
        boots = 0 if is_waiting or is_trying else min(boots, 1)
    reclaims = tuple(
        each.id
        for each in leaving
        if each.emptying and each.emptying.is_done and each.emptying.task is not Task.UNFENCE
    )
    return Plan(min(max(boots, 0), _BOOTS_AT_ONCE), tasks, reclaims, reinstated)


def scaled_size(seen: Situation, used: Mapping[str, int]) -> int:
    """The size to scale to: one more when nearly full, one fewer when the rest would have room."""
    pool, hosts = seen.pool, seen.active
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
    pool, hosts = seen.pool, seen.active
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
    reasons |= {"CanHeal": seen.silence.reason} if pool.heal else {}
    kept = [each.name for each in seen.hosts if each.is_kept][:_NAMED_AT_MOST]
    reasons |= {"Tidy": Reason.ParentsKept} if kept else {}
    messages = {
        Reason.BackingOff: _about_retry(pool, seen.now),
        Reason.Changing: _about_stuck(hosts),
        Reason.HostsUnready: _about_unready(hosts),
        Reason.ParentsKept: f"{Reason.ParentsKept.message} Among them: {', '.join(kept)}.",
    }
    shown = conditions.from_reasons(reasons, pool.conditions, seen.now, messages)
    return Status.DELETING if pool.deleting else status, shown


def _about_retry(pool: Pool, now: datetime.datetime) -> str | None:
    if not pool.retry_at:
        return None
    if pool.retry_at <= now:
        return f"{pool.failure} Another try is under way."
    return (
        f"{pool.failure} The next try is at {pool.retry_at:%H:%M:%S} UTC, or as soon as you change "
        "the pool."
    )


def _about_stuck(hosts: Sequence[Host]) -> str | None:
    for host in hosts:
        if host.emptying and host.emptying.is_stuck:
            return f"The pool waits for host {host.name} to be empty. {host.emptying.progress}"
    return None


def _about_unready(hosts: Sequence[Host]) -> str | None:
    if not (unready := [each for each in hosts if each.status is not Status.READY]):
        return None
    host, more = unready[0], len(unready) - 1
    why = next((each.message for each in host.conditions if not each.status), "")
    others = f" {more} more of the pool's hosts are not ready." if more else ""
    return f"Host {host.name} is {host.status}. {why}".strip() + others


def _next_task(host: Host, seen: Situation, has_room: bool) -> Task | None:
    """The next task of a surplus host, or None if its healing is called off."""
    task, is_done = _task_of(host), bool(host.emptying and host.emptying.is_done)
    if task is Task.REPLACE:
        if healing.has_returned(host) or host.quarantine or not seen.pool.heal:
            return None
        is_due = seen.pool.deleting or (has_room and seen.silence.is_conclusive)
        return Task.EVACUATE if is_due else task
    if task is Task.EVACUATE and not is_done and healing.has_returned(host):
        return Task.UNFENCE
    if task is Task.UNFENCE and is_done:
        # Back in service, it would drop the disks of the servers that have been rebuilt already.
        return Task.DRAIN if host.keeps_disks else None
    return task


def _task_of(host: Host) -> Task | None:
    return host.emptying.task if host.emptying else None
