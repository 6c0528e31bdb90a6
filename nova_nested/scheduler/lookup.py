"""Finding nested zones, and where a server is now, in Nova's databases."""

from typing import Any

from nova import context as nova_context
from nova import exception, objects

from nova_nested.common import aggregate_metadata
from nova_nested.scheduler import aggregates


def zone_named(context: Any, availability_zone: str) -> aggregate_metadata.ZoneMetadata | None:
    found = aggregates_named(context, availability_zone, with_hosts=False)
    return aggregate_metadata.ZoneMetadata.among(found)


def zone_aggregates(spec: Any, current: str | None) -> list[Any]:
    """The aggregate of the zone which a server is in or asks for, or else the trusted zones'."""
    context = nova_context.get_admin_context()
    if current:
        found = aggregates.of_host(context, current)
        return [each for each in found if aggregate_metadata.ZONE in each.metadata]
    if spec.availability_zone:
        return aggregates_named(context, spec.availability_zone)
    return aggregates.having(context, aggregate_metadata.TRUSTED, "true")


def aggregates_named(context: Any, availability_zone: str, with_hosts: bool = True) -> list[Any]:
    key = aggregate_metadata.AVAILABILITY_ZONE
    for aggregate in aggregates.having(context, key, availability_zone, with_hosts):
        zone = aggregate_metadata.ZoneMetadata.among([aggregate])
        # MariaDB also matches other cases and trailing spaces, which Nova's own checks do not.
        if zone and zone.availability_zone == availability_zone:
            return [aggregate]
    return []


def zone_of(context: Any, nova_host: str) -> aggregate_metadata.ZoneMetadata | None:
    found = aggregates.of_host(context, nova_host, with_hosts=False)
    return aggregate_metadata.ZoneMetadata.among(found)


def all_zones(context: Any) -> list[aggregate_metadata.ZoneMetadata]:
    return _zones(aggregates.having(context, aggregate_metadata.ZONE, with_hosts=False))


def zones_of_owner(context: Any, project_id: str) -> list[aggregate_metadata.ZoneMetadata]:
    owned = aggregates.having(context, aggregate_metadata.OWNER, project_id, with_hosts=False)
    return [each for each in _zones(owned) if each.owner == project_id]


def _zones(found: list[Any]) -> list[aggregate_metadata.ZoneMetadata]:
    return list(filter(None, (aggregate_metadata.ZoneMetadata.among([each]) for each in found)))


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
