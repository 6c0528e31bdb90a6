"""A zone whose hosts offer GPUs, and a check that all who count them agree."""

import collections

import pytest

from tests.inprocess.users import NEW

A100 = "CUSTOM_NESTED_DEVICE_GPU_A100"
# The extra specs of each flavor. All have the size of `small`, but the last that of `large`.
FLAVORS = {
    "gpu": {"resources:PGPU": "1"},
    "two-gpus": {"resources:PGPU": "2"},
    "a100": {"resources:PGPU": "1", f"trait:{A100}": "required"},
    "large-gpu": {"resources:PGPU": "1"},
}


def add_flavor(world, name, extra_specs, ram=64):
    size = {"vcpus": 1, "ram": ram, "disk": 2 if name.startswith("large") else 1}
    world.admin.post("/flavors", json={"flavor": {"id": name, "name": name, **size}})
    world.admin.post(f"/flavors/{name}/os-extra_specs", json={"extra_specs": extra_specs})
    return name


def gpu_hosts(stage):
    world = stage.empty_world()
    for name, extra_specs in FLAVORS.items():
        add_flavor(world, name, extra_specs)
    world.host().offer(gpu0="gpu:a100", gpu1="gpu:a100")
    world.host().offer(gpu0="gpu:t4")
    world.converge()
    world.server(flavorRef="gpu", on=world.first)
    return world


@pytest.fixture
def gpus(stage):
    """The first host has two A100, of which `resident` has one. The second has a free T4."""
    return stage.world(gpu_hosts)


def of(world, server):
    """The IDs of a server's devices, as its host has them."""
    return world.host_of(server).agent.registry.records[server].spec.devices


def fault(world, flavor, **fields):
    server = world.request_server(flavorRef=flavor, **fields)
    world.broker.deliver()
    assert world.status(server) == "ERROR"
    return world.show(server)["fault"]["message"]


def delete(world, server):
    world.owner.delete(f"/servers/{server}")
    world.run()


def shown(world, host):
    return world.api.ok(f"GET /v1/hosts/{host.id}", **NEW)["devices"]


def used(world):
    """How many GPUs are in use on each host, once Placement, the API and the agent agree."""
    found = []
    for host in world.machines:
        known = host.agent.registry
        records = [*known.records.values(), *known.aside.values()]
        held = collections.Counter(each for record in records for each in record.spec.devices)
        usages = world.cloud.placement.get(f"/resource_providers/{host.id}/usages", dict)["usages"]
        assert set(held.values()) <= {1}, held
        assert len(held) == usages.get("PGPU", 0)
        assert [each["used"] for each in shown(world, host)] in ([], [len(held)])
        found.append(len(held))
    return found


def fill(world, host):
    """Take the host's free GPUs, to prove that they can be had. Return how many there were."""
    free = sum(each["free"] for each in shown(world, host))
    for _ in range(free):
        world.server(flavorRef="gpu", on=host)
    used(world)
    return free
