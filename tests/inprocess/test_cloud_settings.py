"""Settings of the operator's that would shut a zone."""

import time
from unittest import mock

import nova.conf
import pytest
from nova import context, objects
from nova.scheduler.client import report

from nova_nested.cloud import rest, servers
from nova_nested.protocol.messages import Size
from nova_nested.scheduler import heartbeat
from tests.unit import samples

NOVA = nova.conf.CONF


@pytest.fixture
def override():
    made = []

    def setting(conf, name, value, group=None):
        conf.set_override(name, value, group)
        made.append((conf, name, group))

    yield setting
    for conf, name, group in made:
        conf.clear_override(name, group)


def test_a_project_that_is_confined_to_an_aggregate_still_uses_its_own_zone(world, override):
    override(NOVA, "limit_tenants_to_placement_aggregate", True, "scheduler")
    made = world.admin.post("/os-aggregates", json={"aggregate": {"name": "gold"}}).json()
    confining = {"set_metadata": {"metadata": {"filter_tenant_id": samples.OWNER}}}
    world.admin.post(f"/os-aggregates/{made['aggregate']['id']}/action", json=confining)

    world.act(server := world.server(), "migrate")

    assert world.status(server) == "VERIFY_RESIZE"


def test_a_host_whose_service_starts_disabled_says_so_and_can_be_enabled_unasked(world, override):
    override(NOVA, "enable_new_services", False)
    host = world.host()
    world.converge()
    assert "enable_new_services" in world.conditions(host)["DisabledAsNew"]

    override(world.conf, "enable_new_services", True, "controller")
    world.restart()
    world.converge()

    assert world.conditions(host) == {}


def disabled(world):
    services = world.admin.get("/os-services?binary=nova-compute").json()["services"]
    return {each["host"] for each in services if each["status"] == "disabled"}


def test_hosts_are_disabled_while_a_scheduler_lacks_our_filters(world, monkeypatch):
    def passes():
        for _ in range(3):
            world.run(20)
            world.converge()

    named = {"host": NOVA.host, "binary": "nova-scheduler", "topic": "scheduler"}
    (scheduler := objects.Service(context.get_admin_context(), **named, report_count=0)).create()
    scheduler.report_count += 1
    scheduler.save()
    (second,) = world.admin.get(f"/os-services?host={world.second.name}").json()["services"]
    world.admin.put(f"/os-services/{second['id']}", json={"status": "disabled"})
    passes()
    assert disabled(world) == {world.second.name}, "The first release's filters give no sign."

    with monkeypatch.context() as patch:
        patch.setattr(heartbeat, "time", type("Earlier", (), {"time": lambda: time.time() - 60}))
        heartbeat.beat(report.report_client_singleton())
    passes()
    assert disabled(world) == {world.first.name, world.second.name}
    assert "FiltersMissing" in world.conditions(world.first)

    heartbeat.beat(report.report_client_singleton())
    passes()
    assert disabled(world) == {world.second.name}
    assert world.conditions(world.first) == {}


@pytest.mark.parametrize("refusal", [rest.NotFound, rest.Forbidden, rest.NoEndpoint])
def test_a_node_that_ironic_hides_has_the_size_of_its_flavor(refusal):
    cloud = mock.Mock()
    cloud.nova.get.return_value = {"hypervisor": {"hypervisor_type": "ironic"}}
    cloud.ironic.get.side_effect = refusal
    flavor = servers.Flavor(vcpus=8, ram=4096, disk=100)
    server = servers.Server("id", "ACTIVE", samples.OWNER, flavor=flavor, node=samples.an_id(3))

    assert servers.as_parent(cloud, server).size == Size(8, 4096, 100)
