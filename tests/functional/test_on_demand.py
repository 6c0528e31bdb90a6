"""Pools that start their hosts for the creates that wait."""

from concurrent import futures

import pytest

from tests.functional import pools
from tests.functional.harness import unique, until

pytestmark = pytest.mark.slow


def test_a_pool_of_real_vms_goes_from_no_hosts_to_three_and_back(cloud, make):
    below, zone = make.zone(), make.zone()
    make.host(below, "host-1")
    place = ("--image=debian-vm", f"--availability-zone={below.availability_zone}")
    pool = pools.on_demand(make, zone, "--max=4", "--idle-minutes=0", *place)
    assert not pools.hosts_of(cloud, pool)

    # A parent's disk has room for two.
    children = [make.request_server(zone) for _ in range(5)]
    until(lambda: len(list(cloud.owner.compute.servers(name=pool.name))) == 3, 120)
    assert {cloud.server(each).status for each in children} == {"BUILD"}
    assert "a new host is being started" in cloud.errors(children[0])

    built = [cloud.settled(each, seconds=1200) for each in children]
    assert [(each.status, each.fault) for each in built] == [("ACTIVE", None)] * 5
    started = pools.hosts_of(cloud, pool)
    assert len(started) == 3
    assert {each.compute_host for each in built} == {each.compute_host for each in started}
    cloud.console_with(built[0], "is up", 300)
    assert "is up on Linux" in cloud.console(cloud.owner.compute.get_server(started[0].parent_id))

    for each in children:
        cloud.owner.compute.delete_server(each)
    until(lambda: not list(cloud.owner.compute.servers(name=pool.name)), 600)
    assert pools.pool_with(cloud, pool, "READY", size=0).host_count == 0


def test_forty_creates_at_once_start_as_many_parents_as_they_need(cloud, make):
    # A parent's disk has room for ten.
    zone, flavor, small = make.zone(), make.flavor(vcpus=4, ram=1536, disk=12), make.flavor()
    pool = pools.on_demand(make, zone, "--max=8", "--image=busybox", f"--flavor={flavor}")

    with futures.ThreadPoolExecutor(40) as threads:
        children = list(threads.map(lambda _: make.request_server(zone, flavor=small), range(40)))

    until(lambda: cloud.owner.nested_compute.get_pool(pool.id).waiting_count == 40, 300)
    until(lambda: sum(bool(each.parent_id) for each in pools.hosts_of(cloud, pool)) >= 4, 120)
    assert pools.pool_with(cloud, pool).size == 4
    assert len(list(cloud.owner.compute.servers(name=pool.name))) == 4
    assert {cloud.server(each).status for each in children} == {"BUILD"}


def test_a_create_that_waits_outlasts_a_killed_controller_and_a_killed_worker(cloud, make):
    cast, zone = pools.Understudies(make), make.zone()
    pool = pools.on_demand(make, zone, "--max=1", "--image=busybox", "--attachment=bridge")

    with cast.held_back():
        with cloud.stopped("nested-controller"):
            server, deleted = make.request_server(zone), make.request_server(zone)
            until(lambda: "a new host is being started" in cloud.errors(deleted))
        until(lambda: any(each.parent_id for each in pools.hosts_of(cloud, pool)), 120)
        for service in ("nested-controller", "nested-compute"):
            with cloud.stopped(service):
                assert cloud.server(server).status == "BUILD"
        make.delete_server(deleted)

    assert cloud.settled(server, seconds=240).status == "ACTIVE"
    cloud.console_with(server, "is up")
    assert len(list(cloud.owner.compute.servers(name=pool.name))) == 1


def test_a_full_quota_of_novas_fails_the_create_and_leaves_nothing(cloud, make):
    zone, flavor = make.zone(), make.flavor(vcpus=2000, ram=768, disk=4)
    pool = pools.on_demand(make, zone, "--max=1", "--image=busybox", f"--flavor={flavor}")
    make.member(zone)

    server = make.server(zone, who="other", name=unique("refused"))

    assert (server.status, "owner's quota is used up" in server.fault["message"]) == ("ERROR", True)
    assert "VCPU" not in server.fault["message"]
    assert "class:VCPU" in pools.pool_with(cloud, pool, "ERROR").conditions[0]["message"]
    until(lambda: not pools.hosts_of(cloud, pool))
    assert not cloud.placement(f"/allocations/{server.id}")["allocations"]
    assert not list(cloud.admin.network.ports(device_id=server.id))
