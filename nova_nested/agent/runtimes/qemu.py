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
    monitor: int
    console: int
    taps: list[int]
    # By use: disk, config-drive, image, and perhaps kernel and ramdisk.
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


def command(server: ServerRecord, given: Descriptors, kvm_group: int | None) -> list[str]:
    spec = server.spec
    paths = {use: f"/proc/self/fd/{descriptor}" for use, descriptor in given.files.items()}

    def node(driver: str, use: str, **more: Any) -> dict[str, Any]:
        return {"driver": driver, "file": {"driver": "file", "filename": paths[use]}, **more}

    # Formats are stated, never probed, and the image may have no backing file of its own.
    image = node(spec.image.format, "image", **{"read-only": True})
    if spec.image.format == "qcow2":
        image["backing"] = None
    disk = node("qcow2", "disk", backing=image, discard="unmap", **{"node-name": "disk"})
    drive = node("raw", "config-drive", **{"node-name": "drive", "read-only": True})

    arguments = [
        *("unshare", "--net", "--ipc", "setpriv", "--no-new-privs"),
        *(f"--reuid={server.first_id}", f"--regid={server.first_id}"),
        "--clear-groups" if kvm_group is None else f"--groups={kvm_group}",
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
        *("-blockdev", json.dumps(disk), "-device", "virtio-blk-pci,drive=disk,bootindex=1"),
        *("-blockdev", json.dumps(drive), "-device", "virtio-blk-pci,drive=drive"),
        *("-device", "virtio-rng-pci"),
    ]
    for port, tap in zip(spec.ports, given.taps, strict=True):
        arguments += ["-netdev", f"tap,id=net{port.slot},fd={tap}"]
        arguments += ["-device", json.dumps(interface(port))]
    if spec.kernel:
        line = f"root=/dev/vda console=ttyS0 {spec.command_line}".strip()
        arguments += ["-kernel", paths["kernel"], "-append", line]
        arguments += ["-initrd", paths["ramdisk"]] if spec.ramdisk else []
    return arguments
