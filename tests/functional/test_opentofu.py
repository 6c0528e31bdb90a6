"""The manual's plan for OpenTofu, against the real services. tests/inprocess has the details."""

import re

import pytest

from tests.functional import opentofu, pools

pytestmark = pytest.mark.slow

# A test host plays each server that has a tag, and has no port of the cloud's.
PLAYED = """
resource "openstack_compute_instance_v2" "machine" { tags = ["played"] }
module "host" { attachment = "bridge" }
module "pool" { attachment = "bridge" }
"""


def test_one_plan_makes_a_zone_with_its_hosts_and_a_destroy_leaves_nothing(cloud, make, tmp_path):
    ours, partner = cloud.owner.nested_compute, cloud.other.current_project_id
    page = (opentofu.ROOT / "doc/source/tenants/opentofu.md").read_text()
    (tmp_path / "main.tf").write_text("\n".join(re.findall(r"(?s)```terraform\n(.*?)```", page)))
    (tmp_path / "override.tf").write_text(PLAYED)
    (tmp_path / "terraform.tfvars").write_text(f'partner = "{partner}"\n')
    (tmp_path / "nova-nested").symlink_to(opentofu.ROOT)
    tofu = opentofu.in_lab(cloud, tmp_path)
    pools.Understudies(make, ["host-3", "host-4"])

    def contents():
        servers = sorted(each.id for each in cloud.owner.compute.servers())
        ports = sorted(each.id for each in cloud.owner.network.ports())
        trusts = sorted(each.id for each in cloud.admin.identity.trusts())
        return cloud.contents(), servers, ports, trusts

    before = contents()
    tofu("init")
    try:
        tofu("apply", "-auto-approve")

        zone, host = ours.find_zone("edge"), ours.find_host("big-1")
        assert [each.status for each in ours.hosts(zone_id=zone.id)] == ["READY"] * 2
        assert [(each.name, each.status) for each in ours.children(host.id)] == [("web", "ACTIVE")]
        assert [(e.project_id, e.max_vcpus) for e in ours.members(zone) if e.status != "none"] == [
            (partner, 16)
        ]
        assert tofu.changes() == {}

        ours.update_host(host, reserved_memory_mb=0)
        assert tofu.changes() == {"module.host.module.settings.restapi_object.settings": "update"}
    finally:
        tofu("destroy", "-auto-approve")

    assert ours.find_zone("edge", ignore_missing=True) is None
    assert contents() == before
    assert "nn1_" not in "".join(tofu.outputs)
