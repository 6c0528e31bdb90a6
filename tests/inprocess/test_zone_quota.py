"""A zone's quota bounds what its hosts offer, and is named wherever it is the cause."""

import datetime

import pytest

from nova_nested.controller import plan
from tests.unit import samples

ADMIN = {"roles": "admin,member,reader"}


def set_quota(world, **limits):
    world.api.ok(f"PATCH /v1/quotas/{samples.OWNER}", limits, **ADMIN)
    world.converge()


def offered(world, host, resource="VCPU"):
    """What Placement lets servers take."""
    path = f"/resource_providers/{host.id}/inventories"
    each = world.cloud.placement.get(path, dict)["inventories"][resource]
    return int((each["total"] - each["reserved"]) * each["allocation_ratio"])


def test_no_ratio_gives_more_than_the_quota_and_the_refusal_names_it(world):
    set_quota(world, zone_vcpus=1)
    for each in world.machines:
        world.api.ok(f"PATCH /v1/hosts/{each.id}", {"cpu_ratio": 100})
    world.converge()
    assert sum(offered(world, each) for each in world.machines) == 1

    world.owner.delete(f"/servers/{world.resident}")
    world.run()
    world.server()
    refused = world.request_server()
    world.run()
    fault = world.show(refused)["fault"]["message"]
    assert "zone_vcpus" in fault and "add a host" not in fault

    set_quota(world, zone_vcpus=2)
    world.server()


@pytest.mark.parametrize(
    ("name", "resource", "limit"),
    [
        ("zone_vcpus", "VCPU", 3),
        ("zone_memory_mb", "MEMORY_MB", 200),
        ("zone_disk_gb", "DISK_GB", 7),
    ],
)
def test_a_host_beyond_the_quota_is_not_told_to_lower_its_reserves(world, name, resource, limit):
    set_quota(world, **{name: limit})

    assert sorted(offered(world, each, resource) for each in world.machines) == [0, limit]
    for each in world.machines:
        assert set(world.conditions(each)) == {"QuotaReached"}
        assert name in world.conditions(each)["QuotaReached"]
    zone = world.api.ok(f"GET /v1/zones/{world.zone['id']}")
    assert name in next(each["message"] for each in zone["conditions"] if not each["status"])
    assert world.status(world.resident) == "ACTIVE"


@pytest.mark.parametrize("freeing", ["reclaim", "reserve", "reserve while lost"])
def test_what_one_host_gives_up_goes_to_a_host_that_had_none(world, monkeypatch, freeing):
    monkeypatch.setattr(plan, "SETTLING_TIME", datetime.timedelta())
    set_quota(world, zone_vcpus=offered(world, world.first) + offered(world, world.second))
    late = world.host()
    world.converge()
    assert offered(world, late) == 0

    if freeing == "reserve while lost":
        world.lose(world.second)
    if freeing == "reclaim":
        world.api.ok(f"DELETE /v1/hosts/{world.second.id}")
    else:
        world.api.ok(f"PATCH /v1/hosts/{world.second.id}", {"reserved_vcpus": 10**6})
    for _ in range(4):
        world.converge()

    assert offered(world, late) == offered(world, world.first)
    assert world.api.ok(f"GET /v1/hosts/{late.id}")["status"] == "READY"
