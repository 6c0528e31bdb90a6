"""The names of one project's servers on one network, and a host's table of such lists. No I/O."""

import dataclasses
import ipaddress
import re
from collections.abc import Iterable, Mapping

import msgspec

from nova_nested.cloud import hostnames, neutron
from nova_nested.protocol import names, wire

_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_-]{1,63})*")
_LOOPBACK = re.compile(r"(.*\.)?localhost|localhost\.localdomain|ip6-(localhost|loopback)")
_MOST_BYTES = wire.MAX_TO_HOST_BYTES // 2


@dataclasses.dataclass(frozen=True)
class Listing:
    """What a project's containers on a network are told."""

    named: tuple[names.NamedPort, ...]
    # In a message.
    size: int
    # Whether there are more servers than a list may have.
    is_cut: bool


def needs_hostname(port: neutron.NamedPort) -> bool:
    """Whether it is a server's port, and Neutron has no name for it."""
    is_servers = port.device_owner.startswith(("compute:", "trunk:subport"))
    return is_servers and bool(port.device_id) and not port.dns_name


def listing(
    ports: Iterable[neutron.NamedPort], servers: Mapping[str, hostnames.Server | None], domain: str
) -> Listing:
    """List the oldest ports. A name that several servers have leads to the newest of them."""
    oldest_first = sorted(ports, key=lambda each: (each.created_at, each.id))
    every = ((port, _names_of(port, servers, domain)) for port in oldest_first if port.fixed_ips)
    named = [(port, its_names) for port, its_names in every if its_names]
    kept = named[: names.MAX_NAMED_PORTS]
    holders = {name: port.device_id for port, its_names in kept for name in its_names}
    told = []
    for port, its_names in kept:
        if own := tuple(each for each in its_names if holders[each] == port.device_id):
            addresses = (ipaddress.ip_address(each.ip_address) for each in port.fixed_ips)
            ordered = sorted(addresses, key=lambda a: (a.version, a.packed))[: names.MAX_ADDRESSES]
            told.append(names.NamedPort(own, tuple(map(str, ordered))))
    return Listing(tuple(told), len(msgspec.msgpack.encode(told)), len(named) > len(kept))


def table(listings: Iterable[tuple[Iterable[str], Listing]]) -> names.SetNames:
    """A host's table, from each listing and the host's ports on it. The largest may not fit."""
    lists, free_bytes = [], _MOST_BYTES
    by_size = sorted((each.size, sorted(port_ids), each.named) for port_ids, each in listings)
    for size, port_ids, named in by_size:
        if named and size <= free_bytes:
            lists.append(names.NameList(tuple(port_ids), named))
            free_bytes -= size
    return names.SetNames(tuple(lists))


def _names_of(
    port: neutron.NamedPort, servers: Mapping[str, hostnames.Server | None], domain: str
) -> list[str]:
    """The names that Neutron's DNS answers for a port, or else its server's hostname."""
    given: list[str] = []
    if port.dns_name and port.device_id:
        given = [*(each.fqdn for each in (port.dns_assignment or ())[:1]), port.dns_name]
        given += [f"{port.dns_name}.{domain}"] * bool(domain)
    elif needs_hostname(port) and (server := servers.get(port.device_id)):
        # A port can name another project's server as its device.
        given = [server.hostname or ""] * (server.tenant_id == port.project_id)
    plain = dict.fromkeys(each.lower().removesuffix(".") for each in given)
    return [each for each in plain if _NAME.fullmatch(each) and not _LOOPBACK.fullmatch(each)]
