"""The manual's plan for OpenTofu, against the real services. tests/inprocess has the details."""

import pytest

from tests.functional import opentofu, pools
from tests.functional.manual.own_computer import AtOwnComputer

pytestmark = pytest.mark.slow

# A test host plays each server that has a tag, and has no port of the cloud's.
PLAYED = """
resource "openstack_compute_instance_v2" "machine" { tags = ["played"] }
module "host" { attachment = "bridge" }
module "pool" { attachment = "bridge" }
"""


def test_one_plan_makes_a_zone_with_its_hosts_and_a_destroy_leaves_nothing(cloud, make, tmp_path):
    ours, partner = cloud.owner.nested_compute, cloud.other.current_project_id
    (tmp_path / "override.tf").write_text(PLAYED)
    (tmp_path / "terraform.tfvars").write_text(f'partner = "{partner}"\n')
    (tmp_path / "nova-nested").symlink_to(opentofu.ROOT)
    tofu = opentofu.in_lab(cloud, tmp_path)
    values = {"m1.small": "tiny", "m1.large": "small", "private": "lab", "PROJECT_ID": partner}
    reader = AtOwnComputer("tenants/opentofu", tmp_path, tofu.terminal(), values)
    reader.skip("Create servers in an existing zone", "test_automation.py follows it.")
    reader.follow("Set up the modules", "Declare a zone with a host", "Declare a pool and a member")
    pools.Understudies(make, ["host-3", "host-4"])

    def contents():
        servers = sorted(each.id for each in cloud.owner.compute.servers())
        ports = sorted(each.id for each in cloud.owner.network.ports())
        trusts = sorted(each.id for each in cloud.admin.identity.trusts())
        return cloud.contents(), servers, ports, trusts

    before = contents()
    try:
        tofu.outputs.append(reader.follow("Apply the plan"))

        zone, host = ours.find_zone("edge"), ours.find_host("edge-1")
        assert [each.status for each in ours.hosts(zone_id=zone.id)] == ["READY"] * 2
        assert [(each.name, each.status) for each in ours.children(host.id)] == [("web", "ACTIVE")]
        assert [(e.project_id, e.max_vcpus) for e in ours.members(zone) if e.status != "none"] == [
            (partner, 16)
        ]
        assert tofu.changes() == {}

        ours.update_host(host, reserved_memory_mb=0)
        assert tofu.changes() == {"module.host.module.settings.restapi_object.settings": "update"}
    finally:
        tofu.outputs.append(reader.follow("Destroy everything"))

    reader.finish()
    assert ours.find_zone("edge", ignore_missing=True) is None
    assert contents() == before
    assert "nn1_" not in "".join(tofu.outputs)
