"""A container's disk: a filesystem of its own, whose folder `root` has the guest's IDs."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.errors import AgentError, CommandFailed, UnusableImage
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands, ext4, mounts
from nova_nested.agent.system.id_map import IdMap

# A converted container may hold up to three times its flavor. A shelved one gets the first of
# these multiples that holds it. The last reserves a share, so that no disk outgrows them all.
_OWN_DISK_SIZES = ((1, 0), (2, 0), (3, 0), (4, 25))


def create(server: ServerRecord, places: Places, stage: Path) -> None:
    spec, image = server.spec, places.image(server.spec.image)
    size = spec.size.disk_gb * space.GIB
    if spec.image.format == "blocks":
        image.rename(places.disk)
        places.disk.chmod(0o600)
        if places.disk.stat().st_size < size:
            ext4.grow(places.disk, size)
        return
    sizes = _OWN_DISK_SIZES[: 1 if spec.image.keep else None]
    with space.of(places.config).claim(space.taken_by(image), "the server's disk"):
        if not any(copy_image(image, places.disk, n * size, stage, kept) for n, kept in sizes):
            raise too_large(spec.size.disk_gb)
    image.unlink()


def copy_image(image: Path, disk: Path, size: int, stage: Path, reserved: int = 0) -> bool:
    """Make a disk of an image. False if that does not fit."""
    if not reserved and image.stat().st_size == size and ext4.has_journal(image):
        # The kernel may still be writing to the file of an attempt that did not fit.
        disk.unlink(missing_ok=True)
        commands.copy_sparse(image, disk)
        disk.chmod(0o600)
        return True

    def mount_and_copy() -> bool:
        mounts.loop(image, stage / "image", "ro")
        return copy_tree(stage / "image" / "root", disk, size, stage, reserved)

    return mounts.privately(stage, mount_and_copy)


def too_large(limit_gb: int) -> AgentError:
    return UnusableImage(
        f"it unpacks to more than the flavor's {limit_gb} GiB. Use a larger flavor."
    )


def mount(places: Places, stage: Path, volume: int | None) -> GuestFiles:
    """Mount the container's files under `stage`, which is in a private namespace.

    `volume` is the detached mount of its root volume, if it has one. The host's root cannot write
    through an ID map, so the result goes around it.
    """
    stage.mkdir(0o711, exist_ok=True)
    if volume is None or places.is_rescue:
        _mount_disk(places.disk, stage)
    else:
        (stage / "disk" / "root").mkdir(parents=True)
        mounts.attach(volume, stage / "disk" / "root")
    return GuestFiles(stage / "disk" / "root")


def shifted(stage: Path, ids: IdMap) -> Path:
    """The root that the container gets, with the host's IDs. Call this after `mount`."""
    mounts.bind_shifted(stage / "disk" / "root", stage / "root", ids)
    return stage / "root"


@contextlib.contextmanager
def reading(disk: Path, stage: Path) -> Iterator[Path]:
    """Mount a disk that is not in use, with its owners as the guest sees them."""
    _mount_disk(disk, stage)
    yield stage / "disk" / "root"
    commands.run("umount", "-n", stage / "disk")


def _mount_disk(disk: Path, stage: Path) -> None:
    mounts.loop(disk, stage / "disk", "discard,noinit_itable")


def copy_tree(
    root: Path,
    disk: Path,
    size: int,
    stage: Path,
    reserved: int = 0,
    notes: Mapping[str, bytes] | None = None,
) -> bool:
    """Make a disk of the files under `root`, with `notes` beside them. False if they do not fit."""
    ext4.make(disk, size, reserved)
    mounts.loop(disk, stage / "copy", "noinit_itable")
    for name, content in (notes or {}).items():
        (stage / "copy" / name).write_bytes(content)
    try:
        ext4.copy_files(root, stage / "copy" / "root")
    except CommandFailed as error:
        if ext4.is_full(stage / "copy", error):
            return False
        raise
    ext4.unmount(disk, stage / "copy")
    return True
