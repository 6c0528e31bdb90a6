"""From what is wanted and what is observed to the next steps. No side effects."""

import datetime
from collections.abc import Iterator

from nova_nested.common import names
from nova_nested.controller import conditions, marking, steps
from nova_nested.controller.state import Aggregate, Observed, Service, Wanted
from nova_nested.db.records import Host, Phase, Zone

# A scheduler may still claim a host that it picked just before the host was closed.
SETTLING_TIME = datetime.timedelta(seconds=3)


def next_steps(wanted: Wanted, observed: Observed, absence: datetime.timedelta) -> list[steps.Step]:
    planned: list[steps.Step] = []
    for zone in wanted.zones.values():
        aggregate = observed.aggregate_of(zone)
        planned += _expulsions(zone, wanted, aggregate) if aggregate else ()
        marks = _for_zone(zone, wanted, observed)
        planned += marks.todo
        for host in wanted.hosts_of(zone):
            # A host may be entered and opened only in an aggregate that describes it truly.
            is_stale = marks.is_zone_stale or host.id in marks.stale_host_ids
            planned += _for_host(host, None if is_stale else aggregate, wanted, observed)
            service, since = observed.service_of(host), conditions.failing_since(host, "Connected")
            is_absent = since and wanted.now - since >= absence and not wanted.is_connected(host)
            if is_absent and service and service.id and not service.forced_down:
                planned.append(steps.ForceDown(host.id, service.id))
    return planned


def _expulsions(zone: Zone, wanted: Wanted, aggregate: Aggregate) -> list[steps.Step]:
    staying = {host.id for host in wanted.hosts_of(zone)} | wanted.unknown_among(aggregate)
    strangers = aggregate.hosts - set(map(names.service_name, staying))
    return [steps.Expel(zone.id, aggregate.id, each) for each in sorted(strangers)]


def _for_zone(zone: Zone, wanted: Wanted, observed: Observed) -> marking.Marking:
    first, second = observed.aggregate_of(zone), observed.details_of(zone)
    todo: list[steps.Step] = []
    if zone.deleting and not wanted.hosts_of(zone) and not (first and wanted.unknown_among(first)):
        todo += [steps.DeleteAggregate(zone.id, each.id) for each in (first, second) if each]
        todo = todo or [steps.ForgetZone(zone.id)]
    elif not observed.name_is_taken(zone):
        if first:
            return marking.plan(zone, wanted, first, second)
        todo = [steps.CreateAggregate(zone.id), *[steps.CreateDetails(zone.id)] * (not second)]
    return marking.Marking(tuple(todo), is_zone_stale=True)


def _for_host(
    host: Host, aggregate: Aggregate | None, wanted: Wanted, observed: Observed
) -> Iterator[steps.Step]:
    service = observed.service_of(host)
    has_provider = host.id in observed.providers
    is_open = has_provider and host.id not in observed.closed
    fit = host.is_offered or conditions.unfitness(host, wanted, observed) is None
    if is_open and not fit:
        yield steps.Close(host.id, host.epoch)
    trusted = wanted.zones[host.zone_id].trusted and host.is_approved
    if has_provider and trusted != (host.id in observed.trusted) and (aggregate or not trusted):
        yield steps.SetTrust(host.id, trusted)
    if service and not service.id:
        return
    if service:
        yield from _for_service(host, service, wanted, observed)
    if host.phase is Phase.RETIRED:
        if not wanted.is_served(host):
            yield steps.DeleteService(host.id, service.id) if service else steps.ForgetHost(host.id)
        return
    if host.parent_is_gone and service and not service.forced_down:
        yield steps.DeclareLost(host.id, service.id)
    if host.fenced and service and wanted.is_connected(host):
        yield steps.LiftForcedDown(host.id, service.id)
    if host.phase is Phase.RECLAIMING:
        if not has_provider or (not is_open and _is_surely_empty(host, wanted, observed)):
            yield steps.Retire(host.id)
    elif service and has_provider and aggregate:
        if service.host not in aggregate.hosts:
            yield steps.Enrol(host.id, aggregate.id, aggregate.uuid)
        elif host.id not in observed.aggregated:
            yield steps.Mirror(host.id, aggregate.id, aggregate.uuid)
        elif fit and not is_open:
            yield steps.Open(host.id, aggregate.id, aggregate.uuid)


def _for_service(
    host: Host, service: Service, wanted: Wanted, observed: Observed
) -> Iterator[steps.Step]:
    """A scheduler without our filters ignores our traits, but not a disabled service."""
    if observed.are_filters_loaded is False:
        if service.status == "enabled":
            yield steps.DisableService(host.id, service.id)
    elif (service.is_disabled_for_filters and observed.are_filters_loaded) or (
        service.is_disabled_as_new and wanted.enables_new_services
    ):
        yield steps.EnableService(host.id, service.id)


def _is_surely_empty(host: Host, wanted: Wanted, observed: Observed) -> bool:
    closed_since = conditions.failing_since(host)
    settled = closed_since is not None and wanted.now - closed_since >= SETTLING_TIME
    return settled and not observed.consumers.get(host.id)
