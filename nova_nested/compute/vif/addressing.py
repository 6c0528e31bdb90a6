"""Between Nova's model of a port and what a guest is given."""

import ipaddress
from collections.abc import Iterable, Sequence
from typing import Any

from nova.network import model

from nova_nested.protocol import messages

_DEFAULT_MTU = 1500
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}


def port_of(
    vif: Any, attachment: str, slot: int, earlier: Iterable[messages.Port]
) -> messages.Port:
    """Only the first port with a gateway gets the default route."""
    network = vif["network"]
    routed = {route.destination for port in earlier for route in port.routes}
    addresses, routes, name_servers = [], [], []
    for subnet in network["subnets"]:
        block = ipaddress.ip_network(subnet["cidr"])
        addresses += [f"{ip['address']}/{block.prefixlen}" for ip in subnet["ips"]]
        routes += [
            messages.Route(each["cidr"], each["gateway"]["address"])
            for each in subnet["routes"]
            if not ipaddress.ip_address(each["gateway"]["address"]).is_unspecified
        ]
        name_servers += [each["address"] for each in subnet["dns"]]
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
        name_servers=tuple(name_servers),
    )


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
            each.destination: model.IP(each.via, "gateway")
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
