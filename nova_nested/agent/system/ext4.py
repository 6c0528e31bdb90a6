"""A filesystem in a sparse file."""

import fcntl
import os
import struct
from pathlib import Path

from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.system import commands, loop
from nova_nested.common import threads

# The compatible features in the superblock, and the one that says that there is a journal.
_FEATURES, _HAS_JOURNAL = struct.Struct("<1116xI"), 0x4
# The low half of the number of blocks, the logarithm of their KiB, and the high half.
_SIZE = struct.Struct("<1028xI16xI308xI")
# Not mkfs's own choice: Debian 13's has features that an older host's e2fsck refuses.
_EXT2 = "none,sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr"
_EXT4 = "extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize"
_MADE_WITH = {"ext2": _EXT2, "ext3": f"{_EXT2},has_journal", "ext4": f"{_EXT2},has_journal,{_EXT4}"}
_COPY = ("cp", "--recursive", "--no-dereference", "--preserve=all,xattr", "--sparse=auto")
_ERRORS_CORRECTED = 1
_RESIZE_FS = 0x40086610
_UNMOUNT_SECONDS = 60


def mkfs(kind: str = "ext4") -> tuple[str, ...]:
    """The start of a command that makes a filesystem which every host can check and grow."""
    return (f"mkfs.{kind}", "-q", "-F", "-O", _MADE_WITH[kind])


def make(file: Path, size: int, reserved_percent: int = 0) -> None:
    """What is reserved is for the host's root, and so out of any guest's reach."""
    file.unlink(missing_ok=True)
    file.touch(0o600)
    os.truncate(file, size)
    commands.run(
        *(*mkfs(), "-T", "default", "-b", 4096, "-m", reserved_percent),
        *("-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", file),
    )


def format_volume(device: Path, uuid: str, owner: str, label: str) -> None:
    """Make an ext4 filesystem on a volume. `owner` is UID:GID."""
    commands.run(
        *(*mkfs(), "-T", "default", "-b", 4096, "-m", 0, "-U", uuid, "-L", label),
        *("-E", f"lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner={owner}", device),
        timeout=commands.LONG_SECONDS,
    )


def copy_files(source: Path, target: Path, user_namespace: int | None = None) -> None:
    """Copy files with all their attributes, as the root of the user namespace if one is given."""
    held = [] if user_namespace is None else [user_namespace]
    commands.run(
        *(word for each in held for word in ("nsenter", f"--user=/proc/self/fd/{each}")),
        *(*_COPY, "--no-target-directory", source, target),
        files=held,
        timeout=commands.LONG_SECONDS,
    )


def flush(mounted: Path) -> None:
    """Flush a mounted filesystem, and raise if a write has failed."""
    commands.run("sync", "--file-system", mounted, timeout=commands.LONG_SECONDS)


def unmount(file: Path, mounted: Path) -> None:
    """Return once the file holds all that was written, and no longer changes."""
    # Unmounting tells neither of a write that failed, nor of another mount that is left.
    flush(mounted)
    commands.run("umount", "-n", mounted, timeout=commands.LONG_SECONDS)
    wait_until_unmounted(file)


def size_of(file: Path) -> int:
    """The size of the filesystem, which may be less than that of its file."""
    with file.open("rb") as start:
        low, logarithm, high = _SIZE.unpack(start.read(_SIZE.size))
    return int((high << 32 | low) * 1024 << logarithm)


def has_journal(file: Path) -> bool:
    with file.open("rb") as start:
        return bool(_FEATURES.unpack(start.read(_FEATURES.size))[0] & _HAS_JOURNAL)


def grow(file: Path, size: int) -> None:
    try:
        commands.run("e2fsck", "-f", "-p", file, timeout=commands.LONG_SECONDS)
    except CommandFailed as error:
        if error.status != _ERRORS_CORRECTED:
            raise AgentError(
                "The server's filesystem has errors, and cannot grow. Run e2fsck on its disk."
            ) from None
    if file.is_file() and file.stat().st_size < size:
        os.truncate(file, size)
    commands.run("resize2fs", file, timeout=commands.LONG_SECONDS)


def grow_mounted(mounted: Path, size: int) -> None:
    """Grow a mounted filesystem. Raises PermissionError without CAP_SYS_RESOURCE."""
    folder = os.open(mounted, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.ioctl(folder, _RESIZE_FS, struct.pack("=Q", size // os.statvfs(folder).f_frsize))
    finally:
        os.close(folder)


def is_full(mounted: Path, error: CommandFailed) -> bool:
    """Whether that is why a program failed."""
    room = os.statvfs(mounted)
    is_used_up = not room.f_favail or room.f_bavail < room.f_blocks // 100
    return is_used_up or "no space left" in error.output.lower()


def wait_until_unmounted(file: Path) -> None:
    """Wait for the kernel's last write, which comes after the container's last process ends."""

    def is_unmounted() -> bool:
        with loop.on_file(file) as device:
            return device is None

    if not threads.poll(is_unmounted, _UNMOUNT_SECONDS, 0.1):
        raise AgentError(
            "The server's disk is still mounted. Have the host's owner end the processes that "
            "use it."
        )
