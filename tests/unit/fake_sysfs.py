"""A fake of a machine's sysfs, and of the kernel's answers to binding and to vfio.

tests/functional/test_machine_devices.py does the same against a real kernel.
"""

import errno
import fcntl
import os
import shutil
import struct
from pathlib import Path

from nova_nested.agent.devices.pci import host_use, sysfs, vfio
from nova_nested.agent.system import commands

_MEMORY = {"MemAvailable": 4096, "SwapFree": 0, "Active(anon)": 0, "Inactive(anon)": 0}


class FakeMachine:
    def __init__(self, folder, monkeypatch):
        self.sys, self.proc, self.dev = folder / "sys", folder / "proc", folder / "dev"
        self.udev = folder / "udev"
        for name in ("sys", "proc", "dev", "udev"):
            monkeypatch.setattr(sysfs, name.upper(), getattr(self, name))
        # Addresses that vfio refuses, whose driver does not let go, and whose reset fails.
        self.refused, self.stuck, self.broken = set(), set(), set()
        # Those that a VM has open, and the disks that the kernel has claimed.
        self.open, self.claimed = set(), set()
        self.fstab, self.addressed = [], set()
        self.unbound, self.resets, self.owners, self.writers = [], [], {}, []
        self._opened, self._run = {}, commands.run
        monkeypatch.setattr(sysfs, "write", self._write)
        monkeypatch.setattr(sysfs, "start_writing", self._start_writing)
        monkeypatch.setattr(commands, "run", self._run_program)
        monkeypatch.setattr(host_use, "is_claimed", lambda node: node.name in self.claimed)
        monkeypatch.setattr(vfio, "is_open", lambda function: function.address in self.open)
        monkeypatch.setattr(fcntl, "ioctl", self._ioctl)
        monkeypatch.setattr(os, "chown", lambda path, user, _: self.owners.update({path: user}))
        put(self.sys / "class/iommu/dmar0/intel-iommu/cap", "d2008c22260206")
        put(self.sys / "kernel/irq/9/chip_name", "IR-IO-APIC")
        put(self.sys / "bus/pci/drivers/vfio-pci/bind")
        put(self.dev / "vfio/vfio")
        self.set_memory()

    def set_memory(self, **mib):
        lines = (f"{name}:   {size * 1024} kB" for name, size in (_MEMORY | mib).items())
        put(self.proc / "meminfo", "\n".join(lines))

    def add(self, address, code="0302", driver=None, group=None, bridge="", reset="flr", bar=2**24):
        """Add a function. Unless it is given a group, it has one to itself."""
        folder = self.sys / "devices/pci0000:00" / bridge / address
        files = {"vendor": "0x10de", "device": "0x2330", "class": f"0x{code}00"}
        files |= {"driver_override": "(null)", "resource": f"0x0 {bar - 1:#x} 0x14220c"}
        for name, text in (files | ({"reset_method": reset} if reset else {})).items():
            put(folder / name, text)
        link(self.sys / "bus/pci/devices" / address, folder)
        shared = self.sys / "kernel/iommu_groups" / str(group or address)
        link(shared / "devices" / address, folder)
        link(folder / "iommu_group", shared)
        link(folder / "iommu", self.sys / "class/iommu/dmar0")
        if driver:
            self._attach(address, driver)
        return folder

    def add_card(self, bus="01", **more):
        """Add a GPU and its audio below a root port. Only their bus can reset them."""
        port, both = f"0000:00:{bus}.0", (f"0000:{bus}:00.0", f"0000:{bus}:00.1")
        self.add(port, "0604", "pcieport", group=bus)
        self.add(both[0], "0300", "nouveau", group=bus, bridge=port, reset="bus", **more)
        self.add(both[1], "0403", "snd_hda_intel", group=bus, bridge=port, reset=None)
        return both

    def add_disk(self, address, path=None):
        """Add the disk nvme0n1 with one partition. With multipath, the function has only a path."""
        folder = self.add(address, "0108", "nvme") / "nvme/nvme0"
        disk = (self.sys / "devices/virtual/nvme-subsystem" if path else folder) / "nvme0n1"
        put(disk / "dev", "259:0")
        put(disk / "nvme0n1p1/dev", "259:1")
        put(disk / "nvme0n1p1/partition", "1")
        link(self.sys / "block/nvme0n1", disk)
        if path:
            put(folder / path / "hidden", "1")
            link(self.sys / "block" / path, folder / path)
        return disk

    def add_interface(self, address, is_up=False):
        interface = self.add(address, "0200", "ixgbe") / "net/eth0"
        put(interface / "flags", "0x1003" if is_up else "0x1002")
        link(self.sys / "class/net/eth0", interface)
        return interface

    def remove(self, address):
        (self._folder(address) / "iommu_group/devices" / address).unlink()
        shutil.rmtree(self._folder(address).resolve())
        self._folder(address).unlink()

    def drivers(self, *addresses):
        return [sysfs.Function(each).driver for each in addresses]

    def _folder(self, address):
        return self.sys / "bus/pci/devices" / address

    def _attach(self, address, driver):
        put(self.sys / "bus/pci/drivers" / driver / "bind")
        link(self._folder(address) / "driver", self.sys / "bus/pci/drivers" / driver)
        if "vfio" in driver:
            put(vfio.node_of(sysfs.Function(address)))

    def _write(self, file, text):
        if file.name == "driver_override":
            return put(file, text or "(null)")
        assert file.name == "bind"
        driver, override = file.parent.name, sysfs.read(self._folder(text) / "driver_override")
        allowed = ("vfio-pci",) if driver == "vfio-pci" else (driver, "(null)")
        is_refused = driver == "vfio-pci" and text in self.refused
        if is_refused or override not in allowed or self.drivers(text) != [None]:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return self._attach(text, driver)

    def _start_writing(self, file, address):
        assert file.name == "unbind"
        assert address not in self.open, "The kernel would wait for the VM."
        self.unbound.append(address)
        (self._folder(address) / "driver").unlink()
        self.writers.append(commands.start(["sleep", "600" if address in self.stuck else "0"]))
        return self.writers[-1]

    def _run_program(self, *arguments, **options):
        if arguments[0] == "findmnt":
            return "\n".join(self.fstab)
        if arguments[0] == "ip":
            return "2: eth0 inet 192.0.2.7/24" * bool(self.addressed.intersection(arguments))
        assert arguments[0] != "modprobe"
        return self._run(*arguments, **options)

    def _ioctl(self, descriptor, request, argument):
        if request == vfio._GET_DEVICE:
            self._opened[device := os.dup(descriptor)] = argument.decode().rstrip("\0")
            return device
        if request in (vfio._RESET, vfio._RESET_BUS):
            function = sysfs.Function(self._opened[descriptor])
            hit = [function] if function.has_own_reset else []
            if request == vfio._RESET_BUS:
                given = struct.unpack_from(f"{len(argument) // 4 - 3}i", argument, 12)
                nodes = {Path(f"/proc/self/fd/{each}").readlink() for each in given}
                is_whole = nodes == set(map(vfio.node_of, function.bus_members))
                hit = function.bus_members if is_whole else []
            if not hit or function.address in self.broken:
                raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
            self.resets += [each.address for each in hit]
        return 0


def put(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{text}\n")


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
