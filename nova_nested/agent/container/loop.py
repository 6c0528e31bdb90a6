"""Loop devices that end before their file does, and go away with their last user."""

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


@contextlib.contextmanager
def attached(file: Path, size: int, read_only: bool) -> Iterator[Path]:
    """A new device on the first `size` bytes of the file. A mount keeps it beyond this."""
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
                yield device
                return


def on_file_named(name: str) -> Path | None:
    for each in Path("/sys/block").glob("loop*"):
        with contextlib.suppress(OSError):
            if (each / "loop/backing_file").read_text().strip().endswith(name):
                return Path("/dev", each.name)
    return None


def set_size(device: Path, size: int) -> None:
    """Limit a loop device's size. The device still ends with its file."""
    with device.open("rb", buffering=0) as held:
        fcntl.ioctl(held, _GET_STATUS, info := bytearray(_INFO_BYTES))
        _LIMIT.pack_into(info, _LIMIT_OFFSET, size)
        fcntl.ioctl(held, _SET_STATUS, info)


def size_of(device: Path) -> int:
    with device.open("rb", buffering=0) as held:
        return held.seek(0, os.SEEK_END)
