"""The manual's pages on pools and zone files, as they stand. Test hosts play the parents."""

import pytest

from tests.functional import pools
from tests.functional.harness import is_gone, unique, until
from tests.functional.manual.reader import on_machine
from tests.functional.test_placing import IDLE

pytestmark = pytest.mark.slow

LAB = {
    "m1.small": "tiny",
    "m1.large": "small",
    "private": "lab",
    # A test host lacks its parent's port.
    "--image debian": "--image busybox --attachment bridge",
}


def remove_later(make, pool_name, server_name=None):
    """Whatever the reader has made by then."""
    cloud = make.cloud

    @make.cleanup.callback
    def remove():
        for each in cloud.owner.compute.servers(name=server_name) if server_name else ():
            make.delete_server(each)
        if pool := cloud.owner.nested_compute.find_pool(pool_name, ignore_missing=True):
            pools.delete(cloud, pool)


def test_running_hosts_in_a_pool(cloud, make, read):
    ours, larger = cloud.owner.nested_compute, make.flavor(ram=1024, disk=4)
    cast, zone, name = pools.Understudies(make), make.zone(), unique("workers")
    remove_later(make, name)
    values = LAB | {"edge": zone.name, "workers": name, "m1.xlarge": larger}
    values |= dict.fromkeys(("workers-3f9a61c2", "workers-8d02b7e5", "workers-c41e90aa"), "...")
    reader = read("tenants/pools", values=values)

    reader.follow("Create a pool")
    pool = ours.find_pool(name)
    assert [each.status for each in pools.hosts_of(cloud, pool)] == ["READY"] * 3

    reader.follow("Change the number of hosts")
    before = {each.id for each in pools.hosts_of(cloud, pool)}
    assert len(before) == 2

    reader.follow("Replace the hosts")
    after = pools.hosts_of(cloud, pool)
    assert len(after) == 2 and before.isdisjoint(each.id for each in after)

    web = make.running(zone, config=IDLE, networks="none")
    reader.follow("Replace lost hosts automatically")
    (lost,) = (each for each in after if each.compute_host == web.compute_host)
    machine = cast.playing[lost.parent_id]
    with cloud.agent_down(machine):
        cloud.host_with(lost, "DISABLED", "DisksKept", seconds=240)
        pools.pool_with(cloud, pool, reason="ParentsKept")
        assert cloud.settled(web, "ACTIVE").compute_host != lost.compute_host
        reader.values |= {
            "workers-3f9a61c2": lost.name,
            "/var/lib/nova-nested-agent": "/run/host/state",
        }
        for _ in range(2):
            reader.follow_next("Copy data from a replaced host")
        until(lambda: cloud.owner.compute.get_server(lost.parent_id).status == "ACTIVE")
    cloud.host_with(lost, reason="Connected", seconds=120)
    reader.terminals["#"] = on_machine(cloud.lab, machine)
    assert web.id in reader.follow("Copy data from a replaced host")

    reader.follow("Delete a replaced host")
    until(lambda: is_gone(cloud.owner.compute.get_server, lost.parent_id), 180)

    reader.follow("Hand a pool over to another user")
    assert ours.get_pool(pool.id).trust_id != pool.trust_id

    make.delete_server(web)
    reader.follow("Delete a pool")
    until(lambda: not list(cloud.owner.compute.servers(name=name)))
    reader.finish()


def test_starting_hosts_on_demand(cloud, make, read):
    ours, name, server = cloud.owner.nested_compute, unique("workers"), unique("web")
    cast, zone = pools.Understudies(make), make.zone()
    remove_later(make, name, server)
    values = LAB | {"edge": zone.name, "edge-8944b357": zone.availability_zone, "web": server}
    values |= {"workers": name, "workers-3f9a61c2": f"{name}-...", "--max 10": "--max 2"}
    reader = read("tenants/on-demand", values=values)

    reader.follow("Create a pool that starts empty")
    pool = ours.find_pool(name)
    assert not pools.hosts_of(cloud, pool)

    with cast.held_back():
        reader.follow_next("Create a server")
        until(lambda: ours.get_pool(pool.id).waiting_count)
        assert reader.follow_next("Create a server") == "1\n"
    cloud.settled(cloud.owner.compute.find_server(server), "ACTIVE", 240)
    reader.follow("Create a server")

    reader.follow_next("Keep room free for the next servers")
    until(lambda: ours.get_pool(pool.id).ready_count == 2, 240)
    reader.follow()
    assert (ours.get_pool(pool.id).max_size, len(pools.hosts_of(cloud, pool))) == (None, 2)
    reader.finish()


def test_finding_why_a_pool_starts_no_host(cloud, make, read):
    zone, too_large = make.zone(), make.flavor(vcpus=2000, ram=768, disk=4)
    pool = pools.on_demand(make, zone, "--max=1", "--image=busybox", f"--flavor={too_large}")
    web = make.server(zone, networks="none")
    pools.pool_with(cloud, pool, "ERROR")
    values = {"edge": zone.name, "workers": pool.name, "web": web.name}
    reader = read("troubleshooting/pools", values=values)

    assert "pool.status" in reader.follow()
    reader.finish()


def test_declaring_zones_in_a_file(cloud, make, read):
    ours, zone, pool = cloud.owner.nested_compute, unique("edge"), unique("workers")
    other = cloud.other.current_project_id
    make.cleanup.callback(lambda: [ours.delete_zone(each) for each in ours.zones(name=zone)])
    remove_later(make, pool)
    values = LAB | {"edge": zone, "workers": pool, "debian": "busybox", "PROJECT_ID": other}
    reader = read("tenants/zone-files", values=values)

    reader.follow("Write the file")
    reader.follow_next("Apply the file")
    assert ours.find_zone(zone, ignore_missing=True) is None
    reader.follow()

    made = ours.find_zone(zone)
    assert (made.packing, ours.find_pool(pool).size) == ("pack", 2)
    assert [(each.project_id, each.max_vcpus) for each in ours.members(made)] == [(other, 16)]
    reader.finish()
