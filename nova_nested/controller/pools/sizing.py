"""When a pool grows ahead of its use, and which hosts it gives back. No side effects."""

import dataclasses
import datetime
import math
from collections.abc import Mapping

from msgspec.structs import astuple, replace

from nova_nested.common import names
from nova_nested.controller.pools import pool_plan, promises, standby_plan
from nova_nested.controller.pools.situation import Changes, Situation
from nova_nested.db.records import Drain, Host, Pool, Status, Task
from nova_nested.protocol.messages import Size

USUAL_IDLE_MINUTES = 10
# Servers are moved to save a host only if the others are then at most this full.
_FULLEST_AFTER_MOVES = 0.8
# A drain that was called off may have interrupted a server, so the same host is left alone.
_NEXT_TRY = datetime.timedelta(hours=6)


def keeps_a_fifth(pool: Pool) -> bool:
    """Whether the pool has none of the settings that replace the rule of 80% and 60%."""
    return bool(pool.min_size) and pool.headroom is None and pool.idle_minutes is None


def called_off(seen: Situation) -> Changes:
    """End the drains that the pool's owner no longer allows. Their moves under way are finished."""
    changes = Changes()
    for host in seen.hosts:
        drain = host.emptying
        is_open = drain and drain.saves_room and not (drain.is_done or drain.called_off)
        if drain and is_open and drain.consolidate not in ("never", seen.pool.consolidate):
            why = "The pool's setting consolidate was changed."
            changes.hosts[host.id] = {"emptying": replace(drain, called_off=why)}
    return changes


class _Peak:
    """The highest of the numbers that were noted lately."""

    def __init__(self) -> None:
        self._noted_at: dict[int, datetime.datetime] = {}

    def note(self, number: int, now: datetime.datetime, window: datetime.timedelta) -> int:
        recent = {each: at for each, at in self._noted_at.items() if now - at < window}
        self._noted_at = recent | {number: now}
        return max(self._noted_at)


@dataclasses.dataclass
class Sizer:
    """Remembers one pool's recent use. It gives nothing back until it has watched a while."""

    # The least time between two changes that move servers.
    interval: datetime.timedelta
    _empty_since: dict[str, datetime.datetime] = dataclasses.field(default_factory=dict)
    _drained_at: dict[str, datetime.datetime] = dataclasses.field(default_factory=dict)
    _wanted: _Peak = dataclasses.field(default_factory=_Peak)
    _packed: _Peak = dataclasses.field(default_factory=_Peak)
    _is_new: bool = True

    def next_changes(self, seen: Situation, used: Mapping[str, Size]) -> Changes:
        """`used` is what servers hold of each of the pool's active hosts."""
        pool, now, patience = seen.pool, seen.now, self._patience(seen.pool)
        wanted, packed = _needs(seen, used)
        is_calm = len(seen.active) == pool.size and all(
            each.status is Status.READY for each in seen.active
        )
        floor = self._wanted.note(max(wanted, pool.size * self._is_new), now, patience)
        if not is_calm or self._is_new:
            packed = max(packed, len(seen.active))
        packed = self._packed.note(packed, now, max(patience, self.interval))
        empty = [each for each in seen.counted if _is_idle(each, used[each.id])]
        self._empty_since = {each.id: self._empty_since.get(each.id, now) for each in empty}
        self._is_new = False
        if wanted > pool.size:
            return _resized(pool, wanted)
        spare = max(min(pool.size, len(seen.counted)) - floor, 0)
        if idle := [each for each in empty if now - self._empty_since[each.id] >= patience]:
            # The outdated and the broken go first, and then the newest.
            idle.sort(key=lambda e: (e.template != pool.template, e.status is not Status.READY))
            return _saving(seen, idle[::-1][:spare], "never", "The host has stayed empty")
        # The servers would only fill the empty host, which goes by itself.
        if spare and is_calm and not empty and packed < pool.size and pool.consolidate != "never":
            return self._consolidating(seen)
        return Changes()

    def _patience(self, pool: Pool) -> datetime.timedelta:
        if keeps_a_fifth(pool):
            return self.interval
        minutes = USUAL_IDLE_MINUTES if pool.idle_minutes is None else pool.idle_minutes
        return datetime.timedelta(minutes=minutes)

    def _consolidating(self, seen: Situation) -> Changes:
        pool, now = seen.pool, seen.now
        # Finding the host reads all of the zone's servers, so a failed search is not repeated soon.
        self._packed.note(pool.size, now, self.interval)
        self._drained_at = {k: at for k, at in self._drained_at.items() if now - at < _NEXT_TRY}
        untried = {each.id: each for each in seen.counted if each.id not in self._drained_at}
        found = seen.cheapest([*untried.values()][::-1], pool.consolidate) if untried else None
        if found is None:
            return Changes()
        self._drained_at[found] = now
        why = "The other hosts have room for the host's servers"
        return _saving(seen, [untried[found]], pool.consolidate, why)


def _needs(seen: Situation, used: Mapping[str, Size]) -> tuple[int, int]:
    """The fewest hosts that the pool may have, and the fewest that it may move its servers to."""
    pool = seen.pool
    totals = [sum(each) for each in zip((0, 0, 0), *map(astuple, used.values()), strict=True)]
    if keeps_a_fifth(pool):
        size = pool_plan.scaled_size(seen, dict(zip(names.PREPAID_CLASSES, totals, strict=True)))
        return size, size
    fewest, most = pool.min_size or 0, pool.max_size or 0
    if (one := promises.capacity(pool)) is None:
        is_needed = standby_plan.needs_measuring(seen) or pool.headroom
        return max(fewest, bool(is_needed)), most
    load = max(total / capacity for total, capacity in zip(totals, astuple(one), strict=True))
    ahead = math.ceil(load) + pool.headroom if pool.headroom else 0
    return min(max(fewest, ahead), most), max(math.ceil(load / _FULLEST_AFTER_MOVES), 1)


def _is_idle(host: Host, used: Size) -> bool:
    """Whether a host is empty, and nobody has a reason to keep it or its disks."""
    is_wanted = host.disabled or host.healing or host.leftovers or host.quarantine
    is_starting = host.is_standby or host.status is Status.PENDING
    return not (any(astuple(used)) or is_wanted or is_starting)


def _resized(pool: Pool, size: int) -> Changes:
    told = f"The pool follows its use, from {pool.size} to {size} host(s)."
    return Changes({"size": size}, events=[(pool, "pool.resize", told)])


def _saving(seen: Situation, hosts: list[Host], policy: str, why: str) -> Changes:
    changes = _resized(seen.pool, seen.pool.size - len(hosts)) if hosts else Changes()
    drain = Drain(task=Task.DRAIN, started_at=seen.now, consolidate=policy, by_pool=True)
    for host in hosts:
        changes.hosts[host.id] = {"surplus": True, "disabled": True, "emptying": drain}
        changes.events.append((host, "host.drain", f"{why}, so the pool gives it back."))
    return changes
