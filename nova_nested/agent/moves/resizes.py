"""A resize on the same host, which copies no disk.

The resized server and its former self, which is set aside, hold the same disks by hard links. So
removing either folder loses nothing, and a confirm or a revert only has to settle the root disk.
"""

import functools
import logging
import os
import shutil
from collections.abc import Mapping

from msgspec.structs import replace

from nova_nested.agent import migrate
from nova_nested.agent.errors import AgentError, CannotShrink
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.servers import lifecycle, local_disks
from nova_nested.agent.state import space, stored
from nova_nested.agent.state.images import ImageCache
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import background, commands, ext4
from nova_nested.common import files
from nova_nested.common.locks import Locks
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)


class Shared(stored.Stored, frozen=True, kw_only=True):
    """The note that a former self shares its disks. It serves even if the record is lost."""

    runtime: str
    first_id: int
    # Of the root disk's file, before the resize.
    disk_bytes: int


class Resizes:
    """Sets servers aside, resizes them in place, and confirms or reverts that."""

    def __init__(
        self,
        registry: Registry,
        runtimes: Mapping[str, Runtime],
        servers: lifecycle.Servers,
        images: ImageCache,
    ) -> None:
        self._registry, self._runtimes = registry, runtimes
        self._servers, self._images = servers, images
        self._locked = Locks()

    def set_aside(self, server_id: str) -> None:
        with self._locked(server_id):
            if server_id in self._registry.records:
                self._drop_aside(server_id)
                # An agent that was rolled back may have brought the server back with its notes.
                note = self._registry.places(server_id).sharing
                for each in note.parent.glob(f"{note.stem}.*"):
                    each.unlink()
            self._servers.set_aside(server_id)

    def resize(self, request: messages.ResizeServer) -> None:
        with self._locked(request.spec.id):
            if not (old := self._registry.aside.get(request.spec.id)):
                raise AgentError(
                    "The host has lost the server's record, and has kept its disk. Ask the "
                    "host's owner to check the agent's log."
                )
            was = old.spec
            spec = replace(
                request.spec,
                image=was.image,
                kernel=was.kernel,
                ramdisk=was.ramdisk,
                cdrom=was.cdrom,
            )
            make_files = functools.partial(self._make_files, old, request.config_drive)
            self._servers.build(spec, make_files, request.start)

    def undo(self, server_id: str) -> None:
        """Give the disks back, and remove the resized server. If this fails, that server stays."""
        with self._locked(server_id):
            if self._note(server_id):
                with self._registry.locked(server_id):
                    if self._registry.running(server_id):
                        raise AgentError("The server is running. Stop it first.")
                    self._restore(server_id)
                self._servers.destroy(server_id)

    def bring_back(self, server_id: str) -> None:
        with self._locked(server_id):
            if self._note(server_id):
                self._servers.destroy(server_id)
                try:
                    self._restore(server_id)
                except CannotShrink as error:
                    # There is no other server left to stay with.
                    LOG.warning("Server %s keeps its larger disk: %s", server_id, error)
                    self._registry.places(server_id).former.sharing.unlink()
            self._servers.bring_back(server_id)

    def drop_aside(self, server_id: str) -> None:
        with self._locked(server_id):
            self._drop_aside(server_id)

    def _drop_aside(self, server_id: str) -> None:
        known, places = self._registry, self._registry.places(server_id)
        with background.logged(f"free the old data of {server_id}"), known.locked(server_id):
            record = known.records.get(server_id)
            if record and self._note(server_id) and not record.spec.boots_from_volume:
                is_running = bool(known.running(server_id))
                self._runtimes[record.spec.runtime].confirm_resize(record, places, is_running)
        self._servers.drop_aside(server_id)

    def _make_files(
        self, old: ServerRecord, drive: Mapping[str, bytes], record: ServerRecord, places: Places
    ) -> None:
        former, runtime = places.former, self._runtimes[old.spec.runtime]
        ephemeral = [each for each in record.spec.local_disks if each.format != "swap"]
        if not former.sharing.exists():
            size = former.disk.stat().st_size
            note = Shared(runtime=old.spec.runtime, first_id=old.first_id, disk_bytes=size)
            stored.write(former.sharing, note)
        lifecycle.write_config_drive(places, drive)
        try:
            places.disk.hardlink_to(migrate.standalone_disk(old, former, former.disk))
        finally:
            shutil.rmtree(places.export, ignore_errors=True)
        for disk in ephemeral:
            _share_local_disk(disk, former, places)
        local_disks.create(record, places, self._images)
        runtime.resize(record, places)

    def _restore(self, server_id: str) -> None:
        former = self._registry.places(server_id).former
        if note := self._note(server_id):
            self._runtimes[note.runtime].revert_resize(former, note.first_id, note.disk_bytes)
            former.sharing.unlink()
            files.flush(former.folder)

    def _note(self, server_id: str) -> Shared | None:
        return stored.read(self._registry.places(server_id).former.sharing, Shared)


def _share_local_disk(disk: messages.LocalDisk, former: Places, places: Places) -> None:
    """Share an ephemeral disk. One that grows is copied, since no revert could shrink it."""
    old, new = former.local_disk(disk.slot), places.local_disk(disk.slot)
    if not old.exists():
        return
    ext4.wait_until_unmounted(old)
    if old.stat().st_size >= disk.size_mb * space.MIB:
        os.link(old, new)
        return
    with space.of(places.config).claim(space.taken_by(old), f"a copy of {disk.label}"):
        commands.copy_sparse(old, new)
