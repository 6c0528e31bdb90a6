"""Carrying out each pool's plan."""

import base64
import datetime
import time
import uuid
from collections.abc import Sequence

import sqlalchemy as sa
from msgspec.structs import astuple, replace
from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import keystone, placement, rest, servers
from nova_nested.common import agent_packages, join_script, join_tokens, lineage, names, notify
from nova_nested.common.exceptions import BootFailed
from nova_nested.controller import history
from nova_nested.controller.pools import pool_plan
from nova_nested.db import engine, events, hosts, leases, pools, quotas, records, zones
from nova_nested.sandbox import text

LOG = log.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 30, 3600
_CONSOLE_INTERVAL = datetime.timedelta(seconds=15)
_RECLAIMING = {"phase": records.Phase.RECLAIMING, "status": records.Status.RECLAIMING}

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
        self._weighed_at: dict[str, float] = {}
        # When the console of each starting host was last read.
        self._read_at: dict[str, datetime.datetime] = {}

    def advance(self) -> bool:
        """Advance every pool, and return whether one is in the middle of a change."""
        with self._database.transaction() as connection:
            every = pools.find(connection)
        for pool in every:
            try:
                self._keep(pool.id)
            except rest.CloudError as error:
                LOG.warning("Could not keep pool %s: %s", pool.id, error)
        moving = (records.Status.PENDING, records.Status.CHANGING, records.Status.DELETING)
        return any(each.status in moving for each in every)

    def _keep(self, pool_id: str) -> None:
        seen = self._look(pool_id)
        if seen.pool.deleting and not seen.hosts:
            keystone.revoke_trust(self._cloud, seen.pool.trust_id)
            self._database.run(pools.remove, pool_id)
            self._notify("pool.gone", notify.payload(seen.pool))
            return
        self._scale(seen)
        try:
            self._change(self._look(pool_id))
        except BootFailed as error:
            self._back_off(seen.pool, str(error))
        seen = self._look(pool_id)
        status, shown = pool_plan.verdict(seen)
        if (status, shown) != (seen.pool.status, seen.pool.conditions):
            news = list(history.of_zone_or_pool(seen.pool, (status, shown)))
            self._database.run(_update, seen.pool, news, status=status, conditions=shown)
            self._notify(
                "pool.status", notify.payload(replace(seen.pool, status=status, conditions=shown))
            )

    def _look(self, pool_id: str) -> pool_plan.Situation:
        with self._database.snapshot() as connection:
            (pool,) = pools.find(connection, id=pool_id)
            return pool_plan.Situation(
                pool,
                hosts.find(connection, zone_id=pool.zone_id),
                records.now(),
                leases.reachable_since(connection),
                datetime.timedelta(seconds=self._conf.pool.heal_after),
            )

    def _scale(self, seen: pool_plan.Situation) -> None:
        pool = seen.pool
        waited = time.monotonic() - self._weighed_at.setdefault(pool.id, time.monotonic())
        is_due = pool.max_size and waited >= self._conf.pool.scale_interval
        if not is_due or not seen.active or pool_plan.verdict(seen)[0] is not records.Status.READY:
            return
        self._weighed_at[pool.id] = time.monotonic()
        with self._database.transaction() as connection:
            its_zone = zones.find(connection, id=pool.zone_id)
        usages = placement.usages(self._cloud, its_zone, seen.active).values()
        totals = map(sum, zip(*map(astuple, usages), strict=True))
        used = dict(zip(names.PREPAID_CLASSES, totals, strict=True))
        if (size := pool_plan.scaled_size(seen, used)) != pool.size:
            self._database.run(_resize, pool, size)

    def _change(self, seen: pool_plan.Situation) -> None:
        pool, plan = seen.pool, pool_plan.next_changes(seen)
        self._database.run(_record_plan, seen, plan)
        starting = [h for h in seen.counted if h.id not in plan.tasks and _is_starting(h)]
        for index in range(len(starting) + plan.boots):
            host = starting[index] if index < len(starting) else self._new_host(pool)
            try:
                self._bring_up(pool, host, seen.now)
            except BootFailed:
                self._database.run(hosts.update, host.id, **_RECLAIMING)
                raise

    @engine.retry_on_deadlock
    def _new_host(self, pool: records.Pool) -> records.Host:
        """The record comes first, so that no crash leaves a parent that nobody knows of."""
        host_id, now = str(uuid.uuid4()), records.now()
        host = records.Host(
            id=host_id,
            zone_id=pool.zone_id,
            project_id=pool.project_id,
            name=f"{pool.name}-{host_id[:8]}",
            created_at=now,
            updated_at=now,
            wanted_attachment=pool.wanted_attachment,
            pool_id=pool.id,
            template=pool.template,
        )
        with quotas.held(self._database, self._conf, pool.project_id) as (connection, quota):
            if hosts.count(connection, project_id=pool.project_id) >= quota.hosts:
                raise BootFailed(
                    f"The project has reached its quota of {quota.hosts} hosts. Make the "
                    "pool smaller, reclaim a host, or ask the operator to raise the quota. "
                    "To replace its hosts, a pool needs room for one more."
                )
            hosts.add(connection, host)
            events.add(connection, host, "host.delegate", f"Pool {pool.name} has added the host.")
        self._notify("host.delegate", notify.payload(host))
        return host

    def _bring_up(self, pool: records.Pool, host: records.Host, now: datetime.datetime) -> None:
        patience = self._conf.pool.boot_timeout
        deleted = BootFailed(f"The parent {host.name} was deleted before it joined.")
        if host.parent_is_gone:
            raise deleted
        if now - host.created_at > datetime.timedelta(seconds=patience):
            raise BootFailed(
                f"{host.name} did not join within {patience} seconds. Give the pool an image that "
                "runs user data, and a network that reaches the cloud's gateway."
            )
        if host.parent:
            self._look_for_failed_join(host, now)
            return
        found = servers.tagged(self._cloud, pool.project_id, names.service_name(host.id))
        if not found and not host.parent_id:
            self._boot(pool, host)
        elif not found:
            raise deleted
        elif found[0].status == "ERROR":
            raise BootFailed(
                f"{host.name} failed to boot: {_sentence(found[0].fault.get('message'))} If that "
                "lasts, give the pool another flavor, image or availability zone."
            )
        elif found[0].status != "BUILD":
            parent = servers.as_parent(self._cloud, found[0])
            with self._database.transaction() as connection:
                depth = lineage.depth_on(connection, found[0].host)
            if depth > self._conf.api.max_depth:
                raise BootFailed(
                    f"{host.name} would be a host at depth {depth}, which is too deep. "
                    "Give the pool an availability zone of a lower layer, or ask the operator to "
                    "raise max_depth."
                )
            self._database.run(
                hosts.update, host.id, parent_id=found[0].id, parent=parent, depth=depth
            )

    def _look_for_failed_join(self, host: records.Host, now: datetime.datetime) -> None:
        recent = {each: at for each, at in self._read_at.items() if now - at < _CONSOLE_INTERVAL}
        self._read_at = {host.id: now} | recent
        if host.id in recent or not host.parent_id:
            return
        if why := join_script.failure_in(servers.console_tail(self._cloud, host.parent_id)):
            raise BootFailed(
                f"{host.name} did not join. Its console says: {_sentence(why)} Give the pool "
                "another image or network, on which that does not happen."
            )

    def _boot(self, pool: records.Pool, host: records.Host) -> None:
        token, _ = self._database.run(join_tokens.issue, self._conf, host)
        download = agent_packages.download(self._conf, host.project_id)
        # The cloud boots a pool's parents, so it has root on them anyway.
        script = join_script.render(token, download, allow_upgrades=True)
        optional = {
            "availability_zone": pool.availability_zone,
            "key_name": pool.key_name,
            "security_groups": [{"name": each} for each in pool.security_groups],
        }
        server = {
            "name": host.name,
            "flavorRef": pool.flavor_id,
            **_root_disk(pool),
            "networks": [{"uuid": pool.network_id}],
            "user_data": base64.b64encode(script.encode()).decode(),
            "tags": [names.service_name(host.id)],
            **{name: value for name, value in optional.items() if value},
        }
        try:
            made = self._cloud.nova_by_trust(pool.trust_id).send(
                "POST", "/servers", {"server": server}
            )
        except rest.Refused as error:
            if "/auth/tokens" in str(error.url):
                raise BootFailed(
                    "The pool's trust is revoked, or the user who gave it has lost the role. Give "
                    "a new one: edit the pool in the dashboard and tick 'Boot hosts as me', or run "
                    f"'openstack nested pool set --renew-trust {pool.name}'."
                ) from None
            raise BootFailed(
                f"Nova refused the parent: {_sentence(rest.explanation(error)[:500])} Change that "
                "setting of the pool. If a quota is used up, free some of it or have it raised."
            ) from None
        self._database.run(hosts.update, host.id, parent_id=made["server"]["id"])

    def _back_off(self, pool: records.Pool, failure: str) -> None:
        LOG.info("Pool %s is backing off: %s", pool.id, text.clean(failure))
        wait = min(_FIRST_WAIT * 2 ** min(pool.failures, 10), _LONGEST_WAIT)
        retry_at = records.now() + datetime.timedelta(seconds=wait)
        self._database.run(
            pools.update, pool.id, failures=pool.failures + 1, failure=failure, retry_at=retry_at
        )


def _update(
    connection: sa.Connection, /, pool: records.Pool, news: Sequence[history.News], **values: object
) -> None:
    pools.update(connection, pool.id, **values)
    for each in news:
        events.add(connection, pool, *each)


def _resize(connection: sa.Connection, pool: records.Pool, size: int) -> None:
    """Set a pool's size, unless its owner has changed the pool since it was read."""
    if pools.get(connection, pool.id, lock=True) == pool:
        told = f"The pool follows its use, from {pool.size} to {size} host(s)."
        _update(connection, pool, [("pool.resize", told)], size=size)


def _record_plan(
    connection: sa.Connection, seen: pool_plan.Situation, plan: pool_plan.Plan
) -> None:
    pool, planned = seen.pool, {*plan.tasks, *plan.reclaims, *plan.reinstated}
    for host in (each for each in seen.hosts if each.id in planned):
        now = hosts.get(connection, host.id, lock=True)
        # Its owner has disabled or enabled it since the plan was made.
        if now is None or (now.disabled, now.emptying) != (host.disabled, host.emptying):
            continue
        if task := plan.tasks.get(host.id):
            emptying = records.Drain(
                task=task, started_at=seen.now, keeps_disks=host.keeps_disks, by_pool=True
            )
            if task is records.Task.UNFENCE and host.emptying:
                emptying = replace(emptying, started_at=host.emptying.started_at)
            hosts.update(connection, host.id, surplus=True, disabled=True, emptying=emptying)
            events.add(connection, host, *_TASKS[task])
        elif host.id in plan.reinstated:
            hosts.update(connection, host.id, surplus=False, disabled=False, emptying=None)
            events.add(connection, host, "host.reinstate", "The pool no longer replaces the host.")
        else:
            hosts.update(connection, host.id, **_RECLAIMING)
    if pool.retry_at:
        newest = seen.hosts[-1:]
        is_ready = newest and newest[0].status is records.Status.READY
        # A boot may also have failed for a host that has since become needless.
        is_whole = pool_plan.verdict(seen)[0] is records.Status.READY
        if is_whole or (is_ready and newest[0].created_at >= pool.retry_at):
            pools.update(connection, pool.id, failures=0, failure=None, retry_at=None)


def _root_disk(pool: records.Pool) -> dict[str, object]:
    if not pool.root_volume_gb:
        return {"imageRef": pool.image_id}
    volume = {"source_type": "image", "uuid": pool.image_id, "destination_type": "volume"}
    own = {"boot_index": 0, "volume_size": pool.root_volume_gb, "delete_on_termination": True}
    return {"block_device_mapping_v2": [volume | own]}


def _sentence(words: object) -> str:
    """Another program's words, so that our own can follow them."""
    return f"{text.clean(words).rstrip(' .')}."


def _is_starting(host: records.Host) -> bool:
    return host.parent is None or host.facts is None
