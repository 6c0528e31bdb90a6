"""Which standby hosts a pool offers, starts, releases and gives up. No side effects."""

import datetime
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from nova_nested.common.standby import Limit
from nova_nested.controller.pools import promises
from nova_nested.controller.pools.situation import Changes, Situation
from nova_nested.controller.reasons import Reason
from nova_nested.db.records import Host, Phase, Pool, Standby, Status

FRESH_START = {"failures": 0, "failure": None, "failure_kind": None, "retry_at": None}
AT_QUOTA = (
    "The project's quota of hosts, or the zone's quota of what they offer, allows no more. Reclaim "
    "a host, or ask the operator to raise the quota."
)
# Creates fail while a pool backs off, so one that creates start does so for a shorter time.
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_WAIT_OF_CREATES = 30, 3600, 300
_REGISTERING = datetime.timedelta(minutes=2)
# No wait mends these.
_UNFIT = {
    each.name
    for each in (
        *(Reason.NoRuntime, Reason.NoCapacity, Reason.QuotaReached, Reason.NoVlans),
        *(Reason.AgentTooOld, Reason.AwaitingApproval, Reason.Quarantined, Reason.DiskPressure),
        *(Reason.DisabledByOwner, Reason.Disabled, Reason.DisabledAsNew),
    )
}


def next_changes(seen: Situation) -> Changes:
    """A host that has joined comes first, since it changes what the dormant ones promise."""
    return _for_joined(seen) or _for_promise(seen) or _for_dormant(seen)


def after_failure(seen: Situation, host: Host | None, kind: Limit, failure: str) -> Changes:
    """Give up a host whose parent has failed, and back off. Simultaneous failures count once."""
    pool, changes = seen.pool, Changes()
    is_for_creates = bool(host and host.standby and host.standby.is_for_creates)
    if not seen.is_backing_off:
        longest = _LONGEST_WAIT_OF_CREATES if is_for_creates else _LONGEST_WAIT
        wait = datetime.timedelta(seconds=min(_FIRST_WAIT * 2 ** min(pool.failures, 10), longest))
        changes.pool = {"failures": pool.failures + 1, "retry_at": seen.now + wait}
    changes.pool |= {"failure": failure, "failure_kind": kind}
    if host:
        changes.hosts[host.id] = _given_up(host, kind, failure)
    if is_for_creates and pool.min_size is not None:
        # The creates fail with it, so nothing is left to try again for.
        changes.pool["size"] = max(pool.size - 1, pool.min_size)
    return changes


def woken(seen: Situation, host: Host, is_for_creates: bool = False) -> dict[str, Any]:
    """The values that make a dormant host one whose parent is to be booted."""
    return {
        "dormant": False,
        "standby": _changed(host, is_offered=True, is_for_creates=is_for_creates),
        "template": seen.pool.template,
        "wanted_attachment": seen.pool.wanted_attachment,
        # The time that it has to join starts now.
        "created_at": seen.now,
        "status": Status.PENDING,
        "conditions": (),
    }


def next_number(seen: Situation) -> int:
    return max((e.standby.number for e in (*seen.hosts, *seen.dormant) if e.standby), default=0) + 1


def in_order(seen: Situation) -> list[Host]:
    """The dormant hosts that are not on their way out. Those that creates wait for are first."""
    staying = (each for each in seen.dormant if each.phase is Phase.DELEGATED)
    return sorted(staying, key=lambda each: (not each.waiting, _standby(each).number))


def limit(seen: Situation) -> Limit | None:
    """Why the pool has no room beyond what its hosts and standbys offer."""
    if not seen.is_on_demand:
        return None
    if seen.is_backing_off:
        return Limit(seen.pool.failure_kind or Limit.BOOT)
    if (slots := _slots(seen.pool, len(seen.counted))) and not promises.capacity(seen.pool):
        return Limit.BURST if _is_measuring(seen) else Limit.UNFIT
    if sum(each.status is Status.STANDBY for each in in_order(seen)) < min(slots, seen.allowance):
        return Limit.BURST
    return Limit.QUOTA if seen.allowance < slots else Limit.MAX


def is_registering(seen: Situation) -> bool:
    """Whether a standby that is to take creates is still being set up in Nova."""
    wanted = _offered(seen, len(seen.counted), seen.allowance)
    return len(first := in_order(seen)[:wanted]) < wanted or any(
        each.status is not Status.STANDBY and seen.now - each.updated_at < _REGISTERING
        for each in first
    )


def obstacle(seen: Situation) -> str | None:
    """Why creates start no host, though the pool is below its most and no boot has failed."""
    pool = seen.pool
    if pool.deleting or not _slots(pool, len(seen.counted)) or seen.is_backing_off:
        return None
    if seen.is_trusted:
        return (
            None
            if pool.size
            else "The zone is trusted, so each new host awaits an administrator's approval. Raise "
            "the pool's minimum size."
        )
    if not promises.capacity(pool) and not _is_measuring(seen):
        return "A host of its flavor has nothing left after the reserve. Choose a larger flavor."
    if not seen.allowance:
        return AT_QUOTA
    dormant = in_order(seen)
    if not dormant or is_registering(seen) or any(e.status is Status.STANDBY for e in dormant):
        return None
    why = next((each.message for each in dormant[0].conditions if not each.status), "")
    return (
        f"Its standby hosts are not up in Nova. {why} The operator finds more in the workers' logs."
    )


def needs_measuring(seen: Situation) -> bool:
    """Whether only a host can show what the next will offer, as with a flavor of bare metal."""
    promise = promises.of(seen.pool)
    return bool(promise and not promise.is_measured and not promises.capacity(seen.pool))


def _is_measuring(seen: Situation) -> bool:
    return not promises.of(seen.pool) or needs_measuring(seen)


def _for_joined(seen: Situation) -> Changes:
    changes = Changes()
    for host in (each for each in seen.counted if each.is_standby):
        unfit = next((each for each in host.conditions if each.reason in _UNFIT), None)
        if unfit and (host.waiting or _standby(host).is_for_creates):
            kind = Limit.QUOTA if unfit.reason == Reason.QuotaReached.name else Limit.UNFIT
            if host.status is not Status.READY:
                return after_failure(seen, host, kind, f"{host.name} is unfit. {unfit.message}")
        if unfit or host.status is Status.READY:
            changes.hosts[host.id] = {"standby": _changed(host, is_released=True), "waiting": 0}
        if (promise := promises.measured(seen.pool, host)) and promise != seen.pool.promise:
            changes.pool["promise"] = promise
        if host.status is Status.READY and seen.pool.failures and not seen.is_backing_off:
            changes.pool |= FRESH_START
    return changes


def _for_promise(seen: Situation) -> Changes:
    present = promises.of(seen.pool)
    if seen.is_on_demand and not (present and present.is_measured):
        for host in reversed(seen.counted):
            if promise := promises.measured(seen.pool, host):
                return Changes({"promise": promise})
    return Changes()


def _for_dormant(seen: Situation) -> Changes:
    pool, changes, promise = seen.pool, Changes(), promises.of(seen.pool)
    count, allowance, size, rest = len(seen.counted), seen.allowance, pool.size, []
    # Such a host may yet stay, and its parent still takes of the owner's quota.
    leaving = sum(bool(each.emptying and each.emptying.consolidate) for each in seen.hosts)
    for host in in_order(seen):
        if host.waiting and (values := _refusal(seen, host, count, allowance)):
            changes.hosts[host.id] = values
        elif host.waiting and _slots(pool, count + leaving):
            changes.hosts[host.id] = woken(seen, host, is_for_creates=count >= size)
            told = f"Pool {pool.name} starts the host, for {host.waiting} waiting server(s)."
            changes.events.append((host, "host.delegate", told))
            size += count >= size
            count, allowance = count + 1, allowance - 1
        else:
            rest.append(host)
    if size != pool.size:
        changes.pool["size"] = size
    offered = _offered(seen, count, allowance)
    # One more is kept closed, so that it can open in the same pass in which a host leaves.
    has_any = seen.is_on_demand and promises.capacity(pool)
    kept = min(_slots(pool, count) + 1, allowance + 1, seen.most_standbys) if has_any else 0
    for place, host in enumerate(rest):
        if place >= kept and not host.waiting:
            changes.hosts[host.id] = _given_up(host)
        elif promise:
            _update(changes, host, promise=promise, is_offered=place < offered)
    for host in _booting(seen) if promise else ():
        _update(changes, host, promise=promise)
    changes.new_standbys = max(kept - len(rest), 0)
    return changes


def _booting(seen: Situation) -> Sequence[Host]:
    """The standbys whose parents are like the pool's next, and have yet to say what they have."""
    alike = (each for each in seen.counted if each.template == seen.pool.template)
    return [each for each in alike if each.is_standby and not each.key_fingerprint]


def _refusal(seen: Situation, host: Host, count: int, allowance: int) -> dict[str, Any] | None:
    """The values that give a standby up, if it cannot be started for its creates."""
    if not seen.is_on_demand:
        return _given_up(host)
    if seen.is_backing_off:
        return _given_up(host, Limit(seen.pool.failure_kind or Limit.BOOT), seen.pool.failure)
    if not _slots(seen.pool, count):
        return _given_up(host, Limit.MAX)
    return None if allowance > 0 else _given_up(host, Limit.QUOTA, AT_QUOTA)


def _offered(seen: Situation, count: int, allowance: int) -> int:
    if not seen.is_on_demand or seen.is_backing_off or not promises.capacity(seen.pool):
        return 0
    return min(_slots(seen.pool, count), allowance, seen.most_standbys)


def _slots(pool: Pool, count: int) -> int:
    return max((pool.max_size or 0) - count, 0)


def _given_up(host: Host, kind: Limit | None = None, failure: str | None = None) -> dict[str, Any]:
    values: dict[str, Any] = {"phase": Phase.RECLAIMING, "status": Status.RECLAIMING}
    if host.standby:
        values["standby"] = _changed(host, failure_kind=kind, failure=failure)
    return values


def _update(changes: Changes, host: Host, **values: Any) -> None:
    if (changed := _changed(host, **values)) != host.standby:
        changes.hosts[host.id] = {"standby": changed}


def _changed(host: Host, **values: Any) -> Standby:
    return replace(_standby(host), **values)


def _standby(host: Host) -> Standby:
    if host.standby is None:
        raise ValueError(f"Host {host.id} is no standby.")
    return host.standby
