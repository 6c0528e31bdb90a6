"""A container's files: a shared, read-only image under a disk of its own."""

import contextlib
import os
from pathlib import Path

from nova_nested.agent import commands, mounts
from nova_nested.agent.server import Places, ServerRecord

_GIB = 1024**3
_PACK_SECONDS = 840
_RESOLVER_MARK = "# Written at each start, from the subnets. Remove this line to keep your own.\n"


def make_disk(file: Path, size_gb: int, journal: bool = True) -> None:
    """Sparse, so it takes room only as it fills."""
    file.touch(0o600)
    os.truncate(file, size_gb * _GIB)
    commands.run(
        *("mkfs.ext4", "-q", "-F", "-m", "0", "-O", "has_journal" if journal else "^has_journal"),
        *("-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", file),
    )


def pack(server: ServerRecord, places: Places, disk: Path, archive: Path, stage: Path) -> None:
    """As the container's own root, so that owners are written as the guest sees them."""

    def write() -> None:
        root = assemble(server, places.image(server.spec.image), disk, stage)
        with mounts.user_namespace(server.first_id) as namespace, archive.open("wb") as output:
            commands.run(
                *("nsenter", f"--user=/proc/self/fd/{namespace}", "tar", "--create", "--file=-"),
                *("--use-compress-program=gzip -1", "--sparse"),
                *("--numeric-owner", "--xattrs", "--xattrs-include=security.capability"),
                *("--directory", root, "."),
                files=[namespace],
                into=output,
                timeout=_PACK_SECONDS,
            )
        commands.run("umount", "-n", root, stage / "disk")

    mounts.privately(stage, write)


def assemble(server: ServerRecord, image: Path, disk: Path, stage: Path) -> Path:
    """Mount the container's root under `stage`, which is in a private namespace."""
    stage.mkdir(0o711, exist_ok=True)
    mounts.loop(image, stage / "image", "ro")
    mounts.bind_shifted(stage / "image" / "root", stage / "lower", server.first_id)
    mounts.loop(disk, stage / "disk", "discard,noinit_itable")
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
