"""A VM with PCI devices. QEMU is real, the host's devices are fakes, and QEMU emulates others."""

import dataclasses
import json
import re
import types
from pathlib import Path

import pytest
from msgspec.structs import replace

from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices.pci import vfio
from nova_nested.agent.devices.pci.sysfs import Function
from nova_nested.agent.errors import AgentError
from nova_nested.agent.moves.destination import Destination
from nova_nested.agent.moves.source import Source
from nova_nested.agent.state.space import GIB, MIB
from nova_nested.agent.system import commands
from nova_nested.agent.vm import monitor, passthrough
from nova_nested.protocol.hardware import Hardware
from tests.functional.harness import until
from tests.unit.fake_sysfs import FakeMachine, link
from tests.unit.test_qemu import new_vm

__all__ = ["new_vm"]

SLOT = "0000:00:05.0"


@pytest.fixture
def machine(new_vm, tmp_path, monkeypatch):
    """Its QEMU gets an ivshmem in the place of each function, with a BAR of that size."""
    machine, start = FakeMachine(tmp_path, monkeypatch), commands.start
    machine.starts = []

    def stand_in(device):
        address = device.pop("host")
        name, size = f"bar{re.sub('[:.]', '', address)}", Function(address).memory_bytes
        memory = f"memory-backend-ram,id={name},size={size},reserve=off"
        return [json.dumps(device | {"driver": "ivshmem-plain", "memdev": name}), "-object", memory]

    def start_qemu(command, **more):
        machine.starts.append((command, list(machine.resets), dict(machine.owners)))
        parts = (stand_in(json.loads(e)) if '"vfio-pci"' in e else [e] for e in command)
        # Raising the limit takes root.
        words = [word for each in parts for word in each if not word.startswith("--memlock=")]
        return start(words, **more)

    monkeypatch.setattr(commands, "start", start_qemu)
    return machine


@pytest.fixture
def vm_with(new_vm, machine):
    def new(*devices, reset=True, **spec):
        offered = {
            f"dev{number}": DeviceConfig(f"dev{number}", "pci", names, "gpu", reset=reset)
            for number, names in enumerate(devices)
        }
        vm = new_vm(devices=tuple(offered), **spec)
        vm.record = replace(vm.record, first_id=1234)
        vm.runtime.config = dataclasses.replace(vm.runtime.config, devices=offered)
        for function in (Function(name) for each in devices for name in each):
            (function.folder / "driver").unlink(missing_ok=True)
            machine._attach(function.address, "vfio-pci")
        return vm

    return new


def passed(vm):
    """What the guest finds of the devices: by the bridge's address, and the function's below it."""
    (bus,) = monitor.execute(vm.places, "query-pci")
    return {
        f"{bridge['slot']:x}.{bridge['function']}/{each['slot']:x}.{each['function']}": each
        for bridge in bus["devices"]
        for each in bridge.get("pci_bridge", {}).get("devices", ())
        if each["id"]["device"] == 0x1110
    }


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("pc", {"6.7/1.0", "6.7/1.1", "6.7/2.0", "6.7/3.0"}),
        ("q35", {"10.0/0.0", "10.0/0.1", "10.1/0.0", "10.2/0.0"}),
    ],
)
def test_a_cards_functions_share_a_slot_and_each_virtual_function_has_its_own(
    machine, vm_with, kind, addresses
):
    virtual = ("0000:3b:02.0", "0000:3b:02.1")
    for each in virtual:
        link(machine.add(each) / "physfn", machine.sys)

    (vm := vm_with(machine.add_card(), virtual, hardware=Hardware(machine=kind))).start()

    assert vm.writes_dots()
    assert passed(vm).keys() == addresses


def test_devices_are_reset_and_lent_to_the_vms_user_only_while_its_qemu_starts(machine, vm_with):
    card, _ = machine.add_card(), machine.add(SLOT)

    vm_with(card, (SLOT,)).prepare()

    ((command, resets, owners),) = machine.starts
    assert resets == [*card, SLOT]
    assert owners == {vfio.node_of(Function(each)): 1234 for each in (*card, SLOT)}
    assert set(machine.owners.values()) == {0}
    assert command[:2] == ["prlimit", f"--memlock={16 * MIB + GIB}"]


def test_a_vm_does_not_start_with_a_device_whose_reset_failed(machine, vm_with):
    machine.add(SLOT)
    machine.broken = {SLOT}

    with pytest.raises(AgentError, match=f"The reset of {SLOT} failed"):
        vm_with((SLOT,)).prepare()

    assert (machine.starts, machine.owners) == ([], {})


def test_a_device_without_a_reset_is_passed_if_its_owner_accepts_that(machine, vm_with):
    machine.add(SLOT, reset=None)

    vm_with((SLOT,), reset=False).prepare()

    assert len(machine.starts) == 1


def test_a_device_that_another_program_has_open_is_not_reset(machine, vm_with, monkeypatch):
    machine.add(SLOT)
    machine.open = {SLOT}
    monkeypatch.setattr(vfio, "_RELEASE_SECONDS", 0)

    with pytest.raises(AgentError, match="Another program"):
        vm_with((SLOT,)).prepare()

    assert machine.resets == []


def test_a_vm_does_not_pin_memory_that_other_servers_use(machine, vm_with):
    machine.add(SLOT)
    machine.set_memory(MemAvailable=10, SwapFree=100, **{"Inactive(anon)": 5})

    with pytest.raises(AgentError, match="all of its 16 MiB at once, and the host has only 15 MiB"):
        vm_with((SLOT,)).prepare()

    assert set(machine.owners.values()) == {0}


def test_suspend_and_live_migration_are_refused(machine, vm_with):
    machine.add(SLOT)
    (vm := vm_with((SLOT,))).start()
    fake_registry = types.SimpleNamespace(record=lambda _: vm.record, running=lambda _: vm.process)

    with pytest.raises(AgentError, match="cannot be suspended"):
        vm.runtime.save_memory(vm.record, vm.places)
    with pytest.raises(AgentError, match="cannot be migrated live"):
        Source(fake_registry, None).describe(vm.record.spec.id)
    with pytest.raises(AgentError, match="cannot be migrated live"):
        Destination(None, None, None, None).expect(vm.record.spec, None)

    assert vm.writes_dots()


def test_a_guest_gets_no_wider_addresses_than_the_iommu_translates(machine):
    machine.add(SLOT)

    options = passthrough.cpu_options([[Function(SLOT)]], kvm=True)

    assert options == ",host-phys-bits=on,host-phys-bits-limit=39"


@pytest.mark.slow
@pytest.mark.skipif(
    Path("/proc/sys/vm/overcommit_memory").read_text() == "2\n", reason="It maps 128 GiB."
)
@pytest.mark.parametrize("firmware", ["bios", "uefi"])
def test_the_firmware_finds_room_for_large_bars(machine, vm_with, firmware):
    cards = [machine.add_card(bus, bar=64 * GIB) for bus in ("01", "02")]
    vm = vm_with(*cards, hardware=Hardware(machine="q35", firmware=firmware))
    size = replace(vm.record.spec.size, memory_mb=256)
    vm.record = replace(vm.record, spec=replace(vm.record.spec, size=size))

    def placed():
        bars = (bar for each in passed(vm).values() for bar in each["regions"])
        return sum(each["size"] == 64 * GIB and each["address"] > 0 for each in bars)

    vm.start()

    until(lambda: placed() == 2, 240)
