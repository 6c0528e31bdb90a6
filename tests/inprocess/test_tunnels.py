"""Which tunnel service holds a port, and which host gets its frames."""

import time
from concurrent import futures

import pytest

from nova_nested.compute.ports import tunnels
from nova_nested.db import hosts
from nova_nested.protocol import messages
from tests.inprocess import tunnel_services


@pytest.fixture
def site(stage, monkeypatch):
    return tunnel_services.Site(stage, monkeypatch)


def start(site):
    """Return a new server on the first host, and its port."""
    world = site.world
    server_id = world.server(with_port=True, on=world.first)
    (port,) = (each for each in world.neutron.ports.values() if each["device_id"] == server_id)
    return server_id, port


def test_a_running_servers_port_has_a_tap_whose_stream_ends_on_its_host(site):
    _, port = start(site)
    host = site.world.first

    assert (port["binding:host_id"], site.north.ports_of(host)) == ("north", {port["id"]})
    assert host.plugged[port["id"]].attachment == "tunnel"
    site.host_ends[host.id].sendall(b"frame")
    assert site.north.relays[host.id].stream.recv(9) == b"frame"


def test_a_hosts_ports_share_one_service_and_another_host_gets_the_other(site):
    world = site.world
    own = {start(site)[1]["id"] for _ in range(2)}

    world.server(with_port=True, on=world.second)

    assert site.north.taps == site.north.ports_of(world.first) == own
    assert len(site.south.ports_of(world.second)) == 1


def test_a_stopped_server_has_no_tap_until_it_starts_again(site):
    server_id, port = start(site)

    site.world.act(server_id, "os-stop")
    assert not site.north.taps

    site.world.act(server_id, "os-start")
    assert site.north.ports_of(site.world.first) == {port["id"]}


def test_a_port_moves_to_another_service_when_its_own_is_lost(site):
    _, port = start(site)

    site.north.crash()
    site.run()

    assert port["binding:host_id"] == "south"
    assert site.south.ports_of(site.world.first) == {port["id"]}


def test_a_service_whose_lease_is_late_keeps_its_ports_while_its_stream_lasts(site):
    _, port = start(site)

    site.north.renew_lease(-1)
    site.run()

    assert site.north.ports_of(site.world.first) == {port["id"]}


def test_a_broken_stream_is_opened_again_with_its_ports(site):
    _, port = start(site)
    host = site.world.first

    site.north.relays[host.id].end()
    site.run()

    assert site.north.ports_of(host) == {port["id"]}


@pytest.mark.parametrize("trouble", ["another network", "no switch"])
def test_a_service_that_cannot_take_a_port_is_passed_over(site, trouble):
    if trouble == "another network":
        del site.world.neutron.switches["north"]
    else:
        site.north.can_plug = False

    _, port = start(site)

    assert (site.north.taps, site.south.taps) == (set(), {port["id"]})


def test_a_create_says_when_no_service_is_on_its_network(site):
    world = site.world
    world.neutron.switches.clear()

    server_id = world.request_server(with_port=True, on=world.first)
    world.run()

    assert "No machine with a tunnel service is on" in world.show(server_id)["fault"]["message"]
    assert not world.first.guest(server_id)


def test_after_a_move_only_the_new_host_gets_the_ports_frames(site):
    server_id, port = start(site)
    world, services = site.world, (site.north, site.south)

    world.act(server_id, "migrate")

    assert world.status(server_id) == "VERIFY_RESIZE"
    assert not any(each.ports_of(world.first) for each in services)
    assert [p for each in services for p in each.ports_of(world.second)] == [port["id"]]


def test_a_service_cuts_off_a_host_whose_key_has_changed_without_word_from_the_worker(site):
    start(site)
    world = site.world

    world.database.run(hosts.update, world.first.id, key_fingerprint="another")
    site.north.ports.review()

    assert not site.north.ports_of(world.first)


def test_a_server_waits_for_a_host_that_is_slow_to_open_its_tunnel(site, monkeypatch):
    host = site.world.first
    dial = host.tricks[messages.ConnectTunnel]
    host.tricks[messages.ConnectTunnel] = lambda asked: time.sleep(0.3) or dial(asked)
    monkeypatch.setattr(tunnels, "_OPEN_SECONDS", 0)

    with futures.ThreadPoolExecutor(1) as thread, monkeypatch.context() as patch:
        patch.setattr(tunnels.HostTunnels, "_wake", lambda self: thread.submit(self._tend))
        site.world.session(host).host.ports.tunnels.require({"north"})

    assert host.id in site.host_ends
