"""A zone that heals starts a lost host's servers elsewhere, but only if nothing would be lost."""

import contextlib
import datetime

import pytest
from msgspec.structs import replace

from nova_nested.cloud import glance, rest, servers
from nova_nested.cmd import recovery
from nova_nested.db import hosts, port_bindings, records, volume_exports
from tests.inprocess import (
    scenes,
    test_companions,
    test_healing,
    test_volumes,
    tunnel_services,
    users,
)
from tests.inprocess.machine import FakeRuntime
from tests.inprocess.users import NEW

LONG = datetime.timedelta(minutes=4)
vols = test_volumes.vols


class HealingZone:
    def __init__(self, world, patch, heal=True):
        self.world = world
        # The fake Glance has no route that shows an image.
        images = world.services.glance.images
        shown = {"visibility": "public", "status": "active"}
        patch.setattr(glance, "find", lambda _, key: shown if key in images else {})
        world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"heal": heal}, **NEW)
        self.open_gateway()

    def open_gateway(self):
        self.world.worker.lease_keeper.gateways["gateway"] = records.now() - LONG
        self.world.worker.lease_keeper.lease.renew()

    def application(self, host=None, **fields):
        """A server whose host says that it has nothing local."""
        server = self.world.server(on=(host := host or self.world.first), **fields)
        self.say(host, {server: True})
        return server

    def say(self, host, states):
        host.agent._disposable.states = lambda: states
        self.world.session(host).look_at_moves_soon()
        self.world.run(60)

    def lose(self, *lost, passes=3):
        for each in lost:
            self.world.lose(each)
        self.wait(passes)

    def wait(self, passes=3):
        """For longer than [pool] heal_after."""
        self.open_gateway()
        self.world.converge()
        with self.world.database.transaction() as connection:
            for host in hosts.find(connection):
                aged = tuple(replace(each, since=each.since - LONG) for each in host.conditions)
                hosts.update(connection, host.id, conditions=aged)
        self.converge(passes)

    def converge(self, passes=3):
        for _ in range(passes):
            self.world.run(10)
            self.world.converge()

    def running(self, server):
        return [each for each in self.world.machines if each.guest(server)]

    def waits(self, server, words, host=None):
        world, host = self.world, host or self.world.first
        assert (world.host_of(server), world.status(server)) == (host, "ACTIVE")
        assert words in world.errors(server) and words in world.conditions(host)["ServersWait"]


@pytest.fixture
def zone(world, monkeypatch):
    return HealingZone(world, monkeypatch)


def test_a_server_with_nothing_local_starts_elsewhere_and_the_other_waits_for_its_host(zone):
    world, web = zone.world, zone.application()
    database = world.resident

    zone.lose(world.first)
    assert (world.status(web), zone.running(web)) == ("ACTIVE", [world.second])
    zone.waits(database, "may have data on its host's disk")
    assert world.errors(database).count("restore a backup") == 1
    assert world.consumers(world.first) == {database}

    world.first.start_agent()
    world.settle()
    zone.converge(2)
    assert (zone.running(database), world.disks(database)) == ([world.first], [database])
    assert zone.running(web) == [world.second] and not world.first.disks(web)
    assert world.conditions(world.first) == {}


@pytest.mark.slow
def test_an_old_copy_that_has_run_all_along_stops_when_its_host_returns(zone):
    world, web = zone.world, zone.application()
    world.first.kill_agent()
    zone.wait()
    assert zone.running(web) == [world.first, world.second]

    world.first.start_agent()
    world.run()

    assert zone.running(web) == [world.second] and zone.running(world.resident) == [world.first]


@pytest.mark.slow
def test_nothing_is_healed_unless_the_owner_has_asked(world, monkeypatch):
    zone = HealingZone(world, monkeypatch, heal=False)
    web = zone.application()

    zone.lose(world.first)

    assert world.host_of(web) is world.first
    assert world.conditions(world.first).keys() == {"Disconnected"}


@pytest.mark.slow
def test_a_site_whose_line_is_down_heals_nothing_not_even_as_its_hosts_come_back(zone):
    world, web = zone.world, zone.application()
    world.host()
    world.converge()

    zone.lose(world.first, world.second)
    assert "HealingPaused" in world.conditions(world.first)
    world.second.start_agent()
    zone.converge()
    assert world.host_of(web) is world.first

    zone.wait()
    assert world.host_of(web) is not world.first


@pytest.mark.slow
def test_what_a_host_has_said_of_another_image_or_has_taken_back_does_not_count(zone):
    world, web = zone.world, zone.application()
    rebuilt = world.server(on=world.first)
    zone.say(world.first, {web: True, rebuilt: True, world.resident: True})
    zone.say(world.first, {web: False})
    image = world.services.glance.container
    world.act(rebuilt, "rebuild", {"imageRef": image, "user_data": "I2NvbnRhaW5lci1jb25maWcK"})

    zone.lose(world.first)

    assert world.host_of(web) is world.host_of(rebuilt) is world.first


@pytest.mark.slow
def test_a_host_cannot_declare_another_hosts_server_disposable(zone):
    world = zone.world
    zone.say(world.second, {(other := world.server(on=world.first)): True})

    zone.lose(world.first)

    zone.waits(other, "may have data")


@pytest.mark.slow
def test_a_server_whose_image_is_gone_keeps_its_only_copy(zone):
    world, web = zone.world, zone.application()
    world.services.glance.images.clear()

    zone.lose(world.first)

    zone.waits(web, "Glance no longer offers")


@pytest.mark.slow
def test_a_server_that_fits_nowhere_is_not_put_in_error_and_starts_once_there_is_room(zone):
    world, web = zone.world, zone.application()
    test_companions.leave_room(world, world.second, 1)
    filler = world.server(on=world.second)

    zone.lose(world.first)
    zone.waits(web, "The zone is full")

    world.owner.delete(f"/servers/{filler}")
    zone.converge()
    assert zone.running(web) == [world.second]


@pytest.mark.slow
def test_a_server_that_nova_refuses_to_evacuate_says_so_and_holds_up_no_other(zone, monkeypatch):
    world = zone.world
    both = [world.server(on=world.first) for _ in range(2)]
    zone.say(world.first, dict.fromkeys(both, True))
    act, refused = servers.act, []

    def refusing_the_first(cloud, server_id, *arguments):
        refused[:] = refused or [server_id]
        if server_id in refused:
            raise rest.BadRequest
        act(cloud, server_id, *arguments)

    monkeypatch.setattr(servers, "act", refusing_the_first)
    zone.lose(world.first, passes=4)

    zone.waits(refused[0], "refused an evacuation")
    assert {world.host_of(each) for each in both} == {world.first, world.second}


@pytest.mark.slow
def test_a_server_stays_with_a_member_of_its_affinity_group_that_waits(zone):
    world, together = zone.world, test_companions.group(zone.world, "affinity")
    web, _ = (test_companions.hinted(world, group=together) for _ in range(2))
    zone.say(world.first, {web: True})

    zone.lose(world.first)

    zone.waits(web, "has to stay with")


@pytest.mark.slow
def test_a_server_on_a_root_volume_starts_elsewhere_and_only_that_host_has_it(
    world, vols, monkeypatch
):
    zone = HealingZone(world, monkeypatch)
    monkeypatch.setattr(FakeRuntime, "create", lambda _, record, places: places.disk.touch())
    server = vols.boot(world.services.glance.container, "image", is_root=True)
    assert world.status(server) == "ACTIVE", world.show(server).get("fault")
    lost = world.host_of(server)
    (other,) = set(world.machines) - {lost}

    zone.lose(lost)

    assert (world.status(server), zone.running(server)) == ("ACTIVE", [other])
    exports = world.database.run(volume_exports.find, server_id=server)
    assert [each.host_id for each in exports] == [other.id]


@pytest.mark.slow
def test_a_bridged_server_of_a_machine_that_cannot_be_switched_off_waits(zone):
    world = zone.world
    zone.say(world.first, {world.resident: True})

    zone.lose(world.first)

    zone.waits(world.resident, "an address that its old copy may still use")


@pytest.mark.slow
def test_a_tunnelled_server_of_such_a_machine_starts_elsewhere(stage, monkeypatch, tmp_path):
    with contextlib.closing(tunnel_services.Site(stage, monkeypatch, tmp_path)) as site:
        zone = HealingZone(world := site.world, monkeypatch)
        web = zone.application(with_port=True)

        zone.lose(world.first)

    (binding,) = world.database.run(port_bindings.find, server_id=web)
    assert (zone.running(web), binding.host_id) == ([world.second], world.second.id)


class OnParent(HealingZone):
    """`web` runs on `host`, whose parent is a server of another zone."""

    def __init__(self, stage, patch, attachment="address-pair"):
        world = stage.world(scenes.one_server)
        user = users.User(stage, world, patch)
        parents = [world.server(with_port=True, on=world.first) for _ in range(2)]
        world.zone = user.call("POST /v1/zones", {"name": "above"})
        self.host, self.other = (
            user.delegate(parent_id=each, wanted_attachment=attachment, **scenes.NO_RESERVES)
            for each in parents
        )
        self.parent = parents[0]
        for each in (self.host, self.other):
            user.join(each)
        user.wait(passes=3)
        super().__init__(world, patch)
        self.web = self.application(self.host, with_port=True)


@pytest.mark.slow
def test_a_parent_is_stopped_first_where_only_that_takes_the_address_away(stage, monkeypatch):
    zone = OnParent(stage, monkeypatch)
    world = zone.world
    zone.host.kill_agent()
    zone.wait(passes=0)

    for _ in range(8):
        world.controller.converge()
        assert world.status(zone.parent) == "SHUTOFF" or world.status(zone.web) == "ACTIVE"
        world.run(10)

    assert (world.status(zone.parent), world.host_of(zone.web)) == ("SHUTOFF", zone.other)
    world.act(zone.parent, "os-start")
    zone.converge(2)
    assert world.status(zone.parent) == "ACTIVE"


@pytest.mark.slow
def test_a_parent_is_left_on_where_neutron_takes_the_port_off_its_trunk(stage, monkeypatch):
    zone = OnParent(stage, monkeypatch, "trunk")
    world = zone.world
    (before,) = world.database.run(port_bindings.find, server_id=zone.web)
    zone.host.kill_agent()

    zone.wait()

    assert (world.status(zone.parent), world.host_of(zone.web)) == ("ACTIVE", zone.other)
    holders = [key for key, each in world.neutron.tables["trunks"].items() if each["sub_ports"]]
    assert len(holders) == 1 and before.trunk_id not in (None, *holders)


@pytest.mark.slow
def test_a_host_that_returns_while_its_parent_is_being_stopped_is_started_again(stage, monkeypatch):
    zone = OnParent(stage, monkeypatch)
    world = zone.world
    zone.host.kill_agent()
    zone.wait(passes=0)
    for _ in range(4):
        world.controller.converge()
    assert world.show(zone.parent)["OS-EXT-STS:task_state"] == "powering-off"

    zone.host.start_agent()
    world.tend(zone.host)
    world.controller.converge()
    world.broker.deliver()
    assert world.status(zone.parent) == "SHUTOFF"
    zone.converge()

    assert (world.status(zone.parent), world.host_of(zone.web)) == ("ACTIVE", zone.host)


@pytest.mark.slow
def test_a_pool_that_heals_keeps_its_own_hosts_to_itself(stage, monkeypatch):
    pool = test_healing.Pool(stage)
    zone = HealingZone(pool.world, monkeypatch)

    replacement = pool.heal()

    events = zone.world.api.ok(f"GET /v1/hosts/{pool.host.id}/events", **NEW)["events"]
    assert pool.world.host_of(pool.child) is replacement
    assert not {"server.heal", "server.waits"} & {each["type"] for each in events}


@pytest.mark.slow
def test_a_restored_database_heals_nothing_until_its_owner_says_so(zone):
    world = zone.world
    world.converge()

    told = list(recovery.recover(world.database, world.cloud))

    assert any("Switched healing off for zone" in each for each in told)
    assert world.api.ok(f"GET /v1/zones/{world.zone['id']}", **NEW)["heal"] is False


def test_the_setting_needs_its_microversion(world):
    path, older = f"/v1/zones/{world.zone['id']}", {"OpenStack_API_Version": "nested-compute 1.6"}

    assert "1.7" in world.api.refused(400, f"PATCH {path}", {"heal": True}, **older)
    assert "heal" not in world.api.ok(f"GET {path}", **older)
    assert world.api.ok("POST /v1/zones", {"name": "new", "heal": True}, **NEW)["heal"] is True
