"""Keeps servers on delegated hosts in their zone, and out of what they cannot do."""

from typing import Any

from nova import objects
from nova.policies import servers as server_policies

from nova_nested import marks, names
from nova_nested.middleware.exchange import Exchange, conflict

_UNSUPPORTED = {
    "createBackup": "Backup",
    "createImage": "Taking a snapshot",
    "evacuate": "Evacuation",
    "migrate": "Migration",
    "os-migrateLive": "Live migration",
    "pause": "Pausing",
    "rescue": "Rescue",
    "resize": "Resizing",
    "shelve": "Shelving",
    "suspend": "Suspending",
}


def refuse_unsupported_action(exchange: Exchange) -> Any:
    action = next((name for name in exchange.document if name in _UNSUPPORTED), None)
    if action and _is_child(exchange):
        return conflict(
            f"{_UNSUPPORTED[action]} is not supported for servers on delegated hosts. "
            "Nothing was changed."
        )
    return None


def refuse_unpinning(exchange: Exchange) -> Any:
    if exchange.section("server").get("pinned_availability_zone", "") is None and _is_child(
        exchange
    ):
        return conflict("A server on a delegated host stays pinned to that host's zone.")
    return None


def refuse_unreachable_network(exchange: Exchange) -> Any:
    """The worker would refuse too, but Nova does not pass its reason on."""
    network = exchange.section("interfaceAttachment").get("net_id")
    if not isinstance(network, str) or not _is_child(exchange):
        return None
    host = exchange.server.host
    if marks.reach_of(host, objects.AggregateList.get_by_host(exchange.context, host)).covers(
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
    zone = marks.ZoneMarks.among(objects.AggregateList.get_by_host(context, host))
    if zone and zone.availability_zone == name:
        return None
    return conflict(
        f"Host {host} is delegated, and its owner can read all that runs on it. "
        "To put a server there, name the host's own availability zone."
    )


def _is_child(exchange: Exchange) -> bool:
    return exchange.server is not None and names.host_id_of(exchange.server.host) is not None
