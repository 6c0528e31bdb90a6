"""The files of a container's ephemeral disk, as an archive in a backup.

A backup may be restored on another owner's host, whose kernel must not mount what this one made.
"""

from pathlib import Path

from nova_nested.agent.container import archive
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import AgentError
from nova_nested.agent.system import commands, ext4, loop, mounts

# The archive's one folder. Files at its top could be taken for the marks of an image's layout.
_FOLDER = "files"


def flush(disk: Path, stage: Path) -> None:
    """Get all that has been written to a disk into its file, if it is mounted."""

    def mount_and_flush(device: Path) -> None:
        mounts.device(device, stage / "disk")
        ext4.flush(stage / "disk")

    with loop.on_file(disk) as device:
        if device:
            mounts.privately(stage, lambda: mount_and_flush(device))


def pack(disk: Path, packed: Path, stage: Path) -> None:
    def mount_and_pack() -> None:
        (top := stage / "top").mkdir()
        mounts.loop(disk, top / _FOLDER, "noinit_itable")
        archive.pack(top, packed)
        commands.run("umount", "-n", top / _FOLDER)

    mounts.privately(stage, mount_and_pack)


def fill(disk: Path, unpacked: Path, stage: Path) -> None:
    """Copy the files to a new disk, from the archive as the image cache has unpacked it."""

    def mount_and_copy() -> None:
        mounts.loop(unpacked, stage / "image", "ro")
        if not GuestFiles(root := stage / "image" / "root").is_plain_folder(_FOLDER):
            raise AgentError("The backup holds no valid ephemeral disk. Restore another backup.")
        mounts.loop(disk, stage / "disk", "noinit_itable")
        ext4.copy_files(root / _FOLDER, stage / "disk")
        ext4.unmount(disk, stage / "disk")

    mounts.privately(stage, mount_and_copy)
