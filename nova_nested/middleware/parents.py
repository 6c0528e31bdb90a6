"""Lower layers outlive upper ones: a parent with children is not taken from under them."""

from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.network import neutron

from nova_nested.common import aggregate_metadata, names
from nova_nested.middleware.exchange import Exchange, conflict

_DESTRUCTIVE = {
    "evacuate": "evacuate",
    "forceDelete": "delete",
    "rebuild": "rebuild",
    "resize": "resize",
    "shelve": "shelve",
    "shelveOffload": "offload",
}
_NAMED_AT_MOST = 5


def refuse_delete(exchange: Exchange) -> Any:
    return _refusal(exchange, "delete", _children(exchange))


def refuse_action(exchange: Exchange) -> Any:
    action = next((name for name in exchange.document if name in _DESTRUCTIVE), None)
    # An administrator needs some way to remove any server, and this one is no accident.
    if action is None or (action == "forceDelete" and exchange.context.is_admin):
        return None
    return _refusal(exchange, _DESTRUCTIVE[action], _children(exchange))


def refuse_detach(exchange: Exchange) -> Any:
    """A trunk carries all the children. Another port carries those that are on its network."""
    children = _children(exchange)
    if not children:
        return None
    ports = exchange.server.get_network_info()
    network = next(
        (p["network"]["id"] for p in ports if p["id"] == exchange.match["port_id"]), None
    )
    port = neutron.API().show_port(exchange.context, exchange.match["port_id"]) if network else {}
    if port and port["port"].get("trunk_details"):
        return _refusal(exchange, "detach that port from", children)
    carried = [
        child
        for child in children
        if any(port["network"]["id"] == network for port in child.get_network_info())
    ]
    return _refusal(exchange, "detach that port from", carried)


def _children(exchange: Exchange) -> list[Any]:
    """Costs a server that is no parent one indexed query."""
    admin = nova_context.get_admin_context()
    key = aggregate_metadata.parent_key(exchange.match["id"].lower())
    aggregates = objects.AggregateList.get_by_metadata(admin, key=key)
    if not aggregates or exchange.server is None:
        return []
    host = names.service_name(aggregates[0].metadata[key])
    try:
        cell = objects.HostMapping.get_by_host(admin, host).cell_mapping
    except exception.HostMappingNotFound:
        return []
    with nova_context.target_cell(admin, cell) as in_cell:
        here = objects.InstanceList.get_by_host(in_cell, host, expected_attrs=["info_cache"])
        # A server that is moving away, or arriving, may have its only disk here.
        moves = objects.MigrationList.get_in_progress_by_host_and_node(in_cell, host, host)
        moving = {each.instance_uuid for each in moves if each.migration_type != "evacuation"}
        moving -= {each.uuid for each in here}
        wanted = {"uuid": list(moving), "deleted": False}
        away = objects.InstanceList.get_by_filters(in_cell, wanted) if moving else ()
        return [*here, *away]


def _refusal(exchange: Exchange, verb: str, children: list[Any]) -> Any:
    if not children:
        return None
    named = ", ".join(f"{each.display_name} ({each.uuid})" for each in children[:_NAMED_AT_MOST])
    more = ", ..." if len(children) > _NAMED_AT_MOST else ""
    return conflict(
        f"Cannot {verb} server {exchange.server.display_name}: it is a delegated host, and "
        f"{len(children)} server(s) stand on it: {named}{more}. Delete them first."
    )
