"""Whatever a host says of its devices, it draws no stranger's server and leaves nothing behind."""

import itertools

import pytest

from nova_nested.common import devices as device_names
from nova_nested.protocol import devices as protocol
from nova_nested.protocol.devices import Device
from nova_nested.scheduler import request_filter
from tests.inprocess import devices
from tests.inprocess.devices import A100, fault
from tests.inprocess.users import ADMIN

gpus = devices.gpus


def provider(world, host, part):
    return world.cloud.placement.get(f"/resource_providers/{host.id}/{part}", dict)[part]


def custom_names(world):
    classes = world.cloud.placement.get("/resource_classes", dict)["resource_classes"]
    traits = world.cloud.placement.get("/traits", dict)["traits"]
    return {e for e in (*traits, *(c["name"] for c in classes)) if e.startswith("CUSTOM_")}


def claim(world, offered, **more):
    world.second.describe_as(devices=tuple(offered), **more)
    world.run(600)
    world.converge()


def test_a_host_claims_no_name_but_those_made_for_devices(gpus):
    world = gpus
    before = provider(world, world.second, "inventories"), provider(world, world.second, "traits")
    kinds = ("vcpu", "pcpu", "vgpu", "custom-baremetal-gold", "custom-nested-vcpu", "pgpu")

    claim(world, (Device(each, each, "container", "hw-cpu-x86-sgx") for each in kinds))

    inventories = provider(world, world.second, "inventories")
    traits = provider(world, world.second, "traits")
    gained = {*inventories, *traits}.difference(*before)
    assert len(gained) == 3 * len(kinds)
    assert all(each.startswith(device_names.PREFIX) for each in gained)
    assert inventories["VCPU"] == before[0]["VCPU"] and "PGPU" not in inventories


@pytest.mark.slow
def test_the_names_of_a_host_are_few_and_go_when_it_no_longer_offers_them(gpus):
    world, numbers = gpus, itertools.count()
    world.cloud.placement.send("PUT", "/traits/CUSTOM_THE_OPERATORS")
    world.cloud.placement.send("PUT", "/resource_classes/CUSTOM_BAREMETAL_GOLD")
    claim(world, [])
    before = custom_names(world)

    for _ in range(2):
        labels = [f"x{next(numbers)}" for _ in range(protocol.MAX_DEVICES)]
        claim(world, (Device(each, each, "container", each) for each in labels))
        world.new_controller().converge()
        assert len(custom_names(world) - before) == 3 * 8
    assert "at most 8 types" in world.conditions(world.second)["DevicesRefused"]

    claim(world, [])
    world.new_controller().converge()
    assert custom_names(world) == before > {A100, "CUSTOM_THE_OPERATORS", "CUSTOM_BAREMETAL_GOLD"}


@pytest.mark.parametrize("is_trusted", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_gpu_flavor_that_names_no_zone_reaches_no_delegated_host(gpus, monkeypatch, is_trusted):
    world = gpus
    world.api.ok(f"PATCH /v1/zones/{world.zone['id']}", {"trusted": is_trusted}, **ADMIN)
    for each in world.machines if is_trusted else ():
        world.api.ok(f"PATCH /v1/hosts/{each.id}", {"approved": True}, **ADMIN)
    world.converge()

    def create(flavor):
        image = world.services.glance.container
        server = {"name": "any", "flavorRef": flavor, "networks": "none", "imageRef": image}
        made = world.owner.post("/servers", json={"server": server}).json()["server"]["id"]
        world.broker.deliver()
        return world.show(made)

    assert create("small")["status"] == ("ACTIVE" if is_trusted else "ERROR")
    assert create("gpu")["fault"]["message"].startswith("No valid host was found")
    assert "Use it in an availability zone" in create("a100")["fault"]["message"]
    others = set(request_filter.request_filter.ALL_REQUEST_FILTERS) - {
        request_filter.nested_zone_filter
    }
    monkeypatch.setattr(request_filter.request_filter, "ALL_REQUEST_FILTERS", list(others))
    assert create("gpu")["status"] == "ERROR" and devices.used(world) == [1, 0]


@pytest.mark.slow
def test_a_flavors_model_is_never_met_by_another_device(gpus):
    world = gpus
    world.server(flavorRef="a100")

    for offered in (
        [Device("t4", "gpu", "container", "t4"), Device("a100", "gpu", "container", "a100")],
        [Device("t4", "gpu", "container", "t4"), Device("a100", "big", "container", "a100")],
    ):
        claim(world, offered)
        assert "no free device" in fault(world, "a100")


@pytest.mark.slow
def test_an_agent_without_the_capability_is_not_believed_and_is_sent_no_device(gpus):
    world = gpus
    told = world.second.agent._report()

    claim(world, told.devices, capabilities=tuple(set(told.capabilities) - {"devices"}))

    assert devices.shown(world, world.second) == []
    assert "PGPU" not in provider(world, world.second, "inventories")
