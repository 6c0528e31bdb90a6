"""QEMU's command line. Files come as descriptors, since QEMU may open no path of ours."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nova_nested.agent.server import ServerRecord
from nova_nested.protocol.messages import Port

PROGRAM = "qemu-system-x86_64"
KVM = Path("/dev/kvm")
_GROUP_MAY_USE = 0o060
_FIRST_INTERFACE_SLOT = 8
_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


@dataclasses.dataclass(frozen=True)
class Descriptors:
    """The open files that QEMU inherits."""

    monitor: int
    console: int
    taps: list[int]
    # By use: disk, config-drive and image, and perhaps kernel, ramdisk, rescued-disk,
    # rescued-image and memory.
    files: Mapping[str, int]

    def all(self) -> list[int]:
        return [self.monitor, self.console, *self.taps, *self.files.values()]


def has_kvm() -> bool:
    """QEMU is unprivileged, and reaches the device only through its group."""
    try:
        os.close(os.open(KVM, os.O_RDWR))
    except OSError:
        return False
    return KVM.stat().st_mode & _GROUP_MAY_USE == _GROUP_MAY_USE


def interface(port: Port) -> dict[str, Any]:
    return {
        "driver": "virtio-net-pci",
        "id": f"nic{port.slot}",
        "netdev": f"net{port.slot}",
        "addr": f"{_FIRST_INTERFACE_SLOT + port.slot:x}",
        "mac": port.mac,
        "host_mtu": port.mtu,
        "romfile": "",
    }


def unprivileged(owner: int, group: int | None = None) -> list[str]:
    """The start of a command line for a program that parses what a guest can write."""
    return [
        *("unshare", "--net", "--ipc", "setpriv", "--no-new-privs"),
        *(f"--reuid={owner}", f"--regid={owner}"),
        "--clear-groups" if group is None else f"--groups={group}",
    ]


def layered(disk: int, image: int, image_format: str) -> dict[str, Any]:
    """Formats are stated, never probed, and the image may have no backing file of its own."""
    below = {**_node(image_format, image), "read-only": True}
    if image_format == "qcow2":
        below["backing"] = None
    return {**_node("qcow2", disk), "backing": below}


def _node(driver: str, file: int) -> dict[str, Any]:
    return {"driver": driver, "file": {"driver": "file", "filename": f"/proc/self/fd/{file}"}}


def command(server: ServerRecord, given: Descriptors, kvm_group: int | None) -> list[str]:
    spec, booted, files = server.spec, server.rescue or server.spec, given.files
    paths = {use: f"/proc/self/fd/{descriptor}" for use, descriptor in files.items()}
    disks = {"disk": layered(files["disk"], files["image"], booted.image.format)}
    if server.rescue:
        disks["rescued"] = layered(files["rescued-disk"], files["rescued-image"], spec.image.format)
    disks["drive"] = {**_node("raw", files["config-drive"]), "read-only": True}
    arguments = [
        *unprivileged(server.first_id, kvm_group),
        *(PROGRAM, "-S", "-sandbox", _SANDBOX, "-nodefaults", "-no-user-config"),
        *("-machine", "pc", "-display", "none", "-uuid", spec.id),
        *(
            ("-accel", "tcg,tb-size=128", "-cpu", "Nehalem")
            if kvm_group is None
            else ("-accel", "kvm", "-cpu", "host")
        ),
        *("-smp", str(spec.size.vcpus), "-m", f"{spec.size.memory_mb}M"),
        *("-chardev", f"socket,id=monitor,fd={given.monitor},server=on,wait=off"),
        *("-mon", "monitor,mode=control"),
        *("-chardev", f"socket,id=console,fd={given.console}", "-serial", "chardev:console"),
        *("-device", "virtio-rng-pci", "-device", "pvpanic"),
        *(("-incoming", f"fd:{files['memory']}") if "memory" in files else ()),
    ]
    for order, (name, disk) in enumerate(disks.items(), 1):
        arguments += ["-blockdev", json.dumps({**disk, "node-name": name, "discard": "unmap"})]
        arguments += ["-device", f"virtio-blk-pci,drive={name},bootindex={order}"]
    for port, tap in zip(spec.ports, given.taps, strict=True):
        arguments += ["-netdev", f"tap,id=net{port.slot},fd={tap}"]
        arguments += ["-device", json.dumps(interface(port))]
    if booted.kernel:
        line = f"root=/dev/vda console=ttyS0 {booted.command_line}".strip()
        arguments += ["-kernel", paths["kernel"], "-append", line]
        arguments += ["-initrd", paths["ramdisk"]] if booted.ramdisk else []
    return arguments
