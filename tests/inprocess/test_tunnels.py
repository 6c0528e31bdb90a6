"""Which tunnel service holds a port, and which host gets its frames."""

import contextlib
import datetime
import time
from concurrent import futures

import pytest
from msgspec.structs import replace

from nova_nested.cmd.checks import running
from nova_nested.common import threads
from nova_nested.compute.ports import tunnels
from nova_nested.db import hosts, records
from nova_nested.db import tunnels as journal
from nova_nested.protocol import messages
from tests.inprocess import tunnel_services
from tests.unit.samples import an_id


@pytest.fixture
def site(stage, monkeypatch, tmp_path):
    with contextlib.closing(tunnel_services.Site(stage, monkeypatch, tmp_path)) as made:
        yield made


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
    site.settle()

    assert port["binding:host_id"] == "south"
    assert site.south.ports_of(site.world.first) == {port["id"]}


def test_a_service_whose_lease_is_late_keeps_its_ports_while_its_stream_lasts(site):
    _, port = start(site)

    site.north.renew_lease(-1)
    site.settle()

    assert site.north.ports_of(site.world.first) == {port["id"]}


@pytest.mark.parametrize("end", ["the service's", "the host's"])
def test_a_relay_that_has_ended_is_started_again_with_its_ports(site, end):
    _, port = start(site)
    host = site.world.first

    site.north.relays[-1].end() if end == "the service's" else site.secrets[host.id].clear()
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


REFUSALS = pytest.mark.parametrize(
    "change",
    [
        {"key_fingerprint": "another"},
        {"quarantine": "It lied."},
        {"phase": records.Phase.RECLAIMING},
    ],
    ids=["new key", "quarantine", "reclaim"],
)


@REFUSALS
def test_a_service_cuts_off_a_refused_host_without_word_from_the_worker(site, change):
    start(site)
    world = site.world

    world.database.run(hosts.update, world.first.id, **change)
    site.review()

    assert not site.north.ports_of(world.first)


@REFUSALS
def test_a_worker_cuts_off_a_refused_host_that_it_no_longer_serves(site, change):
    start(site)
    world = site.world
    site.north.stop()
    world.first.kill_agent()
    world.restart()

    world.database.run(hosts.update, world.first.id, **change)
    site.run()

    assert not site.north.ports_of(world.first)
    assert not world.shared.grants.all()


@pytest.mark.parametrize("absence", ["the worker restarts", "the agent stays away"])
def test_a_tunnel_outlasts_its_hosts_session(site, absence):
    _, port = start(site)
    world, (relay,) = site.world, site.north.relays
    world.first.requests.clear()

    world.restart() if absence == "the worker restarts" else world.first.kill_agent()
    for _ in range(4):
        site.run(10**5)
        assert site.north.ports_of(world.first) == {port["id"]}

    assert site.north.relays == [relay]
    assert not world.first.asked(messages.ConnectTunnel)
    assert bool(world.session(world.first)) == (absence == "the worker restarts")


def test_another_worker_opens_its_stream_before_the_old_one_ends(site, monkeypatch):
    _, port = start(site)
    host, (old,), meanwhile = site.world.first, site.north.relays, []
    dial = host.tricks[messages.ConnectTunnel]

    def look_and_dial(request):
        meanwhile.append(site.north.ports_of(host))
        return dial(request)

    host.tricks[messages.ConnectTunnel] = look_and_dial
    site.change_workers(monkeypatch)
    site.run()

    assert meanwhile == [{port["id"]}]
    assert (old.is_running, site.north.ports_of(host)) == (False, {port["id"]})


def test_a_worker_revokes_its_grants_once_another_has_replaced_them(site, monkeypatch):
    start(site)
    world, former = site.world, site.world.shared
    monkeypatch.setattr(former.meetings, "_worker_id", "another")

    def grants_after(seconds):
        world.clock.skipped += seconds
        former.meetings.sweep(world.database, True)
        return len(former.grants.all())

    assert grants_after(60) == 2
    site.change_workers(monkeypatch)
    site.run()
    assert [grants_after(5), grants_after(60)] == [2, 0]


def test_a_service_ignores_a_worker_that_has_lost_the_host(site):
    start(site)
    (stale,) = site.north.relays
    site.world.restart()
    site.run()

    site.north.ports.connect(replace(stale.order, ticket=messages.Ticket(an_id(9), bytes(32))))

    assert site.north.relays == [stale]


def test_a_service_that_is_away_keeps_its_ports_and_its_successor_replaces_the_relays(site):
    _, port = start(site)
    host, (old,) = site.world.first, site.north.relays

    site.north.stop()
    site.settle(200)
    assert site.north.ports_of(host) == {port["id"]}
    site.north.can_plug = False
    site.north.start()
    site.join()

    assert (old.is_running, site.north.ports_of(host)) == (False, {port["id"]})


def test_a_gateways_restart_moves_no_port_of_a_service_that_is_away(site):
    _, port = start(site)
    site.north.stop()

    site.is_gateway_up = False
    site.run()
    site.run(1)
    site.is_gateway_up = True
    site.settle()

    assert site.north.ports_of(site.world.first) == {port["id"]}


@pytest.mark.parametrize("fate", ["deleted", "unbound", "stopped"])
def test_while_its_service_is_away_a_host_is_cut_off_only_for_a_port_that_it_could_use(site, fate):
    (leaving, port), (_, staying) = start(site), start(site)
    world = site.world
    site.north.stop()

    if fate == "stopped":
        world.act(leaving, "os-stop")
    else:
        world.owner.delete(f"/servers/{leaving}")
        world.run()
        world.neutron.ports.pop(port["id"], None)
    if fate == "unbound":
        world.neutron.ports[port["id"]] = port | {"binding:host_id": "", "device_id": ""}
    site.settle(15, rounds=6)

    assert bool(site.north.ports_of(world.first)) == (fate != "unbound")
    assert staying["binding:host_id"] == ("south" if fate == "unbound" else "north")


def test_an_evacuation_takes_the_port_from_a_host_that_is_only_cut_off(site):
    server_id, port = start(site)
    world = site.world
    world.lose(world.first)
    site.run()
    assert site.north.ports_of(world.first) == {port["id"]}

    world.act(server_id, "evacuate", {})
    world.act(server_id, "os-start") if world.status(server_id) == "SHUTOFF" else None

    assert not any(each.ports_of(world.first) for each in site.services)
    assert [p for each in site.services for p in each.ports_of(world.second)] == [port["id"]]


def test_a_host_that_returns_unchanged_gets_its_ticket_again_at_once(site):
    """An agent that dials a ticket only once has lost its relay with the gateway."""
    _, port = start(site)
    world, host = site.world, site.world.first
    kept = world.session(host).host.ports.tunnels
    world.run()
    host.disconnect()
    site.secrets[host.id].clear()
    site.join()
    pause = kept._tend()

    waiting = threads.start(kept._wait, pause + 3600, None)
    world.run()
    waiting.join(30)
    assert not waiting.is_alive()
    kept._tend()

    assert site.north.ports_of(host) == {port["id"]}


def test_a_service_whose_switch_fails_gives_up_its_ports_and_gets_them_back(site, monkeypatch):
    _, port = start(site)
    world = site.world

    site.north.find_switch("Open vSwitch passes no frames.")
    site.settle()
    assert site.south.ports_of(world.first) == {port["id"]}
    (finding,) = running.tunnel_services(world.conf)
    assert "north has given up its ports. Open vSwitch passes no frames." in finding.details

    site.north.find_switch(None)
    site.settle()
    assert port["binding:host_id"] == "south"
    monkeypatch.setattr(journal, "_PROBATION", datetime.timedelta())
    site.settle(6)

    assert (site.north.ports_of(world.first), site.south.taps) == ({port["id"]}, set())
    assert len(world.shared.grants.all()) == 2


def test_a_port_that_cannot_go_back_is_not_tried_again(site, monkeypatch):
    _, port = start(site)
    site.north.crash()
    site.settle()
    monkeypatch.setattr(journal, "_PROBATION", datetime.timedelta())
    site.north.can_plug = False
    site.north.start()
    site.settle()
    site.north.can_plug = True

    site.settle(60)

    assert site.south.ports_of(site.world.first) == {port["id"]}


def test_a_server_without_a_working_service_says_so_until_one_works(site):
    server_id, port = start(site)
    world = site.world
    site.south.crash()

    site.north.find_switch("Open vSwitch passes no frames.")
    site.settle(2)
    assert not world.errors(server_id)
    site.settle()
    world.converge()

    assert "network is stalled. The port's tunnel service is down" in world.errors(server_id)
    assert server_id in world.conditions(world.first)["NetworkStalled"]
    site.north.find_switch(None)
    site.settle()
    world.converge()
    assert site.north.ports_of(world.first) == {port["id"]}
    assert not world.conditions(world.first)


def test_a_server_waits_for_a_host_that_is_slow_to_open_its_tunnel(site, monkeypatch):
    host = site.world.first
    dial = host.tricks[messages.ConnectTunnel]
    host.tricks[messages.ConnectTunnel] = lambda asked: time.sleep(0.3) or dial(asked)
    monkeypatch.setattr(tunnels, "_OPEN_SECONDS", 0)

    with futures.ThreadPoolExecutor(1) as thread, monkeypatch.context() as patch:
        patch.setattr(tunnels.HostTunnels, "_wake", lambda self: thread.submit(self._tend))
        site.world.session(host).host.ports.tunnels.require({"north"})

    assert site.secrets[host.id]
