"""The host routes for a child, behind the MAC of the parent's port.

Each uplink has a routing table of its own, so a child gets to none of the host's other networks.
"""

import contextlib
import functools
import socket
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.network import (
    announce,
    base,
    devices,
    firewall,
    flush_guard,
    prefix_routes,
    routing_tables,
)
from nova_nested.agent.network.routing_tables import FAMILIES, OWNER, family_of
from nova_nested.agent.system import commands
from nova_nested.protocol import messages

_FIRST_TABLE = 2**24
_PRIORITY = 1000
# A child's packet ends here if its table has no route. An unreachable route in that table would
# stop the host's own packets too, which suppress_prefixlength does not prevent.
_DEAD_END = _PRIORITY + 1


class RoutedAttachment(base.Attachment):
    """Routes a port's addresses through the parent's port."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._lock = threading.Lock()

    def plug(self, port: messages.Port) -> None:
        uplink, device = devices.find_uplink(port.uplink), devices.name_of(port)
        told = port.uplink or messages.Uplink(port.mac)
        table = _table(uplink)
        firewall.apply(self.config, port, "inet")
        has_v6 = any(":" in each for each in told.carried)
        _forward(uplink, device, has_v6)
        devices.ip(
            [
                f"link set dev {uplink} up",
                f"link set dev {device} address {devices.host_mac(port)} mtu {port.mtu} up",
                *[f"address replace {messages.LINK_GATEWAY}/64 dev {device} nodad"] * has_v6,
            ]
        )
        with self._lock:
            for family, length in FAMILIES.items():
                if family == "-6" and not has_v6:
                    continue
                carried = [each for each in told.carried if family_of(each) == family]
                ours = f"table {table} {OWNER}"
                ruled = {rule["iif"] for rule in _rules(family, table)}
                lines = [
                    f"rule add priority {_DEAD_END} iif {child} unreachable {OWNER}"
                    for child in {device, *ruled} - {uplink, "lo"} - _dead_ends(family)
                ]
                lines.append(f"route replace throw default metric 9999 {ours}")
                for route in told.routes:
                    way = f"via {route.via} dev {uplink} onlink" if route.via else f"dev {uplink}"
                    if family_of(route.destination) == family:
                        lines.append(f"route replace {route.destination} {way} {ours}")
                for address in _routed_to(family, table).get(device, set()).difference(carried):
                    lines.append(f"route delete {address} table {table}")
                    _stop_answering(address, uplink)
                for address in carried:
                    lines.append(f"route replace {address} dev {device} {ours}")
                    lines.append(f"neighbour replace proxy {address} dev {uplink}")
                for source in {device, uplink, "lo"} - ruled:
                    # The host's own traffic takes only the routes to children.
                    only = "" if source == device else f"suppress_prefixlength {length - 1}"
                    lines.append(f"rule add priority {_PRIORITY} iif {source} {ours} {only}")
                devices.ip(lines, family)
            prefix_routes.apply(port, uplink)
        announce.repeatedly(uplink, told.mac, told.carried)

    def unplug(self, port: messages.Port) -> None:
        firewall.remove(self.config, port, "inet")
        with self._lock:
            prefix_routes.remove(port)
        try:
            uplink = devices.find_uplink(port.uplink)
        except AgentError:
            return
        table = _table(uplink)
        with self._lock:
            for family in FAMILIES:
                ruled = {rule["iif"] for rule in _rules(family, table)}
                leaving = ruled & {devices.name_of(port)}
                is_last = ruled and ruled - leaving <= {uplink, "lo"}
                lines = [f"rule delete iif {each} table {table}" for each in leaving]
                if is_last:
                    lines = [f"rule delete iif {each} table {table}" for each in ruled]
                    lines.append(f"route flush table {table}")
                for each in _dead_ends(family) & {devices.name_of(port)}:
                    lines.append(f"rule delete priority {_DEAD_END} iif {each}")
                devices.ip(lines, family)
            for address in port.uplink.carried if port.uplink else ():
                _stop_answering(address, uplink)

    def drifted(self, ports: Sequence[messages.Port]) -> Iterator[messages.Port]:
        flush_guard.tend(self.config)
        filtered, listed = firewall.filtered_devices("inet"), functools.cache(routing_tables.listed)

        def is_whole(port: messages.Port) -> bool:
            device, uplink = devices.name_of(port), devices.find_uplink(port.uplink)
            table, told = _table(uplink), port.uplink or messages.Uplink(port.mac)
            for family in {"-4", *map(family_of, told.carried)}:
                carried = {each for each in told.carried if family_of(each) == family}
                ruled = {each.get("iif") for each in listed(family, "rule", "show", "table", table)}
                routes = listed(family, "route", "show", "table", table)
                proxied = listed(family, "neighbour", "show", "proxy", "dev", uplink)
                has_way_out = any(each.get("dev") == uplink for each in routes)
                needs_way_out = any(family_of(each.destination) == family for each in told.routes)
                if (
                    {device, uplink, "lo"} - ruled
                    or device not in _dead_ends(family, listed)
                    or carried - {each["dst"] for each in routes if each.get("dev") == device}
                    or carried - {each["dst"] for each in proxied}
                    or (needs_way_out and not has_way_out)
                ):
                    return False
            if not prefix_routes.are_in_place(port, uplink, listed):
                return False
            forwards = Path("/proc/sys/net/ipv4/conf", uplink, "forwarding").read_text() == "1\n"
            return forwards and device in filtered and devices.is_up(device)

        for port in ports:
            with contextlib.suppress(AgentError, OSError):
                if is_whole(port):
                    continue
            yield port


def _forward(uplink: str, device: str, has_v6: bool) -> None:
    devices.sysctl(f"ipv4/conf/{device}/proxy_arp", 1)
    devices.sysctl(f"ipv6/conf/{device}/disable_ipv6", int(not has_v6))
    for each in (uplink, device):
        devices.sysctl(f"ipv4/conf/{each}/forwarding", 1)
        for version in ("ipv4", "ipv6"):
            devices.sysctl(f"{version}/neigh/{each}/proxy_delay", 0)
    if not has_v6:
        return
    devices.sysctl(f"ipv6/conf/{device}/accept_ra", 0)
    devices.sysctl(f"ipv6/conf/{device}/accept_dad", 0)
    devices.sysctl(f"ipv6/conf/{uplink}/proxy_ndp", 1)
    settings = Path("/proc/sys/net/ipv6/conf")
    if (settings / "all" / "forwarding").read_text().strip() == "0":
        # IPv6 forwards on all interfaces or none, and a router ignores advertisements unless told.
        for setting in settings.glob("*/accept_ra"):
            if setting.read_text().strip() == "1":
                setting.write_text("2")
        devices.sysctl("ipv6/conf/all/forwarding", 1)
    # Linux reads this one, not the uplink's, for a solicitation sent to the child's own address.
    devices.sysctl("ipv6/conf/all/proxy_ndp", 1)


def _table(uplink: str) -> int:
    return _FIRST_TABLE + socket.if_nametoindex(uplink)


def _rules(family: str, table: int) -> list[dict[str, Any]]:
    return routing_tables.listed(family, "rule", "show", "table", table)


def _dead_ends(family: str, listed: routing_tables.Lister = routing_tables.listed) -> set[str]:
    """The devices that have that rule."""
    return {each.get("iif", "") for each in listed(family, "rule", "show", "priority", _DEAD_END)}


def _routed_to(family: str, table: int) -> dict[str, set[str]]:
    by_device: dict[str, set[str]] = {}
    for route in routing_tables.listed(family, "route", "show", "table", table):
        by_device.setdefault(route.get("dev", ""), set()).add(route["dst"])
    return by_device


def _stop_answering(address: str, uplink: str) -> None:
    with contextlib.suppress(CommandFailed):
        commands.run("ip", "neighbour", "delete", "proxy", address, "dev", uplink)
