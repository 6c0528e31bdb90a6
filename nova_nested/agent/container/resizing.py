"""A container's disk in a resize on the same host: it grows where it is, and a revert shrinks it.

Growing touches no file's blocks, so after a crash the old superblock and e2fsck undo it.
Whatever moves files' blocks, as shrinking does, is done on a copy.
"""

import contextlib
import fcntl
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from nova_nested.agent.errors import AgentError, CannotShrink, CommandFailed
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import commands, ext4
from nova_nested.common import files

# In the superblock: the logarithm of a block's KiB, and the blocks kept for more group descriptors.
_RESERVE, _DESCRIPTOR_BYTES = struct.Struct("<1048xI178xH"), 64
# Its offset, and also its length.
_SUPERBLOCK = 1024
_ERRORS_CORRECTED = 1


def grow(places: Places, size: int) -> None:
    """Grow the disk that a resized container shares with its former self."""
    disk, former = places.disk, places.former
    with _alone_with(former) as lock:
        if ext4.size_of(disk) >= size:
            return
        if size - ext4.size_of(disk) > _room_to_grow(disk):
            _resize_a_copy(disk, size, places)
            return
        _check(disk, "-p", lock)
        files.write_atomically(_old_superblock(former), os.pread(lock, _SUPERBLOCK, _SUPERBLOCK))
        os.truncate(disk, size)
        commands.run("resize2fs", disk, files=[lock], timeout=commands.LONG_SECONDS)
        _end_growth(former)


def shrink(former: Places, size: int) -> None:
    """Give a former self's disk its old size, with the files that it has now."""
    with _alone_with(former):
        if former.disk.stat().st_size <= size:
            return
        try:
            _resize_a_copy(former.disk, size, former)
        except CommandFailed as error:
            raise CannotShrink(
                f"Its files do not fit its old disk of {size / space.GIB:.3g} GiB ({error}). "
                "Delete some files."
            ) from None
        except AgentError as error:
            raise CannotShrink(str(error)) from None


@contextlib.contextmanager
def _alone_with(former: Places) -> Iterator[int]:
    """Wait until nothing writes to the disk, and undo a growth that was cut short.

    Programs inherit the lock that this yields, since they may outlive the agent.
    """
    with former.disk.open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ext4.wait_until_unmounted(former.disk)
        if _old_superblock(former).exists():
            os.pwrite(lock.fileno(), _old_superblock(former).read_bytes(), _SUPERBLOCK)
            _check(former.disk, "-y", lock.fileno())
            lock.truncate(ext4.size_of(former.disk))
            _end_growth(former)
        yield lock.fileno()


def _end_growth(former: Places) -> None:
    """Drop the old superblock for good, since it would ruin a filesystem that has been used."""
    files.flush(former.disk)
    _old_superblock(former).unlink()
    files.flush(former.folder)


def _resize_a_copy(disk: Path, size: int, places: Places) -> None:
    # The next agent empties this folder, and its programs that live on harm only an unlinked file.
    copy = places.export / "resized"
    with space.of(places.config).claim(space.taken_by(disk), "a copy of the server's disk"):
        places.export.mkdir(0o700, exist_ok=True)
        try:
            commands.copy_sparse(disk, copy)
            _check(copy, "-p")
            os.truncate(copy, max(size, copy.stat().st_size))
            # Unforced, it refuses a nearly full filesystem even the size that it has just had.
            commands.run("resize2fs", "-f", copy, f"{size // 1024}K", timeout=commands.LONG_SECONDS)
            os.truncate(copy, size)
            commands.run("e2fsck", "-f", "-n", copy, timeout=commands.LONG_SECONDS)
            files.commit(copy, disk)
        finally:
            shutil.rmtree(places.export, ignore_errors=True)


def _check(disk: Path, how: str, *locks: int) -> None:
    try:
        commands.run("e2fsck", "-f", how, disk, files=locks, timeout=commands.LONG_SECONDS)
    except CommandFailed as error:
        if error.status != _ERRORS_CORRECTED:
            raise AgentError(
                "The server's filesystem has errors. Run e2fsck on its disk."
            ) from None


def _room_to_grow(disk: Path) -> int:
    """By how many bytes a filesystem can grow before files' blocks have to make way."""
    with disk.open("rb") as start:
        logarithm, reserved = _RESERVE.unpack(start.read(_RESERVE.size))
    block = 1024 << logarithm
    # A group has as many blocks as one block has bits.
    return int(reserved * (block // _DESCRIPTOR_BYTES) * 8 * block * block)


def _old_superblock(former: Places) -> Path:
    """A file that exists while resize2fs writes to the shared disk."""
    return former.sharing.with_suffix(".superblock")
