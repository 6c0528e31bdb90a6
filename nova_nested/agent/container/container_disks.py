"""The volumes and ephemeral disks that a container starts with, as mounted filesystems."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from nova_nested.agent.config import Config
from nova_nested.agent.container import filesystem
from nova_nested.agent.container.block_file import BlockFile
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.container.started import Started
from nova_nested.agent.errors import AgentError, VolumeStalled
from nova_nested.agent.runtime import console
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands, mounts
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

# The worker waits a little longer for a stop, besides the guest's own time.
_WRITE_SECONDS = 45


def check(config: Config, spec: messages.ServerSpec) -> None:
    for volume in spec.volumes:
        filesystem.check_origin(config, volume)
    _by_place(spec)


def no_link_error(place: str) -> AgentError:
    return AgentError(f"Cannot mount at {place}. Name a folder with no link in its path.")


@contextlib.contextmanager
def connected(server: ServerRecord, places: Places) -> Iterator[int | None]:
    """Connect all the volumes of a container that starts within this.

    The result is its root volume as a detached mount, or None for a root on this host.
    """
    check(places.config, server.spec)
    files = {volume: BlockFile(places, volume.slot) for volume in server.spec.volumes}
    # Outside the container's private mounts, which these processes would keep alive.
    for volume, file in files.items():
        file.start(volume)
    stage = places.config.run_dir / "stage"

    def mount_root(volume: messages.Volume) -> int:
        with files[volume].new_device(volume.read_only) as device:
            filesystem.prepare(places.config, volume, files[volume], device)
            filesystem.mount(volume, device, stage / "disk")
            return mounts.detached(stage / "disk")

    with contextlib.ExitStack() as held:
        tree = None
        if root := next((each for each in files if each.slot == messages.ROOT_SLOT), None):
            held.callback(os.close, tree := mounts.privately(stage, lambda: mount_root(root)))
        yield tree
    for file in files.values():
        file.note_given()


def mount_all(
    server: ServerRecord, places: Places, started: Started, root: Path
) -> dict[str, Path]:
    """Mount each further disk for the runtime to bind, within `connected` and `privately`.

    `root` has the host's IDs. The result is by place, with a disk before those that lie within it.
    """
    mounted: dict[str, Path] = {}
    for place, disk in sorted(_by_place(server.spec).items()):
        files = GuestFiles(root, mounted=mounted)
        if files.resolve(place) != PurePosixPath(place):
            raise no_link_error(place)
        (stage := places.config.run_dir / "stage" / f"disk-{disk.slot}").mkdir(0o711)
        if isinstance(disk, messages.LocalDisk):
            mounts.loop(places.local_disk(disk.slot), stage / "stored", "discard,noinit_itable")
        else:
            file = BlockFile(places, disk.slot)
            with file.new_device(disk.read_only) as device:
                if not filesystem.prepare(places.config, disk, file, device):
                    folder = files.folder(place) or GuestFiles(root).folder(place)
                    filesystem.make(disk, device, started, folder, stage)
                filesystem.mount(disk, device, stage / "stored")
        mounts.bind_shifted(stage / "stored", stage / "shown", started.ids)
        mounted[place] = stage / "shown"
    return mounted


def release(file: BlockFile) -> None:
    """Let go of a volume, once the kernel has written what it holds, however slowly."""
    file.wait_until_unmounted(commands.LONG_SECONDS)
    file.stop()


def release_all(places: Places, may_drop: bool) -> None:
    """Let go of an ended container's volumes, once the kernel has written what they hold.

    A stalled volume raises VolumeStalled and stays connected, unless its data may be dropped. All
    are watched at once, since the kernel unmounts none that comes after a stalled one.
    """
    files = BlockFile.all_of(places)
    deadline = time.monotonic() + (commands.LONG_SECONDS if may_drop else _WRITE_SECONDS)
    while files:
        for file in list(files):
            if file.device:
                if not file.is_stalled and time.monotonic() < deadline:
                    continue
                if not file.is_read_only:
                    _give_up(places, file, may_drop)
            file.stop()
            files.remove(file)
        time.sleep(0.05 if files else 0)


def _give_up(places: Places, file: BlockFile, may_drop: bool) -> None:
    if not may_drop:
        raise VolumeStalled(
            f"The server waits for its unwritten data to reach volume {file.volume_id}, which is "
            "stalled or slow, and then stops. A hard reboot or a delete loses that data."
        )
    lost = f"Volume {file.volume_id} did not answer. What had not been flushed to it is lost."
    LOG.warning("Server %s: %s", places.server_id, lost)
    console.note(places, lost)


def _by_place(spec: messages.ServerSpec) -> dict[str, messages.LocalDisk | messages.Volume]:
    found: dict[str, messages.LocalDisk | messages.Volume]
    found = {f"/mnt/{each.label}": each for each in spec.local_disks if each.format != "swap"}
    for volume in (each for each in spec.volumes if each.slot != messages.ROOT_SLOT):
        if found.setdefault(volume.mount, volume) is not volume:
            raise AgentError(
                f"Another disk of the server is at {volume.mount}. "
                f"Give volume {volume.id} another nested:mount."
            )
    return found
