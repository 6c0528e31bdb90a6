"""A container's files: a shared, read-only image under a disk of its own."""

import contextlib
import os
from pathlib import Path

from nova_nested.agent import commands, mounts
from nova_nested.agent.errors import AgentError
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.protocol.messages import Cause

_GIB = 1024**3
_UNPACK_SECONDS = 840
_RESOLVER_MARK = "# Written at each start, from the subnets. Remove this line to keep your own.\n"
_TAR = (
    # An xz header may ask for a dictionary of several GiB.
    *("prlimit", f"--as={_GIB}", "tar", "--extract", "--force-local"),
    *("--numeric-owner", "--same-owner", "--same-permissions"),
    *("--xattrs", "--xattrs-include=security.capability"),
    *("--anchored", "--exclude=dev/*", "--exclude=./dev/*"),
)


def make_disk(file: Path, size_gb: int, journal: bool = True) -> None:
    """Sparse, so it takes room only as it fills."""
    file.touch(0o600)
    os.truncate(file, size_gb * _GIB)
    commands.run(
        *("mkfs.ext4", "-q", "-F", "-m", "0", "-O", "has_journal" if journal else "^has_journal"),
        *("-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", file),
    )


def unpack(archive: Path, image: Path, limit_gb: int, stage: Path) -> None:
    """Into a filesystem of its own, which bounds what a decompression bomb can fill.

    GNU tar refuses members that climb out, and makes links only after all files. Should an archive
    trick it all the same, there is nothing else that it can write to.
    """

    def extract() -> None:
        mounts.loop(image, stage / "image", "nosuid,noexec,noinit_itable")
        root = stage / "image" / "root"
        root.mkdir()
        mounts.seal_all_but(stage / "image")
        try:
            commands.run(*_TAR, "--file", archive, "--directory", root, timeout=_UNPACK_SECONDS)
        except commands.CommandFailed as error:
            raise _explained(error.output, root, limit_gb) from None
        commands.run("umount", "-n", stage / "image")

    make_disk(image, limit_gb, journal=False)
    mounts.privately(stage, extract)


def assemble(server: ServerRecord, places: Places, stage: Path) -> Path:
    """Mount the container's root under `stage`, which is in a private namespace."""
    mounts.loop(places.image(server.spec.image), stage / "image", "ro")
    mounts.bind_shifted(stage / "image" / "root", stage / "lower", server.first_id)
    mounts.loop(places.disk, stage / "disk", "discard,noinit_itable")
    upper, work = stage / "disk" / "upper", stage / "disk" / "work"
    work.mkdir(exist_ok=True)
    upper.mkdir(exist_ok=True)
    upper.chmod(0o755)
    os.chown(upper, server.first_id, server.first_id)
    mounts.overlay(stage / "lower", upper, work, stage / "root")
    return stage / "root"


def set_name_servers(server: ServerRecord, stage: Path) -> None:
    """After `assemble`. Spares a file that the guest has made its own, and follows no link."""
    addresses = dict.fromkeys(each for port in server.spec.ports for each in port.name_servers)
    file, changed = stage / "root/etc/resolv.conf", stage / "disk/upper/etc/resolv.conf"
    if not addresses or file.parent.is_symlink() or not file.parent.is_dir() or file.is_symlink():
        return
    if file.exists() and not file.is_file():
        return
    if changed.is_file():
        with file.open("rb") as present:
            if present.read(len(_RESOLVER_MARK)) != _RESOLVER_MARK.encode():
                return
    # A full disk must not keep the server from starting.
    with contextlib.suppress(OSError):
        file.write_text(_RESOLVER_MARK + "".join(f"nameserver {each}\n" for each in addresses))
        os.chown(file, server.first_id, server.first_id)


def _explained(output: str, root: Path, limit_gb: int) -> AgentError:
    room = os.statvfs(root)
    if "No space left" in output or not room.f_favail or room.f_bavail < room.f_blocks // 100:
        reason = f"it unpacks to more than the flavor's {limit_gb} GiB. Use a larger flavor."
    else:
        first_line = output.strip().partition("\n")[0][:110]
        reason = f"it does not unpack ({first_line}). Upload a whole root filesystem as tar."
    return AgentError(reason, Cause.IMAGE_UNUSABLE)
