"""The first check: Placement offers an untrusted host only to requests that name its zone."""

import functools
from typing import Any

import nova.conf
from nova import exception, objects
from nova.scheduler import request_filter
from nova.scheduler.client import report

from nova_nested.common import aggregate_metadata, names, workloads
from nova_nested.common.devices import DeviceRequest
from nova_nested.scheduler import (
    aggregates,
    cells,
    companions,
    details,
    devices,
    lookup,
    needs,
    ports,
    room,
)
from nova_nested.server_settings import vm_properties


def install() -> None:
    if nested_zone_filter not in request_filter.ALL_REQUEST_FILTERS:
        request_filter.ALL_REQUEST_FILTERS.append(nested_zone_filter)


@request_filter.trace_request_filter
def nested_zone_filter(context: Any, spec: Any) -> bool:
    _define_traits()
    asked = spec.availability_zone
    named = lookup.aggregates_named(context, asked) if asked else []
    zone = aggregate_metadata.ZoneMetadata.among(named)
    current, runtime = lookup.current_host(spec), workloads.Workload.of_image(spec.image).runtime
    is_bfv = "is_bfv" in spec and spec.is_bfv
    unsupported = workloads.unsupported(spec.flavor, runtime, is_bfv)
    # A VM that moves keeps the hardware that it was made with, which its next host judges.
    if runtime == "vm" and not current:
        unsupported = unsupported or vm_properties.refusal(spec.flavor, spec.image)
    its_devices = DeviceRequest.of(spec.flavor.extra_specs)
    spec.root_forbidden.add(names.CLOSED_TRAIT)
    if current and names.host_id_of(current):
        home = lookup.zone_aggregates(spec, current)
        if not home:
            raise exception.RequestFilterFailed(
                reason="The server's host is in no zone. Try again in a minute."
            )
        _lift_tenant_limit(context, spec, aggregate_metadata.ZoneMetadata.among(home))
        spec.requested_destination.require_aggregates([home[0].uuid])
        spec.requested_destination.allow_cross_cell_move = False
    elif zone is None or current:
        if its_devices.is_only_for_delegated_hosts:
            raise exception.RequestFilterFailed(reason=devices.NEEDS_ZONE)
        # Not every agent or worker has further disks, so such a server has to name the zone. So
        # does one with a device, whose flavor may be meant for the cloud's own GPUs.
        has_more = is_bfv or spec.flavor.ephemeral_gb or spec.flavor.swap or its_devices
        may_trust = not (spec.availability_zone or current or unsupported or has_more)
        spec.root_forbidden.add(names.UNTRUSTED_TRAIT if may_trust else names.HOST_TRAIT)
        if may_trust:
            trusted = aggregates.having(context, aggregate_metadata.TRUSTED, "true")
            _avoid_lacking_hosts(context, spec, runtime, trusted)
            ports.avoid_taken(context, spec, trusted, has_other_hosts=True)
            _turn_to_trusted_cell(context, spec, runtime, trusted)
        return True
    elif not details.admits(zone, spec.project_id):
        raise exception.RequestFilterFailed(
            reason="The requested availability zone is not available"
        )
    else:
        _lift_tenant_limit(context, spec, zone)
    if reason := unsupported or (zone and _refusal(zone, spec)):
        raise exception.RequestFilterFailed(reason=reason)
    spec.root_required.update((names.HOST_TRAIT, names.RUNTIME_TRAITS[runtime]))
    devices.define_names(its_devices, runtime)
    spec.root_required.update(its_devices.traits_for(runtime))
    if current or ((server := lookup.existing_server(spec)) and server.vm_state != "building"):
        spec.root_forbidden.add(names.STANDBY_TRAIT)
    _avoid_lacking_hosts(context, spec, runtime, home if current else named)
    if current:
        _check_room_to_move(spec, home[0])
        companions.arrange(context, spec, home[0])
    elif zone and (host_id := _named_host(spec)):
        _go_to_host(context, spec, zone, named[0], host_id)
    elif zone:
        _find_room(context, spec, zone, named[0])
    ports.avoid_taken(context, spec, home if current else named)
    return True


def _named_host(spec: Any) -> str | None:
    """The host that a new server asks for. Nova keeps the hint, and it binds no later move."""
    if not (host_id := spec.get_scheduler_hint(names.HOST_HINT)):
        return None
    server = lookup.existing_server(spec)
    return str(host_id) if server is None or server.vm_state == "building" else None


def _go_to_host(
    context: Any, spec: Any, zone: aggregate_metadata.ZoneMetadata, aggregate: Any, host_id: str
) -> None:
    """Keep a request to one host. Unlike a forced host, this leaves every filter in force."""
    if spec.project_id != zone.owner or not details.reach_of(zone, host_id):
        raise exception.RequestFilterFailed(
            reason=f"The hint {names.HOST_HINT} names no host of a zone that the project owns."
        )
    if reason := room.Request(spec).shortage_on(host_id, aggregate.uuid):
        raise exception.RequestFilterFailed(reason=reason)
    name = names.service_name(host_id)
    for cell in cells.of_hosts([name]):
        cells.name_in(context, spec, cell)
    if "requested_destination" not in spec or spec.requested_destination is None:
        spec.requested_destination = objects.Destination()
    spec.requested_destination.host = spec.requested_destination.node = name


def _check_room_to_move(spec: Any, aggregate: Any) -> None:
    zone = aggregate_metadata.ZoneMetadata.among([aggregate])
    request = room.Request(spec, lookup.existing_server(spec))
    reason = None
    if host_id := names.host_id_of(lookup.named_destination(spec)):
        reason = request.shortage_on(host_id, aggregate.uuid)
    elif zone and (found := request.some_room(aggregate)) is not None:
        reason = request.shortage(zone, aggregate.uuid, found)
    if reason:
        raise exception.RequestFilterFailed(reason=reason)


def _find_room(
    context: Any, spec: Any, zone: aggregate_metadata.ZoneMetadata, aggregate: Any
) -> None:
    """Name the zone's cell, or say why the zone cannot take the server."""
    request = room.Request(spec, lookup.existing_server(spec))
    its_cells = cells.of_hosts(aggregate.hosts)
    found = request.room(aggregate.uuid) if len(its_cells) > 1 else request.some_room(aggregate)
    if found is not None and (reason := request.shortage(zone, aggregate.uuid, found)):
        raise exception.RequestFilterFailed(reason=reason)
    if len(its_cells) == 1:
        cells.name_in(context, spec, *its_cells)
    elif its_cells & cells.disabled(context) and (cell := cells.roomiest(found or {})):
        cells.name_in(context, spec, cell)


def _turn_to_trusted_cell(context: Any, spec: Any, runtime: str, trusted: list[Any]) -> None:
    """Turn to the trusted hosts' cell if there is a reason, since Nova looks in only one.

    That is a container, a server whose affinity group is there, or no room elsewhere.
    """
    apart, shut = [], None
    for aggregate in trusted:
        shut = cells.disabled(context) if shut is None else shut
        zone = aggregate_metadata.ZoneMetadata.among([aggregate])
        is_open = zone and details.admits(zone, spec.project_id)
        if zone and is_open and cells.of_hosts(aggregate.hosts) & shut and not _refusal(zone, spec):
            apart.append(aggregate.uuid)
    if not apart or not shut:
        return
    group, request, member_of = spec.instance_group, room.Request(spec), f"in:{','.join(apart)}"
    if group and group.policy == "affinity" and group.hosts:
        cell = min(cells.of_hosts(group.hosts), default=None)
    elif runtime == "container" or not request.room(f"!{member_of}", limit=1):
        cell = cells.roomiest(request.room(member_of) or {})
    else:
        return
    if cell and cell in shut:
        cells.name_in(context, spec, cell)


def _avoid_lacking_hosts(context: Any, spec: Any, runtime: str, among: list[Any]) -> None:
    """Rule out the hosts of these zones' aggregates that lack a feature which the server needs."""
    if among:
        needed = needs.of_request(context, spec, runtime, [each.uuid for each in among])
        spec.root_forbidden.update(names.LACK_TRAITS[each] for each in needed)


def _lift_tenant_limit(
    context: Any, spec: Any, zone: aggregate_metadata.ZoneMetadata | None
) -> None:
    """Lift Nova's confinement of a project to some hosts, which a tenant's own are not among."""
    if (
        not nova.conf.CONF.scheduler.limit_tenants_to_placement_aggregate
        or not zone
        or zone.trusted
    ):
        return
    confining = {
        each.uuid
        for each in objects.AggregateList.get_by_metadata(context, value=spec.project_id)
        if any(key.startswith(request_filter.TENANT_METADATA_KEY) for key in each.metadata)
    }
    if confining:
        asked = spec.requested_destination
        required = asked.aggregates or ()
        asked.aggregates = [each for each in required if set(each.split(",")) != confining]


def _refusal(zone: aggregate_metadata.ZoneMetadata, spec: Any) -> str | None:
    """Filtering hosts would refuse these too, but could not tell the user why."""
    is_prepaid_flavor = f"resources:{names.PREPAID_CLASSES['VCPU']}" in spec.flavor.extra_specs
    if is_prepaid_flavor != zone.prepaid:
        if zone.prepaid:
            return "The zone is prepaid, and takes only nested flavors. Choose one of those."
        return "The flavor is for prepaid zones, and this zone is not one. Choose another flavor."
    wanted = workloads.Workload.of_image(spec.image)
    return workloads.mismatch(wanted, zone.runs, "the zone") or _out_of_reach(zone, spec)


def _out_of_reach(zone: aggregate_metadata.ZoneMetadata, spec: Any) -> str | None:
    reaches = details.distinct_reaches(zone)
    if any(r.is_everything for r in reaches):
        return None
    networks = lookup.networks_of(spec)
    if not networks or any(reach.covers(networks) for reach in reaches):
        return None
    return (
        f"No host of the zone reaches network {', '.join(sorted(networks))} and has an address "
        "free there. The zone's owner finds each host's networks in its details."
    )


@functools.cache
def _define_traits() -> None:
    """Define our traits, since Placement rejects an unknown one, even to forbid it."""
    placement = report.report_client_singleton()
    for trait in sorted(names.TRAITS):
        answer = placement.put(f"/traits/{trait}", None, version="1.6")
        if not answer:
            raise exception.TraitCreationFailed(name=trait, error=answer.text)
