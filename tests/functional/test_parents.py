"""Parents here are servers of the fake compute node or of Ironic, and test hosts play them."""

from concurrent import futures

import pytest
from openstack import exceptions

from tests.functional.harness import is_gone, until

pytestmark = pytest.mark.slow


@pytest.fixture
def stack(make):
    """A zone, a parent, its host and a child."""
    zone = make.zone()
    parent = make.running(flavor="small")
    host = make.host(zone, "host-1", parent_id=parent.id)
    return zone, parent, host, make.running(zone)


def inventory(cloud, host):
    found = cloud.placement(f"/resource_providers/{host.id}/inventories")["inventories"]
    return {name: (i["total"], i["reserved"], i["allocation_ratio"]) for name, i in found.items()}


def test_capacity_is_the_parents_flavor_less_the_owners_reserve(cloud, make, stack):
    zone, _, host, _ = stack
    assert inventory(cloud, host) == {
        "VCPU": (1, 0, 4),
        "MEMORY_MB": (768, 256, 1),
        "DISK_GB": (4, 1, 1),
    }

    changes = ("--reserved-memory-mb", "600", "--cpu-ratio", "2")
    cloud.openstack("owner", "nested", "host", "set", host.name, *changes)

    until(lambda: inventory(cloud, host)["MEMORY_MB"] == (768, 600, 1))
    assert cloud.host(host).capacity == {"vcpus": 2, "memory_mb": 168, "disk_gb": 3}
    assert "No valid host" in make.server(zone).fault["message"]
    tree = cloud.openstack("owner", "nested", "zone", "tree", zone.name)
    assert "vCPUs 1 used, 1 free; MiB 128 used, 40 free; GiB 1 used, 2 free" in tree


def test_bare_metal_is_capped_by_its_node_and_not_by_its_flavor(cloud, make):
    until(
        lambda: cloud.placement("/resource_providers?resources=CUSTOM_METAL:1")[
            "resource_providers"
        ]
    )
    metal = make.running(image="debian-vm", flavor="metal")

    host = make.host(make.zone(), "host-1", parent_id=metal.id)

    assert (metal.flavor.ram, metal.flavor.disk) == (1, 1)
    assert inventory(cloud, host)["MEMORY_MB"][0] == 4096


def test_another_projects_server_is_refused_like_one_that_does_not_exist(make):
    zone, foreign = make.zone(), make.running(who="other")

    for server_id in (foreign.id, "00000000-0000-4000-8000-000000000000"):
        with pytest.raises(exceptions.BadRequestException, match=f"has no server {server_id}"):
            make.host(zone, parent_id=server_id)


def test_racing_requests_make_a_server_the_parent_of_one_host(make):
    zones, parent = [make.zone(), make.zone()], make.running()

    with futures.ThreadPoolExecutor(8) as pool:
        racers = [pool.submit(make.host, zone, parent_id=parent.id) for zone in zones * 4]

    losers = [str(each.exception()) for each in racers if each.exception()]
    assert len(losers) == 7
    assert all("is already the host" in each for each in losers)


def test_a_parent_with_children_can_be_stopped_but_not_taken_away(cloud, make, stack):
    _, parent, host, child = stack
    compute = cloud.owner.compute
    (port,) = cloud.owner.network.ports(device_id=parent.id)
    takings = [
        lambda: compute.delete_server(parent),
        lambda: compute.delete_server(parent, force=True),
        lambda: cloud.admin.compute.delete_server(parent),
        lambda: compute.rebuild_server(parent.id, parent.image.id),
        lambda: compute.resize_server(parent, compute.find_flavor("tiny").id),
        lambda: compute.shelve_server(parent),
        lambda: compute.delete_server_interface(port.id, server=parent),
    ]
    for taking in takings:
        with pytest.raises(exceptions.ConflictException, match=f"stand on it: {child.name} "):
            taking()
    disguised = compute.get(f"/servers/{parent.id}?_method=DELETE")
    assert disguised.status_code == 409
    assert cloud.other.compute.delete(f"/servers/{parent.id}").status_code == 404

    compute.reboot_server(parent, "HARD")
    cloud.settled(parent, "ACTIVE")
    compute.stop_server(parent)
    with cloud.stopped("host-1"):
        assert cloud.host_with(host, reason="ParentStopped").status == "UNAVAILABLE"
        cloud.settled(parent, "SHUTOFF")
        compute.start_server(parent)
    cloud.host_with(host, "READY", "ParentRunning")
    until(lambda: cloud.console(child).count("is up") == 2)

    make.delete_server(child)
    make.delete_server(parent)
    cloud.host_with(host, "ERROR", "ParentGone")


def test_when_an_admin_removes_a_parent_the_rest_shows_it_and_can_be_cleaned_up(cloud, make):
    before = cloud.contents()
    zone, parent = make.zone(), make.running(flavor="small")
    host = make.host(zone, "host-1", parent_id=parent.id)
    child = make.running(zone)

    with cloud.stopped("host-1"):
        cloud.admin.compute.delete_server(parent, force=True)
        cloud.host_with(host, "ERROR", "ParentGone")
        cloud.settled(child, "ERROR")
        cloud.openstack("owner", "server", "delete", "--wait", child.id)
        cloud.openstack("owner", "nested", "host", "reclaim", "--wait", host.name)
        cloud.owner.nested_compute.delete_zone(zone)
        until(lambda: is_gone(cloud.owner.nested_compute.get_zone, zone.id))

    assert cloud.contents() == before
    until(lambda: "no longer delegated" in cloud.agent_status("host-1")["agent"])


def test_depth_is_limited_and_anti_affinity_sees_through_the_layers(cloud, make):
    lower, middle, upper = make.zone(), make.zone(), make.zone()
    make.host(lower, "host-1")
    big = make.flavor(ram=1024, disk=8)
    twins = [
        make.host(middle, machine, parent_id=make.running(lower, flavor=big).id)
        for machine in ("host-2", "host-3")
    ]
    assert [each.depth for each in twins] == [2, 2]

    apart = make.group("anti-affinity")
    first = make.running(middle, **apart)
    assert "No valid host" in make.server(middle, **apart).fault["message"]
    elsewhere = make.host(middle, "host-4")
    assert make.running(middle, **apart).compute_host == elsewhere.compute_host
    assert "No valid host" in make.server(lower, **apart).fault["message"]

    assert make.host(upper, parent_id=first.id).depth == 3


def test_a_fourth_layer_is_refused(make):
    below, size = None, 1024
    for machine in ("host-1", "host-2", "host-3"):
        zone = make.zone()
        make.host(
            zone, machine, parent_id=below and below.id, reserved_memory_mb=0, reserved_disk_gb=0
        )
        below = make.running(zone, flavor=make.flavor(ram=(size := size // 2)))

    with pytest.raises(exceptions.ConflictException, match="depth 4, and this cloud allows 3"):
        make.host(zone, parent_id=below.id)


def test_a_parent_cannot_be_moved_onto_itself(cloud, make):
    zone, parent = make.zone(), make.running(flavor="small", networks="none")
    host = make.host(zone, "host-1", parent_id=parent.id, reserved_memory_mb=0, reserved_disk_gb=0)
    make.running(zone, flavor="small", networks="none")  # It would fit.
    make.delete_server(next(cloud.owner.nested_compute.children(host)))
    cloud.owner.compute.shelve_server(parent)
    cloud.settled(parent, "SHELVED_OFFLOADED")

    cloud.owner.compute.unshelve_server(parent, availability_zone=zone.availability_zone)

    assert cloud.settled(parent).status == "SHELVED_OFFLOADED"
    assert list(cloud.owner.nested_compute.children(host)) == []
