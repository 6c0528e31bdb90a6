import collections
import json

import pytest
from openstack import exceptions

from tests.functional.harness import IS_NOVA_33, until

pytestmark = pytest.mark.slow


def test_a_zone_spreads_or_packs(cloud, make):
    zone = make.zone()
    for machine in ("host-1", "host-2"):
        make.host(zone, machine)

    def counts():
        return sorted(collections.Counter(each.compute_host for each in servers).values())

    servers = [make.running(zone, networks="none") for _ in range(3)]
    assert counts() == [1, 2]

    cloud.openstack("owner", "nested", "zone", "set", "--packing", "pack", zone.name)
    until(lambda: cloud.zone_metadata(zone).get("nested:packing") == "pack")
    servers += [make.running(zone, networks="none") for _ in range(2)]
    assert counts() == [1, 4]


def test_a_project_at_its_core_quota_fills_its_parent_in_a_prepaid_zone(cloud, make):
    made = cloud.openstack("admin", "nested", "flavor", "create", "tiny", "-f", "json")
    make.cleanup.callback(cloud.admin.compute.delete_flavor, json.loads(made)[0]["ID"])
    assert cloud.openstack("admin", "nested", "flavor", "create", "tiny", "-f", "json") == made
    keystone = cloud.admin.identity
    limit = keystone.create_limit(
        project_id=cloud.owner.current_project_id,
        service_id=keystone.find_service("nova").id,
        region_id="RegionOne",
        resource_name="class:VCPU",
        resource_limit=1,
    )
    make.cleanup.callback(keystone.delete_limit, limit)
    for name in ("VCPU", "MEMORY_MB", "DISK_GB") if IS_NOVA_33 else ():
        unlimited = keystone.create_registered_limit(
            service_id=limit.service_id,
            region_id="RegionOne",
            resource_name=f"class:CUSTOM_NESTED_{name}",
            default_limit=-1,
        )
        make.cleanup.callback(keystone.delete_registered_limit, unlimited)
    ordinary, prepaid = make.zone(), make.zone()
    make.host(ordinary, "host-2")
    parent = make.running(flavor="small")
    host = make.host(prepaid, "host-1", parent_id=parent.id, reserved_disk_gb=0)
    with pytest.raises(exceptions.ForbiddenException, match="class:VCPU"):
        make.server(prepaid)

    refused = cloud.openstack("owner", "nested", "zone", "set", "--prepaid", prepaid.name, ok=False)
    assert "Policy does not allow you nested:zone:prepaid" in refused
    cloud.openstack("admin", "nested", "zone", "set", "--prepaid", prepaid.id)
    until(lambda: cloud.zone_metadata(prepaid).get("nested:prepaid") == "true")
    until(lambda: "VCPU" not in cloud.placement(f"/resource_providers/{host.id}/usages")["usages"])

    for _ in range(4):
        make.running(prepaid, flavor="nested.tiny", networks="none")
    assert "No valid host" in make.server(prepaid, flavor="nested.tiny").fault["message"]
    assert "No valid host" in make.server(flavor="nested.tiny").fault["message"]
    assert "is for prepaid zones" in make.server(ordinary, flavor="nested.tiny").fault["message"]
    refused = cloud.openstack(
        "admin", "nested", "zone", "set", "--no-prepaid", prepaid.id, ok=False
    )
    assert "Delete them before changing whether it is prepaid" in refused
