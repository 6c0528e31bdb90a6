"""Our filters and weigher, in Nova's real scheduler."""

import io

import pytest


def fault_of(world, **fields):
    server = {"name": "any", "flavorRef": "small", "networks": "none"}
    server["imageRef"] = world.services.glance.container
    made = world.owner.post("/servers", json={"server": server | fields}).json()["server"]
    world.broker.deliver()
    return world.show(made["id"]).get("fault", {}).get("message", "")


def test_a_server_that_names_no_zone_never_reaches_a_delegated_host(world):
    assert "No valid host" in fault_of(world)
    assert not world.first.requests + world.second.requests


def test_a_vm_is_not_sent_to_hosts_that_run_only_containers(world):
    image = world.services.glance.create(None, {"name": "vm"})["id"]
    formats = {"disk_format": "raw", "container_format": "bare"}
    world.services.glance.update(None, image, formats, io.BytesIO(bytes(1024)))

    assert fault_of(world, imageRef=image, availability_zone=world.zone["availability_zone"])
    assert not world.first.requests + world.second.requests


@pytest.mark.parametrize(("packing", "chosen"), [("spread", 1), ("pack", 0)])
def test_the_zones_packing_chooses_the_host(world, packing, chosen):
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"packing": packing})
    world.converge()

    assert world.host_of(world.server()) is world.machines[chosen]


def test_a_scheduler_that_missed_a_change_of_the_zone_still_uses_it(world):
    """Nova tells its schedulers by a message, which a restart of the broker can lose."""
    known = world.services._scheduler.host_manager
    known.aggs_by_id.clear()
    known.host_aggregates_map.clear()

    assert world.status(world.server()) == "ACTIVE"
    world.act(world.resident, "migrate")
    assert world.status(world.resident) == "VERIFY_RESIZE"
