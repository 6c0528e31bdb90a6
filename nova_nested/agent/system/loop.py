"""Loop devices that may end before their file does, and go away with their last user.

mount and losetup look for a file's device by asking every loop device about its file, and so wait
for the file of any server's stalled volume. Nothing here asks a device whose file has another name.
"""

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

_SET_STATUS, _GET_STATUS, _CONFIGURE, _GET_FREE = 0x4C04, 0x4C05, 0x4C0A, 0x4C82
# struct loop_config: the file, and of its loop_info64 the limit and the flags.
_CONFIG = struct.Struct("=I4x32xQ12xI176x64x")
_INFO_BYTES, _LIMIT, _LIMIT_OFFSET = 232, struct.Struct("=Q"), 32
_AUTOCLEAR = 4
# The start of struct loop_info64: the device and the inode of its file.
_FILE = struct.Struct("=QQ")
# In a block device's `stat`: the reads, writes, discards and flushes done, and those under way.
_DONE, _IN_FLIGHT = (0, 4, 11, 15), 8
_DEVICES = Path("/sys/block")


@contextlib.contextmanager
def attached(file: Path, size: int, read_only: bool) -> Iterator[Path]:
    """A new device on the first `size` bytes of the file, or all for 0. A mount keeps it."""
    with (
        file.open("rb" if read_only else "r+b", buffering=0) as backing,
        Path("/dev/loop-control").open("rb", buffering=0) as control,
    ):
        config = _CONFIG.pack(backing.fileno(), size, _AUTOCLEAR)
        while True:
            device = Path(f"/dev/loop{fcntl.ioctl(control, _GET_FREE)}")
            # Some kernels mount no device that is open for writing, so that handle is not kept.
            with device.open("rb", buffering=0):
                try:
                    with device.open("r+b", buffering=0) as writable:
                        fcntl.ioctl(writable, _CONFIGURE, config)
                except OSError as error:
                    # Another process has taken that one first.
                    if error.errno == errno.EBUSY:
                        continue
                    raise
                limit_unwritten(device, None)
                yield device
                return


@contextlib.contextmanager
def on_file(file: Path) -> Iterator[Path | None]:
    """The device that stands on a file, if any. It stays so within this."""
    status = file.stat()
    name = file.resolve().name
    # After a resize, the device may stand on another link to the file, which has been removed.
    for device in (*_on_files_named(name), *_on_files_named(f"{name} (deleted)")):
        with contextlib.ExitStack() as held:
            try:
                opened = held.enter_context(device.open("rb", buffering=0))
                fcntl.ioctl(opened, _GET_STATUS, info := bytearray(_INFO_BYTES))
            except OSError:
                continue
            if _FILE.unpack_from(info) == (status.st_dev, status.st_ino):
                yield device
                return
    yield None


def on_file_named(name: str) -> Path | None:
    return next(_on_files_named(name), None)


def has_file_named(device: Path, name: str) -> bool:
    with contextlib.suppress(OSError):
        path = (_DEVICES / device.name / "loop/backing_file").read_bytes()
        return path.endswith(os.fsencode(f"/{name}\n"))
    return False


def is_free(device: Path) -> bool:
    return not (_DEVICES / device.name / "loop").exists()


def limit_unwritten(device: Path, percent: int | None) -> None:
    """Keep a device to a share of the host's dirty pages, or lift that. It outlasts the file.

    Before Linux 6.2 the limit holds only loosely, and a host that is a container may not set it.
    """
    for name, value in (("max_ratio", percent or 100), ("strict_limit", int(bool(percent)))):
        with contextlib.suppress(OSError):
            (_DEVICES / device.name / "bdi" / name).write_text(str(value))


def is_read_only(device: Path) -> bool:
    return (_DEVICES / device.name / "ro").read_text() == "1\n"


def requests(device: Path) -> tuple[int, int]:
    """How many requests the device has done, and how many are under way."""
    figures = [int(each) for each in (_DEVICES / device.name / "stat").read_text().split()]
    return sum(figures[each] for each in _DONE), figures[_IN_FLIGHT]


def set_size(device: Path, size: int) -> None:
    """Limit a loop device's size. The device still ends with its file."""
    with device.open("rb", buffering=0) as held:
        fcntl.ioctl(held, _GET_STATUS, info := bytearray(_INFO_BYTES))
        _LIMIT.pack_into(info, _LIMIT_OFFSET, size)
        fcntl.ioctl(held, _SET_STATUS, info)


def size_of(device: Path) -> int:
    with device.open("rb", buffering=0) as held:
        return held.seek(0, os.SEEK_END)


def _on_files_named(name: str) -> Iterator[Path]:
    devices = (Path("/dev", each.name) for each in _DEVICES.glob("loop*"))
    return (each for each in devices if has_file_named(each, name))
