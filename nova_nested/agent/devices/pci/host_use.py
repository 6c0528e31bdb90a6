"""What the host itself does with a PCI function, and would lose with it."""

import contextlib
import errno
import functools
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.devices.pci import sysfs
from nova_nested.agent.devices.pci.sysfs import Function
from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.system import commands

_UP = 1
_NVIDIA_MAJOR = 195
# A controller has only a hidden path, such as nvme0c1n2, to the disk nvme0n2.
_NVME_PATH = re.compile(r"(?<=^nvme)(\d+)c\d+")

# Whether a node is a block device, and its number as in 259:0.
Node = tuple[bool, str]


class HostUse:
    """The host's use of its devices at one moment."""

    def need(self, function: Function, may_be_up: bool = False) -> str | None:
        """Why the host depends on a disk or an interface of the function, and what to do."""
        # A virtual function may reach any disk of its controller.
        for disk in dict.fromkeys((*_disks(function), *_disks(function.physical))):
            if use := self._use_of_disk(disk):
                return (
                    f"The host needs {function.address}: its disk {disk.name} {use}. "
                    "Offer another device, or stop using that disk."
                )
        for interface in function.below("class/net"):
            if use := _use_of_interface(interface, may_be_up):
                return (
                    f"The host needs {function.address}: its interface {interface.name} {use}. "
                    "Offer another device, or take that interface down for good."
                )
        if (function.folder / "net").is_dir() and not any(function.folder.glob("net/*")):
            return (
                f"The host needs {function.address}: its interface is in another network "
                "namespace. Offer another device, or move that interface back."
            )
        return None

    def user(self, function: Function) -> str | None:
        """Which program has the function open, and what to do. Its driver would wait for that."""
        for node in _nodes(function):
            if process := self._opened.get(node):
                return (
                    f"{sysfs.read(process / 'comm')} (process {process.name}) is using "
                    f"{function.address}. Stop it."
                )
        return None

    def _use_of_disk(self, disk: Path) -> str | None:
        if point := self._mounts.get(sysfs.read(disk / "dev")):
            return f"is mounted at {point}"
        if holder := min((each.name for each in disk.glob("holders/*")), default=None):
            return f"is a part of {sysfs.read(disk / 'holders' / holder / 'dm/name') or holder}"
        if is_claimed(sysfs.DEV / disk.name.replace("!", "/")):
            return "is in use, as swap or by a filesystem"
        # Many machines mount their boot partition only while it is used.
        return "is listed in /etc/fstab" if disk.name in self._in_fstab else None

    @functools.cached_property
    def _mounts(self) -> dict[str, str]:
        """The first mount point of each device, by number."""
        rows = map(str.split, sysfs.read(sysfs.PROC / "self/mountinfo").splitlines()[::-1])
        return {each[2]: each[4] for each in rows}

    @functools.cached_property
    def _in_fstab(self) -> set[str]:
        with contextlib.suppress(CommandFailed):
            listed = commands.run("findmnt", "--fstab", "--evaluate", "-nr", "-o", "SOURCE")
            return {Path(e).resolve().name for e in listed.split() if e.startswith("/dev/")}
        return set()

    @functools.cached_property
    def _opened(self) -> dict[Node, Path]:
        """For each device node that is open, the folder of a process that has it."""
        found = {}
        for process in sysfs.PROC.glob("[0-9]*"):
            for descriptor in _descriptors(process):
                with contextlib.suppress(OSError):
                    # Any other file may be on a filesystem that does not answer.
                    if descriptor.readlink().is_relative_to("/dev"):
                        seen = descriptor.stat()
                        number = f"{os.major(seen.st_rdev)}:{os.minor(seen.st_rdev)}"
                        found[stat.S_ISBLK(seen.st_mode), number] = process
        return found


def is_claimed(node: Path) -> bool:
    """Whether the kernel holds a disk: for swap, btrfs, ZFS, or a mount in any namespace."""
    try:
        os.close(os.open(node, os.O_RDONLY | os.O_EXCL | os.O_NONBLOCK))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


def _disks(function: Function) -> list[Path]:
    """Its disks, each after its partitions."""
    found: list[Path] = []
    for each in function.below("block"):
        disk = each.with_name(_NVME_PATH.sub(r"\1", each.name))
        found += [*sorted(file.parent for file in disk.glob(f"{disk.name}*/partition")), disk]
    return found


def _use_of_interface(interface: Path, may_be_up: bool) -> str | None:
    if master := sysfs.link(interface / "master"):
        return f"is a part of {master}"
    if upper := min((each.name for each in interface.glob("upper_*")), default=None):
        return f"carries {upper.removeprefix('upper_')}"
    if not int(sysfs.read(interface / "flags") or "0", 16) & _UP:
        return None
    # An uplink has no address while its cable is out.
    if not may_be_up:
        return "is up"
    addresses = commands.run(
        "ip", "-o", "address", "show", "dev", interface.name, "scope", "global"
    )
    return "has an address" if addresses else None


def _nodes(function: Function) -> Iterator[Node]:
    yield from ((False, each.name) for each in function.below("dev/char"))
    yield from ((True, sysfs.read(each / "dev")) for each in _disks(function))
    # NVIDIA's own driver keeps its nodes out of sysfs.
    described = sysfs.read(sysfs.PROC / "driver/nvidia/gpus" / function.address / "information")
    if minor := re.search(r"^Device Minor:\s*(\d+)", described, re.MULTILINE):
        yield False, f"{_NVIDIA_MAJOR}:{minor[1]}"


def _descriptors(process: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list((process / "fd").iterdir())
    return []
