"""Carrying out each pool's plan."""

import contextlib
import datetime
import functools
import time
import uuid
from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import astuple, replace
from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import keystone, placement, rest
from nova_nested.common import join_tokens, notify
from nova_nested.common.exceptions import BootFailed
from nova_nested.common.standby import Limit
from nova_nested.controller import history
from nova_nested.controller.packing import consolidation, survey
from nova_nested.controller.pools import booting, pool_plan, promises, sizing, standby_plan
from nova_nested.controller.pools.situation import Changes, Situation
from nova_nested.db import engine, events, hosts, leases, pools, quotas, records, zones
from nova_nested.sandbox import claims, text

LOG = log.getLogger(__name__)

# How often a pool looks for empty hosts, unless [pool] scale_interval is shorter.
_IDLE_LOOK_SECONDS = 15
# Each round of a pool's standby plan may call for another.
_MOST_ROUNDS = 8
_RECLAIMING = {"phase": records.Phase.RECLAIMING, "status": records.Status.RECLAIMING}
_CALLED_OFF = "The pool keeps the host after all."

_TASKS = {
    records.Task.DRAIN: ("host.drain", "The pool no longer needs the host, and drains it."),
    records.Task.REPLACE: ("host.heal", "The host has stayed silent, so the pool replaces it."),
    records.Task.UNFENCE: (
        "host.unfence",
        "The host has returned, so no more servers are rebuilt.",
    ),
    records.Task.EVACUATE: ("host.evacuate", "The pool rebuilds the host's servers elsewhere."),
}


class PoolManager:
    """Boots, drains and reclaims the hosts of pools."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        database: engine.Database,
        cloud: rest.Cloud,
        announce: notify.Notify,
    ) -> None:
        self._conf = conf
        self._database = database
        self._cloud = cloud
        self._notify = announce
        self._booter = booting.Booter(conf, database, cloud)
        self._survey = survey.Survey(cloud)
        self._sizers: dict[str, sizing.Sizer] = {}
        self._weighed_at: dict[str, float] = {}
        self._has_written = False

    def advance(self) -> bool:
        """Advance every pool, and return whether one is in the middle of a change."""
        with self._database.transaction() as connection:
            every = pools.find(connection)
        limits: dict[str, list[Limit | None]] = {}
        self._has_written = False
        for pool in every:
            try:
                self._keep(pool.id)
            except rest.CloudError as error:
                LOG.warning("Could not keep pool %s: %s", pool.id, error)
            limits.setdefault(pool.zone_id, []).append(self._conclude(pool.id))
        for zone_id, found in limits.items():
            first = next((each for each in Limit if each in found), None)
            self._has_written |= self._database.run(_note_growth, zone_id, first)
        moving = (records.Status.PENDING, records.Status.CHANGING, records.Status.DELETING)
        return self._has_written or any(each.status in moving for each in every)

    def _keep(self, pool_id: str) -> None:
        seen = self._look(pool_id)
        seen = self._write(seen, sizing.called_off(seen))
        if seen.is_on_demand and not promises.of(seen.pool) and not seen.is_backing_off:
            try:
                promised = Changes({"promise": self._booter.estimate(seen.pool)})
                seen = self._write(seen, promised)
            except BootFailed as error:
                seen = self._back_off(pool_id, None, error)
        # An outage of Placement must not keep a create's parent from being booted.
        with contextlib.suppress(rest.CloudError):
            seen = self._write(seen, self._scale(seen))
        for _ in range(_MOST_ROUNDS):
            if not (changes := standby_plan.next_changes(seen)):
                break
            seen = self._write(seen, changes)
        self._change(seen)

    def _conclude(self, pool_id: str) -> Limit | None:
        """Show a pool's status, or remove a pool that is gone. Return what limits its growth."""
        seen = self._look(pool_id)
        if seen.pool.deleting and not seen.hosts and not seen.dormant:
            try:
                keystone.revoke_trust(self._cloud, seen.pool.trust_id)
            except rest.CloudError as error:
                LOG.warning("Could not revoke the trust of pool %s: %s", pool_id, error)
                return None
            self._database.run(pools.remove, pool_id)
            self._sizers.pop(pool_id, None)
            self._notify("pool.gone", notify.payload(seen.pool))
            return None
        status, shown = pool_plan.verdict(seen)
        if (status, shown) != (seen.pool.status, seen.pool.conditions):
            news = list(history.of_zone_or_pool(seen.pool, (status, shown)))
            self._database.run(_update, seen.pool, news, status=status, conditions=shown)
            self._notify(
                "pool.status", notify.payload(replace(seen.pool, status=status, conditions=shown))
            )
        return standby_plan.limit(seen)

    def _look(self, pool_id: str) -> Situation:
        with self._database.snapshot() as connection:
            (pool,) = pools.find(connection, id=pool_id)
            # A zone may be gone before a pool that is being deleted.
            zone = zones.get(connection, pool.zone_id)
            zone_hosts = hosts.find(connection, zone_id=pool.zone_id)
            return Situation(
                pool,
                zone_hosts,
                records.now(),
                leases.reachable_since(connection),
                datetime.timedelta(seconds=self._conf.pool.heal_after),
                dormant=hosts.find(connection, pool_id=pool_id, dormant=True),
                allowance=self._allowance(connection, pool, zone_hosts),
                most_standbys=self._conf.pool.standby_hosts,
                is_trusted=zone is not None and zone.trusted,
                cheapest=functools.partial(self._cheapest, zone, zone_hosts),
            )

    def _allowance(
        self, connection: sa.Connection, pool: records.Pool, zone_hosts: Sequence[records.Host]
    ) -> int:
        quota = quotas.get(connection, self._conf, pool.project_id)
        most = [quota.hosts - hosts.count(connection, project_id=pool.project_id)]
        if pool.max_size and (one := promises.capacity(pool)):
            room = claims.room(quota, (each.promised for each in zone_hosts))
            most += [left // each for left, each in zip(astuple(room), astuple(one), strict=True)]
        return max(min(most), 0)

    def _cheapest(
        self,
        zone: records.Zone | None,
        zone_hosts: Sequence[records.Host],
        among: Sequence[records.Host],
        policy: str | None,
    ) -> str | None:
        if zone is None:
            return None
        layout = self._survey.read(zone, zone_hosts)
        found = consolidation.cheapest(layout, [each.id for each in among], policy)
        return found.host_id if found and not (policy and found.why_not) else None

    def _scale(self, seen: Situation) -> Changes:
        pool, interval = seen.pool, self._conf.pool.scale_interval
        if not pool.max_size or pool.deleting:
            self._sizers.pop(pool.id, None)
            return Changes()
        waited = time.monotonic() - self._weighed_at.get(pool.id, float("-inf"))
        pause = interval if sizing.keeps_a_fifth(pool) else min(interval, _IDLE_LOOK_SECONDS)
        if waited < pause and pool.id in self._sizers and (seen.active or pool.size):
            return Changes()
        self._weighed_at[pool.id] = time.monotonic()
        with self._database.transaction() as connection:
            its_zone = zones.find(connection, id=pool.zone_id)
        used = placement.usages(self._cloud, its_zone, [each.promised for each in seen.active])
        sizer = self._sizers.setdefault(pool.id, sizing.Sizer(datetime.timedelta(seconds=interval)))
        return sizer.next_changes(seen, used)

    def _change(self, seen: Situation) -> None:
        plan = pool_plan.next_changes(seen)
        self._database.run(_record_plan, seen, plan)
        for host in (h for h in seen.counted if h.id not in plan.tasks and _is_starting(h)):
            self._bring_up(seen, host)
        for _ in range(plan.boots):
            if (seen := self._look(seen.pool.id)).is_backing_off:
                return
            try:
                self._bring_up(seen, self._new_host(seen))
            except BootFailed as error:
                self._back_off(seen.pool.id, None, error)

    def _bring_up(self, seen: Situation, host: records.Host) -> None:
        try:
            self._booter.bring_up(seen.pool, host, seen.now)
        except BootFailed as error:
            self._back_off(seen.pool.id, host.id, error)

    @engine.retry_on_deadlock
    def _new_host(self, seen: Situation) -> records.Host:
        """The record comes first, so that no crash leaves a parent that nobody knows of."""
        pool = seen.pool
        with quotas.held(self._database, self._conf, pool.project_id) as (connection, quota):
            if hosts.count(connection, project_id=pool.project_id) >= quota.hosts:
                raise BootFailed(
                    f"The project has reached its quota of {quota.hosts} hosts. Make the "
                    "pool smaller, reclaim a host, or ask the operator to raise the quota. "
                    "To replace its hosts, a pool needs room for one more.",
                    Limit.QUOTA,
                )
            # A standby takes creates while it boots, which would otherwise start another parent.
            in_order = standby_plan.in_order(seen) if seen.is_on_demand else []
            if host := next(
                filter(None, (hosts.get(connection, e.id, True) for e in in_order)), None
            ):
                hosts.update(connection, host.id, **(values := standby_plan.woken(seen, host)))
                host = replace(host, **values)
            else:
                hosts.add(connection, host := promises.new_host(pool, str(uuid.uuid4())))
            events.add(connection, host, "host.delegate", f"Pool {pool.name} has added the host.")
        self._notify("host.delegate", notify.payload(host))
        return host

    def _back_off(self, pool_id: str, host_id: str | None, error: BootFailed) -> Situation:
        LOG.info("Pool %s is backing off: %s", pool_id, text.clean(str(error)))
        # The records are read again, and once more if somebody changes them meanwhile.
        for _ in range(_MOST_ROUNDS):
            seen = self._look(pool_id)
            host = next((each for each in seen.counted if each.id == host_id), None)
            changes = standby_plan.after_failure(seen, host, Limit(error.kind), str(error))
            if self._try_to_write(seen, changes):
                break
        return self._look(pool_id)

    def _write(self, seen: Situation, changes: Changes) -> Situation:
        """Write the changes unless the records have changed, and return how things stand then."""
        if not changes:
            return seen
        is_written, now = self._try_to_write(seen, changes), self._look(seen.pool.id)
        woken = changes.hosts.keys() & {each.id for each in seen.dormant} if is_written else ()
        for host in (each for each in now.hosts if each.id in woken):
            self._notify("host.delegate", notify.payload(host))
        return now

    @engine.retry_on_deadlock
    def _try_to_write(self, seen: Situation, changes: Changes) -> bool:
        pool, before = seen.pool, {each.id: each for each in (*seen.hosts, *seen.dormant)}
        self._has_written = True
        with quotas.held(self._database, self._conf, pool.project_id) as (connection, quota):
            wakes = sum(each.get("dormant") is False for each in changes.hosts.values())
            if wakes and hosts.count(connection, project_id=pool.project_id) + wakes > quota.hosts:
                return False
            if pools.get(connection, pool.id, lock=True) != pool:
                return False
            for host_id in changes.hosts:
                now = hosts.get(connection, host_id, lock=True)
                if now is None or now.revision != before[host_id].revision:
                    return False
            if changes.pool:
                pools.update(connection, pool.id, **changes.pool)
            for host_id, values in changes.hosts.items():
                hosts.update(connection, host_id, **values)
            self._add_standbys(connection, seen, changes.new_standbys)
            for each in changes.events:
                events.add(connection, *each)
        return True

    def _add_standbys(self, connection: sa.Connection, seen: Situation, count: int) -> None:
        pool, first, url = seen.pool, standby_plan.next_number(seen), None
        if self._conf.join.project_gateway_urls:
            url = join_tokens.gateway_url(self._conf, pool.project_id)
        for number in range(first, first + count):
            hosts.add(connection, promises.new_standby(pool, str(uuid.uuid4()), number, url))


def _update(
    connection: sa.Connection, /, pool: records.Pool, news: Sequence[history.News], **values: object
) -> None:
    pools.update(connection, pool.id, **values)
    for each in news:
        events.add(connection, pool, *each)


def _note_growth(connection: sa.Connection, zone_id: str, limit: Limit | None) -> bool:
    """Record what the scheduler is to say when the zone has no room. True if that is news."""
    zone = zones.get(connection, zone_id)
    if is_news := zone is not None and zone.growth != limit:
        zones.update(connection, zone_id, growth=limit)
    return is_news


def _record_plan(connection: sa.Connection, seen: Situation, plan: pool_plan.Plan) -> None:
    pool, planned = seen.pool, {*plan.tasks, *plan.reclaims, *plan.reinstated}
    for host in (each for each in seen.hosts if each.id in planned):
        now = hosts.get(connection, host.id, lock=True)
        # Its owner has disabled or enabled it since the plan was made.
        if now is None or (now.disabled, now.emptying) != (host.disabled, host.emptying):
            continue
        task = plan.tasks.get(host.id)
        if task and not host.is_standby:
            emptying = records.Drain(
                task=task, started_at=seen.now, keeps_disks=host.keeps_disks, by_pool=True
            )
            if task is records.Task.UNFENCE and host.emptying:
                emptying = replace(emptying, started_at=host.emptying.started_at)
            hosts.update(connection, host.id, surplus=True, disabled=True, emptying=emptying)
            events.add(connection, host, *_TASKS[task])
        elif host.id in plan.reinstated:
            _reinstate(connection, host)
        else:
            # A standby has no servers to drain, and its worker fails those that wait for it.
            hosts.update(connection, host.id, **_RECLAIMING)
    if pool_plan.is_over_failure(seen):
        pools.update(connection, pool.id, **standby_plan.FRESH_START)


def _reinstate(connection: sa.Connection, host: records.Host) -> None:
    hosts.update(connection, host.id, surplus=False, disabled=False, emptying=None)
    if not (host.emptying and host.emptying.consolidate):
        events.add(connection, host, "host.reinstate", "The pool no longer replaces the host.")
        return
    events.add(connection, host, "host.reinstate", f"{_CALLED_OFF} {host.emptying.progress}")
    if pool := pools.get(connection, host.pool_id or "", lock=True):
        pools.update(connection, pool.id, size=min(pool.size + 1, pool.max_size or pool.size + 1))


def _is_starting(host: records.Host) -> bool:
    return host.parent is None or host.facts is None or host.is_standby
