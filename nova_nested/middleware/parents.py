"""Lower layers outlive upper ones: a parent with children is not taken from under them."""

import dataclasses
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.network import neutron

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange, conflict, is_up
from nova_nested.scheduler import details

_DESTRUCTIVE = {
    "evacuate": "evacuate",
    "forceDelete": "delete",
    "rebuild": "rebuild",
    "resize": "resize",
    "shelve": "shelve",
    "shelveOffload": "offload",
}
_NAMED_AT_MOST = 5


@dataclasses.dataclass(frozen=True)
class _Load:
    """What stands on a parent."""

    children: tuple[Any, ...] = ()
    # Those that are on another host by now or still, with a disk here.
    moving_ids: frozenset[str] = frozenset()
    is_host_up: bool = False


def host_id_of(exchange: Exchange) -> str | None:
    """The host that the server is. Costs a server that is no parent one indexed query."""
    return details.host_that_is(exchange.match["id"].lower())


def refuse_delete(exchange: Exchange) -> Any:
    return _refusal(exchange, "delete", _load(exchange))


def refuse_action(exchange: Exchange) -> Any:
    action = next((name for name in exchange.document if name in _DESTRUCTIVE), None)
    # An administrator needs some way to remove any server, and this one is no accident.
    if action is None or (action == "forceDelete" and exchange.context.is_admin):
        return None
    return _refusal(exchange, _DESTRUCTIVE[action], _load(exchange))


def refuse_detach(exchange: Exchange) -> Any:
    """A trunk carries all the children. Another port carries those that are on its network."""
    load = _load(exchange)
    if not load.children:
        return None
    ports = exchange.server.get_network_info()
    network = next(
        (p["network"]["id"] for p in ports if p["id"] == exchange.match["port_id"]), None
    )
    port = neutron.API().show_port(exchange.context, exchange.match["port_id"]) if network else {}
    if port and port["port"].get("trunk_details"):
        return _refusal(exchange, "detach that port from", load)
    carried = tuple(
        child
        for child in load.children
        if any(port["network"]["id"] == network for port in child.get_network_info())
    )
    return _refusal(exchange, "detach that port from", dataclasses.replace(load, children=carried))


def _load(exchange: Exchange) -> _Load:
    host_id = host_id_of(exchange)
    if host_id is None or exchange.server is None:
        return _Load()
    admin, host = nova_context.get_admin_context(), names.service_name(host_id)
    try:
        cell = objects.HostMapping.get_by_host(admin, host).cell_mapping
    except exception.HostMappingNotFound:
        return _Load()
    with nova_context.target_cell(admin, cell) as in_cell:
        here = objects.InstanceList.get_by_host(in_cell, host, expected_attrs=["info_cache"])
        # A server that is moving away, or arriving, may have its only disk here.
        moves = objects.MigrationList.get_in_progress_by_host_and_node(in_cell, host, host)
        moving = {each.instance_uuid for each in moves if each.migration_type != "evacuation"}
        moving -= {each.uuid for each in here}
        wanted = {"uuid": list(moving), "deleted": False}
        away = objects.InstanceList.get_by_filters(in_cell, wanted) if moving else ()
        return _Load((*here, *away), frozenset(moving), is_up(in_cell, host))


def _refusal(exchange: Exchange, verb: str, load: _Load) -> Any:
    if not (children := load.children):
        return None
    named = ", ".join(f"{each.display_name} ({each.uuid})" for each in children[:_NAMED_AT_MOST])
    more = ", ..." if len(children) > _NAMED_AT_MOST else ""
    return conflict(
        f"Cannot {verb} server {exchange.server.display_name}: it is a delegated host, and "
        f"{len(children)} server(s) stand on it: {named}{more}. {_remedy(load)}"
    )


def _remedy(load: _Load) -> str:
    if not load.is_host_up:
        return (
            "The host is not connected. If it is lost, evacuate it, which rebuilds them on other "
            "hosts without their local disks, or reclaim it by force, which deletes them."
        )
    if all(each.uuid in load.moving_ids for each in load.children):
        named = ", ".join(each.display_name for each in load.children[:_NAMED_AT_MOST])
        return (
            "The host keeps a disk of each until its move is over. Wait for that, or have the "
            f"server's owner confirm the resize or migration of {named}."
        )
    return "Drain the host, which moves them to the zone's other hosts, or delete them."
