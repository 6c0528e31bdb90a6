"""Which of a routed child's allowed address pairs its host is told to route."""

import msgspec
import pytest

from nova_nested.cloud import neutron
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.protocol.messages import Prefixes, Route
from nova_nested.wiring import prefixes

OWN, PEERS = "10.244.1.0/24", "10.244.2.0/24"


def port(number, *pairs, mac=None):
    own = f"fa:16:3e:00:00:{number:02x}"
    addresses = (neutron.Address(f"10.0.0.{number}"), neutron.Address(f"fd00::{number}"))
    allowed = tuple(neutron.Address(each, mac or own) for each in pairs)
    return neutron.Port(str(number), "net", own, fixed_ips=addresses, allowed_address_pairs=allowed)


def routing(child, *others, carriers=("9",), is_capable=True, is_parent=False):
    guest = messages.Port("1", "", 1500, "address-pair", addresses=("10.0.0.1/24", "fd00::1/128"))
    names = {"port_id": "1", "host_id": "", "server_id": "", "device_owner": ""}
    binding = records.PortBinding(**names, port=guest, preserve=False, carriers=carriers)
    network = prefixes.Network({each.id: each for each in (child, *others)}, max_pairs=4)
    return network.routing(binding, child, is_capable, is_parent)


def test_each_prefix_goes_by_its_port_and_not_by_the_parent_that_has_a_copy():
    parents = port(9, "10.0.0.1", "fd00::1", OWN), port(8, "10.0.0.2", PEERS)

    found = routing(port(1, OWN), port(2, PEERS, "fd00:244::7/64"), *parents)

    peers = Route(PEERS, "10.0.0.2"), Route("fd00:244::/64", "fd00::2")
    assert found == prefixes.Routing(Prefixes((Route(OWN, "10.0.0.1"),), peers))


def test_behind_another_host_that_routes_ipv6_goes_by_that_host():
    found = routing(port(1, OWN), port(2, "fd00:244::/64"), carriers=("9", "8"))

    assert found.told.peers == (Route("fd00:244::/64", messages.LINK_GATEWAY),)


@pytest.mark.parametrize(
    "pair",
    ["0.0.0.0/0", "::/0", "10.0.0.0/8", "10.0.0.254", "fd00::99", "169.254.169.254", "224.0.0.18"],
)
def test_no_pair_takes_the_link_or_the_whole_world(pair):
    as_own, as_peers = routing(port(1, pair)), routing(port(1, OWN), port(2, pair))

    assert as_own.told is msgspec.UNSET
    assert pair in as_own.refusal
    assert "outside the port's subnets" in as_own.refusal
    assert as_peers.told.peers == ()


@pytest.mark.parametrize(
    ("others", "options", "words"),
    [
        ([port(2, OWN)], {}, "Another port of the network has the same pair"),
        ([port(9, "10.0.0.1", "fd00::1", "10.0.0.3", "10.0.0.4")], {}, "takes no more pairs"),
        ([], {"is_capable": False}, "upgrade its agent"),
    ],
)
def test_a_prefix_that_cannot_be_routed_is_not_and_the_refusal_says_why(others, options, words):
    found = routing(port(1, OWN), *others, **options)

    assert words in found.refusal
    assert found.told == (msgspec.UNSET if options else Prefixes())


def test_a_pair_with_another_mac_is_refused():
    assert "another MAC" in routing(port(1, OWN, mac="02:00:00:00:00:01")).refusal


def test_a_prefix_that_two_peers_have_goes_to_neither():
    assert routing(port(1, OWN), port(2, PEERS), port(3, PEERS)).told.peers == ()


def test_a_parent_that_is_itself_routed_gets_its_childrens_prefixes():
    found = routing(port(1, "10.0.0.2", PEERS), port(2, PEERS), is_parent=True)

    assert found == prefixes.Routing(Prefixes((Route(PEERS, "10.0.0.1"),)))
