import dataclasses

import msgspec
import pytest
from neutron_lib import constants

from nova_nested.cloud import neutron
from nova_nested.controller import attachments
from nova_nested.protocol.messages import Firewall, Rule
from nova_nested.wiring import firewall, reach
from tests.unit import samples

PORT = neutron.Port("port", "net", "fa:16:3e:00:00:01", security_groups=("group",))
SURVEY = attachments.Survey(
    ports={"parent": [PORT]},
    networks={
        "net": neutron.Network("net", samples.OWNER),
        "open": neutron.Network("open", "operator", "flat", "provider"),
        "shut": neutron.Network("shut", "operator", "flat", "storage"),
    },
    trunks={},
    untrunkable=(),
    carriers={},
    open_physical_networks=["provider"],
    max_pairs=10,
)
ON_A_VM = {"parent_id": "parent", "parent": samples.parent()}


def test_protocols_have_neutrons_numbers():
    assert firewall.PROTOCOLS == constants.IP_PROTOCOL_MAP


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"protocol": "tcp", "port_range_min": 1, "port_range_max": 2},
            [Rule("ingress", 4, 6, 1, 2)],
        ),
        ({"protocol": "icmp", "ethertype": "IPv6"}, [Rule("ingress", 6, 58)]),
        ({"remote_group_id": "peers"}, [Rule("ingress", 4, peers=("10.0.0.0/24",))]),
        ({"remote_group_id": "empty"}, []),
        ({"protocol": "invented"}, []),
    ],
)
def test_a_rule_lets_through_no_more_than_it_says(fields, expected):
    rule = neutron.GroupRule(**{"direction": "ingress", "ethertype": "IPv4", **fields})
    members = {"peers": {"10.0.0.5", "10.0.0.0/24", "fd00::1"}}
    groups = firewall.Groups({"group": neutron.SecurityGroup("group", (rule,))}, members)

    assert list(groups.firewall(PORT).rules) == expected


def test_a_port_that_is_down_is_shut_and_one_without_port_security_is_open():
    groups, change = firewall.Groups({}, {}), msgspec.structs.replace

    assert groups.firewall(change(PORT, port_security_enabled=False)) is None
    assert (
        groups.firewall(change(PORT, port_security_enabled=False, admin_state_up=False))
        == Firewall()
    )


@pytest.mark.parametrize(
    ("host", "cloud", "expected"),
    [
        ({}, {}, "bridge"),
        (ON_A_VM, {}, "trunk"),
        ({**ON_A_VM, "depth": 2}, {}, "address-pair"),
        (ON_A_VM, {"trunks": None}, "address-pair"),
        (ON_A_VM, {"untrunkable": ["port"]}, "address-pair"),
        (
            {**ON_A_VM, "parent": msgspec.structs.replace(samples.parent(), is_metal=True)},
            {},
            "bridge",
        ),
    ],
)
def test_the_attachment_follows_from_the_parent_and_the_cloud(host, cloud, expected):
    assert (
        attachments.choose(samples.host(**host), dataclasses.replace(SURVEY, **cloud))[0]
        == expected
    )


def test_claiming_a_wire_gives_a_host_only_the_networks_that_are_allowed():
    facts = msgspec.structs.replace(samples.FACTS, physical_networks=("provider", "storage"))

    def reached(zone):
        networking = attachments.networking(samples.host(), zone, SURVEY)
        return reach.networks(samples.host(facts=facts, networking=networking))

    assert reached(samples.zone()) == {"open"}
    assert reached(samples.zone(networks=("shut",))) == {"open", "shut"}


def test_the_fullest_port_below_a_host_sets_its_room():
    pairs = tuple(neutron.Address(f"10.0.0.{n}") for n in range(8))
    lowest = msgspec.structs.replace(PORT, allowed_address_pairs=pairs)
    survey = dataclasses.replace(SURVEY, carriers={"port": [lowest]})

    (uplink,) = attachments.networking(
        samples.host(**ON_A_VM, depth=2), samples.zone(), survey
    ).uplinks

    assert uplink.free_pairs == 2
