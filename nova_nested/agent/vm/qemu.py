"""QEMU's command line. Files come as descriptors, since QEMU may open no path of ours."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nova_nested.agent.state.server import Migration, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.vm import firmware, hypervisor, passthrough, qemu_devices
from nova_nested.agent.vm.qemu_devices import Device, node_of
from nova_nested.agent.volumes import sockets
from nova_nested.protocol.hardware import Hardware, Platform
from nova_nested.protocol.messages import ROOT_SLOT, ServerSpec

ROOT_NODE = "disk"
_SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
_HYPER_V = ",hv-relaxed=on,hv-vapic=on,hv-spinlocks=0x1fff"


@dataclasses.dataclass(frozen=True)
class Descriptors:
    """The open files that QEMU inherits."""

    monitor: int
    console: int
    taps: list[int]
    # By use: disk and config-drive, and perhaps image, kernel, ramdisk, cdrom, rescued-disk,
    # rescued-image, memory, firmware, nvram, and each local disk by its node.
    files: Mapping[str, int]
    guest_agent: int | None = None
    tpm: int | None = None

    def all(self) -> list[int]:
        optional = filter(None, (self.guest_agent, self.tpm))
        return [self.monitor, self.console, *self.taps, *self.files.values(), *optional]


def layered(disk: int, image: int | None, image_format: str) -> dict[str, Any]:
    """Formats are stated, never probed, and the image may have no backing file of its own."""
    below = None if image is None else {**_node(image_format, image), "read-only": True}
    if below and image_format == "qcow2":
        below["backing"] = None
    return {**_node("qcow2", disk), "backing": below}


def local_nodes(spec: ServerSpec) -> dict[int, str]:
    """The block nodes of the disks that are on this host, by slot."""
    root = {} if spec.boots_from_volume else {ROOT_SLOT: ROOT_NODE}
    return root | {each.slot: node_of(each.slot) for each in spec.local_disks}


def command(
    server: ServerRecord,
    platform: Platform | None,
    given: Descriptors,
    volumes: sockets.VolumeSockets,
    cards: Sequence[passthrough.Card] = (),
) -> list[str]:
    """QEMU's command line. It has no platform for memory that was saved before there were any."""
    spec, booted, files = server.spec, server.rescue or server.spec, given.files
    hardware, paths = booted.hardware, {use: _path(each) for use, each in files.items()}
    kvm = platform.kvm if platform else hypervisor.has_kvm()
    arguments = [
        *commands.unprivileged(server.first_id, hypervisor.KVM.stat().st_gid if kvm else None),
        *(hypervisor.program(), "-S", "-sandbox", _SANDBOX, "-nodefaults", "-no-user-config"),
        *("-display", "none", "-uuid", spec.id),
        # After a panic the guest decides, where QEMU would power it off.
        *("-action", "panic=none"),
        *("-m", hypervisor.memory_size(spec.size.memory_mb, platform)),
        *("-smp", _processors(spec.size.vcpus, hardware)),
        *("-chardev", f"socket,id=monitor,fd={given.monitor},server=on,wait=off"),
        *("-mon", "monitor,mode=control"),
        *("-chardev", f"socket,id=console,fd={given.console}", "-serial", "chardev:console"),
        *(_machine(hardware, platform, given, cards) if platform else _first_machine(kvm)),
    ]
    if "memory" in files:
        arguments += ["-incoming", f"fd:{files['memory']}"]
    elif server.migration is Migration.INCOMING:
        arguments += ["-incoming", "defer"]
    devices: list[Device] = [{"driver": "virtio-rng-pci"}, {"driver": "pvpanic"}]
    devices += [qemu_devices.DISK_BRIDGE] * bool(server.has_disk_bridge or platform)
    devices += qemu_devices.controllers(hardware) if platform else []
    if platform and platform.has_bridge_windows:
        devices = [qemu_devices.with_windows(each) for each in devices]
    for node, device in _disks(server, files, volumes):
        arguments += ["-blockdev", json.dumps(node)]
        devices.append(device)
    for port, tap in zip(spec.ports, given.taps, strict=True):
        arguments += ["-netdev", f"tap,id=net{port.slot},fd={tap}"]
        devices.append(qemu_devices.interface(port, hardware))
    for device in (*devices, *passthrough.devices(cards, hardware)):
        arguments += ["-device", json.dumps(device)]
    if booted.kernel:
        root = "vda" if hardware.disk_bus == "virtio" else "sda"
        line = f"root=/dev/{root} console=ttyS0 {booted.command_line}".strip()
        arguments += ["-kernel", paths["kernel"], "-append", line]
        arguments += ["-initrd", paths["ramdisk"]] if booted.ramdisk else []
    return arguments


def _first_machine(kvm: bool) -> list[str]:
    accelerator, cpu = ("kvm", "host") if kvm else ("tcg,tb-size=128", "Nehalem")
    return ["-machine", "pc", "-accel", accelerator, "-cpu", cpu]


def _processors(vcpus: int, hardware: Hardware) -> str:
    if not hardware.topology:
        return str(vcpus)
    return "{},sockets={},cores={},threads={}".format(vcpus, *hardware.topology)


def _machine(
    hardware: Hardware,
    platform: Platform,
    given: Descriptors,
    cards: Sequence[passthrough.Card] = (),
) -> Iterator[str]:
    machine = ""
    if hardware.firmware != "bios":
        for number, name in enumerate((firmware.CODE, firmware.VARIABLES)):
            node = _node("raw", given.files[name]) | {"read-only": name == firmware.CODE}
            yield from ("-blockdev", json.dumps({**node, "node-name": name}))
            machine += f",pflash{number}={name}"
    if hardware.firmware == "secure-boot":
        # Only the firmware itself may then write its variables.
        machine += ",smm=on"
        yield from ("-global", "driver=cfi.pflash01,property=secure,value=on")
    cpu = _HYPER_V * (hardware.is_windows and platform.kvm and not hardware.hides_hypervisor)
    cpu += ",kvm=off" * hardware.hides_hypervisor
    cpu += passthrough.cpu_options(cards, platform.kvm)
    yield from hypervisor.arguments(platform, machine, cpu, hardware.has_pmu)
    yield from passthrough.firmware_options(cards, hardware)
    if hardware.is_q35:
        yield from ("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=on")
    if hardware.video != "none":
        # It listens nowhere. The agent hands it each client.
        yield from ("-vnc", "none")
    if given.guest_agent:
        yield from ("-chardev", f"socket,id=guest-agent,fd={given.guest_agent},server=on,wait=off")
    if given.tpm:
        yield from ("-chardev", f"socket,id=swtpm,fd={given.tpm}")
        yield from ("-tpmdev", "emulator,id=tpm,chardev=swtpm")
    yield from ("-action", f"watchdog={hardware.watchdog}") if hardware.watchdog else ()
    yield from ("-rtc", "base=localtime") if hardware.is_windows else ()
    yield from ("-boot", "menu=on") if hardware.has_boot_menu else ()


def _disks(
    server: ServerRecord, files: Mapping[str, int], volumes: sockets.VolumeSockets
) -> list[tuple[dict[str, Any], Device]]:
    """Each disk's node and device, in the order in which the guest finds them."""
    spec, booted = server.spec, server.rescue or server.spec
    drives = qemu_devices.BootDrives(booted.hardware)

    def local(name: str, node: dict[str, Any]) -> dict[str, Any]:
        return {**node, "node-name": name, "discard": "unmap"}

    def read_only(name: str, use: str) -> dict[str, Any]:
        return local(name, {**_node("raw", files[use]), "read-only": True})

    def root(name: str, disk: str, image: str, of: ServerSpec) -> tuple[dict[str, Any], Device]:
        if of.boots_from_volume:
            node, device = further.pop(ROOT_SLOT)
            return node, drives.disk(device["drive"]) | {"serial": device["serial"]}
        stack = layered(files[disk], files.get(image), of.image.format)
        return local(name, stack), drives.disk(name)

    further = {
        each.slot: (
            volumes.blockdev(spec.id, each, node_of(each.slot)),
            qemu_devices.volume_disk(each),
        )
        for each in spec.volumes
    }
    for each in spec.local_disks:
        node = local(node_of(each.slot), _node("raw", files[node_of(each.slot)]))
        further[each.slot] = node, qemu_devices.further_disk(each.slot)
    first = [root(ROOT_NODE, "disk", "image", booted)]
    first += [(read_only("cdrom", "cdrom"), drives.cdrom("cdrom"))] if booted.cdrom else []
    first += [root("rescued", "rescued-disk", "rescued-image", spec)] if server.rescue else []
    first += [(read_only("drive", "config-drive"), drives.config_drive("drive"))]
    return first + [further[slot] for slot in sorted(further)]


def _node(driver: str, file: int) -> dict[str, Any]:
    return {"driver": driver, "file": {"driver": "file", "filename": _path(file)}}


def _path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"
