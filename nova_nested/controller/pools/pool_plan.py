"""From a pool and its hosts to what should change. No side effects."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

from nova_nested.controller import conditions
from nova_nested.controller.pools import healing, standby_plan
from nova_nested.controller.pools.situation import Situation
from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Host, Phase, Pool, Status, Task
from nova_nested.sandbox import claims

_BOOTS_AT_ONCE = 5
_NAMED_AT_MOST = 5
_GROW_ABOVE, _SHRINK_BELOW = 0.8, 0.6
# How long a pool shows a failure that no create has made it try again.
_FAILURE_MEMORY = datetime.timedelta(minutes=10)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to change about a pool's hosts now."""

    boots: int = 0
    # Hosts that become surplus, or go on to their next task.
    tasks: Mapping[str, Task] = dataclasses.field(default_factory=dict)
    reclaims: tuple[str, ...] = ()
    # Hosts whose healing or drain is called off, and which count again.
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
    following = {
        host.id: _next_task(host, seen, len(ready) >= size or _has_failed_to_replace(pool, host))
        for host in leaving
    }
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
        going = [_first_to_go(seen, counted)] if size else [each.id for each in counted]
        tasks |= dict.fromkeys(going, Task.DRAIN)
    if pool.failures:
        is_trying = any(each.status is Status.PENDING for each in counted)
        boots = 0 if seen.is_backing_off or is_trying else min(boots, 1)
    reclaims = tuple(
        each.id
        for each in leaving
        if each.emptying and each.emptying.is_done and each.emptying.task is not Task.UNFENCE
    )
    return Plan(min(max(boots, 0), _BOOTS_AT_ONCE), tasks, reclaims, reinstated)


def is_over_failure(seen: Situation) -> bool:
    """Whether a pool that has backed off can forget its failure."""
    pool, newest = seen.pool, seen.hosts[-1:]
    if pool.retry_at is None:
        return False
    if newest and newest[0].status is Status.READY and newest[0].created_at >= pool.retry_at:
        return True
    # A boot may also have failed for a host that has since become needless.
    is_remembered = seen.is_on_demand and seen.now < pool.retry_at + _FAILURE_MEMORY
    return not is_remembered and verdict(seen)[0] is Status.READY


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
    if status is Status.READY and seen.is_on_demand and seen.is_backing_off:
        status = Status.ERROR
    elif status is Status.READY and standby_plan.is_registering(seen):
        at_size, status = Reason.Changing, Status.CHANGING
    reasons = {"CanBoot": Reason.BackingOff if pool.failures else Reason.CanBoot, "AtSize": at_size}
    if obstacle := standby_plan.obstacle(seen):
        reasons["CanGrow"] = Reason.NoStandby
    reasons |= {"CanHeal": seen.silence.reason} if pool.heal else {}
    kept = [each.name for each in seen.hosts if each.is_kept][:_NAMED_AT_MOST]
    reasons |= {"Tidy": Reason.ParentsKept} if kept else {}
    messages = {
        Reason.BackingOff: _about_retry(pool, seen.now, len(hosts) == len(settled) == pool.size),
        Reason.NoStandby: f"{Reason.NoStandby.message} {obstacle}",
        Reason.Changing: _about_stuck(hosts),
        Reason.HostsUnready: _about_unready(hosts),
        Reason.ParentsKept: f"{Reason.ParentsKept.message} Among them: {', '.join(kept)}.",
    }
    shown = conditions.from_reasons(reasons, pool.conditions, seen.now, messages)
    return Status.DELETING if pool.deleting else status, shown


def _about_retry(pool: Pool, now: datetime.datetime, is_at_size: bool) -> str | None:
    if not pool.retry_at:
        return None
    if is_at_size:
        return (
            f"{pool.failure} The next create that needs a host tries again, from "
            f"{pool.retry_at:%H:%M:%S} UTC, or as soon as you change the pool."
        )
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


def _first_to_go(seen: Situation, counted: Sequence[Host]) -> str:
    """The host to drain: an outdated one, else one that is not ready, else the cheapest."""

    def rank(host: Host) -> tuple[bool, bool, bool]:
        return bool(host.waiting), host.template == seen.pool.template, host.status is Status.READY

    lowest = min(map(rank, counted))
    equals = [each for each in reversed(counted) if rank(each) == lowest]
    has_choice = len(equals) > 1 and equals[0].status is Status.READY
    return (has_choice and seen.cheapest(equals, None)) or equals[0].id


def _has_failed_to_replace(pool: Pool, host: Host) -> bool:
    """A pool with bounds may still show a failure from before the host fell silent."""
    since = host.emptying.started_at if host.emptying and pool.max_size else None
    return bool(pool.failures) and not (since and pool.retry_at and pool.retry_at < since)


def _next_task(host: Host, seen: Situation, has_room: bool) -> Task | None:
    """The next task of a surplus host, or None if its healing or its drain is called off."""
    task, is_done = _task_of(host), bool(host.emptying and host.emptying.is_done)
    if host.emptying and host.emptying.saves_room and host.emptying.is_stuck:
        return None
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
