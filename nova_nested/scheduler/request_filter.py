"""The first fence: Placement offers delegated hosts only to requests that name their zone."""

import functools
from typing import Any

from nova import exception
from nova.scheduler import request_filter
from nova.scheduler.client import report

from nova_nested import marks, names, workloads
from nova_nested.scheduler import lookup


def install() -> None:
    if nested_zone_filter not in request_filter.ALL_REQUEST_FILTERS:
        request_filter.ALL_REQUEST_FILTERS.append(nested_zone_filter)


@request_filter.trace_request_filter
def nested_zone_filter(context: Any, spec: Any) -> bool:
    _define_traits()
    zone = lookup.zone_named(context, spec.availability_zone) if spec.availability_zone else None
    if zone is None:
        spec.root_forbidden.add(names.HOST_TRAIT)
        return True
    if reason := _refusal(zone, spec):
        raise exception.RequestFilterFailed(reason=reason)
    spec.root_required.add(names.HOST_TRAIT)
    spec.root_required.add(names.RUNTIME_TRAITS[workloads.Workload.of_image(spec.image).runtime])
    spec.root_forbidden.add(names.CLOSED_TRAIT)
    return True


def _refusal(zone: marks.ZoneMarks, spec: Any) -> str | None:
    """Filtering hosts would refuse these too, but could not tell the user why."""
    if not zone.admits(spec.project_id):
        return "The requested availability zone is not available"
    is_prepaid_flavor = f"resources:{names.PREPAID_CLASSES['VCPU']}" in spec.flavor.extra_specs
    if is_prepaid_flavor != zone.prepaid:
        if zone.prepaid:
            return "The zone is prepaid, and takes only nested flavors. Choose one of those."
        return "The flavor is for prepaid zones, and this zone is not one. Choose another flavor."
    wanted = workloads.Workload.of_image(spec.image)
    return workloads.mismatch(wanted, zone.runs, "the zone") or _out_of_reach(zone, spec)


def _out_of_reach(zone: marks.ZoneMarks, spec: Any) -> str | None:
    reaches = zone.reaches.values()
    if spec.get_scheduler_hint("_nova_check_type") or any(r.is_everything for r in reaches):
        return None
    networks = lookup.networks_of(spec)
    if not networks or any(reach.covers(networks) for reach in reaches):
        return None
    return (
        f"No host of the zone reaches network {', '.join(sorted(networks))} and has an address "
        "free there. 'openstack nested host show' lists each host's networks."
    )


@functools.cache
def _define_traits() -> None:
    """Placement rejects a query that names an unknown trait, even to forbid it."""
    placement = report.report_client_singleton()
    for trait in sorted(names.TRAITS):
        answer = placement.put(f"/traits/{trait}", None, version="1.6")
        if not answer:
            raise exception.TraitCreationFailed(name=trait, error=answer.text)
