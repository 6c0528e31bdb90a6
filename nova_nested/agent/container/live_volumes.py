"""Attaching, detaching, growing and flushing the volumes of a container that runs."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nova_nested.agent.container import container_disks, filesystem, guest_mounts
from nova_nested.agent.container.block_file import BlockFile
from nova_nested.agent.container.started import Started
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import ext4, loop, mounts
from nova_nested.common.process import Process
from nova_nested.protocol import messages

_UNMOUNT_SECONDS = 10
# The source of the empty, read-only mount that takes a detached volume's place.
_PLACEHOLDER = "detached-volume"
_WHILE_STOPPED = "Stop the server, and attach the volume then."


class LiveVolumes:
    """Changes one container's mounts. No write may go to a folder that is about to be hidden."""

    def __init__(
        self,
        places: Places,
        process: Process,
        started: Started,
        frozen: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._places, self._process, self._started, self._frozen = places, process, started, frozen
        self._stage = places.config.run_dir / "stage"

    def add(self, volume: messages.Volume) -> None:
        file = BlockFile(self._places, volume.slot)
        try:
            file.start(volume)
            mounts.privately(self._stage, lambda: self._add(volume, file))
        except BaseException:
            container_disks.release(file)
            raise
        file.note_given()

    def remove(self, volume: messages.Volume) -> None:
        """Return once the volume has all that was written, and a write to its place fails."""
        file, place = BlockFile(self._places, volume.slot), volume.mount
        # The first flush keeps the pause short.
        _flush(file)
        with self._frozen():
            _flush(file)
            here = guest_mounts.within(self._process, place)
            was_shown = any(e == guest_mounts.Mount(place, str(file.device)) for e in here)
            if was_shown:
                with self._without_placeholders(place):
                    self._unmount(place)
                self._put_placeholder(place)
        if not file.wait_until_unmounted(_UNMOUNT_SECONDS):
            if was_shown:
                file.on_filesystem(lambda _, mounted: self._put_back(mounted, place))
            raise _in_use(place)

    def _add(self, volume: messages.Volume, file: BlockFile) -> None:
        place, stage = volume.mount, self._stage
        with file.new_device(volume.read_only) as device:
            is_blank = not filesystem.prepare(self._places.config, volume, file, device)
            if not is_blank:
                filesystem.mount(volume, device, stage / "stored")
            with self._frozen(), self._without_placeholders(place) as was_hidden:
                folder = self._folder_to_cover(place)
                if is_blank:
                    filesystem.make(volume, device, self._started, folder, stage)
                    filesystem.mount(volume, device, stage / "stored")
                elif folder and filesystem.has_files(folder) and not was_hidden:
                    raise AgentError(
                        f"The volume would hide the files in {place}. {_WHILE_STOPPED}"
                    )
                self._show(mounts.detached(stage / "stored", self._started.ids), place)

    def _folder_to_cover(self, place: str) -> Path | None:
        """A private mount of the container's folder, if it has one. Raises if that is in use."""
        if below := guest_mounts.within(self._process, place):
            raise AgentError(
                f"The volume would hide the mount at {below[0].place}. {_WHILE_STOPPED}"
            )
        if guest_mounts.is_in_use(self._places.server_id, place):
            raise AgentError(
                f"A process uses {place}, and would not see the volume. {_WHILE_STOPPED}"
            )
        try:
            tree = mounts.detached_in_guest(self._process.descriptor, place)
        except OSError:
            raise container_disks.no_link_error(place) from None
        if tree is None:
            return None
        try:
            (folder := self._stage / "covered").mkdir()
            mounts.attach(tree, folder)
        finally:
            os.close(tree)
        return folder

    @contextlib.contextmanager
    def _without_placeholders(self, place: str) -> Iterator[bool]:
        """Remove those at and below a place, unless the work fails. True if there were any."""
        here = guest_mounts.within(self._process, place)
        placeholders = [each.place for each in here if each.source == _PLACEHOLDER]
        with contextlib.ExitStack() as undo:
            for each in reversed(placeholders):
                self._unmount(each)
                undo.callback(self._put_placeholder, each)
            yield place in placeholders
            undo.pop_all()

    def _put_placeholder(self, place: str) -> None:
        def make() -> int:
            mounts.empty_and_read_only(_PLACEHOLDER, self._stage / "empty", self._started.first_id)
            return mounts.detached(self._stage / "empty")

        self._show(mounts.privately(self._stage, make), place)

    def _put_back(self, mounted: Path, place: str) -> None:
        with self._frozen(), self._without_placeholders(place):
            self._show(mounts.detached(mounted, self._started.ids), place)

    def _unmount(self, place: str) -> None:
        if not mounts.unmount_in_guest(self._process.descriptor, place):
            raise _in_use(place)

    def _show(self, tree: int, place: str) -> None:
        try:
            mounts.attach_in_guest(self._process.descriptor, tree, place, self._started.ids)
        except OSError as error:
            raise AgentError(
                f"Cannot make the folder {place}: {error.strerror}. Name another nested:mount."
            ) from None
        finally:
            os.close(tree)


def grow(places: Places, volume: messages.Volume, size: int) -> None:
    """Grow the filesystem of a volume that has been extended to `size` bytes."""

    def work(device: Path, mounted: Path) -> None:
        # Another process finds a stall: an agent that waits in the calls below cannot be killed.
        ext4.flush(mounted)
        loop.set_size(device, size)
        try:
            ext4.grow_mounted(mounted, size)
        except OSError as error:
            raise AgentError(
                f"Volume {volume.id} is larger, but this host cannot grow its filesystem while "
                f"it is mounted ({error.strerror}). Reboot the server, which grows it."
            ) from None

    if not volume.read_only:
        BlockFile(places, volume.slot).on_filesystem(work)


def flush_all(places: Places) -> None:
    for file in BlockFile.all_of(places):
        _flush(file)


def _flush(file: BlockFile) -> None:
    with contextlib.suppress(CommandFailed):
        if not file.is_broken:
            file.on_filesystem(lambda _, mounted: ext4.flush(mounted))
            if not file.is_broken:
                return
    raise AgentError(
        f"Cannot write to volume {file.volume_id}, so its last data may be lost. "
        "Reboot the server and check its files."
    )


def _in_use(place: str) -> AgentError:
    return AgentError(
        f"The volume is in use at {place}. End the processes that use it, or stop the server first."
    )
