"""A day of arrivals and departures, through a pool's real planners. Arguments: the seeds.

No cloud runs. A model stands in for Nova's scheduler, the workers and the drains, and the planners'
changes are applied to records in memory.
"""

import dataclasses
import datetime
import heapq
import itertools
import math
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from nova_nested.controller.packing import consolidation, layout
from nova_nested.controller.pools import pool_plan, promises, sizing, standby_plan
from nova_nested.controller.pools.situation import Changes, Situation
from nova_nested.db.records import Host, Phase, Pool, Status
from nova_nested.protocol.messages import Size

DAY, TICK, BOOT = 86400, 30, 120
_START = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
_PARENT = Size(8, 16384, 160)
# The children's sizes, and how common each is.
_SIZES = {Size(1, 512, 2): 4, Size(1, 1024, 5): 4, Size(2, 2048, 10): 3, Size(4, 4096, 20): 1}
_CROWD, _CROWD_TIMES = 40, (9 * 3600, 15 * 3600)
_BUSIEST_PER_HOUR, _USUAL_LIFE = 40, 2400


@dataclasses.dataclass(frozen=True)
class Arrival:
    """One create, in seconds from midnight."""

    at: int
    life: int
    child: layout.Child


@dataclasses.dataclass
class Outcome:
    """What a day has cost, and what went wrong in it."""

    creates: int = 0
    waited: int = 0
    # Creates that failed though a host had room, or the pool was below its most.
    lost: int = 0
    refused_at_max: int = 0
    boots: int = 0
    moves: int = 0
    # Of those, the moves that stopped a server.
    stops: int = 0
    # Hosts that were given back before their time, or booted and never used.
    flaps: int = 0
    # Hosts that were booted within the idle time after another had been given back.
    reboots: int = 0
    most_hosts: int = 0
    hosts_at_end: int = 0
    host_hours: float = 0
    # With just the hosts that the servers' sum needs at each moment, and no time to boot.
    best_hours: float = 0
    # With as many hosts all day as that needs at the day's peak.
    fixed_hours: float = 0


def arrivals(seed: int) -> list[Arrival]:
    """Quiet at night and busy at noon, with two crowds. Half of the servers can move live."""
    dice, times = random.Random(seed), [each for each in _CROWD_TIMES for _ in range(_CROWD)]
    at = 0.0
    while (at := at + dice.expovariate(_BUSIEST_PER_HOUR / 3600)) < DAY:
        if dice.random() < max(-math.cos(2 * math.pi * at / DAY) + 0.3, 0) / 1.3:
            times.append(int(at))
    found = []
    for number, start in enumerate(sorted(times)):
        (size,) = dice.choices(list(_SIZES), list(_SIZES.values()))
        why_cold = "It is a container." if dice.random() < 0.5 else None
        life = min(int(dice.lognormvariate(math.log(_USUAL_LIFE), 0.9)), 6 * 3600)
        found.append(
            Arrival(start, life, layout.Child(f"server-{number}", size, why_cold=why_cold))
        )
    return found


class Day:
    """One pool in a zone that packs."""

    def __init__(self, **settings: Any) -> None:
        names: dict[str, Any] = dict.fromkeys(
            ("id", "zone_id", "project_id", "name", "trust_id", "flavor_id", "image_id"), "pool"
        )
        usual: dict[str, Any] = {"size": 0, "min_size": 0, "max_size": 20, "idle_minutes": 10}
        pool = Pool(
            **names, network_id="pool", created_at=_START, updated_at=_START, **usual | settings
        )
        self.pool = replace(pool, promise=promises.estimated(pool, _PARENT, None))
        self.outcome = Outcome()
        self._capacity = promises.capacity(self.pool) or layout.NOTHING
        self._idle = 60 * (self.pool.idle_minutes or 0)
        self._sizer = sizing.Sizer(datetime.timedelta(seconds=120))
        self._hosts: dict[str, Host] = {}
        self._children: dict[str, dict[str, layout.Child]] = {}
        self._used: dict[str, Size] = {}
        self._ends: list[tuple[int, str]] = []
        self._lives: dict[str, int] = {}
        self._booted_at: dict[str, int] = {}
        self._last_used_at: dict[str, int] = {}
        self._given_back_at = -DAY
        self._numbers, self._time = itertools.count(), 0

    def run(self, creates: Sequence[Arrival], seconds: int = DAY) -> Outcome:
        waiting, outcome, peak = list(reversed(creates)), self.outcome, 0
        for self._time in range(-2 * TICK, seconds, TICK):
            self._end_servers()
            while waiting and waiting[-1].at <= self._time:
                self._schedule(waiting.pop())
            self._follow_hosts()
            self._plan()
            running = sum(not each.dormant for each in self._hosts.values())
            totals = map(sum, zip((0, 0, 0), *map(astuple, self._used.values()), strict=True))
            pairs = zip(totals, astuple(self._capacity), strict=True)
            peak = max(peak, needed := max(math.ceil(total / one) for total, one in pairs))
            outcome.host_hours += running * TICK / 3600
            outcome.best_hours += needed * TICK / 3600
            outcome.most_hosts, outcome.hosts_at_end = max(outcome.most_hosts, running), running
        outcome.fixed_hours = peak * seconds / 3600
        return outcome

    # The controller.

    def _plan(self) -> None:
        seen = self._look()
        seen = self._apply(seen, self._sizer.next_changes(seen, self._used))
        while changes := standby_plan.next_changes(seen):
            seen = self._apply(seen, changes)
        plan = pool_plan.next_changes(seen)
        if plan.tasks:
            raise AssertionError(f"The pool drains hosts that it does not mean to save: {plan}")
        for host in standby_plan.in_order(seen)[: plan.boots]:
            self._change(host.id, **standby_plan.woken(seen, host))
        for host_id in plan.reclaims:
            self._change(host_id, phase=Phase.RECLAIMING)
        for host_id in plan.reinstated:
            self._change(host_id, surplus=False, disabled=False, emptying=None)
            self.pool = replace(self.pool, size=self.pool.size + 1)

    def _look(self) -> Situation:
        now, every = _START + datetime.timedelta(seconds=self._time), self._hosts.values()
        awake, dormant = [e for e in every if not e.dormant], [e for e in every if e.dormant]
        patience = datetime.timedelta(minutes=3)
        return Situation(self.pool, awake, now, _START, patience, dormant, cheapest=self._cheapest)

    def _apply(self, seen: Situation, changes: Changes) -> Situation:
        if not changes:
            return seen
        self.pool = replace(self.pool, **changes.pool)
        for host_id, values in changes.hosts.items():
            self._change(host_id, **values)
        first = standby_plan.next_number(seen)
        for number in range(first, first + changes.new_standbys):
            host = promises.new_standby(self.pool, f"host-{next(self._numbers)}", number)
            self._hosts[host.id], self._children[host.id] = host, {}
            self._used[host.id] = layout.NOTHING
        return self._look()

    def _change(self, host_id: str, **values: Any) -> None:
        before = self._hosts[host_id]
        self._hosts[host_id] = after = replace(before, **values)
        if before.dormant and not after.dormant:
            self._booted_at[host_id] = self._time
            self.outcome.boots += 1
            self.outcome.reboots += self._time - self._given_back_at < self._idle
        if after.surplus and not before.surplus:
            self._given_back_at = self._time
            is_saved_by_moves = bool(self._children[host_id])
            since = self._booted_at[host_id] + BOOT
            if not is_saved_by_moves:
                since = max(since, self._last_used_at.get(host_id, since))
            was_needless = host_id not in self._last_used_at and not self.pool.headroom
            self.outcome.flaps += self._time - since < self._idle - TICK or was_needless

    def _cheapest(self, among: Sequence[Host], policy: str | None) -> str | None:
        found = consolidation.cheapest(self._layout(), [each.id for each in among], policy)
        return found.host_id if found and not found.why_not else None

    def _layout(self) -> layout.Layout:
        hosts = [
            layout.Host(key, self._capacity, [*self._children[key].values()], is_open=_runs(each))
            for key, each in self._hosts.items()
            if not each.dormant
        ]
        return layout.Layout(hosts, "pack")

    # The model of the cloud.

    def _schedule(self, create: Arrival) -> None:
        """Take the fullest running host with room, and else the first standby."""
        self.outcome.creates += 1
        roomy = [each for each in self._hosts.values() if self._fits(create.child, each.id)]
        running = sorted(filter(_runs, roomy), key=lambda each: -self._used[each.id].memory_mb)
        standbys = sorted(
            (each for each in roomy if each.is_offered),
            key=lambda each: (each.dormant, getattr(each.standby, "number", 0)),
        )
        if host := next(iter(running + standbys), None):
            self._lives[create.child.id] = create.life
            self._place(create.child, host.id)
            if host.is_standby:
                self.outcome.waited += 1
                self._change(host.id, waiting=host.waiting + 1)
            return
        filled = [each for each in self._hosts.values() if not each.dormant or each.waiting]
        had_room = len(filled) < (self.pool.max_size or 0) or any(not e.dormant for e in roomy)
        self.outcome.lost += had_room
        self.outcome.refused_at_max += not had_room

    def _follow_hosts(self) -> None:
        for key, host in list(self._hosts.items()):
            if host.phase is not Phase.DELEGATED:
                self.outcome.lost += len(self._children[key])
                del self._hosts[key], self._children[key], self._used[key]
            elif host.standby and not host.standby.is_registered:
                self._change(key, standby=replace(host.standby, is_registered=True))
            elif host.dormant and host.is_offered != (host.status is Status.STANDBY):
                self._change(key, status=Status.STANDBY if host.is_offered else Status.DISABLED)
            elif host.is_standby and not host.dormant and self._time >= self._booted_at[key] + BOOT:
                joined = host.promised
                self._change(key, facts=joined.facts, networking=joined.networking)
                self._change(key, status=Status.READY, connected=True, key_fingerprint="key")
            elif host.emptying and not host.emptying.is_done:
                is_empty = self._drain(key, host.emptying.consolidate)
                self._change(
                    key, emptying=replace(host.emptying, is_done=is_empty, is_stuck=not is_empty)
                )
        for key, child in self._placed():
            if child.id in self._lives and not self._hosts[key].is_standby:
                heapq.heappush(self._ends, (self._time + self._lives.pop(child.id), child.id))

    def _drain(self, host_id: str, policy: str | None) -> bool:
        found = consolidation.cheapest(self._layout(), [host_id], policy)
        for move in found.moves if found else ():
            self._remove(move.child, host_id)
            self._place(move.child, move.target_id)
            self.outcome.moves += 1
            self.outcome.stops += bool(move.stop_reason)
        return not self._children[host_id]

    def _end_servers(self) -> None:
        ended = set()
        while self._ends and self._ends[0][0] <= self._time:
            ended.add(heapq.heappop(self._ends)[1])
        for key, child in [each for each in self._placed() if each[1].id in ended] if ended else ():
            self._remove(child, key)

    def _placed(self) -> Iterator[tuple[str, layout.Child]]:
        return ((key, child) for key, each in self._children.items() for child in each.values())

    def _fits(self, child: layout.Child, host_id: str) -> bool:
        after = astuple(layout.add(self._used[host_id], child.size))
        return all(total <= one for total, one in zip(after, astuple(self._capacity), strict=True))

    def _place(self, child: layout.Child, host_id: str) -> None:
        self._children[host_id][child.id] = child
        self._used[host_id] = layout.add(self._used[host_id], child.size)
        self._last_used_at[host_id] = self._time

    def _remove(self, child: layout.Child, host_id: str) -> None:
        del self._children[host_id][child.id]
        self._used[host_id] = layout.add(self._used[host_id], child.size, -1)
        self._last_used_at[host_id] = self._time


def _runs(host: Host) -> bool:
    is_open = host.phase is Phase.DELEGATED and not host.disabled
    return is_open and host.status is Status.READY and not host.is_standby


def main(seeds: Sequence[int]) -> None:
    variants: Mapping[str, dict[str, Any]] = {
        "--consolidate never": {"consolidate": "never"},
        "--consolidate live": {},
        "--consolidate cold": {"consolidate": "cold"},
        "--headroom 1": {"headroom": 1},
    }
    for seed, (name, settings) in itertools.product(seeds, variants.items()):
        day = Day(**settings).run(arrivals(seed))
        print(
            f"Seed {seed}, {name}: {day.host_hours:.0f} host-hours, "
            f"{day.host_hours / day.fixed_hours:.2f} of a fixed pool's {day.fixed_hours:.0f} and "
            f"{day.host_hours / day.best_hours:.2f} of the best possible {day.best_hours:.0f}. "
            f"{day.creates} creates, {day.waited} waited, {day.lost} lost. {day.boots} boots, "
            f"{day.reboots} soon after a host had gone, {day.flaps} flaps. "
            f"{day.moves} moves, {day.stops} cold."
        )


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [1, 2, 3])
