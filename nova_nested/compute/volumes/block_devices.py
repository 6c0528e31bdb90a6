"""Nova's block device mappings, as the names and the places of a guest's disks. No I/O.

A VM finds its root first, then its config drive, its ephemeral disks, its swap and its volumes.
"""

import itertools
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nova import block_device, objects
from oslo_serialization import jsonutils
from oslo_utils import units

from nova_nested.common.exceptions import Unusable
from nova_nested.protocol import messages

ROOT_NAME = "/dev/vda"
_NAMES = tuple(f"/dev/vd{letter}" for letter in string.ascii_lowercase[2:])
_TOO_MANY = f"A server on a delegated host has at most {len(_NAMES)} further disks."
_MOST_EPHEMERAL = 4
_SWAP_SLOT = _MOST_EPHEMERAL + 1
_FORMATS = ("ext2", "ext3", "ext4")


def check(mappings: Iterable[Any]) -> None:
    for each in mappings:
        is_plain = each.disk_bus in (None, "virtio") and each.device_type in (None, "disk")
        if not is_plain and (each.is_volume or each.source_type == "blank"):
            raise Unusable("On a delegated host, every disk is a virtio disk. Name no other kind.")


def boots_from_volume(mappings: Iterable[Any]) -> bool:
    return any(each.is_root and each.is_volume for each in mappings)


def is_connected(mapping: Any) -> bool:
    """Whether a volume is attached. Nova has its mapping from the request on."""
    is_known = mapping.is_volume and "connection_info" in mapping and mapping.connection_info
    return bool(is_known and jsonutils.loads(mapping.connection_info))


def local_disks(flavor: Any, mappings: Sequence[Any]) -> tuple[messages.LocalDisk, ...]:
    """The local disks that were asked for, or else the flavor's."""
    asked: list[tuple[int, Any]] = [
        (m.volume_size, m.guest_format or "ext4") for m in _ephemeral(mappings)
    ]
    if len(asked) > _MOST_EPHEMERAL or any(kind not in _FORMATS for _, kind in asked):
        raise Unusable(f"A server may have {_MOST_EPHEMERAL} ephemeral disks, of ext2 to ext4.")
    disks = [
        messages.LocalDisk(number + 1, size * units.Ki, kind, f"ephemeral{number}")
        for number, (size, kind) in enumerate(asked or [(flavor.ephemeral_gb or 0, "ext4")])
    ]
    swaps = (each.volume_size for each in mappings if block_device.new_format_is_swap(each))
    disks.append(messages.LocalDisk(_SWAP_SLOT, next(swaps, flavor.swap) or 0, "swap", "swap"))
    return tuple(each for each in disks if each.size_mb)


def slot_of(mapping: Any) -> int:
    """The slot of a volume."""
    if mapping.is_root:
        return messages.ROOT_SLOT
    if not (found := re.fullmatch(r"/dev/[a-z]+d([b-z])", mapping.device_name or "")):
        raise Unusable(_TOO_MANY)
    return _SWAP_SLOT + string.ascii_lowercase.index(found[1])


def next_name(instance: Any, mappings: Sequence[Any]) -> str:
    taken = {each.device_name for each in mappings}
    after_local = _NAMES[len(local_disks(instance.flavor, mappings)) :]
    return next(_or_else_full(each for each in after_local if each not in taken))


def name_all(instance: Any, mappings: Sequence[Any]) -> None:
    """Name the devices. As under libvirt, the guest's own name replaces one that the user gave."""
    disks, names = local_disks(instance.flavor, mappings), _or_else_full(_NAMES)
    local = {disk.label: next(names) for disk in disks}
    instance.root_device_name = ROOT_NAME
    instance.default_ephemeral_device = local.get("ephemeral0")
    instance.default_swap_device = local.get("swap")
    labels = (f"ephemeral{number}" for number in itertools.count())
    for each in mappings:
        if each.is_root:
            name: str | None = ROOT_NAME
        elif block_device.new_format_is_ephemeral(each) and each.volume_size:
            name = local.get(next(labels))
        else:
            name = next(names) if each.is_volume else local.get("swap")
        if each.device_name != name:
            each.device_name = name


def device_metadata(mappings: Sequence[Any], runtime: str) -> Any:
    """The metadata by which a guest finds a disk that the user has tagged."""
    slots = {each.uuid: number for number, each in enumerate(_ephemeral(mappings), 1)}
    slots |= {each.uuid: slot_of(each) for each in mappings if each.is_volume}
    devices = []
    for each in (each for each in mappings if each.tag):
        devices.append(device := objects.DiskMetadata(tags=[each.tag]))
        if each.is_volume:
            device.serial = each.volume_id
        if runtime == "vm" and (slot := slots.get(each.uuid)):
            device.bus = objects.PCIDeviceBus(address=f"0000:01:{slot:02x}.0")
    return objects.InstanceDeviceMetadata(devices=devices)


def _ephemeral(mappings: Sequence[Any]) -> list[Any]:
    found = (m for m in mappings if block_device.new_format_is_ephemeral(m) and m.volume_size)
    return sorted(found, key=lambda each: each.id)


def _or_else_full(names: Iterable[str]) -> Iterator[str]:
    yield from names
    raise Unusable(_TOO_MANY)
