"""Keeps servers on delegated hosts in their zone, and out of what they cannot do."""

from typing import Any

from nova import objects, servicegroup
from nova.policies import servers as server_policies

from nova_nested.common import aggregate_metadata, names, workloads
from nova_nested.middleware.exchange import Exchange, conflict
from nova_nested.scheduler import aggregates, lookup

_NEED_THE_HOST = frozenset(
    {
        *("createBackup", "createImage", "migrate", "os-start", "os-stop", "pause", "reboot"),
        *("rebuild", "rescue", "resize", "resume", "revertResize", "shelve", "suspend"),
        *("changePassword", "os-migrateLive", "unpause", "unrescue"),
    }
)


def refuse_live_migration(exchange: Exchange) -> Any:
    if "os-migrateLive" not in exchange.document or not _is_child(exchange):
        return None
    if workloads.runtime_of(exchange.server) == "vm":
        return None
    return conflict("A container cannot be migrated live. Nothing was changed. Use cold migration.")


def refuse_while_host_is_down(exchange: Exchange) -> Any:
    """Nova would take the request, and leave the server in its task until the host returns."""
    needs_host = not {*_NEED_THE_HOST, "volumeAttachment"}.isdisjoint(exchange.document)
    if not needs_host or not _is_child(exchange):
        return None
    server, admin = exchange.server, exchange.cell_context.elevated()
    needed = {server.host: "host"}
    if "revertResize" in exchange.document:
        wanted = {"instance_uuid": server.uuid, "status": "finished"}
        for move in objects.MigrationList.get_by_filters(admin, wanted):
            needed.setdefault(move.source_compute, "former host")
    for host, role in needed.items():
        services = objects.ServiceList.get_by_host(admin, host)
        if not any(map(servicegroup.API().service_is_up, services)):
            return conflict(
                f"The server's {role} is not connected. Nothing was changed. Try again once it is: "
                "the zone's owner can check it with 'openstack nested host show'."
            )
    return None


def refuse_swapping_volume(exchange: Exchange) -> Any:
    """Cinder asks for that when it migrates or retypes a volume that is attached."""
    old = exchange.match["volume_id"]
    if exchange.section("volumeAttachment").get("volumeId", old) == old or not _is_child(exchange):
        return None
    server_id, context = exchange.server.uuid, exchange.cell_context
    mappings = objects.BlockDeviceMappingList.get_by_instance_uuid(context, server_id)
    if all(each.volume_id != old for each in mappings):
        return None
    return conflict(
        "A volume cannot be migrated while a server on a delegated host has it. "
        "Nothing was changed. Detach it first."
    )


def refuse_unpinning(exchange: Exchange) -> Any:
    is_unpinning = exchange.section("server").get("pinned_availability_zone", "") is None
    if not is_unpinning or not _is_child(exchange):
        return None
    zone = lookup.zone_of(exchange.context, exchange.server.host)
    if zone and zone.trusted:
        return None
    return conflict("A server on a delegated host stays pinned to that host's zone.")


def refuse_unreachable_network(exchange: Exchange) -> Any:
    """The worker would refuse too, but Nova does not pass its reason on."""
    network = exchange.section("interfaceAttachment").get("net_id")
    if not isinstance(network, str) or not _is_child(exchange):
        return None
    host = exchange.server.host
    if aggregate_metadata.reach_of(host, aggregates.of_host(exchange.context, host)).covers(
        [network]
    ):
        return None
    return conflict(
        f"The server's host does not reach network {network}, or has no address free there. "
        "'openstack nested host show' lists its networks."
    )


def refuse_forcing_from_outside(exchange: Exchange) -> Any:
    """Given ZONE:HOST, Nova silently swaps ZONE for the host's own, which nobody named."""
    requested = exchange.section("server").get("availability_zone")
    if not isinstance(requested, str) or ":" not in requested:
        return None
    name, host, *_ = requested.split(":")
    context = exchange.context
    if not names.host_id_of(host.lower()) or not context.can(
        server_policies.SERVERS % "create:forced_host", fatal=False
    ):
        return None
    zone = lookup.zone_of(context, host)
    if zone and zone.availability_zone == name:
        return None
    return conflict(
        f"Host {host} is delegated, and its owner can read all that runs on it. "
        "To put a server there, name the host's own availability zone."
    )


def _is_child(exchange: Exchange) -> bool:
    return exchange.server is not None and names.host_id_of(exchange.server.host) is not None
