"""Keeps servers on delegated hosts in their zone, and out of what they cannot do."""

from typing import Any

from nova import objects
from nova.policies import servers as server_policies

from nova_nested.common import names, workloads
from nova_nested.middleware.exchange import Exchange, conflict, is_up
from nova_nested.scheduler import details, lookup

_NEED_THE_HOST = frozenset(
    {
        *("createBackup", "createImage", "migrate", "os-start", "os-stop", "pause", "reboot"),
        *("rebuild", "rescue", "resize", "resume", "revertResize", "shelve", "suspend"),
        *("changePassword", "os-migrateLive", "unpause", "unrescue"),
        *("shelveOffload", "trigger_crash_dump", "unshelve", "os-getConsoleOutput"),
        *("os-getSerialConsole", "os-getSPICEConsole", "os-getVNCConsole"),
    }
)


def refuse_live_migration(exchange: Exchange) -> Any:
    if "os-migrateLive" not in exchange.document or not exchange.is_child:
        return None
    if workloads.runtime_of(exchange.server) == "vm":
        return None
    return conflict(
        "A container cannot be migrated live. Migrate it cold, which stops it for the move."
    )


def refuse_while_host_is_down(exchange: Exchange) -> Any:
    """Refuse an action that would leave the server in its task until its host returns."""
    if _NEED_THE_HOST.isdisjoint(exchange.document) or not exchange.is_child:
        return None
    if (refusal := require_host(exchange)) is not None or "revertResize" not in exchange.document:
        return refusal
    server, admin = exchange.server, exchange.cell_context.elevated()
    wanted = {"instance_uuid": server.uuid, "status": "finished"}
    moves = objects.MigrationList.get_by_filters(admin, wanted)
    if all(is_up(admin, each.source_compute) for each in moves):
        return None
    return conflict(
        f"Server {server.display_name} cannot go back: its former host is not connected. "
        "The zone's owner can start the machine and its agent. Then try again."
    )


def require_host(exchange: Exchange) -> Any:
    """Refuse a call to a host that is down, for which Nova would wait until its timeout."""
    if not exchange.is_child or is_up(exchange.cell_context, exchange.server.host):
        return None
    return conflict(
        f"Server {exchange.server.display_name} cannot be reached: its host is not connected. "
        "The zone's owner can start the machine and its agent, or evacuate the host if it is "
        "lost. Then try again."
    )


def refuse_swapping_volume(exchange: Exchange) -> Any:
    """Cinder asks for that when it migrates or retypes a volume that is attached."""
    old = exchange.match["volume_id"]
    if exchange.section("volumeAttachment").get("volumeId", old) == old or not exchange.is_child:
        return None
    server_id, context = exchange.server.uuid, exchange.cell_context
    mappings = objects.BlockDeviceMappingList.get_by_instance_uuid(context, server_id)
    mapping = next((each for each in mappings if each.volume_id == old), None)
    if mapping is None:
        return None
    remedy = "It is the server's root disk, so migrate a copy of it."
    return conflict(
        "A volume cannot be migrated while a server on a delegated host has it. "
        + (remedy if mapping.is_root else "Detach it first.")
    )


def refuse_unpinning(exchange: Exchange) -> Any:
    is_unpinning = exchange.section("server").get("pinned_availability_zone", "") is None
    if not is_unpinning or not exchange.is_child:
        return None
    zone = lookup.zone_of(exchange.context, exchange.server.host)
    if zone and zone.trusted:
        return None
    return conflict(
        "A server on a delegated host stays pinned to that host's zone. To unpin it, shelve it, "
        "and unshelve it with no availability zone."
    )


def refuse_unreachable_network(exchange: Exchange) -> Any:
    """Refuse a network that the host cannot reach. Nova would hide the worker's reason."""
    network = exchange.section("interfaceAttachment").get("net_id")
    if not isinstance(network, str) or not exchange.is_child:
        return None
    host = exchange.server.host
    zone = lookup.zone_of(exchange.context, host)
    reach = details.reach_of(zone, names.host_id_of(host) or "") if zone else None
    if reach is None or reach.covers([network]):
        return None
    return conflict(
        f"The server's host does not reach network {network}, or has no address free there. "
        "Choose another network. The zone's owner finds the host's networks in its details."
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
    remedy = (
        f"To put a server there, name the host's own availability zone, {zone.availability_zone}."
        if zone
        else "It is in no zone at present, so choose another host."
    )
    return conflict(
        f"Host {host} is delegated, and its owner can read all that runs on it. {remedy}"
    )
