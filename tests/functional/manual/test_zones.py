"""The pages on zones: making, sharing, monitoring and trusting one, and its quotas."""

import re

import pytest

from tests.functional.harness import unique, until
from tests.functional.manual import machines
from tests.functional.manual.reader import on_machine

pytestmark = pytest.mark.slow

FLAVORS = {"m1.tiny": "tiny", "m1.small": "small"}


def test_managing_a_zone(cloud, make, read):
    name, ours = unique("zone"), cloud.owner.nested_compute
    machines.clean_up_after(make, name)
    values = {"edge": name, "edge-1a2b3c4d": machines.availability_zone(cloud, name)}
    reader = read("tenants/zones", values=values)

    reader.follow("Create a zone", "Spread servers or pack them", "See your quota")
    first, second = (make.host(ours.find_zone(name)) for _ in range(2))
    reader.values |= {"LAST_ID": first.id, "edge-20": first.name}
    pages = reader.follow("List a large zone a page at a time")
    assert (pages.count(first.name), pages.count(second.name)) == (1, 3)
    for each in (first, second):
        ours.reclaim_host(each)
    reader.follow("Delete a zone")

    assert ours.find_zone(name, ignore_missing=True) is None
    reader.finish()


def test_sharing_a_zone(cloud, make, read):
    zone, project = make.zone(), cloud.other.current_project_id
    make.host(zone, "host-1")
    values = {"edge": zone.name, "edge-1a2b3c4d": zone.availability_zone}
    reader = read("tenants/sharing", values=values | {"PROJECT_ID": project, "research": "other"})

    assert project in reader.follow_next("Invite a project")
    reader.follow("Invite a project", "Accept an invitation")
    until(lambda: f"nested:member:{project}" in cloud.zone_metadata(zone))
    server = make.running(zone, "other", networks="none")
    reader.follow("Change a member's share")
    assert [each.max_vcpus for each in cloud.owner.nested_compute.members(zone)] == [32]
    reader.follow("Remove a member")

    assert cloud.server(server).status == "ACTIVE"
    reader.finish()


def test_monitoring_a_zone(cloud, make, read):
    """`test_monitoring.py` gives the page's configuration to a real Prometheus."""
    zone, identity, user = make.zone(), cloud.owner.identity, cloud.owner.current_user_id
    host, credential = make.host(zone, "host-1"), unique("credential")
    server = make.running(zone, networks="none")

    @make.cleanup.callback
    def delete_credential():
        for each in identity.application_credentials(user, name=credential):
            identity.delete_application_credential(user, each)

    values = {"edge": zone.name, "edge-1": host.name, "web": server.name, "prometheus": credential}
    address = {"https://cloud.example.com": "http://127.0.0.1"}
    reader = read("tenants/monitoring", values=values | address | FLAVORS)

    assert f'host_id="{host.id}",zone_id="{zone.id}"}} 1.0' in reader.follow()
    reader.finish()


def test_setting_a_quota_and_making_a_zone_prepaid(cloud, make, read):
    zone, project, admin = make.zone(), cloud.owner.current_project_id, cloud.admin
    make.host(zone, "host-1")

    @make.cleanup.callback
    def undo():
        admin.nested_compute.update_quota(project, hosts=None, zone_vcpus=None)
        for each in FLAVORS.values():
            admin.delete_flavor(f"nested.{each}")
        for each in admin.identity.registered_limits():
            if each.resource_name.startswith("class:CUSTOM_NESTED_"):
                admin.identity.delete_registered_limit(each)

    copies = {f"nested.{shown}": f"nested.{real}" for shown, real in FLAVORS.items()}
    values = {"research": "owner", "ZONE_ID": zone.id}
    reader = read("operators/quotas", values=values | FLAVORS | copies)

    reader.follow()

    quota = admin.nested_compute.get_quota(project)
    assert (quota.hosts, quota.zone_vcpus) == (2000, 4096)
    until(lambda: cloud.zone_metadata(zone).get("nested:prepaid") == "true")
    offers = "/resource_providers?resources=CUSTOM_NESTED_VCPU:1"
    until(lambda: cloud.placement(offers)["resource_providers"])
    make.running(zone, flavor="nested.tiny", networks="none")
    reader.finish()


def test_offering_a_bare_metal_node_to_the_whole_cloud(cloud, make, read):
    """`owner` is the services project, and host-1 plays the node."""

    def is_metal_free():
        return cloud.placement("/resource_providers?resources=CUSTOM_METAL:1")["resource_providers"]

    name, node, ours = unique("zone"), unique("node"), cloud.owner.nested_compute
    until(is_metal_free, 120)
    make.cleanup.callback(cloud.owner.delete_server, node, wait=True)
    machines.clean_up_after(make, name, "host-1")
    reader = read(
        "operators/trusted-zones",
        {"node-7#": on_machine(cloud.lab, "host-1")},
        values={"compute": name, "node-7": node, "debian": "debian-vm", "provider": "lab"},
        functions=machines.ssh_to(make, "host-1"),
    )

    reader.follow_next("Create the zone")
    reader.values["ZONE_ID"] = ours.find_zone(name).id
    reader.follow("Create the zone", "Turn a bare-metal node into a hypervisor")
    host = cloud.host_with(ours.find_host(node), reason="AwaitingApproval")
    (key,) = re.findall(r"key: (\w+)", reader.follow_next("Approve a host"))
    reader.values |= {"HOST_ID": host.id, "FINGERPRINT": key}
    reader.follow("Approve a host")
    make.delete_server(make.running(ours.find_zone(name), who="other", networks="none"))
    reader.follow("Give the node back")

    until(is_metal_free, 120)
    reader.finish()
