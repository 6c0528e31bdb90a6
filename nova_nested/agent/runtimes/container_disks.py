"""A container's volumes and ephemeral disks, which it gets as mounted filesystems."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nova_nested.agent import mounts
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.process import Process
from nova_nested.agent.runtimes.started import Started
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.agent.volumes import filesystem
from nova_nested.agent.volumes.block_file import BlockFile
from nova_nested.protocol import messages

_UNMOUNT_SECONDS = 10


@contextlib.contextmanager
def root_volume(server: ServerRecord, places: Places) -> Iterator[int | None]:
    """Its detached mount, with the owners as they are stored. None for a root on this host."""
    roots = [each for each in server.spec.volumes if each.slot == messages.ROOT_SLOT]
    if not roots:
        yield None
        return
    tree = _mount_volume(places, roots[0], "0:0", mounts.detached)
    try:
        yield tree
    finally:
        os.close(tree)


def add_all(server: ServerRecord, places: Places, process: Process, started: Started) -> None:
    for disk in (each for each in server.spec.local_disks if each.format != "swap"):
        file = places.local_disk(disk.slot)
        work = functools.partial(_mount, file, "discard", _stage(places), _shifting(started))
        _show(mounts.privately(_stage(places), work), f"/mnt/{disk.label}", process, started)
    # One may lie within another.
    for volume in sorted(server.spec.volumes, key=lambda each: each.mount):
        if volume.slot != messages.ROOT_SLOT:
            add(places, process, started, volume)


def add(places: Places, process: Process, started: Started, volume: messages.Volume) -> None:
    owner = f"{started.launch.user.uid}:{started.launch.user.gid}"
    _show(_mount_volume(places, volume, owner, _shifting(started)), volume.mount, process, started)


def remove(places: Places, process: Process, volume: messages.Volume) -> None:
    file = BlockFile(places, volume.slot)
    if (device := file.loop_device) is not None:
        mounts.unmount_in_guest(process.descriptor, volume.mount, device)
    if not file.wait_until_unmounted(_UNMOUNT_SECONDS):
        raise AgentError(
            f"The volume is in use at {volume.mount}. End what uses it, or stop the server first."
        )
    file.stop()


def release_all(places: Places) -> None:
    """Of a container that is ending. The kernel first gets time to write what it holds."""
    for file in BlockFile.all_of(places):
        file.wait_until_unmounted()
        file.stop()


def _mount_volume(
    places: Places, volume: messages.Volume, owner: str, detach: Callable[[Path], int]
) -> int:
    filesystem.check_origin(places.config, volume)
    (file := BlockFile(places, volume.slot)).start(volume)

    def work() -> int:
        filesystem.prepare(places.config, volume, file, owner)
        try:
            return _mount(
                file.path, "ro" if volume.read_only else "discard", _stage(places), detach
            )
        except CommandFailed:
            raise AgentError(
                f"Volume {volume.id} does not mount. Check it with e2fsck in a VM."
            ) from None

    return file.privately(work)


def _mount(file: Path, options: str, stage: Path, detach: Callable[[Path], int]) -> int:
    mounts.loop(file, stage / "disk", f"{options},noinit_itable")
    return detach(stage / "disk")


def _shifting(started: Started) -> Callable[[Path], int]:
    return functools.partial(mounts.detached, ids=started.ids)


def _show(tree: int, place: str, process: Process, started: Started) -> None:
    try:
        mounts.attach_in_guest(process.descriptor, tree, place, started.ids)
    except OSError as error:
        raise AgentError(
            f"Cannot mount at {place}: {error.strerror}. Name a folder with no link in its path."
        ) from None
    finally:
        os.close(tree)


def _stage(places: Places) -> Path:
    return places.config.run_dir / "stage"
