import dataclasses

import msgspec
import pytest
from neutron_lib import constants

from nova_nested.cloud import neutron
from nova_nested.controller import attachments
from nova_nested.db import records
from nova_nested.protocol.messages import Firewall, Rule
from nova_nested.wiring import base, firewall, reach
from nova_nested.wiring.survey import Offer, Rank, Survey
from tests.unit import samples

PORT = neutron.Port("port", "net", "fa:16:3e:00:00:01", security_groups=("group",))
SURVEY = Survey(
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
        attachments.choose(
            samples.host(**host), samples.zone(), dataclasses.replace(SURVEY, **cloud)
        )[0]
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


WITH_TUNNELS = dataclasses.replace(SURVEY, has_tunnels=True)
ABLE = msgspec.structs.replace(
    samples.FACTS, capabilities=("streams", "tunnel"), physical_networks=()
)
WIRED = msgspec.structs.replace(ABLE, physical_networks=("provider",))


def settled(host, survey=WITH_TUNNELS, **changes):
    host = msgspec.structs.replace(host, **changes)
    return msgspec.structs.replace(
        host, networking=attachments.networking(host, samples.zone(), survey)
    )


@pytest.mark.parametrize(
    ("host", "facts", "cloud", "expected"),
    [
        ({}, ABLE, {}, "tunnel"),
        ({}, WIRED, {}, "bridge"),
        ({}, msgspec.structs.replace(ABLE, physical_networks=("storage",)), {}, "tunnel"),
        ({}, msgspec.structs.replace(ABLE, capabilities=("streams",)), {}, "bridge"),
        ({"wanted_attachment": "bridge"}, ABLE, {}, "bridge"),
        (ON_A_VM, ABLE, {}, "trunk"),
        (ON_A_VM, ABLE, {"untrunkable": ["port"]}, "tunnel"),
        ({**ON_A_VM, "depth": 2}, ABLE, {}, "tunnel"),
    ],
)
def test_a_host_with_no_better_way_gets_a_tunnel_once_it_has_joined(host, facts, cloud, expected):
    survey = dataclasses.replace(WITH_TUNNELS, **cloud)
    invited = settled(samples.host(**host), survey, facts=None, networking=None)

    joined = settled(invited, survey, facts=facts)

    assert invited.networking.is_provisional
    assert (joined.networking.attachment, joined.networking.is_provisional) == (expected, False)


@pytest.mark.parametrize(("host", "attachment"), [({}, "bridge"), (ON_A_VM, "address-pair")])
def test_a_delegated_host_keeps_its_attachment_and_gains_the_other_networks(host, attachment):
    released = records.Networking(attachment=attachment, reason="")
    survey = dataclasses.replace(WITH_TUNNELS, trunks=None)

    later = settled(settled(samples.host(**host), survey, facts=ABLE, networking=released), survey)

    assert later.networking.attachment == attachment
    assert reach.networks(later) is None
    assert reach.attachments(later, "far") == ["tunnel"]


def test_a_port_takes_the_tunnel_only_where_the_host_has_no_room_or_way_of_its_own():
    host = samples.host(**ON_A_VM, facts=ABLE, wanted_attachment="address-pair")

    assert reach.attachments(settled(host), "net")[0] == "address-pair"
    full = settled(host, dataclasses.replace(WITH_TUNNELS, max_pairs=0))
    assert reach.attachments(full, "net") == ["tunnel", "address-pair"]


def test_a_tunnelled_host_stays_so_while_no_service_runs_and_until_its_owner_asks():
    host = settled(samples.host(), facts=ABLE, networking=None)

    cut_off = settled(host, SURVEY, facts=WIRED)
    asked = settled(settled(cut_off, wanted_attachment="bridge"), wanted_attachment="auto")

    assert (cut_off.networking.attachment, reach.networks(cut_off)) == ("tunnel", frozenset())
    assert "runs no tunnel service" in reach.explanation(cut_off)
    assert asked.networking.attachment == "bridge"


def test_a_plugin_says_where_it_serves(monkeypatch):
    class Radio(base.Wiring):
        @classmethod
        def offer(cls, host, zone, survey):
            return Offer(Rank.DIRECT + 1, "It has an aerial.") if host.name == "mast" else None

    installed = {**base.plugins(), "radio": Radio}
    monkeypatch.setattr(base, "plugins", lambda: installed)

    assert settled(samples.host(name="mast")).networking.attachment == "radio"
    assert settled(samples.host(name="cellar")).networking.attachment == "tunnel"
