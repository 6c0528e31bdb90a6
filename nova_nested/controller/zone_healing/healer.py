"""Beginning, pausing and ending the healing of lost hosts. A crash loses no progress.

A lost host is not disabled, so it serves the servers that have waited as soon as it returns.
"""

import datetime
import functools
import time
from collections.abc import Collection

from msgspec.structs import replace
from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import rest, scheduling, servers
from nova_nested.controller import conditions, state
from nova_nested.controller.drain import drain_plan
from nova_nested.controller.pools import healing as silences
from nova_nested.controller.zone_healing.rescue import Rescue
from nova_nested.db import engine, hosts, leases, pools, records, zones

LOG = log.getLogger(__name__)

_REMEMBERED = 4096
# How often servers that wait are looked at, however often the controller is woken.
_RECHECK_SECONDS = 10


class Healer:
    """Takes the healing of each lost host one step further."""

    def __init__(self, conf: cfg.ConfigOpts, database: engine.Database, cloud: rest.Cloud) -> None:
        self._database, self._cloud = database, cloud
        self._patience = datetime.timedelta(seconds=conf.pool.heal_after)
        self._ties_of = functools.lru_cache(_REMEMBERED)(functools.partial(scheduling.ties, cloud))
        self._looked_at: dict[str, float] = {}

    def advance(self, wanted: state.Wanted, observed: state.Observed) -> bool:
        """Advance all healing. True if something waits only for Nova, or has just changed."""
        concerned = {h.zone_id for h in wanted.hosts.values() if h.healing or silences.since(h)}
        now = time.monotonic()
        self._looked_at = {
            k: at for k, at in self._looked_at.items() if now - at < _RECHECK_SECONDS
        }
        if not concerned:
            return False
        with self._database.transaction() as connection:
            healing = {zone.id for zone in zones.find(connection, heal=True)}
        begun = {host.zone_id for host in wanted.hosts.values() if host.healing}
        busy = [
            self._in_zone(each, each in healing, wanted, observed)
            for each in concerned & (healing | begun)
        ]
        return any(busy)

    def _in_zone(
        self, zone_id: str, heals: bool, wanted: state.Wanted, observed: state.Observed
    ) -> bool:
        with self._database.snapshot() as connection:
            its_hosts = hosts.find(connection, zone_id=zone_id)
            reachable_since = leases.reachable_since(connection)
            healing_pools = {e.id for e in pools.find(connection, zone_id=zone_id, heal=True)}
        silence = silences.Silence(its_hosts, records.now(), reachable_since, self._patience)
        is_busy = False
        for host in its_hosts:
            try:
                is_lost = heals and _is_lost(host, healing_pools)
                changed = self._step(host, is_lost, silence, wanted, observed)
            except rest.CloudError as error:
                LOG.warning("Could not heal host %s: %s", host.id, error)
                progress = f"{rest.summary(error)} Healing goes on by itself."
                changed = host.healing and replace(host.healing, progress=progress, is_stuck=False)
            if changed != host.healing:
                self._database.run(hosts.update, host.id, healing=changed)
            is_busy |= changed != host.healing or bool(changed and not _is_at_rest(changed))
        return is_busy

    def _step(
        self,
        host: records.Host,
        is_lost: bool,
        silence: silences.Silence,
        wanted: state.Wanted,
        observed: state.Observed,
    ) -> records.Healing | None:
        """Return the host's record of healing as it should be now."""
        healing = host.healing
        is_back = wanted.is_connected(host) or not conditions.failing_since(host, "Connected")
        if healing and (is_back or healing.has_returned):
            return self._undo(host, replace(healing, has_returned=True))
        if is_back or not is_lost:
            return None
        may_act = silence.is_overdue(host) and silence.is_conclusive
        if healing is None:
            # Nothing is done before the next pass, in which the scheduler learns of it.
            begun = records.Healing(started_at=silence.now, is_paused=not may_act)
            return begun if silence.is_overdue(host) else None
        if not may_act and not healing.is_done:
            return replace(healing, is_paused=True)
        service = observed.service_of(host)
        is_due = not _is_at_rest(healing) or healing.is_paused or host.id not in self._looked_at
        if healing.is_done or not is_due or not service or not service.id:
            return healing
        self._looked_at[host.id] = time.monotonic()
        return Rescue(self._database, self._cloud, host, healing, self._ties_of).advance(service.id)

    def _undo(self, host: records.Host, healing: records.Healing) -> records.Healing | None:
        """End the healing of a host that has returned, maybe while its parent was being stopped."""
        was_stopping = healing.stops_parent and not healing.has_stopped_parent
        parent = servers.get(self._cloud, host.parent_id or "") if was_stopping else None
        if parent and (parent.task or parent.status == "SHUTOFF"):
            plan = drain_plan.restarting(parent)
        else:
            moves = servers.moves_from(self._cloud, host.id, healing.started_at)
            children = servers.on_host(self._cloud, host.id)
            plan = drain_plan.after_return(children, moves, records.now())
        for action in plan.actions:
            servers.try_to(self._cloud, action.server_id, action.name, action.arguments)
        if plan.is_done:
            return None
        return replace(
            healing, progress=plan.progress, is_paused=False, is_stuck=False, is_done=False
        )


def _is_lost(host: records.Host, healing_pools: Collection[str]) -> bool:
    """Whether a host is silent, and neither its owner nor its pool is seeing to that."""
    is_seen_to = host.emptying is not None or host.pool_id in healing_pools
    return not is_seen_to and silences.since(host) is not None


def _is_at_rest(healing: records.Healing) -> bool:
    return healing.is_done or healing.is_stuck or healing.is_paused
