"""Routes to the prefixes behind a routed child and behind its peers, such as those of pods.

A pair lets a port have a prefix, and must draw nobody's traffic to it. So only two kinds of packets
take these routes: those that the network has sent to this host, and those of a child that has a
prefix itself. The host's own traffic never does.
"""

import ipaddress
import socket
from collections.abc import Iterator, Mapping

from nova_nested.agent.network import devices, routing_tables
from nova_nested.agent.network.routing_tables import FAMILIES, OWNER, Lister, family_of
from nova_nested.protocol import messages

# Each uplink has a table of its children's prefixes, and each child one of its peers'.
_FIRST_OF_UPLINKS, _FIRST_OF_CHILDREN = 2**25, 2**28
# Both come before the uplink's own table, which has a default route.
_TO_CHILDREN, _TO_PEERS = 998, 999

# The next hop of each destination. None is the link itself.
_Routes = Mapping[str, str | None]


def apply(port: messages.Port, uplink: str) -> None:
    for family in FAMILIES:
        devices.ip(list(_changes(port, uplink, family, routing_tables.listed)), family)


def remove(port: messages.Port) -> None:
    for family in FAMILIES:
        devices.ip(list(_removal(port, family, routing_tables.listed)), family)


def are_in_place(port: messages.Port, uplink: str, listed: Lister) -> bool:
    return not any(line for each in FAMILIES for line in _changes(port, uplink, each, listed))


def _changes(port: messages.Port, uplink: str, family: str, listed: Lister) -> Iterator[str]:
    """The commands for `ip` that would make the host as it was told."""
    given = port.uplink and port.uplink.prefixes
    told = given if isinstance(given, messages.Prefixes) else messages.Prefixes()
    own, peers = (
        {each.destination: each.via for each in routes if family_of(each.destination) == family}
        for routes in (told.own, told.peers)
    )
    if not own and not peers:
        yield from _removal(port, family, listed)
        return
    device, of_child = devices.name_of(port), _table_of(port)
    of_uplink = _FIRST_OF_UPLINKS + socket.if_nametoindex(uplink)
    next_hops: _Routes = dict.fromkeys(filter(None, own.values()))
    yield from _route_changes({**next_hops, **own}, device, of_uplink, family, listed)
    yield from _route_changes(peers, uplink, of_child, family, listed, "onlink")
    wanted = {
        (_TO_CHILDREN, uplink, of_uplink),
        (_TO_CHILDREN, device, of_uplink),
        (_TO_PEERS, device, of_child),
    }
    for priority, source, table in wanted - _rules(family, listed):
        yield f"rule add priority {priority} iif {source} table {table} {OWNER}"


def _route_changes(
    wanted: _Routes, device: str, table: int, family: str, listed: Lister, flag: str = ""
) -> Iterator[str]:
    present = {
        ipaddress.ip_network(each["dst"]): each.get("gateway")
        for each in listed(family, "route", "show", "table", table)
        if each.get("dev") == device
    }
    for destination, via in wanted.items():
        if present.pop(ipaddress.ip_network(destination), "") != via:
            way = f"via {via} dev {device} {flag}" if via else f"dev {device}"
            yield f"route replace {destination} {way} table {table} {OWNER}"
    for stale in present:
        yield f"route delete {stale} dev {device} table {table}"


def _removal(port: messages.Port, family: str, listed: Lister) -> Iterator[str]:
    device, rules = devices.name_of(port), _rules(family, listed)
    for priority, _, table in (each for each in rules if each[1] == device):
        sources = {source for _, source, other in rules if other == table}
        is_last = not any(each.startswith(devices.PREFIX) for each in sources - {device})
        for each in sources if is_last else [device]:
            yield f"rule delete priority {priority} iif {each} table {table}"
        for route in listed(family, "route", "show", "table", table):
            if is_last or route.get("dev") == device:
                yield f"route delete {route['dst']} table {table}"


def _rules(family: str, listed: Lister) -> set[tuple[int, str, int]]:
    """The priority, the source and the table of each rule of this module."""
    return {
        (each["priority"], each["iif"], int(each["table"]))
        for each in listed(family, "rule", "show")
        if each["priority"] in (_TO_CHILDREN, _TO_PEERS) and "iif" in each
        if each.get("table", "").isdecimal() and int(each["table"]) >= _FIRST_OF_UPLINKS
    }


def _table_of(port: messages.Port) -> int:
    """A child's table goes by its port's ID, which outlasts its device's number."""
    return _FIRST_OF_CHILDREN + int(port.id[:7], 16)
