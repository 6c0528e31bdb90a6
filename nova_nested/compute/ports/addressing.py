"""Between Nova's model of a port and what a guest is given."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Any

from nova.network import model

from nova_nested.protocol import messages

_DEFAULT_MTU = 1500
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
_ON_LINK = {4: "0.0.0.0", 6: "::"}


def port_of(
    vif: Any,
    attachment: str,
    slot: int,
    earlier: Iterable[messages.Port],
    fallback_name_servers: Sequence[str] = (),
) -> messages.Port:
    """Describe a VIF to the host. Only the first port with a gateway gets the default route."""
    network = vif["network"]
    routed = {route.destination for port in earlier for route in port.routes}
    addresses, routes = [], list[messages.Route]()
    for subnet in network["subnets"]:
        block = ipaddress.ip_network(subnet["cidr"])
        addresses += [f"{ip['address']}/{block.prefixlen}" for ip in subnet["ips"]]
        routes += (
            messages.Route(r["cidr"], _named(r["gateway"]["address"])) for r in subnet["routes"]
        )
        gateway = subnet["gateway"] and subnet["gateway"]["address"]
        if gateway and _EVERYWHERE[block.version] not in routed:
            routed.add(_EVERYWHERE[block.version])
            routes.insert(0, messages.Route(_EVERYWHERE[block.version], gateway))
    return messages.Port(
        id=vif["id"],
        mac=vif["address"].lower(),
        mtu=network.get_meta("mtu") or _DEFAULT_MTU,
        attachment=attachment,
        slot=slot,
        addresses=tuple(addresses),
        routes=tuple(routes),
        name_servers=_name_servers(network["subnets"], fallback_name_servers),
    )


def offers_default_route(vif: Any, ports: Iterable[messages.Port]) -> bool:
    """Whether it has a gateway for an IP version in which none of the ports has the route."""
    routed = {route.destination for port in ports for route in port.routes}
    gateways = (each["gateway"] for each in vif["network"]["subnets"] if each["gateway"])
    return any(
        _EVERYWHERE[ipaddress.ip_address(each["address"]).version] not in routed
        for each in gateways
        if each["address"]
    )


def _name_servers(subnets: Sequence[Any], fallback: Sequence[str]) -> tuple[str, ...]:
    """The name servers that Neutron's DHCP would give, for which 0.0.0.0 means none."""
    if named := [each["address"] for subnet in subnets for each in subnet["dns"]]:
        return tuple(filter(_named, named))
    # Nova sets this only for the port of a DHCP agent, whose dnsmasq resolves too.
    if agents := [each.get_meta("dhcp_server") for each in subnets if each.get_meta("dhcp_server")]:
        return tuple(agents)
    versions = {ipaddress.ip_network(each["cidr"]).version for each in subnets}
    return tuple(each for each in fallback if ipaddress.ip_address(each).version in versions)


def _named(address: str) -> str | None:
    return None if ipaddress.ip_address(address).is_unspecified else address


def for_config_drive(vifs: Any, ports: Sequence[messages.Port]) -> Any:
    """The ports as static ones: Neutron's DHCP does not reach every attachment."""
    by_id = {port.id: port for port in ports}
    copied = model.NetworkInfo.hydrate(vifs.json() if vifs else [])
    for vif in copied:
        if vif["id"] in by_id:
            vif["network"]["subnets"] = _subnets(by_id[vif["id"]])
    return copied


def _subnets(port: messages.Port) -> list[Any]:
    subnets = []
    for address in map(ipaddress.ip_interface, port.addresses):
        routes = {
            each.destination: model.IP(each.via or _ON_LINK[address.version], "gateway")
            for each in port.routes
            if ipaddress.ip_network(each.destination).version == address.version
        }
        subnets.append(
            model.Subnet(
                cidr=str(address.network),
                ips=[model.FixedIP(address=str(address.ip))],
                gateway=routes.pop(_EVERYWHERE[address.version], None),
                routes=[model.Route(*each) for each in routes.items()],
                dns=[model.IP(each, "dns") for each in port.name_servers],
            )
        )
    return subnets
