"""A VM's files: those that QEMU opens, and those other than disks that go along in a move."""

import os
import struct
from pathlib import Path
from typing import IO

from nova_nested.agent.errors import AgentError, UnusableImage
from nova_nested.agent.state import space, stored
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.vm import firmware, qemu_devices, tpm
from nova_nested.protocol import messages
from nova_nested.protocol.hardware import Hardware, Platform

_DRIVE = "config-drive.iso"
_STATE = (firmware.CODE, firmware.TEMPLATE, firmware.VARIABLES, tpm.STATE)
# In a cold move the destination makes these anew.
_MEDIA = (_DRIVE, "image.kernel", "image.ramdisk", "image.iso")
# A bundle is the size of each of those files, and then their bytes.
_SIZES = struct.Struct(f">{len(_STATE) + len(_MEDIA)}Q")
_QCOW2_SIZE = struct.Struct(">24xQ")
# The magic, the version, the offset of a backing file's name, and the incompatible features.
_QCOW2_HEADER, _QCOW2_DATA_FILE = struct.Struct(">4sIQ56xQ"), 1 << 2
_SECTOR = 512


class Booted(stored.Stored, frozen=True, kw_only=True):
    """What a VM was last started with."""

    platform: Platform
    hardware: Hardware


def booted(places: Places) -> Booted | None:
    """What the VM was started on, or None if an older agent has started it."""
    return stored.read(places.folder / "platform.json", Booted)


def note_boot(places: Places, platform: Platform, hardware: Hardware) -> None:
    if (now := Booted(platform=platform, hardware=hardware)) != booted(places):
        stored.write(places.folder / "platform.json", now)


def drive(places: Places) -> Path:
    return places.folder / _DRIVE


def to_open(server: ServerRecord, places: Places) -> dict[str, Path]:
    """The files that QEMU is given, by use."""
    spec, own = (server.rescue, places.rescue) if server.rescue else (server.spec, places)
    images = {use: getattr(spec, use) for use in ("image", "kernel", "ramdisk", "cdrom")}
    found = {use: own.image(image) for use, image in images.items() if image and image.is_file}
    found |= {"disk": own.disk, "config-drive": drive(own)}
    for each in server.spec.local_disks:
        found[qemu_devices.node_of(each.slot)] = places.local_disk(each.slot)
    if spec.hardware.firmware != "bios":
        found |= {each: own.folder / each for each in (firmware.CODE, firmware.VARIABLES)}
    if server.rescue and not server.spec.boots_from_volume:
        found["rescued-disk"] = places.disk
    if server.rescue and server.spec.image.is_file:
        found["rescued-image"] = places.image(server.spec.image)
    return found | ({"memory": places.memory} if places.memory.exists() else {})


def make_disk(spec: messages.ServerSpec, places: Places) -> None:
    below = spec.image if spec.image.is_file else spec.cdrom
    needed = virtual_size(places.image(below), below.format) if below else 0
    size = spec.size.disk_gb * space.GIB or needed + -needed % _SECTOR
    if needed > size and spec.image.is_file:
        raise UnusableImage(
            f"its disk of {needed / space.GIB:.1f} GiB is larger than the flavor's "
            f"{spec.size.disk_gb} GiB. Use a larger flavor."
        )
    make_empty_disk(places, size)


def make_empty_disk(places: Places, size: int) -> None:
    # An image is named only at each start, so nothing running as root ever parses it.
    commands.run("qemu-img", "create", "-q", "-f", "qcow2", places.disk, size)


def virtual_size(file: Path, disk_format: str) -> int:
    if disk_format != "qcow2":
        return file.stat().st_size
    with file.open("rb") as header:
        return int(_QCOW2_SIZE.unpack(header.read(_QCOW2_SIZE.size))[0])


def check_stands_alone(qcow2: Path) -> None:
    """Refuse a qcow2 that names another file. A moved disk comes uninspected from a host."""
    with qcow2.open("rb") as file:
        header = file.read(_QCOW2_HEADER.size).ljust(_QCOW2_HEADER.size, b"\0")
    magic, version, backing_file, features = _QCOW2_HEADER.unpack(header)
    if magic != b"QFI\xfb" or backing_file or (version > 2 and features & _QCOW2_DATA_FILE):
        raise UnusableImage(
            "it is not a qcow2 that stands alone. Upload a qcow2 with no backing file or data file."
        )


def to_bundle(places: Places, is_running: bool) -> list[Path]:
    names = (*_STATE, *_MEDIA) if is_running else _STATE
    return [places.folder / each for each in names if (places.folder / each).exists()]


def pack(files: list[Path], bundle: IO[bytes]) -> None:
    sizes = {each.name: each.stat().st_size for each in files}
    bundle.write(_SIZES.pack(*(sizes.get(each, 0) for each in (*_STATE, *_MEDIA))))
    bundle.flush()
    for each in files:
        with each.open("rb") as source:
            _copy(source, bundle, sizes[each.name])


def unpack(bundle: Path, places: Places, owner: int, with_media: bool) -> None:
    """Unpack a moved VM's files. The other host chooses nothing but their bytes."""
    with (
        space.of(places.config).claim(size := bundle.stat().st_size, "the server's files"),
        bundle.open("rb", buffering=0) as source,
    ):
        sizes = _SIZES.unpack(source.read(_SIZES.size).ljust(_SIZES.size, b"\xff"))
        if _SIZES.size + sum(sizes) != size or (any(sizes[len(_STATE) :]) and not with_media):
            raise AgentError(
                "The VM's files did not arrive as they should from the other host. Try again."
            )
        for name, length in zip((*_STATE, *_MEDIA), sizes, strict=True):
            if length:
                with (places.folder / name).open("xb") as target:
                    os.fchown(target.fileno(), owner, owner)
                    _copy(source, target, length)
    bundle.unlink()


def _copy(source: IO[bytes], target: IO[bytes], count: int) -> None:
    while count:
        if not (sent := os.sendfile(target.fileno(), source.fileno(), None, count)):
            raise AgentError("One of the server's files has shrunk. Try again.")
        count -= sent
