"""Members, and zones that are open to the whole cloud."""

import json

import pytest
from openstack import exceptions

from nova_nested.client import proxy
from tests.functional import guests
from tests.functional.guests import COUNT_BOOTS
from tests.functional.harness import unique, until

pytestmark = pytest.mark.slow


@pytest.mark.in_ci
def test_a_member_gets_its_share_once_it_accepts_and_keeps_its_servers_when_removed(cloud, make):
    zone, other = make.zone(), cloud.other.current_project_id
    first, second = (make.host(zone, machine) for machine in ("host-1", "host-2"))
    cloud.openstack("owner", "nested", "zone", "add", "project", zone.name, other, "--max-vcpus=2")

    assert list(cloud.other.nested_compute.zones()) == []
    with pytest.raises(exceptions.BadRequestException, match="zone is not available"):
        make.server(zone, who="other")
    accept = (
        "exec",
        "--as",
        "other",
        "--",
        "sh",
        "-c",
        'openstack nested zone set --accept "$0" 2>&1',
    )
    assert "can read and change the servers" in cloud.run(*accept, zone.name)
    until(lambda: f"nested:member:{other}" in cloud.zone_metadata(zone))
    assert [each.id for each in cloud.other.nested_compute.zones()] == [zone.id]
    assert list(cloud.other.nested_compute.hosts()) == []

    racers = [make.request_server(zone, who="other", networks="none") for _ in range(4)]
    ended = sorted((cloud.settled(each) for each in racers), key=lambda each: each.status)
    assert [each.status for each in ended] == ["ACTIVE", "ACTIVE", "ERROR", "ERROR"]
    assert "share of the zone is 2 vCPUs" in ended[-1].fault["message"]

    cloud.owner.nested_compute.remove_member(zone, other)
    until(lambda: f"nested:member:{other}" not in cloud.zone_metadata(zone))
    with pytest.raises(exceptions.BadRequestException, match="zone is not available"):
        make.server(zone, who="other")
    (left,) = cloud.owner.nested_compute.members(zone)
    assert (left.project_id, left.status, left.servers, left.memory_mb) == (other, "none", 2, 256)
    source, sink = (
        (first, second) if ended[0].compute_host == first.compute_host else (second, first)
    )
    cloud.owner.nested_compute.drain_host(source)
    cloud.host_with(source, "DISABLED")
    assert {cloud.settled(each, "ACTIVE").compute_host for each in ended[:2]} == {sink.compute_host}


def test_a_node_goes_from_metal_to_vm_service_and_back_and_no_server_is_lost(cloud, make):
    """`owner` is the services project, and host-1 plays the bare-metal machine."""

    def nested(who, *words):
        return cloud.openstack(who, "nested", *words)

    def is_metal_free():
        return cloud.placement("/resource_providers?resources=CUSTOM_METAL:1")["resource_providers"]

    zone = make.zone()
    nested("admin", "zone", "set", "--public", "--trusted", zone.id)
    make.running(flavor="huge", networks="none")
    until(is_metal_free)
    metal = make.running(image="debian-vm", flavor="metal")

    def serve(machine, *what):
        shown = json.loads(nested("owner", "host", "delegate", zone.name, *what, "-f", "json"))
        host = cloud.owner.nested_compute.get_host(shown["id"])
        make.adopt_host(host, machine)
        cloud.agent(machine, "join", shown["join_token"])
        cloud.host_with(host, reason="AwaitingApproval")
        nested("admin", "host", "set", "--approve", host.id)
        return cloud.host_with(host, "READY")

    node = serve("host-1", "--server", metal.id)
    servers = [k.start(make, None, COUNT_BOOTS, who="other") for k in (guests.VM, guests.CONTAINER)]
    for server in servers:
        assert server.compute_host == node.compute_host
        cloud.console_with(server, "boot 1")
    spare = serve("host-2", "--external", unique("spare"))

    nested("owner", "host", "drain", "--wait", node.name)
    nested("owner", "host", "reclaim", "--wait", node.name)
    cloud.openstack("owner", "server", "delete", "--wait", metal.id)

    until(is_metal_free, 120)
    assert cloud.host_contents("host-1") == []
    # The VM went live, so only a boot shows what its disk holds.
    vm = servers[0]
    assert "live-migration" in [each.action for each in cloud.other.compute.server_actions(vm)]
    cloud.other.compute.reboot_server(vm, "HARD")
    for server in servers:
        assert cloud.settled(server, "ACTIVE").compute_host == spare.compute_host
        assert "owner 1234:567, boot 2" in cloud.console_with(server, "boot ")
        make.delete_server(server)
    assert "No valid host" in make.server("nova", who="other").fault["message"]


def test_a_lost_host_is_reclaimed_by_force_and_its_machine_serves_another_zone(cloud, make):
    before, zone = cloud.contents(), make.zone()
    host = make.host(zone, "host-1")
    server = make.running(zone)

    with cloud.agent_down("host-1"):
        cloud.host_with(host, reason="Disconnected")
        reclaim = ("owner", "nested", "host", "reclaim", "--wait", host.name)
        assert "reclaim it by force to delete them" in cloud.openstack(*reclaim, ok=False)
        cloud.openstack(*reclaim, "--force")
    cloud.owner.nested_compute.delete_zone(zone)

    assert cloud.contents() == before
    assert list(cloud.admin.network.ports(device_id=server.id)) == []
    cloud.agent("host-1", "leave", "--force")
    assert cloud.host_contents("host-1") == []
    make.host(again := make.zone(who="other"), "host-1", who="other")
    make.running(again, who="other")


def test_the_zone_of_a_deleted_project_stops_taking_servers_and_says_why(cloud, make):
    keystone = cloud.admin.identity
    project = keystone.create_project(name=unique("doomed"), domain_id="default")
    keystone.assign_project_role_to_user(
        project, cloud.admin.current_user_id, keystone.find_role("admin")
    )
    doomed = cloud.admin.connect_as_project(project.name)
    proxy.register(doomed)
    zone = doomed.nested_compute.create_zone(name="doomed", public=True)
    make.cleanup.callback(cloud.admin.nested_compute.delete_zone, zone.id)
    make.host(zone, "host-1", who="admin")
    server = make.running(zone)

    keystone.delete_project(project)

    seen = until(
        lambda: (now := cloud.admin.nested_compute.get_zone(zone.id)).status == "ERROR" and now
    )
    assert "project was deleted" in seen.conditions[0]["message"]
    with pytest.raises(exceptions.BadRequestException, match="zone is not available"):
        make.server(zone)
    assert cloud.server(server).status == "ACTIVE"
