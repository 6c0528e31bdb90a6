"""Our database goes back to a backup, while Nova, Neutron and the hosts have moved on."""

import pytest

from nova_nested.cmd import recovery
from nova_nested.db import hosts, port_bindings, records, zones
from tests.inprocess import fakes, scenes
from tests.unit import samples


@pytest.fixture
def trunked(stage):
    """As `world`, with a third host, which stands on `resident` and has a trunk."""
    return stage.world(scenes.trunk_host)


def restore(stage, world, recover=True):
    stage.restore()
    said = list(recovery.recover(world.database, world.cloud)) if recover else []
    world.restart()
    world.converge()
    world.poll_ports()
    return "\n".join(said)


@pytest.mark.parametrize("recover", [True, False])
def test_a_server_made_since_the_backup_keeps_its_port_and_its_rules(stage, world, recover):
    stage.back_up()
    world.server(with_port=True, on=world.second)
    before = dict(world.second.plugged)

    restore(stage, world, recover)
    assert world.second.plugged == before != {}

    world.neutron.tables["security-groups"][fakes.GROUP]["security_group_rules"] = []
    world.poll_ports()
    assert [port.firewall.rules for port in world.second.plugged.values()] == [()]


def test_a_recovered_port_keeps_its_interface_name(stage, world):
    server, path = world.resident, f"/servers/{world.resident}/os-interface"
    (first,) = world.neutron.ports
    stage.back_up()
    for _ in range(2):
        world.owner.post(path, json={"interfaceAttachment": {"net_id": fakes.NETWORK}})
    for port_id in [each for each in world.neutron.ports if each != first][:1]:
        world.owner.delete(f"{path}/{port_id}")
    world.run()

    restore(stage, world)

    assert sorted(port.slot for port in world.host_of(server).plugged.values()) == [0, 2]


def test_a_recovered_subport_keeps_its_vlan(stage, trunked):
    host = trunked.machines[2]
    doomed = trunked.server(with_port=True, on=host)
    stage.back_up()
    trunked.server(with_port=True, on=host)
    trunked.owner.delete(f"/servers/{doomed}")
    trunked.run()

    restore(stage, trunked)

    with trunked.database.transaction() as connection:
        journal = [each.vlan for each in port_bindings.find(connection, host_id=host.id)]
    assert journal == [port.uplink.vlan for port in host.plugged.values()] == [3]


def test_a_host_delegated_since_keeps_its_servers_its_trunk_and_the_guard_of_its_parent(
    stage, trunked
):
    child = trunked.server(with_port=True, on=trunked.machines[2])
    stage.restore_scene(scenes.one_server)
    trunked.restart()

    trunked.converge()

    (trunk,) = trunked.neutron.tables["trunks"].values()
    assert len(trunk["sub_ports"]) == 1 and trunked.disks(child) == [child]
    assert trunked.owner.delete(f"/servers/{trunked.resident}", raise_exc=False).status_code == 409
    zone = trunked.api.ok(f"GET /v1/zones/{trunked.zone['id']}")
    assert "UnknownHosts" in [each["reason"] for each in zone["conditions"]]


def test_hosts_and_zones_made_since_are_recovered_and_join_again(stage, trunked):
    child = trunked.server(with_port=True, on=(host := trunked.machines[2]))
    before = dict(host.plugged)
    stage.restore_scene(None)

    said = "\n".join(recovery.recover(trunked.database, trunked.cloud))
    trunked.restart()
    trunked.converge()
    for each in trunked.machines:
        trunked.join(each)
    trunked.api.ok(f"PATCH /v1/hosts/{host.id}", scenes.NO_RESERVES)
    trunked.converge()

    assert f"({host.id})" in said and "Recovered zone edge-" in said
    assert trunked.conditions(host) == {} and host.plugged == before
    trunked.act(child, "os-stop")
    assert (trunked.status(child), trunked.disks(child)) == ("SHUTOFF", [child])


def test_an_evacuation_in_the_backup_is_not_taken_up_again(stage, world):
    evacuating = records.Drain(task=records.Task.EVACUATE, started_at=samples.NOW)
    with world.database.transaction() as connection:
        hosts.update(connection, world.first.id, emptying=evacuating, disabled=True)
    stage.back_up()
    world.first.power_off()

    said = restore(stage, world)

    assert "Stopped the evacuate" in said
    assert world.host_of(world.resident) is world.first


@pytest.mark.parametrize("backup", [scenes.one_server, None])
def test_settings_changed_since_the_backup_are_recovered(stage, world, backup):
    zone, host = f"/v1/zones/{world.zone['id']}", f"/v1/hosts/{world.second.id}"
    admin = {"roles": "admin,member,reader", "OpenStack_API_Version": "nested-compute 1.5"}
    of_zone = {"description": "é😀" * 100, "networks": [fakes.NETWORK], "cpu_model": "Nehalem"}
    of_host = {"name": "renamed", "reserved_vcpus": 1, "disk_ratio": 2.5, "disabled": True}
    of_host |= {"quarantined": True}
    with world.database.transaction() as connection:
        zones.update(connection, world.zone["id"], **of_zone)
    world.api.ok(f"PATCH {host}", of_host, **admin)
    world.api.ok(f"POST {zone}/members", {"project_id": "c" * 32, "max_vcpus": 3})
    world.converge()
    members = world.api.ok(f"GET {zone}/members")

    stage.restore_scene(backup)
    list(recovery.recover(world.database, world.cloud))

    assert of_zone.items() <= world.api.ok(f"GET {zone}", **admin).items()
    assert of_host.items() <= world.api.ok(f"GET {host}").items()
    assert world.api.ok(f"GET {zone}/members") == members


def test_a_key_that_was_replaced_since_the_backup_stays_withdrawn(stage, world):
    stage.back_up()
    with world.database.transaction() as connection:
        hosts.update(connection, world.first.id, key_fingerprint="0" * 64)
    world.converge()

    said = restore(stage, world)

    assert f"({world.first.id}) has had a new key" in said
    assert "Disconnected" in world.conditions(world.first)
    assert world.conditions(world.second) == {}
