"""`openstack nested flavor create --device`, in front of a fake Nova."""

import types
from unittest import mock

import pytest
from openstack import exceptions

from nova_nested.client import flavor_copies


class FakeCompute:
    def __init__(self):
        self.known = [types.SimpleNamespace(name="tiny", vcpus=1, ram=64, disk=1)]

    def flavors(self):
        return self.known

    def find_flavor(self, name, ignore_missing):
        return next(each for each in self.known if each.name == name)

    def create_flavor(self, **fields):
        self.known.append(types.SimpleNamespace(**fields))
        return self.known[-1]

    def create_flavor_extra_specs(self, flavor, specs):
        flavor.extra_specs = specs


@pytest.fixture
def cloud():
    return types.SimpleNamespace(compute=FakeCompute(), placement=mock.Mock())


def create(cloud, *devices, prepaid=False):
    return flavor_copies.create_with_devices(cloud, ["tiny"], devices, "nested.", prepaid)[0]


def test_a_flavor_is_named_after_its_devices_and_is_made_once(cloud):
    made = create(cloud, "serial", "GPU:nvidia-a100=2")

    assert made.name == "nested.tiny.2xgpu-nvidia-a100.1xserial"
    assert made.extra_specs == {
        "resources:PGPU": "2",
        "trait:CUSTOM_NESTED_DEVICE_GPU_NVIDIA_A100": "required",
        "resources:CUSTOM_NESTED_DEVICE_SERIAL": "1",
    }
    assert create(cloud, "gpu:nvidia-a100=2", "serial=1") is made


def test_a_prepaid_flavor_has_a_name_of_its_own(cloud):
    made = create(cloud, "gpu", prepaid=True)

    assert made.name == "nested.tiny.1xgpu.prepaid"
    assert (made.extra_specs["resources:VCPU"], made.extra_specs["resources:PGPU"]) == ("0", "1")


@pytest.mark.parametrize(
    "devices",
    [[], [""], ["gpu=0"], ["gpu=17"], ["gpu:"], ["a b"], ["x" * 49], ["gpu:a", "gpu:b"], ["gpu\n"]],
)
def test_a_mistake_makes_no_flavor(cloud, devices):
    with pytest.raises(exceptions.SDKException):
        create(cloud, *devices)

    assert len(cloud.compute.known) == 1
