"""A container's disk during an update. It is mounted a second time, beside the guest's mount."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from nova_nested.agent.container import local_data, rootfs
from nova_nested.agent.container.guest_files import GuestFiles
from nova_nested.agent.container.trees import Move, Trees
from nova_nested.agent.errors import AgentError, CommandFailed
from nova_nested.agent.state import space
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import ext4, mounts
from nova_nested.common import threads
from nova_nested.protocol.messages import ServerSpec

T = TypeVar("T")

# Of the disk, so that the old version can still write while the new image is copied.
_SPARE_PERCENT = 5


class UpdatedDisk:
    """One update's work on the disk. Only `stage` and `clean` may run while the guest does."""

    def __init__(self, places: Places, update_id: str) -> None:
        self._places, self._id = places, update_id
        self._stage = places.config.run_dir / "stage"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the disk mounted while the guest restarts, and so its files in memory."""
        mount = self._mounted(lambda trees: mounts.detached(trees.root.parent))
        try:
            yield
        finally:
            os.close(mount)

    def stage(self, image: Path) -> None:
        """Copy the new image's files to the disk, where the guest does not see them."""

        def copy(trees: Trees) -> None:
            threads.lower_priority()
            top, source = trees.root.parent, self._stage / "image"
            trees.begin()
            mounts.loop(image, source, "ro")
            theirs, ours = os.statvfs(source), os.statvfs(top)
            needed = (theirs.f_blocks - theirs.f_bfree) * theirs.f_frsize
            needed += ours.f_blocks * ours.f_frsize * _SPARE_PERCENT // 100
            no_room = _no_room(needed, free := ours.f_bavail * ours.f_frsize)
            if needed > free:
                raise no_room
            try:
                ext4.copy_files(source / "root", trees.new)
            except CommandFailed as error:
                raise no_room if ext4.is_full(top, error) else error from None
            ext4.flush(top)

        with space.of(self._places.config).claim(space.taken_by(image), "the new image"):
            self._mounted(copy)

    def exchange(
        self, old: ServerSpec, new: ServerSpec, note: Callable[[tuple[Move, ...]], object]
    ) -> None:
        """Make the staged tree the root. `note` stores what `put_back` needs, before any change."""

        def work(trees: Trees) -> None:
            present, staged = GuestFiles(trees.root), GuestFiles(trees.new)
            named = local_data.named(staged, new)
            dropped = (local_data.named(present, old) | local_data.former(present)) - named
            local_data.note_former(staged, former := local_data.with_files(present, dropped))
            note(moves := trees.plan(named | former))
            trees.exchange(moves)

        self._mounted(work)

    def keep_as_data(self, folders: set[str]) -> None:
        """Have later updates keep these folders too, which the settings cease to name."""

        def work(trees: Trees) -> None:
            files = GuestFiles(trees.root)
            every = folders | local_data.former(files)
            local_data.note_former(files, local_data.with_files(files, every))

        self._mounted(work)

    def put_back(self, moves: Sequence[Move]) -> None:
        self._mounted(lambda trees: trees.put_back(moves))

    def clean(self) -> None:
        self._mounted(Trees.clean)

    def _mounted(self, work: Callable[[Trees], T]) -> T:
        def mount_and_work() -> T:
            files = rootfs.mount(self._places, self._stage, None)
            return work(Trees(files.root.parent, self._id))

        return mounts.privately(self._stage, mount_and_work)


def _no_room(needed: int, free: int) -> AgentError:
    return AgentError(
        f"The new image needs {needed // space.MIB} MiB beside the old one, and the server's disk "
        f"has {free // space.MIB} MiB free. Resize the server, or delete files."
    )
