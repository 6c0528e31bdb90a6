"""Carrying out the plan until nothing is left to do."""

import collections
import datetime
import time
from collections.abc import Callable

import msgspec
import prometheus_client
from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import keystone, placement, rest
from nova_nested.common import notify, worker_rpc
from nova_nested.common.exceptions import StepFailed
from nova_nested.controller import (
    conditions,
    filter_watch,
    history,
    observe,
    parents,
    plan,
    scope,
    state,
    steps,
    sweep,
    upgrades,
    uplinks,
)
from nova_nested.controller.drain import drainer
from nova_nested.controller.pools import pool_manager
from nova_nested.controller.reasons import Reason
from nova_nested.controller.zone_healing import healer
from nova_nested.db import engine, events, hosts, records, zones
from nova_nested.sandbox import devices

LOG = log.getLogger(__name__)

_HOSTS = prometheus_client.Gauge("nested_hosts", "Delegated hosts", ["status"])
_FAILURES = prometheus_client.Counter("nested_controller_failures", "Steps that failed", ["step"])
# Ends a pass in which steps keep succeeding without effect.
_MOST_ROUNDS = 10
# When many hosts come or go, a pass is long, and their status should not wait for its end.
_STALEST_STATUS = 5
# Passes over every zone come that much rarer, so that they take the same share of any cloud's time.
_SECONDS_A_HOST = 0.1


class Controller:
    """Observes the cloud, plans, acts, and writes the conditions."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        database: engine.Database,
        cloud: rest.Cloud,
        notifier: notify.Notify,
        measure: worker_rpc.Measure,
    ) -> None:
        self._notify = notifier
        self._database = database
        self._cloud = cloud
        self._parents = parents.ParentWatcher(database, cloud)
        self._uplinks = uplinks.UplinkWatcher(database, cloud, conf)
        self._sweeper = sweep.PortSweeper(database, cloud, conf)
        self._filters = filter_watch.FilterWatcher(cloud)
        self._drainer = drainer.Drainer(database, cloud, measure)
        self._healer = healer.Healer(conf, database, cloud)
        self._pools = pool_manager.PoolManager(conf, database, cloud, notifier)
        self._resync_interval: int = conf.controller.resync_interval
        self._enables_new_services: bool = conf.controller.enable_new_services
        self._swept_at = self._whole_at = float("-inf")
        self._scope = scope.Scope()
        # None makes the next pass look at every zone.
        self._observed: state.Observed | None = None
        self._absence = datetime.timedelta(seconds=conf.controller.absent_after)

    def converge(self, follows_changes: bool = False) -> bool:
        """Run one pass. True if something is waiting only for time to go by.

        One that `follows_changes` leaves out the zones that are at rest, until all are due.
        """
        now, wanted = time.monotonic(), self._wanted()
        if self._attempt("look up the parents", self._parents.refresh, wanted.hosts.values()):
            wanted = self._wanted()
        if is_due := now - self._swept_at >= self._resync_interval:
            self._swept_at = now
            self._attempt("look at the schedulers", self._filters.refresh)
            self._attempt("sweep the ports", self._sweeper.refresh)
            self._attempt("look up the projects", self._mark_orphans)
            offered = devices.names_in_placement(wanted.hosts.values())
            self._attempt(
                "remove the names of devices", placement.remove_device_names, self._cloud, offered
            )
            wanted = self._wanted()
        if self._attempt("look up the uplinks", self._uplinks.refresh, wanted, is_due):
            wanted = self._wanted()

        observed, filters = self._observed, self._filters.are_loaded
        is_stale = is_due and now - self._whole_at >= len(wanted.hosts) * _SECONDS_A_HOST
        if (
            not follows_changes
            or is_stale
            or not observed
            or observed.are_filters_loaded != filters
        ):
            self._observed, self._whole_at = None, now
        wanted, observed = self._take_steps(wanted)
        counts = collections.Counter(
            records.Status.STANDBY if host.dormant else host.status
            for host in wanted.hosts.values()
        )
        for status in records.Status:
            _HOSTS.labels(status).set(counts[status])
        is_healing = self._healer.advance(wanted, observed)
        is_emptying, are_pools_changing = (
            self._drainer.advance(wanted, observed),
            self._pools.advance(),
        )
        is_upgrading = upgrades.advance(self._database, wanted)
        return (
            is_emptying
            or is_healing
            or is_upgrading
            or are_pools_changing
            or any(
                host.phase is records.Phase.RECLAIMING and not observed.consumers.get(host.id)
                for host in wanted.hosts.values()
            )
        )

    def _take_steps(self, wanted: state.Wanted) -> tuple[state.Wanted, state.Observed]:
        """Take steps until none is left that works. Return what was last seen."""
        earlier, self._observed = self._observed, None
        failures: dict[str, str] = {}
        published_at = time.monotonic()
        for remaining in reversed(range(_MOST_ROUNDS)):
            if earlier:
                wanted = self._scope.narrow(wanted, observe.closed(self._cloud))
            if earlier and not wanted.zones:
                observed = earlier
            else:
                observed = observe.observed(self._cloud, wanted, self._filters.are_loaded, earlier)
            earlier = earlier and observed
            planned = plan.next_steps(wanted, observed, self._absence)
            if planned and time.monotonic() - published_at > _STALEST_STATUS:
                self._publish(wanted, observed, failures)
                published_at = time.monotonic()
            # Run every step, even after one has succeeded.
            if not sum(self._run(step, wanted, failures) for step in planned) or not remaining:
                break
            self._scope.unsettle(wanted.zones)
            wanted = self._wanted()
        self._publish(wanted, observed, failures)
        self._scope.note(wanted, (step.subject for step in planned), is_whole=not earlier)
        self._observed = observed
        return wanted, observed

    def _wanted(self) -> state.Wanted:
        return observe.wanted(self._database, self._enables_new_services)

    def _mark_orphans(self) -> None:
        with self._database.transaction() as connection:
            owned = zones.find(connection, orphaned=False)
        deleted = keystone.deleted_among(self._cloud, {zone.project_id for zone in owned})
        for zone in (each for each in owned if each.project_id in deleted):
            self._database.run(zones.update, zone.id, orphaned=True)

    def _attempt(self, purpose: str, work: Callable[..., object], *arguments: object) -> bool:
        """Whether it may have written. A service that is down must not stop the work on others."""
        try:
            return bool(work(*arguments))
        except rest.CloudError as error:
            LOG.warning("Could not %s: %s", purpose, error)
            return True

    def _run(self, step: steps.Step, wanted: state.Wanted, failures: dict[str, str]) -> bool:
        if step.subject in failures:
            return False
        try:
            step.run(self._cloud, self._database)
        except (StepFailed, rest.CloudError) as error:
            LOG.warning("%s failed: %s", step, error)
            _FAILURES.labels(type(step).__name__).inc()
            # The cloud's own words may name things that are not the owner's to see.
            is_for_owner = isinstance(error, StepFailed)
            failures[step.subject] = str(error) if is_for_owner else Reason.CloudRefused.message
            return False
        LOG.info("Done: %s", step)
        if isinstance(step, steps.ForgetHost) and not wanted.hosts[step.subject].dormant:
            self._notify("host.gone", notify.payload(wanted.hosts[step.subject]))
        elif isinstance(step, steps.ForgetZone):
            self._notify("zone.gone", notify.payload(wanted.zones[step.subject]))
        return True

    @engine.retry_on_deadlock
    def _publish(
        self, wanted: state.Wanted, observed: state.Observed, failures: dict[str, str]
    ) -> None:
        changed: list[tuple[str, records.Zone | records.Host, conditions.StatusAndConditions]] = []
        with self._database.transaction() as connection:
            for zone in wanted.zones.values():
                statuses = []
                for host in wanted.hosts_of(zone):
                    verdict = conditions.of_host(host, wanted, observed, failures.get(host.id))
                    if not host.dormant or verdict[0] is records.Status.STANDBY:
                        statuses.append(verdict[0])
                    is_news = verdict != (host.status, host.conditions)
                    if (
                        is_news
                        and hosts.set_status(connection, host, *verdict)
                        and not host.dormant
                    ):
                        changed.append(("host.status", host, verdict))
                        for news in history.of_host(host, verdict):
                            events.add(connection, host, *news)
                verdict = conditions.of_zone(
                    zone, statuses, wanted, observed, failures.get(zone.id)
                )
                is_news = verdict != (zone.status, zone.conditions)
                if is_news and zones.set_status(connection, zone, *verdict):
                    changed.append(("zone.status", zone, verdict))
                    for news in history.of_zone_or_pool(zone, verdict):
                        events.add(connection, zone, *news)
                aggregate = observed.aggregate_of(zone)
                if aggregate and aggregate.uuid != zone.aggregate_uuid:
                    zones.note_aggregate(connection, zone.id, aggregate.uuid)
        for each in changed:
            self._announce(*each)

    def _announce(
        self,
        event: str,
        record: records.Zone | records.Host,
        verdict: conditions.StatusAndConditions,
    ) -> None:
        changed = msgspec.structs.replace(record, status=verdict[0], conditions=verdict[1])
        self._notify(event, notify.payload(changed))
