"""What a container's volume holds, and whether this host's kernel may mount that."""

import contextlib
import hashlib
import json
import os
import stat
import tempfile
from pathlib import Path

from nova_nested.agent.config import Config
from nova_nested.agent.container import unpacking
from nova_nested.agent.container.block_file import BlockFile
from nova_nested.agent.container.started import Started
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.state import images, space
from nova_nested.agent.system import commands, ext4, loop, mounts
from nova_nested.protocol import messages

_MOUNTABLE = ("ext2", "ext3", "ext4")
# The label of a filesystem that has not been filled yet, and that no guest has seen.
_UNFINISHED = "nested-unfilled"
_NOTHING_FOUND = 2
# mkfs leaves out a last block group that is too short.
_SLACK = 128 * space.MIB
_ALLOW = "The host's owner can allow that, with mount_foreign_volumes in agent.conf."


def check_origin(config: Config, volume: messages.Volume) -> None:
    if volume.origin is messages.Origin.FOREIGN and not config.mount_foreign_volumes:
        raise AgentError(f"Volume {volume.id} belongs to another project than the zone. {_ALLOW}")


def prepare(config: Config, volume: messages.Volume, file: BlockFile, device: Path) -> bool:
    """Ready the volume's filesystem, within `mounts.privately`. False if `make` must make one."""
    found, is_root = _probe(device), volume.slot == messages.ROOT_SLOT
    # Whoever made an image cannot have known the ID of the volume.
    is_made_here = found.get("UUID") == volume.id
    if found.get("TYPE") in _MOUNTABLE:
        is_foreign = volume.origin is not messages.Origin.OWN and not is_made_here
        if is_foreign and not config.mount_foreign_volumes:
            raise AgentError(f"Volume {volume.id} holds another project's image. {_ALLOW}")
        if found.get("LABEL") == _UNFINISHED:
            if is_root or volume.read_only:
                raise AgentError(
                    f"Volume {volume.id} was left half filled by an interrupted start. Create the "
                    "volume again."
                )
            return False
        size = loop.size_of(device)
        if not volume.read_only and ext4.size_of(device) < size - _SLACK:
            ext4.grow(device, size)
    elif volume.read_only:
        raise AgentError(f"Volume {volume.id} is read-only, and has no ext4 filesystem to mount.")
    elif is_root:
        _fill(config, volume, device)
    elif _is_blank(file, loop.size_of(device)):
        return False
    else:
        what = found.get("TYPE") or ("partitions" if "PTTYPE" in found else "unknown data")
        raise AgentError(
            f"Volume {volume.id} holds {what}, and was left as it is. "
            "A container takes a blank volume, or one with ext4 on the whole of it."
        )
    return True


def make(
    volume: messages.Volume, device: Path, started: Started, folder: Path | None, stage: Path
) -> None:
    """Format a blank volume. As under Docker, it gets the files, owner and mode of `folder`.

    That is the folder that it will cover, with the host's IDs. Nothing may change it meanwhile.
    A top that would be empty and root's goes to the container's user, who has to write there.
    """
    user, new, shifted = started.launch.user, stage / "new", stage / "new-shifted"
    ext4.format_volume(device, volume.id, f"{user.uid}:{user.gid}", _UNFINISHED)
    mount(volume, device, new)
    if folder:
        mounts.bind_shifted(new, shifted, started.ids)
        if has_files(folder):
            _copy_as_guest(volume, folder, shifted, started)
        else:
            if (top := folder.stat()).st_uid != started.first_id:
                os.chown(shifted, top.st_uid, top.st_gid)
            shifted.chmod(stat.S_IMODE(top.st_mode))
        commands.run("umount", "-n", shifted)
    _finish(device, new)


def mount(volume: messages.Volume, device: Path, target: Path) -> None:
    try:
        mounts.device(device, target, f"{'ro' if volume.read_only else 'discard'},noinit_itable")
    except CommandFailed:
        raise AgentError(
            f"Volume {volume.id} does not mount. Check it with e2fsck in a VM."
        ) from None
    # mkfs and e2fsck make it, and databases refuse a folder that they cannot read or is not empty.
    with contextlib.suppress(OSError):
        (target / "lost+found").rmdir()


def has_files(folder: Path) -> bool:
    with os.scandir(folder) as entries:
        return any(entries)


def _copy_as_guest(volume: messages.Volume, folder: Path, target: Path, started: Started) -> None:
    try:
        with mounts.user_namespace(started.ids) as guest:
            ext4.copy_files(folder, target, guest)
    except CommandFailed as error:
        remedy = "Extend the volume." if ext4.is_full(target, error) else str(error)
        raise AgentError(
            f"Cannot copy the files of {volume.mount} to volume {volume.id}. {remedy}"
        ) from None


def _finish(device: Path, mounted: Path) -> None:
    ext4.unmount(device, mounted)
    commands.run("e2label", device, "")


def _probe(file: Path) -> dict[str, str]:
    try:
        lines = commands.run("blkid", "--probe", "--output", "export", file).splitlines()
    except CommandFailed as error:
        return {} if error.status == _NOTHING_FOUND else {"TYPE": "more than one signature"}
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _is_blank(file: BlockFile, size: int) -> bool:
    """Whether every byte is zero. Only what the back end has allocated is read."""
    volume = {"driver": "nbd", "server": {"type": "unix", "path": str(file.socket)}}
    nothing = {"driver": "null-co", "size": 0, "read-zeroes": True}
    nodes = ({"file": volume, "size": size}, {"file": nothing})
    both = (f"json:{json.dumps({'driver': 'raw', **each})}" for each in nodes)
    try:
        commands.run("qemu-img", "compare", "-q", *both, timeout=commands.LONG_SECONDS)
    except CommandFailed as error:
        if error.status != 1:
            raise
        return False
    return True


def _fill(config: Config, volume: messages.Volume, device: Path) -> None:
    """Turn the archive on a root volume into its files. Glance still has what is overwritten."""
    stage, free = config.run_dir / "stage", space.of(config)
    with tempfile.TemporaryDirectory(dir=images.folders(config.state_dir)[1]) as folder:
        archive, image = Path(folder, "archive"), Path(folder, "image")
        if not volume.archive or not _copy_archive(device, volume.archive, archive, free):
            raise AgentError(
                f"Root volume {volume.id} holds neither ext4 nor an unchanged container image, "
                "and was left as it is. Create the volume from a container image."
            )
        unpacking.unpack(archive, image, loop.size_of(device) // space.GIB, stage, free)
        ext4.format_volume(device, volume.id, "0:0", _UNFINISHED)
        mounts.loop(image, stage / "image", "ro")
        mount(volume, device, stage / "new")
        ext4.copy_files(stage / "image" / "root", stage / "new")
        commands.run("umount", "-n", stage / "image")
        _finish(device, stage / "new")


def _copy_archive(file: Path, known: messages.Archive, copy: Path, free: space.FreeSpace) -> bool:
    digest = hashlib.md5(usedforsecurity=False)
    with free.claim(known.size, "the image"), file.open("rb") as source, copy.open("wb") as target:
        for offset in range(0, known.size, space.MIB):
            digest.update(
                data := os.pread(source.fileno(), min(space.MIB, known.size - offset), offset)
            )
            target.write(data)
    return digest.hexdigest() == known.md5
