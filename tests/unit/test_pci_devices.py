"""Which PCI devices the agent takes from its host, and gives back. The machine is a fake."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from nova_nested.agent.cli import check
from nova_nested.agent.config import Config
from nova_nested.agent.device_config import DeviceConfig
from nova_nested.agent.devices.base import Candidate
from nova_nested.agent.devices.pci import binding, host_use, kind
from nova_nested.agent.errors import AgentError
from tests.unit.fake_sysfs import FakeMachine, link, put

SLOT, NEXT_SLOT = "0000:00:05.0", "0000:00:06.0"
OWN_DRIVERS, VFIO = ["nouveau", "snd_hda_intel"], "vfio-pci"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return FakeMachine(tmp_path, monkeypatch)


@pytest.fixture
def config(tmp_path):
    for name in ("state", "run"):
        (tmp_path / name).mkdir()
    return Config(state_dir=tmp_path / "state", run_dir=tmp_path / "run")


@pytest.fixture
def pci(machine, config):
    return kind.PciDevices(config)


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        clock = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: clock() + seconds)

    return skip


def offer(*addresses, device_id="dev0", reset=True):
    return DeviceConfig(device_id, "pci", addresses, "gpu", reset=reset)


def problem(pci, device):
    """What the host reports of a device, once the agent has tried to take it."""
    pci.reserve([device], set())
    try:
        assert pci.parts(device) == set(device.names)
    except AgentError as error:
        return str(error)
    return None


def reboot(config):
    """Return the next agent. The caller puts the functions back as the kernel finds them."""
    shutil.rmtree(config.run_dir)
    config.run_dir.mkdir()
    return kind.PciDevices(config)


def test_a_group_is_listed_as_one_device_and_the_chipset_is_not_listed(machine, pci):
    card = machine.add_card()
    machine.add("0000:00:00.0", "0600")
    machine.add("0000:00:1f.3", "0c05", "i801_smbus")
    machine.add_interface(SLOT, is_up=True)
    named = "E:ID_VENDOR_FROM_DATABASE=NVIDIA Corporation\nE:ID_MODEL_FROM_DATABASE=AD104GL [L4]"
    put(machine.udev / f"+pci:{card[0]}", named)

    uplink, gpu = pci.discover()

    assert gpu == Candidate(card, "gpu", "NVIDIA L4", None)
    assert (uplink.names, uplink.type, uplink.model) == ((SLOT,), "nic", "10de:2330")
    assert "its interface eth0 is up" in uplink.problem
    assert machine.unbound == []


def test_only_what_is_offered_is_bound_and_it_goes_back_to_its_drivers(machine, config, pci):
    card, other = machine.add_card(), machine.add_card("02")

    assert problem(pci, offer(*card)) is None
    assert problem(pci, offer(*card)) is None
    assert machine.drivers(*card, *other) == [VFIO, VFIO, *OWN_DRIVERS]
    assert machine.unbound == list(card)

    kind.PciDevices(config).reserve([], set())

    assert machine.drivers(*card) == OWN_DRIVERS
    assert [e for top in (config.state_dir, config.run_dir) for e in top.rglob("*.*")] == []


def test_a_device_that_is_no_longer_offered_stays_with_its_vm_until_that_ends(machine, pci):
    card = machine.add_card()
    pci.reserve([offer(*card)], set())

    pci.reserve([], set(card))
    machine.open = set(card)
    pci.reserve([], set())
    assert machine.drivers(*card) == [VFIO, VFIO]

    machine.open = set()
    pci.reserve([], set())
    assert machine.drivers(*card) == OWN_DRIVERS


@pytest.mark.parametrize("driver", [VFIO, "mlx5_vfio_pci"])
def test_what_the_owner_has_bound_to_vfio_stays_so(machine, pci, driver):
    machine.add(SLOT, driver=driver)

    assert problem(pci, offer(SLOT)) is None
    pci.reserve([], set())

    assert (machine.drivers(SLOT), machine.unbound) == ([driver], [])


def test_an_agent_that_died_between_the_two_drivers_still_knows_the_first(
    machine, config, pci, monkeypatch
):
    machine.add(SLOT, driver="nouveau")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        unbind = binding.Bindings._unbind
        patch.setattr(binding.Bindings, "_unbind", lambda *given: sys.exit(unbind(*given)))
        pci.reserve([offer(SLOT)], set())

    after = kind.PciDevices(config)
    assert problem(after, offer(SLOT)) is None
    after.reserve([], set())

    assert machine.drivers(SLOT) == ["nouveau"]


def test_a_part_of_a_group_is_refused(machine, pci):
    card = machine.add_card()

    assert f"shares its IOMMU group with {card[1]}, and" in problem(pci, offer(card[0]))
    assert machine.unbound == []


def test_a_group_of_which_vfio_refuses_a_part_is_given_back_and_left_alone(machine, pci):
    card = machine.add_card()
    machine.refused = {card[1]}

    assert f"vfio-pci does not take {card[1]}" in problem(pci, offer(*card))
    assert machine.drivers(*card) == OWN_DRIVERS

    machine.unbound.clear()
    assert problem(pci, offer(*card))
    assert machine.unbound == []


def test_a_driver_that_does_not_let_go_holds_up_no_other_device(machine, pci, monkeypatch):
    machine.add(SLOT, driver="nvidia")
    machine.add(NEXT_SLOT)
    machine.stuck = {SLOT}
    monkeypatch.setattr(binding, "_UNBIND_SECONDS", 0)

    try:
        pci.reserve([offer(SLOT), offer(NEXT_SLOT, device_id="dev1")], set())
        assert machine.drivers(NEXT_SLOT) == [VFIO]
        assert "does not let go" in problem(pci, offer(SLOT))
    finally:
        machine.writers[0].send(signal.SIGKILL)
    machine.writers[0].wait()

    assert problem(pci, offer(SLOT)) is None


def mount(machine, disk):
    rows = ("29 1 259:1 / / rw - ext4 /dev/root rw", "31 29 259:1 /x /srv rw - ext4 /dev/root rw")
    put(machine.proc / "self/mountinfo", "\n".join(rows))


@pytest.mark.parametrize("path", [None, "nvme0c3n1"])
@pytest.mark.parametrize(
    ("use", "words"),
    [
        (mount, "nvme0n1p1 is mounted at /. "),
        (lambda _, disk: put(disk / "nvme0n1p1/holders/dm-0/dm/name", "vg-root"), "of vg-root"),
        (lambda _, disk: put(disk / "holders/md0/dev"), "nvme0n1 is a part of md0"),
        (lambda machine, _: machine.claimed.add("nvme0n1p1"), "as swap or by a filesystem"),
        (lambda machine, _: machine.fstab.append("/dev/nvme0n1p1"), "listed in /etc/fstab"),
    ],
)
def test_a_disk_that_the_host_uses_is_refused(machine, pci, path, use, words):
    use(machine, machine.add_disk(SLOT, path))

    assert words in problem(pci, offer(SLOT, reset=False))
    assert machine.unbound == []


@pytest.mark.skipif(os.geteuid() != 0, reason="It needs root.")
def test_the_real_kernel_says_whether_it_has_claimed_a_disk(tmp_path):
    (file := tmp_path / "disk").write_bytes(bytes(2**20))
    node = subprocess.check_output(["losetup", "--find", "--show", file], text=True).strip()
    try:
        holder = os.open(node, os.O_RDONLY | os.O_EXCL)
        is_claimed = host_use.is_claimed(node)
        os.close(holder)
        assert (is_claimed, host_use.is_claimed(node)) == (True, False)
    finally:
        subprocess.run(["losetup", "--detach", node], check=True)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda interface: put(interface / "flags", "0x1003"), "eth0 is up"),
        (lambda interface: link(interface / "master", "../bond0"), "eth0 is a part of bond0"),
        (lambda interface: put(interface / "upper_eth0.7/flags"), "eth0 carries eth0.7"),
    ],
)
def test_an_interface_that_the_host_uses_is_refused(machine, pci, use, words):
    use(machine.add_interface(SLOT))

    assert words in problem(pci, offer(SLOT))
    assert machine.unbound == []


def test_an_uplink_is_not_taken_while_it_is_down_for_a_moment(machine, config, pci, skip_ahead):
    flags = machine.add_interface(SLOT, is_up=True) / "flags"
    assert problem(pci, offer(SLOT))

    put(flags, "0x1002")
    assert "has been using the device" in problem(pci, offer(SLOT))
    skip_ahead(3600)
    assert "has been using the device" in problem(pci := reboot(config), offer(SLOT))
    assert machine.unbound == []

    skip_ahead(121)
    assert problem(pci, offer(SLOT)) is None


@pytest.mark.parametrize("has_address", [False, True])
def test_a_spare_interface_that_a_reboot_brought_up_is_taken_again_unless_it_has_an_address(
    machine, config, pci, has_address
):
    interface = machine.add_interface(SLOT)
    assert problem(pci, offer(SLOT)) is None
    pci._bindings.give_back(*pci._bindings.taken())

    put(interface / "flags", "0x1003")
    machine.addressed = {"eth0"} if has_address else set()
    reboot(config).reserve([offer(SLOT)], set())

    assert machine.drivers(SLOT) == ["ixgbe" if has_address else VFIO]


def test_a_device_that_a_program_has_open_is_taken_once_that_has_ended(machine, pci):
    # /dev/null plays its node.
    put((node := machine.add(SLOT, driver="amdgpu") / "drm/card0") / "dev", "1:3")
    link(machine.sys / "dev/char/1:3", node)
    link(machine.proc / "77/fd/5", "/dev/null")
    put(machine.proc / "77/comm", "Xorg")

    assert problem(pci, offer(SLOT)) == f"Xorg (process 77) is using {SLOT}. Stop it."

    shutil.rmtree(machine.proc / "77")
    assert problem(pci, offer(SLOT)) is None


def test_a_virtual_function_is_taken_and_its_physical_function_is_not(machine, pci):
    put((physical := machine.add(SLOT, "0200", "ixgbe")) / "sriov_numvfs", "1")
    link(machine.add(NEXT_SLOT, "0200", "ixgbevf") / "physfn", physical)

    assert "has virtual functions" in problem(pci, offer(SLOT))
    assert problem(pci, offer(NEXT_SLOT)) is None
    assert machine.drivers(SLOT, NEXT_SLOT) == ["ixgbe", VFIO]


def test_a_virtual_function_of_the_boot_disks_controller_is_refused(machine, pci):
    mount(machine, machine.add_disk(SLOT))
    link(machine.add(NEXT_SLOT, "0108") / "physfn", machine.sys / "bus/pci/devices" / SLOT)

    assert "is mounted at /." in problem(pci, offer(NEXT_SLOT, reset=False))


def test_a_bridge_is_refused(machine, pci):
    card = machine.add_card()

    assert "chipset" in problem(pci, offer("0000:00:01.0", *card))


@pytest.mark.parametrize(
    ("function", "words"),
    [({"reset": None}, "cannot be reset"), ({"code": "0108"}, "No reset erases the disks")],
)
def test_what_a_reset_cannot_clear_needs_the_owners_consent(machine, pci, function, words):
    machine.add(SLOT, **function)

    assert words in problem(pci, offer(SLOT))
    assert machine.drivers(SLOT) == [None]
    assert problem(pci, offer(SLOT, reset=False)) is None


def test_a_bus_that_has_a_strangers_function_is_no_way_to_reset(machine, pci):
    machine.add(SLOT, "0604", "pcieport")
    machine.add("0000:01:00.0", bridge=SLOT, reset="bus")
    machine.add("0000:01:00.1", bridge=SLOT)

    assert "cannot be reset" in problem(pci, offer("0000:01:00.0"))


def test_a_device_that_vanishes_says_so_and_is_bound_again_when_it_returns(machine, pci):
    machine.add(SLOT, driver="ixgbevf")
    assert problem(pci, offer(SLOT)) is None

    machine.remove(SLOT)
    assert f"There is no PCI device {SLOT}" in problem(pci, offer(SLOT))

    machine.add(SLOT, driver="ixgbevf")
    assert problem(pci, offer(SLOT)) is None
    assert machine.drivers(SLOT) == [VFIO]


def test_another_card_that_slides_to_an_offered_address_is_not_taken(machine, config, pci):
    machine.add(SLOT)
    assert problem(pci, offer(SLOT)) is None

    machine.remove(SLOT)
    put(machine.add(SLOT, driver="other") / "device", "0x1234")

    assert "is now a 10de:1234" in problem(pci := reboot(config), offer(SLOT))
    assert machine.drivers(SLOT) == ["other"]
    assert problem(pci, offer(SLOT, device_id="new")) is None


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({}, "Turn on VT-d or AMD-Vi in the firmware's setup"),
        ({"sys/firmware/acpi/tables/DMAR": ""}, "Add intel_iommu=on"),
        ({"sys/firmware/acpi/tables/IVRS": ""}, "dmesg"),
        ({"proc/cmdline": "ro amd_iommu=off"}, "Remove amd_iommu=off"),
        ({"proc/cpuinfo": "flags : fpu hypervisor"}, "a VM without an IOMMU"),
        ({"sys/class/iommu/dmar0/x": "", "sys/kernel/irq/9/chip_name": "IO-APIC"}, "interrupts"),
    ],
)
def test_check_and_the_device_explain_a_missing_iommu(
    machine, config, pci, tmp_path, monkeypatch, files, remedy
):
    machine.add(SLOT, driver="nouveau")
    shutil.rmtree(machine.sys / "class/iommu")
    for name, text in files.items():
        put(tmp_path / name, text)
    monkeypatch.setattr(check.plugins, "load", lambda *_: {"vm": FakeRuntime()})
    monkeypatch.setattr(check.vlans, "problems", list)

    (said,) = (e for e in check.lesser_problems(config) if e.startswith("PCI devices for VMs: "))

    assert remedy in said
    assert [each.problem for each in pci.discover()] == [said]
    assert remedy in problem(pci, offer(SLOT))
    assert machine.unbound == []


class FakeRuntime:
    problems = shortcomings = list
