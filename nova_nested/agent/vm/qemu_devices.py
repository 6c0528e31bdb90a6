"""A VM's devices and their addresses. Saved and migrated memory fits only these very ones."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from nova_nested.protocol.hardware import Hardware
from nova_nested.protocol.messages import ROOT_SLOT, Port, Volume

Device = dict[str, Any]

# QEMU's name for each model.
_NICS = {
    "virtio": "virtio-net-pci",
    **{each: each for each in ("e1000", "e1000e", "igb", "ne2k_pci", "pcnet", "rtl8139")},
    "vmxnet3": "vmxnet3",
}
_DISPLAYS = {
    **{"vga": "VGA", "cirrus": "cirrus-vga", "virtio": "virtio-vga", "qxl": "qxl-vga"},
    **{"bochs": "bochs-display", "vmvga": "vmware-svga"},
}
_SCSI = {
    **{"virtio-scsi": "virtio-scsi-pci", "lsilogic": "lsi53c895a", "lsisas1068": "mptsas1068"},
    **{"lsisas1078": "megasas", "vmpvscsi": "pvscsi"},
}
_BUSES = {
    **{"virtio": "virtio-blk-pci", "scsi": "scsi-hd", "sata": "ich9-ahci", "ide": "ide-hd"},
    "usb": "usb-storage",
}
_TPMS = {each: each for each in ("tpm-tis", "tpm-crb")}
CONTROLLERS_SLOT, _FIRST_INTERFACE_SLOT = 6, 8
# The ports take the rest of the first bus, so further disks are behind a bridge.
DISK_BRIDGE = {"driver": "pci-bridge", "id": "disks", "chassis_nr": 1, "shpc": False, "addr": "7"}
# The first bus of a q35 takes no device while the guest runs.
_NIC_BRIDGE = DISK_BRIDGE | {"id": "nics", "chassis_nr": 2, "addr": "8"}
# Firmware gives an empty bridge addresses only if it has a hot plug controller, and a guest cannot
# use a device behind a bridge without them. Devices still come and go by ACPI.
_WINDOWS = {"shpc": True}


def features(drivers: Collection[str], has_swtpm: bool) -> Iterator[str]:
    """The hardware features of a QEMU that has these drivers."""
    yield "video.none"
    kinds = {"nic": _NICS, "video": _DISPLAYS, "scsi": _SCSI, "bus": _BUSES}
    for kind, models in (kinds | {"tpm": _TPMS if has_swtpm else {}}).items():
        yield from (f"{kind}.{model}" for model, driver in models.items() if driver in drivers)


def cdrom_bus(hardware: Hardware) -> str:
    return hardware.cdrom_bus or ("sata" if hardware.is_q35 else "ide")


def controllers(hardware: Hardware) -> list[Device]:
    """The VM's controllers. They share one slot, so that the disks keep their addresses."""
    buses, shared = {hardware.disk_bus, cdrom_bus(hardware)}, []
    if hardware.video != "none":
        shared.append({"driver": _DISPLAYS[hardware.video]})
    shared.append({"driver": "qemu-xhci", "id": "usb"})
    if "scsi" in buses:
        shared.append({"driver": _SCSI[hardware.scsi_model], "id": "scsi"})
    if "sata" in buses and not hardware.is_q35:
        shared.append({"driver": _BUSES["sata"], "id": "sata"})
    if hardware.has_guest_agent:
        shared.append({"driver": "virtio-serial-pci"})
    if hardware.watchdog:
        shared.append({"driver": "i6300esb"})
    found: list[Device] = [
        {**each, "addr": f"{CONTROLLERS_SLOT}.{function}", "multifunction": True}
        for function, each in enumerate(shared)
    ]
    found.append({"driver": "usb-tablet", "bus": "usb.0"})
    if hardware.has_guest_agent:
        port = {"driver": "virtserialport", "name": "org.qemu.guest_agent.0"}
        found.append({**port, "chardev": "guest-agent"})
    if hardware.tpm:
        found.append({"driver": hardware.tpm.model, "tpmdev": "tpm"})
    return found + [_NIC_BRIDGE] * hardware.is_q35


def with_windows(device: Device) -> Device:
    """Have a bridge keep addresses for devices that come later. Other devices stay as they are."""
    return device | _WINDOWS if device["driver"] == DISK_BRIDGE["driver"] else device


def interface(port: Port, hardware: Hardware) -> Device:
    place = {"addr": f"{_FIRST_INTERFACE_SLOT + port.slot:x}"}
    return {
        "driver": _NICS[hardware.nic],
        "id": f"nic{port.slot}",
        "netdev": f"net{port.slot}",
        **({"bus": "nics", "addr": f"{1 + port.slot:x}"} if hardware.is_q35 else place),
        "mac": port.mac,
        **({"host_mtu": port.mtu} if hardware.nic == "virtio" else {}),
        "romfile": "",
    }


def node_of(slot: int) -> str:
    return f"slot{slot}"


def further_disk(slot: int) -> Device:
    """Always virtio, which a running guest can be given."""
    place = {"bus": "disks", "addr": f"{slot:x}"} if slot != ROOT_SLOT else {}
    return {"driver": _BUSES["virtio"], "id": f"disk{slot}", "drive": node_of(slot), **place}


def volume_disk(volume: Volume) -> Device:
    """A volume's disk device. As under libvirt, its serial number is the volume's ID."""
    return {**further_disk(volume.slot), "serial": volume.id}


class BootDrives:
    """Places the drives that a VM boots with, in the order in which its firmware tries them."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._order = hardware, itertools.count(1)
        self._units = {bus: itertools.count() for bus in _BUSES}

    def disk(self, node: str) -> Device:
        return self._on(self._hardware.disk_bus, node, "hd")

    def cdrom(self, node: str) -> Device:
        return self._on(cdrom_bus(self._hardware), node, "cd")

    def config_drive(self, node: str) -> Device:
        """A guest that asks for another bus may have no virtio driver."""
        is_usual = self._hardware.disk_bus == "virtio" and not self._hardware.cdrom_bus
        return self.disk(node) if is_usual else self.cdrom(node)

    def _on(self, bus: str, node: str, kind: str) -> Device:
        unit, sata = next(self._units[bus]), "ide" if self._hardware.is_q35 else "sata"
        places: dict[str, Device] = {
            "virtio": {"driver": _BUSES["virtio"]},
            "scsi": {"driver": f"scsi-{kind}", "bus": "scsi.0", "scsi-id": unit},
            "sata": {"driver": f"ide-{kind}", "bus": f"{sata}.{unit}"},
            "ide": {"driver": f"ide-{kind}", "bus": f"ide.{unit // 2}", "unit": unit % 2},
            "usb": {"driver": _BUSES["usb"], "bus": "usb.0"},
        }
        return {**places[bus], "id": f"boot-{node}", "drive": node, "bootindex": next(self._order)}
