"""Finding nested zones, and where a server is now, in Nova's databases."""

from typing import Any

from nova import context as nova_context
from nova import exception, objects

from nova_nested.common import aggregate_metadata
from nova_nested.scheduler import aggregates


def zone_named(context: Any, availability_zone: str) -> aggregate_metadata.ZoneMetadata | None:
    return aggregate_metadata.ZoneMetadata.among(aggregates_named(context, availability_zone))


def zone_aggregates(spec: Any, current: str | None) -> list[Any]:
    """The aggregate of the zone which a server is in, or else asks for, if there is one."""
    context = nova_context.get_admin_context()
    if current:
        found = aggregates.of_host(context, current)
        return [each for each in found if aggregate_metadata.ZONE in each.metadata]
    return aggregates_named(context, spec.availability_zone) if spec.availability_zone else []


def aggregates_named(context: Any, availability_zone: str) -> list[Any]:
    key = aggregate_metadata.AVAILABILITY_ZONE
    for aggregate in aggregates.having(context, key, availability_zone):
        zone = aggregate_metadata.ZoneMetadata.from_metadata(aggregate.metadata)
        # MariaDB also matches other cases and trailing spaces, which Nova's own checks do not.
        if zone and zone.availability_zone == availability_zone:
            return [aggregate]
    return []


def zone_of(context: Any, nova_host: str) -> aggregate_metadata.ZoneMetadata | None:
    return aggregate_metadata.ZoneMetadata.among(aggregates.of_host(context, nova_host))


def all_zones(context: Any) -> list[aggregate_metadata.ZoneMetadata]:
    marked = (each.metadata for each in aggregates.having(context, aggregate_metadata.ZONE))
    return list(filter(None, map(aggregate_metadata.ZoneMetadata.from_metadata, marked)))


def zones_of_owner(context: Any, project_id: str) -> list[aggregate_metadata.ZoneMetadata]:
    owned = aggregates.having(context, aggregate_metadata.OWNER, project_id)
    zones = (aggregate_metadata.ZoneMetadata.from_metadata(each.metadata) for each in owned)
    return [each for each in zones if each and each.owner == project_id]


def named_destination(spec: Any) -> str | None:
    """The one host that a request is for, if it names one."""
    asked = spec.requested_destination if "requested_destination" in spec else None
    return asked.host if asked and "host" in asked else None


def networks_of(spec: Any) -> set[str]:
    """Nova puts them in the request only for a new server, so a move has them looked up."""
    if "requested_networks" in spec and spec.requested_networks is not None:
        asked = (each.network_id for each in spec.requested_networks)
        return {each for each in asked if each not in (None, "auto", "none")}
    server = existing_server(spec)
    return {vif["network"]["id"] for vif in server.get_network_info()} if server else set()


def block_devices(spec: Any, server: Any) -> list[Any]:
    """The mappings of `server`, or those of the request while its server is in no cell."""
    if server:
        return list(server.get_bdms())
    admin = nova_context.get_admin_context()
    try:
        waiting = objects.BuildRequest.get_by_instance_uuid(admin, spec.instance_uuid)
    except exception.NotFound:
        return []
    return list(waiting.block_device_mappings or ())


def current_host(spec: Any) -> str | None:
    """Where the server is, if the request is to move or rebuild it."""
    server = existing_server(spec)
    return server.host if server and server.vm_state != "building" else None


def is_rebuild(spec: Any) -> bool:
    return bool(spec.get_scheduler_hint("_nova_check_type"))


def existing_server(spec: Any) -> Any:
    """Nova gives every move a destination cell, so most new servers cost no query."""
    if not is_rebuild(spec) and not (
        "requested_destination" in spec and spec.requested_destination
    ):
        return None
    admin = nova_context.get_admin_context()
    try:
        cell = objects.InstanceMapping.get_by_instance_uuid(admin, spec.instance_uuid).cell_mapping
        if cell is None:
            return None
        with nova_context.target_cell(admin, cell) as in_cell:
            return objects.Instance.get_by_uuid(in_cell, spec.instance_uuid, ["info_cache"])
    except exception.NotFound:
        return None
