"""The bridges behind which a running VM gets volumes and ports, with this machine's QEMU."""

import msgspec
import pytest
from msgspec.structs import replace

from nova_nested.agent.vm import hypervisor, monitor, vm_files
from nova_nested.protocol.hardware import Hardware
from nova_nested.protocol.messages import Size
from tests.functional.harness import until
from tests.unit import test_qemu

new_vm = test_qemu.new_vm


def open_windows(vm):
    """By bridge: the ranges that the firmware has given it. Linux opens no others for a device."""
    (bus,) = monitor.execute(vm.places, "query-pci")
    bridges = {e["qdev_id"]: e["pci_bridge"]["bus"] for e in bus["devices"] if "pci_bridge" in e}
    return {
        name: {k for k, v in its.items() if k.endswith("_range") and v["limit"] > v["base"] > 0}
        for name, its in bridges.items()
    }


@pytest.mark.parametrize("firmware", ["bios", pytest.param("uefi", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("machine", "bridges"), [("pc", ["disks"]), ("q35", ["disks", "nics"])])
def test_a_vm_that_boots_with_no_volume_and_no_port_has_room_for_them(
    new_vm, machine, bridges, firmware
):
    vm = new_vm(hardware=Hardware(machine=machine, firmware=firmware))
    vm.record = replace(vm.record, spec=replace(vm.record.spec, size=Size(1, 128, 1)))

    vm.start()

    def has_room():
        found = open_windows(vm)
        return all(found[each] >= {"io_range", "memory_range"} for each in bridges)

    until(has_room, 120)


def test_memory_from_before_bridges_had_windows_is_resumed(new_vm, monkeypatch):
    usual = hypervisor.platform_for
    with monkeypatch.context() as patch:
        patch.setattr(
            hypervisor,
            "platform_for",
            lambda *given: replace(usual(*given), has_bridge_windows=False),
        )
        (vm := new_vm()).start()
    vm.runtime.pause(vm.places)
    vm.runtime.save_memory(vm.record, vm.places)
    vm.stop()

    vm.start()

    assert vm.writes_dots()
    assert open_windows(vm) == {"disks": set()}
    # An older agent refuses a field that it does not know.
    assert b"windows" not in msgspec.json.encode(vm_files.booted(vm.places).platform)
