"""What a container's volume holds, and whether this host's kernel may mount that."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from nova_nested.agent import commands, images, mounts, space
from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.runtimes import ext4, unpacking
from nova_nested.agent.volumes.block_file import BlockFile
from nova_nested.protocol import messages

_MOUNTABLE = ("ext2", "ext3", "ext4")
# The label of a root that has not been filled yet.
_UNFINISHED = "nested-unfilled"
_NOTHING_FOUND = 2
# mkfs leaves out a last block group that is too short.
_SLACK = 128 * space.MIB
_ALLOW = "The host's owner can allow that, with mount_foreign_volumes in agent.conf."


def check_origin(config: Config, volume: messages.Volume) -> None:
    if volume.origin is messages.Origin.FOREIGN and not config.mount_foreign_volumes:
        raise AgentError(f"Volume {volume.id} is of another project than the zone. {_ALLOW}")


def prepare(config: Config, volume: messages.Volume, file: BlockFile, owner: str) -> None:
    """Within `file.privately`: leave a filesystem to mount. A new one's top is `owner`'s."""
    found, is_root = _probe(file.path), volume.slot == messages.ROOT_SLOT
    if found.get("TYPE") in _MOUNTABLE:
        # Whoever made an image cannot have known the ID of the volume.
        is_foreign = volume.origin is not messages.Origin.OWN and found.get("UUID") != volume.id
        if is_foreign and not config.mount_foreign_volumes:
            raise AgentError(f"Volume {volume.id} holds another project's image. {_ALLOW}")
        if found.get("LABEL") == _UNFINISHED:
            raise AgentError(f"Volume {volume.id} was left half filled. Rebuild the server.")
        size = file.path.stat().st_size
        if not volume.read_only and ext4.size_of(file.path) < size - _SLACK:
            ext4.grow(file.path, size)
    elif volume.read_only:
        raise AgentError(f"Volume {volume.id} is read-only, and has no ext4 filesystem to mount.")
    elif is_root:
        _fill(config, volume, file.path)
    elif _is_blank(file):
        ext4.format_volume(file.path, volume.id, owner)
    else:
        what = found.get("TYPE") or ("partitions" if "PTTYPE" in found else "unknown data")
        raise AgentError(
            f"Volume {volume.id} holds {what}, and was left as it is. "
            "A container takes a blank volume, or one with ext4 on the whole of it."
        )


def _probe(file: Path) -> dict[str, str]:
    try:
        lines = commands.run("blkid", "--probe", "--output", "export", file).splitlines()
    except CommandFailed as error:
        return {} if error.status == _NOTHING_FOUND else {"TYPE": "more than one signature"}
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _is_blank(file: BlockFile) -> bool:
    """Every byte is zero. Only what the back end has allocated is read."""
    volume = {"driver": "nbd", "server": {"type": "unix", "path": str(file.socket)}}
    nothing = {"driver": "null-co", "size": 0, "read-zeroes": True}
    both = (f"json:{json.dumps({'driver': 'raw', 'file': each})}" for each in (volume, nothing))
    try:
        commands.run("qemu-img", "compare", "-q", *both, timeout=commands.LONG_SECONDS)
    except CommandFailed as error:
        if error.status != 1:
            raise
        return False
    return True


def _fill(config: Config, volume: messages.Volume, file: Path) -> None:
    """Turn the archive on a root volume into its files. Glance still has what is overwritten."""
    stage, free = config.run_dir / "stage", space.of(config)
    with tempfile.TemporaryDirectory(dir=images.folders(config.state_dir)[1]) as folder:
        archive, image = Path(folder, "archive"), Path(folder, "image")
        if not volume.archive or not _copy_archive(file, volume.archive, archive, free):
            raise AgentError(
                f"Root volume {volume.id} holds neither ext4 nor an unchanged container image, "
                "and was left as it is. Make the volume from such an image."
            )
        unpacking.unpack(archive, image, file.stat().st_size // space.GIB, stage, free)
        ext4.format_volume(file, volume.id, "0:0", _UNFINISHED)
        mounts.loop(image, stage / "image", "ro")
        mounts.loop(file, stage / "new", "noinit_itable")
        ext4.copy_files(stage / "image" / "root", stage / "new")
        ext4.unmount(file, stage / "new")
        commands.run("umount", "-n", stage / "image")
        commands.run("e2label", file, "")


def _copy_archive(file: Path, known: messages.Archive, copy: Path, free: space.FreeSpace) -> bool:
    digest = hashlib.md5(usedforsecurity=False)
    with free.claim(known.size, "the image"), file.open("rb") as source, copy.open("wb") as target:
        for offset in range(0, known.size, space.MIB):
            digest.update(
                data := os.pread(source.fileno(), min(space.MIB, known.size - offset), offset)
            )
            target.write(data)
    return digest.hexdigest() == known.md5
