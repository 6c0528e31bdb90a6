import pytest
from nova.network import model

from nova_nested.compute.ports import addressing
from nova_nested.protocol.messages import Route
from tests.unit import samples

FALLBACK = ("192.0.2.53", "2001:db8::53")


def vif(dns=(), routes=(), **meta):
    subnet = model.Subnet(
        cidr="10.0.0.0/24",
        ips=[model.FixedIP(address="10.0.0.5")],
        dns=[model.IP(each, "dns") for each in dns],
        routes=[model.Route(cidr, model.IP(via, "gateway")) for cidr, via in routes],
        **meta,
    )
    return model.VIF(samples.an_id(1), "fa:16:3e:00:00:01", model.Network(subnets=[subnet]))


@pytest.mark.parametrize(
    ("subnet", "expected"),
    [
        ({"dns": ["10.0.0.53"], "dhcp_server": "10.0.0.2"}, ("10.0.0.53",)),
        ({"dhcp_server": "10.0.0.2"}, ("10.0.0.2",)),
        ({}, ("192.0.2.53",)),
        ({"dns": ["0.0.0.0"]}, ()),
    ],
)
def test_a_child_has_the_name_servers_that_dhcp_would_give(subnet, expected):
    assert addressing.port_of(vif(**subnet), "trunk", 0, (), FALLBACK).name_servers == expected


def test_a_route_with_no_next_hop_is_on_the_link():
    given = vif(routes=[("10.8.0.0/24", "0.0.0.0")])

    port = addressing.port_of(given, "trunk", 0, ())

    assert port.routes == (Route("10.8.0.0/24"),)
    (on_drive,) = addressing.for_config_drive(model.NetworkInfo([given]), [port])
    (route,) = on_drive["network"]["subnets"][0]["routes"]
    assert (route["cidr"], route["gateway"]["address"]) == ("10.8.0.0/24", "0.0.0.0")
