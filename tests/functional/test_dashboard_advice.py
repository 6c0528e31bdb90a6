"""In the dashboard, a host's and a zone's pages give advice that can be followed there."""

import pytest

from tests.functional import harness
from tests.functional.browser import ADMIN, HOSTS, ZONES

pytestmark = pytest.mark.slow


def test_an_owner_at_the_quota_is_told_so_until_an_admin_raises_it(cloud, make, log_in):
    ours, zone = cloud.admin.nested_compute, make.zone()
    make.cleanup.callback(ours.update_quota, zone.project_id, zone_vcpus=None)
    ours.update_quota(zone.project_id, zone_vcpus=1)
    first, owner = make.host(zone, "host-3"), log_in("owner")

    owner.open(HOSTS)
    owner.press("Edit Host", owner.row(first.name))
    owner.submit(cpu_ratio=100)
    owner.sees("That leaves this host 1 of zone_vcpus")
    owner.open(f"{ZONES}{zone.id}/")
    owner.sees("The quota is zone_vcpus")
    owner.sees("0 of 1")

    admin = log_in("admin")
    admin.open(ADMIN)
    admin.tab("Quotas")
    admin.press("Edit Quota", admin.row("owner"))
    admin.submit(zone_vcpus=10**5)
    harness.until(lambda: all(each["status"] for each in ours.get_zone(zone).conditions))
    assert cloud.host(first).capacity["vcpus"] >= 100


def test_a_lost_host_is_evacuated_and_another_reclaimed_as_their_pages_advise(cloud, make, log_in):
    zone, owner = make.zone(), log_in("owner")
    lost = make.host(zone, "host-3")
    servers = [make.running(zone, name=f"kept-{n}", networks="none") for n in range(3)]
    other = make.host(zone, "host-2")

    with cloud.agent_down("host-3"):
        cloud.host_with(lost, reason="Disconnected")
        owner.open(HOSTS)
        owner.press("Reclaim Host", owner.row(lost.name))
        owner.submit(stays=True)
        owner.sees("evacuate it to rebuild them elsewhere", owner.dialog)
        assert "--force" not in owner.dialog.inner_text()
        owner.open(HOSTS)
        owner.press("Evacuate Host", owner.row(lost.name))
        owner.submit()
        owner.sees("It is being evacuated")
        assert "Draining" not in owner.page.inner_text("#content_body")
        owner.sees("It has been evacuated. Reclaim it")
        assert "host.stuck" not in {e.type for e in cloud.owner.nested_compute.host_events(lost)}
        owner.press("Reclaim Host")
        owner.submit()
        cloud.owner.nested_compute.wait_for_delete(lost)

    with cloud.agent_down("host-2"):
        cloud.host_with(other, reason="Disconnected")
        owner.open(HOSTS)
        owner.press("Reclaim Host", owner.row(other.name))
        owner.submit(force=True)
        cloud.owner.nested_compute.wait_for_delete(other)
    owner.open(f"{ZONES}{zone.id}/")
    owner.tab("History")
    owner.sees("reclaimed by force, which deletes 3 server(s)")
    owner.sees(f"kept-0 ({servers[0].id})")


def test_a_machine_without_vlans_is_not_ready_on_a_trunk(cloud, make, nets, log_in):
    if "trunk: " not in cloud.on("host-4", "nova-nested-agent", "check"):
        pytest.skip("This test host can make VLANs.")
    parent = nets.plugged("host-4", nets.network("10.79.0.0/24"), nets.open_group())
    roomy = {"reserved_memory_mb": 0, "reserved_disk_gb": 0, "wanted_attachment": "auto"}
    host, owner = make.host(make.zone(), "host-4", parent_id=parent.id, **roomy), log_in("owner")

    owner.open(f"{HOSTS}{host.id}/")
    owner.sees("It could make no VLANs")
    owner.press("Edit Host")
    owner.submit(wanted_attachment="trunk")
    owner.sees("the machine cannot make VLANs")
    cloud.host_with(host, "UNAVAILABLE")
    owner.press("Edit Host")
    owner.submit(wanted_attachment="address-pair")
    cloud.host_with(host, "READY")
