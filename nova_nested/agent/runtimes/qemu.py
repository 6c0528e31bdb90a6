"""QEMU's command line. Files come as descriptors, since QEMU may open no path of ours."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nova_nested.agent.server import ServerRecord
from nova_nested.agent.volumes import sockets
from nova_nested.protocol.messages import ROOT_SLOT, Port, ServerSpec, Volume

PROGRAM = "qemu-system-x86_64"
KVM = Path("/dev/kvm")
_GROUP_MAY_USE = 0o060
_FIRST_INTERFACE_SLOT = 8
# The ports take the rest of the first bus, so further disks are behind a bridge.
_DISK_BRIDGE = "pci-bridge,id=disks,chassis_nr=1,shpc=off,addr=7"
_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


@dataclasses.dataclass(frozen=True)
class Descriptors:
    """The open files that QEMU inherits."""

    monitor: int
    console: int
    taps: list[int]
    # By use: disk, config-drive and image, and perhaps kernel, ramdisk, rescued-disk,
    # rescued-image, memory, and each local disk by its node.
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


def node_of(slot: int) -> str:
    return f"slot{slot}"


def volume_device(volume: Volume) -> dict[str, Any]:
    """As under libvirt, its serial number is its ID."""
    return {**_disk_device(volume.slot), "serial": volume.id}


def _disk_device(slot: int) -> dict[str, Any]:
    place = {"bus": "disks", "addr": f"{slot:x}"} if slot != ROOT_SLOT else {}
    return {"driver": "virtio-blk-pci", "id": f"disk{slot}", "drive": node_of(slot), **place}


def _disks(
    server: ServerRecord, files: Mapping[str, int], volumes: sockets.VolumeSockets
) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each one's node and device, in the order in which the guest finds them."""
    spec = server.spec

    def local(name: str, node: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        device = {"driver": "virtio-blk-pci", "drive": name}
        return {**node, "node-name": name, "discard": "unmap"}, device

    def root(name: str, disk: str, image: str, of: ServerSpec) -> Any:
        if of.boots_from_volume:
            return attached.pop(ROOT_SLOT)
        return local(name, layered(files[disk], files[image], of.image.format))

    attached = {
        each.slot: (volumes.blockdev(each, node_of(each.slot)), volume_device(each))
        for each in spec.volumes
    }
    for each in spec.local_disks:
        name = node_of(each.slot)
        attached[each.slot] = local(name, _node("raw", files[name]))[0], _disk_device(each.slot)
    first = [root("disk", "disk", "image", server.rescue or spec)]
    first += [root("rescued", "rescued-disk", "rescued-image", spec)] if server.rescue else []
    first += [local("drive", {**_node("raw", files["config-drive"]), "read-only": True})]
    ordered = [(node, {**device, "bootindex": n}) for n, (node, device) in enumerate(first, 1)]
    return ordered + [attached[slot] for slot in sorted(attached)]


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


def command(
    server: ServerRecord, given: Descriptors, kvm_group: int | None, volumes: sockets.VolumeSockets
) -> list[str]:
    spec, booted, files = server.spec, server.rescue or server.spec, given.files
    paths = {use: f"/proc/self/fd/{descriptor}" for use, descriptor in files.items()}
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
        *(("-device", _DISK_BRIDGE) if server.has_disk_bridge else ()),
        *(("-incoming", f"fd:{files['memory']}") if "memory" in files else ()),
    ]
    for node, device in _disks(server, files, volumes):
        arguments += ["-blockdev", json.dumps(node), "-device", json.dumps(device)]
    for port, tap in zip(spec.ports, given.taps, strict=True):
        arguments += ["-netdev", f"tap,id=net{port.slot},fd={tap}"]
        arguments += ["-device", json.dumps(interface(port))]
    if booted.kernel:
        line = f"root=/dev/vda console=ttyS0 {booted.command_line}".strip()
        arguments += ["-kernel", paths["kernel"], "-append", line]
        arguments += ["-initrd", paths["ramdisk"]] if booted.ramdisk else []
    return arguments
