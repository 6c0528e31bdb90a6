"""A child's own allowed address pairs on `address-pair`, from Neutron to its host and parent."""

from unittest import mock

import pytest

from nova_nested.cloud import changes
from nova_nested.common import lineage
from nova_nested.protocol.messages import Prefixes, Route
from tests.inprocess import scenes

FIRST, SECOND = "10.244.1.0/24", "10.244.2.0/24"


@pytest.fixture
def host(world):
    with mock.patch.object(lineage, "depth_on", lambda *_: 1):
        made = world.host(
            parent_id=world.resident, wanted_attachment="address-pair", **scenes.NO_RESERVES
        )
    world.converge()
    return made


def port_of(world, server_id):
    return next(each for each in world.neutron.ports.values() if each["device_id"] == server_id)


def address_of(world, server_id):
    return port_of(world, server_id)["fixed_ips"][0]["ip_address"]


def give(world, server_id, *pairs):
    port = port_of(world, server_id)
    mac = port["mac_address"]
    port["allowed_address_pairs"] = [{"ip_address": each, "mac_address": mac} for each in pairs]
    world.poll_ports()


def on_parent(world):
    return {each["ip_address"] for each in port_of(world, world.resident)["allowed_address_pairs"]}


def told(world, host, server_id):
    return host.plugged[port_of(world, server_id)["id"]].uplink.prefixes


@pytest.mark.parametrize("few", [changes.FEW, 0], ids=["few ports", "many ports"])
def test_a_prefix_reaches_the_parent_and_the_peers_and_leaves_with_its_server(
    world, host, monkeypatch, few
):
    first, second = (world.server(with_port=True, on=host) for _ in range(2))
    one, other = address_of(world, first), address_of(world, second)
    monkeypatch.setattr(changes, "FEW", few)

    give(world, first, FIRST)
    world.poll_ports()
    assert not told(world, host, second)
    give(world, second, SECOND)

    assert on_parent(world) == {one, other, FIRST, SECOND}
    assert told(world, host, first) == Prefixes((Route(FIRST, one),), (Route(SECOND, other),))
    assert world.errors(first) == world.errors(second) == ""

    give(world, first)
    assert not told(world, host, first)
    assert on_parent(world) == {one, other, SECOND}
    world.owner.delete(f"/servers/{second}")
    world.run()
    assert on_parent(world) == {one}


def test_a_prefix_that_two_servers_have_shows_as_failed_until_one_gives_it_up(world, host):
    first, second = (world.server(with_port=True, on=host) for _ in range(2))

    give(world, first, FIRST)
    give(world, second, FIRST)
    assert "route-pairs: " in world.errors(second)
    assert told(world, host, first) == told(world, host, second) == Prefixes()

    give(world, first)
    assert told(world, host, second).own == (Route(FIRST, address_of(world, second)),)
    assert FIRST in on_parent(world)


def test_an_older_agent_is_told_of_no_prefix_and_the_server_says_so(world, host):
    server_id = world.server(with_port=True, on=host)
    known = world.session(host).host.record.facts.capabilities
    host.describe_as(capabilities=tuple(each for each in known if each != "prefixes"))
    world.converge()

    give(world, server_id, FIRST)

    assert not told(world, host, server_id)
    assert "upgrade its agent" in world.errors(server_id)
