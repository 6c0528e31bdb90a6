"""A host that offers devices is as untrusted as any other."""

import json

import pytest

from nova_nested.common import devices
from nova_nested.protocol import messages
from nova_nested.protocol.devices import MAX_DEVICES, Device
from tests.functional.harness import until

pytestmark = pytest.mark.slow


@pytest.fixture
def offering(cloud, make_rogue):
    def made(offered):
        rogue = make_rogue(connect=False, capabilities=(messages.Capability.DEVICES,))
        rogue.devices = tuple(offered)
        rogue.connect()
        cloud.host_with(rogue.host, "READY")
        return rogue

    return made


def provider(cloud, rogue, part):
    return set(cloud.placement(f"/resource_providers/{rogue.host.id}/{part}")[part])


def custom_names(cloud):
    classes = (each["name"] for each in cloud.placement("/resource_classes")["resource_classes"])
    every = {*classes, *cloud.placement("/traits")["traits"]}
    return {each for each in every if each.startswith(devices.PREFIX)}


@pytest.mark.guard(
    "compute",
    "nova_nested.common.devices:_name=lambda label: 'CUSTOM_' + label.upper().replace('-', '_')",
)
def test_a_device_gives_its_host_no_class_or_trait_of_the_operators(cloud, rogue, offering):
    kinds = {"baremetal-gold": "licensed", "nested-vcpu": "hw-cpu-x86-sgx", "pcpu": "trusted"}

    claiming = offering(Device(kind, kind, "container", model) for kind, model in kinds.items())

    for part in ("inventories", "traits"):
        gained = provider(cloud, claiming, part) - provider(cloud, rogue, part)
        assert gained and all(each.startswith(devices.PREFIX) for each in gained)


@pytest.mark.guard("compute", "nova_nested.sandbox.devices:MOST_TYPES=16")
def test_a_host_adds_few_names_to_placement_and_they_go_with_its_offer(cloud, offering):
    def its_names():
        return {each for each in custom_names(cloud) if "FLOOD" in each}

    labels = (f"flood{number}" for number in range(MAX_DEVICES))
    rogue = offering(Device(each, each, "container", each) for each in labels)

    assert len(its_names()) == 3 * 8
    cloud.host_with(rogue.host, "READY", "DevicesRefused")
    rogue.devices = ()
    rogue.announce_change()
    until(lambda: not its_names(), 180)


def test_a_hosts_gpus_draw_only_the_servers_that_name_its_zone(cloud, make, offering):
    make.unlimited_gpus()
    command = ("admin", "nested", "flavor", "create", "tiny", "-f", "json", "--device")
    flavors = [json.loads(cloud.openstack(*command, e))[0] for e in ("gpu", "gpu:a100")]
    for each in flavors:
        make.cleanup.callback(cloud.admin.compute.delete_flavor, each["ID"])
    any_gpu, a100 = (each["Name"] for each in flavors)
    rogue = offering(Device(f"gpu{n}", "gpu", "container", "a100") for n in range(MAX_DEVICES))

    strangers = [make.server(who=who, flavor=any_gpu) for who in ("other", "owner")]
    own = make.running(rogue.zone, flavor=a100)

    assert all(each.fault["message"].startswith("No valid host") for each in strangers)
    (created,) = rogue.asked(messages.CreateServer)
    assert created.spec.id == own.id and len(created.spec.devices) == 1
    for kind, subject in (("host", rogue.host), ("zone", rogue.zone)):
        shown = cloud.openstack("owner", "nested", kind, "show", subject.id, "--max-width", "200")
        assert "gpu:a100 for containers: 256 offered, 1 used, 255 free" in shown
