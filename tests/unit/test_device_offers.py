"""What is believed of an offer of devices, and what a flavor asks for."""

import msgspec
import pytest

from nova_nested.common import devices as device_names
from nova_nested.common.devices import DeviceRequest
from nova_nested.protocol import devices as protocol
from nova_nested.protocol.devices import Device
from nova_nested.sandbox import devices
from tests.unit import samples


def test_a_repeated_id_is_one_device():
    (group,), refusal = devices.believed([Device("a", "gpu", "vm"), Device("a", "fpga", "vm")] * 9)

    assert (group.working, refusal) == (("a",), None)


def test_a_type_keeps_its_first_runtime():
    (group,), refusal = devices.believed(
        [Device("a", "gpu", "vm"), Device("b", "gpu", "container")]
    )

    assert (group.runtime, group.working) == ("vm", ("a",)) and "Device b is left out" in refusal


@pytest.mark.parametrize("other", ["t4", None])
def test_a_type_has_a_model_only_if_all_its_devices_have_it(other):
    offered = [Device("a", "gpu", "vm", "a100"), Device("b", "gpu", "vm", other, problem="gone")]

    (group,), refusal = devices.believed(offered)

    assert group.model is None and "it has several" in refusal


def test_a_problem_is_shown_as_plain_text_and_an_empty_one_counts():
    words = "\x1b]0;owned\x07<script>\n%(password)s"

    (group,), _ = devices.believed(
        [Device("a", "x", "vm", None, words), Device("b", "x", "vm", None, "")]
    )

    assert group.missing == ("a", "b") and not set("\x1b\x07<\n%") & set(group.problem)


def test_the_largest_offer_leaves_room_in_the_column_of_a_hosts_facts():
    def label(number):
        return f"{number:0{protocol.MAX_LABEL}}"

    holder, problem = samples.an_id(1), "x" * protocol.MAX_PROBLEM
    offered = [
        Device(label(n), label(n % devices.MOST_TYPES), "container", label(0), problem, holder)
        for n in range(protocol.MAX_DEVICES)
    ]

    assert len(msgspec.json.encode(devices.believed(offered))) < 20 * 1024


def test_a_flavor_is_read_as_nova_reads_it():
    wanted = DeviceRequest.of(
        {
            **{"resources:PGPU": " 1", "resources_more:PGPU": "2", "resources:FPGA": "0"},
            **{"resources:CUSTOM_NESTED_DEVICE_TTY": "many", "resources:CUSTOM_NESTED_VCPU": "1"},
            **{"trait1:CUSTOM_NESTED_DEVICE_GPU_A100": "required", "trait:CUSTOM_X": "required"},
        }
    )

    assert (wanted.counts, str(wanted)) == ({"PGPU": 3}, "3 gpu (gpu-a100)")
    assert not DeviceRequest.of({"resources:PGPU": "0", "resources:VCPU": "1"})


def test_the_scheduler_and_the_protocol_have_one_limit():
    assert device_names.MOST_PER_SERVER == protocol.MAX_DEVICES_PER_SERVER
