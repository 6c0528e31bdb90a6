"""From what is wanted and what is observed to the next steps. No side effects."""

import dataclasses
import datetime
from collections.abc import Iterator

from nova_nested.common import aggregate_metadata, lineage, names
from nova_nested.controller import conditions, saved_settings, steps
from nova_nested.controller.state import Aggregate, Observed, Service, Wanted
from nova_nested.db.records import Host, Phase, Zone
from nova_nested.sandbox import claims
from nova_nested.wiring import reach

# A scheduler may still claim a host that it picked just before the host was closed.
SETTLING_TIME = datetime.timedelta(seconds=3)


def next_steps(wanted: Wanted, observed: Observed, absence: datetime.timedelta) -> list[steps.Step]:
    planned: list[steps.Step] = []
    for zone in wanted.zones.values():
        zone_steps = list(_for_zone(zone, wanted, observed))
        planned += zone_steps
        # A host may be entered and opened only in an aggregate that describes it truly.
        unmarked = any(isinstance(step, steps.SetMetadata) for step in zone_steps)
        usable = not unmarked and not observed.name_is_taken(zone)
        aggregate = observed.aggregate_of(zone) if usable else None
        for host in wanted.hosts_of(zone):
            planned += _for_host(host, aggregate, wanted, observed)
            service, since = observed.service_of(host), conditions.failing_since(host, "Connected")
            is_absent = since and wanted.now - since >= absence and not wanted.is_connected(host)
            if is_absent and service and service.id and not service.forced_down:
                planned.append(steps.ForceDown(host.id, service.id))
    return planned


def zone_metadata(zone: Zone, wanted: Wanted) -> aggregate_metadata.ZoneMetadata:
    hosts = wanted.hosts_of(zone)
    return aggregate_metadata.ZoneMetadata(
        zone_id=zone.id,
        availability_zone=zone.availability_zone,
        owner="" if zone.orphaned else zone.project_id,
        public=zone.public,
        trusted=zone.trusted,
        members=wanted.members.get(zone.id, frozenset()),
        packing=zone.packing,
        prepaid=zone.prepaid,
        runs=frozenset(each for host in hosts if host.facts for each in host.facts.runs),
        lineages={host.id: lineage.trace(host, wanted.hosts.get) for host in hosts if host.parent},
        largest=aggregate_metadata.largest_among(
            tuple(min(offer.largest, offer.capacity) for offer in claims.offers(host).values())
            for host in hosts
            if host.facts
        ),
        at_quota=claims.zone_quotas_reached(hosts),
        reaches={host.id: aggregate_metadata.Reach.of(reach.networks(host)) for host in hosts},
        emptying=frozenset(host.id for host in hosts if host.is_being_emptied),
        settings=saved_settings.encode(zone, wanted.invited.get(zone.id, ()), hosts),
    )


def _for_zone(zone: Zone, wanted: Wanted, observed: Observed) -> Iterator[steps.Step]:
    aggregate = observed.aggregate_of(zone)
    hosts = wanted.hosts_of(zone)
    unknown = wanted.unknown_among(aggregate) if aggregate else set()
    if aggregate:
        staying = {host.id for host in hosts} | unknown
        strangers = aggregate.hosts - set(map(names.service_name, staying))
        for stranger in sorted(strangers):
            yield steps.Expel(zone.id, aggregate.id, stranger)
    if zone.deleting and not hosts and not unknown:
        yield (
            steps.DeleteAggregate(zone.id, aggregate.id) if aggregate else steps.ForgetZone(zone.id)
        )
    elif observed.name_is_taken(zone):
        return
    elif not aggregate:
        yield steps.CreateAggregate(zone.id)
    elif changes := _metadata_changes(zone_metadata(zone, wanted), aggregate, unknown):
        yield steps.SetMetadata(zone.id, aggregate.id, changes)


def _metadata_changes(
    zone: aggregate_metadata.ZoneMetadata, aggregate: Aggregate, unknown: set[str]
) -> dict[str, str | None]:
    """Keys that are not ours stay: an operator may have added weights or filter settings.

    So do those of the `unknown` hosts, which guard their parents and let them be recovered.
    """
    present = aggregate.metadata
    if unknown and (marked := aggregate_metadata.ZoneMetadata.from_metadata(present)):
        zone = dataclasses.replace(zone, settings=marked.settings)
    metadata = zone.to_metadata()
    stale = (
        key
        for key, value in present.items()
        if key.startswith(aggregate_metadata.PREFIX)
        and key not in metadata
        and unknown.isdisjoint((value, key.rpartition(":")[2]))
    )
    changed = {key: value for key, value in metadata.items() if present.get(key) != value}
    return {**dict.fromkeys(stale), **changed}


def _for_host(
    host: Host, aggregate: Aggregate | None, wanted: Wanted, observed: Observed
) -> Iterator[steps.Step]:
    service = observed.service_of(host)
    has_provider = host.id in observed.providers
    is_open = has_provider and host.id not in observed.closed
    fit = conditions.unfitness(host, wanted, observed) is None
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
