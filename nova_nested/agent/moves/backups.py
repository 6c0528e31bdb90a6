"""Copying a server's local disks at one instant, at which the cloud takes its volumes too."""

import contextlib
import dataclasses
import logging
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path
from typing import assert_never

from nova_nested.agent import migrate
from nova_nested.agent.config import Config
from nova_nested.agent.container import ephemeral_files
from nova_nested.agent.errors import AgentError
from nova_nested.agent.moves.exports import Exports
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.servers import quiescing
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.state import space
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import copies, ext4
from nova_nested.agent.vm import ephemeral_images, vm_files
from nova_nested.common import threads
from nova_nested.protocol import backups, messages

LOG = logging.getLogger(__name__)

# Longer than a transfer waits for a line that is cut.
_ABANDONED_SECONDS = 600
_GONE = (
    "The backup's copies are gone, since the agent has restarted or lost contact with the cloud. "
    "Start the backup again."
)


@dataclasses.dataclass(frozen=True)
class _CopyPlaces(Places):
    """The paths of a backup's copies, which outlast a rebuild, a move or a delete."""

    backup_id: str = ""

    @property
    def folder(self) -> Path:
        return self.config.state_dir / "outgoing" / self.backup_id

    @property
    def export(self) -> Path:
        return self.folder / "export"

    @property
    def vm_files(self) -> Path:
        return self.folder / "vm-files"


class _Backup:
    """One backup that is under way."""

    def __init__(self, places: _CopyPlaces) -> None:
        self.places = places
        self.copies: dict[int, copies.Copy] = {}
        self.wanted_at = time.monotonic()
        self.may_thaw, self.is_ended = threading.Event(), threading.Event()
        # Done once the server stands still.
        self.frozen: futures.Future[None] | None = None
        # The server as it was, and the milliseconds for which it stood still.
        self.taken: futures.Future[tuple[ServerRecord, int]] = futures.Future()


class Backups:
    """Carries out the requests of backups. Each is safe to repeat."""

    def __init__(
        self, config: Config, registry: Registry, servers: Servers, exports: Exports
    ) -> None:
        self._config, self._registry = config, registry
        self._servers, self._exports = servers, exports
        self._space, self._stage = space.of(config), config.run_dir / "stage"
        self._backups: dict[str, _Backup] = {}

    def answer(self, request: backups.BackupRequest) -> messages.Exported | backups.Thawed | None:
        match request:
            case backups.BeginBackup(backup_id, server_id):
                self._begin(backup_id, server_id)
            case backups.FreezeForBackup(backup_id, volume_ids):
                self._freeze(backup_id, set(volume_ids))
            case backups.ThawAfterBackup(backup_id):
                self._get(backup_id).may_thaw.set()
                return backups.Thawed(self._taken(backup_id)[1])
            case backups.ExportBackup(backup_id, slot):
                return self._export(backup_id, slot)
            case backups.KeepBackup(backup_id):
                if backup := self._backups.get(backup_id):
                    backup.wanted_at = time.monotonic()
            case backups.EndBackup(backup_id):
                self._end(backup_id)
            case _:
                assert_never(request)
        return None

    def _begin(self, backup_id: str, server_id: str) -> None:
        # The cloud takes one backup of a server at a time, so any other is abandoned.
        for other_id, other in list(self._backups.items()):
            if other.places.server_id == server_id and other_id != backup_id:
                self._end(other_id)
        with self._locked(backup_id):
            if backup_id in self._backups:
                return
            record = self._registry.record(server_id)
            backup = _Backup(_CopyPlaces(self._config, server_id, backup_id=backup_id))
            backup.places.folder.mkdir(0o700)
            self._backups[backup_id] = backup
            threads.start(self._end_if_abandoned, backup_id, backup)
            try:
                for slot, disk in _disks(record, self._registry.places(server_id)).items():
                    self._copy_of(backup, record, slot).draft(disk)
            except BaseException:
                self._drop(backup_id)
                raise

    def _freeze(self, backup_id: str, volume_ids: set[str]) -> None:
        with self._locked(backup_id):
            backup = self._get(backup_id)
            if backup.frozen is None:
                backup.frozen = futures.Future()
                threads.start(self._take, backup, backup.frozen, volume_ids)
        backup.frozen.result()

    def _take(self, backup: _Backup, frozen: futures.Future[None], volume_ids: set[str]) -> None:
        """Hold the server's lock for the whole pause, so that nothing else wakes or changes it."""
        places = self._registry.places(backup.places.server_id)
        try:
            with self._registry.locked(places.server_id):
                record = self._checked(places, volume_ids)
                with self._standing_still(record, places) as pause:
                    frozen.set_result(None)
                    deadline = time.monotonic() + backups.THAW_SECONDS
                    self._finish_copies(backup, record, places, pause)
                    if volume_ids and not backup.may_thaw.wait(deadline - time.monotonic()):
                        raise AgentError(
                            f"The server resumed after {backups.THAW_SECONDS} seconds, before the "
                            "snapshots of its volumes were taken. Start the backup again."
                        )
            LOG.info(
                "Server %s was paused for %d ms for its backup",
                places.server_id,
                pause.milliseconds,
            )
            backup.taken.set_result((record, pause.milliseconds))
        except Exception as error:
            backup.taken.set_exception(error)
            if not frozen.done():
                frozen.set_exception(error)

    def _checked(self, places: Places, volume_ids: set[str]) -> ServerRecord:
        record, known = self._registry.record(places.server_id), self._registry
        is_busy = record.migration or places.server_id in (*known.leaving, *known.flushing)
        if is_busy or record.rescue or places.quiesced.exists():
            raise AgentError(
                "The server is being moved, stopped, rescued or snapshotted. Try again when that "
                "is over."
            )
        if {each.id for each in record.spec.volumes} != volume_ids:
            raise AgentError(
                "The server's volumes are not those that Nova has for it. Try again when no "
                "volume is being attached or detached."
            )
        return record

    @contextlib.contextmanager
    def _standing_still(self, record: ServerRecord, places: Places) -> Iterator[quiescing.Pause]:
        runtime, disks = self._runtime(record), _disks(record, places)
        if not (process := self._registry.running(places.server_id)):
            runtime.flush_volumes(places)
            for disk in disks.values():
                ext4.wait_until_unmounted(disk)
            yield quiescing.Pause()
            return

        def flush() -> None:
            runtime.flush_volumes(places)
            for slot, disk in disks.items():
                if slot == messages.ROOT_SLOT:
                    runtime.flush(process)
                else:
                    ephemeral_files.flush(disk, self._stage)

        with quiescing.paused(record, runtime, places, flush, backups.PAUSE_SECONDS) as pause:
            yield pause

    def _finish_copies(
        self, backup: _Backup, record: ServerRecord, places: Places, pause: quiescing.Pause
    ) -> None:
        def is_given_up() -> bool:
            return pause.is_overdue or backup.is_ended.is_set()

        for slot, disk in _disks(record, places).items():
            self._copy_of(backup, record, slot).update(disk, is_given_up)
        # The images below the root disk never change, but a rebuild removes them.
        for image in places.folder.glob("image.*"):
            (backup.places.folder / image.name).hardlink_to(image)
        if record.spec.runtime == "vm":
            with backup.places.vm_files.open("wb") as bundle:
                vm_files.pack(vm_files.to_bundle(places, is_running=False), bundle)

    def _export(self, backup_id: str, slot: int) -> messages.Exported:
        with self._locked(backup_id):
            places, record = self._get(backup_id).places, self._taken(backup_id)[0]
            if slot == messages.FILES_SLOT and record.spec.runtime == "vm":
                return self._exports.hold(backup_id, slot, places.vm_files)
            if not (disk := _disks(record, places).get(slot)):
                raise AgentError(
                    "The server's disks are not those that Nova has for it. Start the backup again."
                )
            try:
                places.export.mkdir(0o700)
                self._pack(record, places, slot, disk, image := places.export / "image")
                return self._exports.hold(backup_id, slot, image)
            finally:
                shutil.rmtree(places.export, ignore_errors=True)

    def _pack(
        self, record: ServerRecord, places: Places, slot: int, disk: Path, image: Path
    ) -> None:
        below = []
        if slot == messages.ROOT_SLOT:
            disk = migrate.standalone_disk(record, places, disk)
            below = [places.image(record.spec.image)]
        with self._space.claim(space.taken_by(disk, *below), "an image of the server"):
            if slot == messages.ROOT_SLOT:
                self._runtime(record).export(record, places, disk, image)
            elif record.spec.runtime == "vm":
                ephemeral_images.pack(disk, image, record.first_id)
            else:
                ephemeral_files.pack(disk, image, self._stage)

    def _end_if_abandoned(self, backup_id: str, backup: _Backup) -> None:
        while (left := backup.wanted_at + _ABANDONED_SECONDS - time.monotonic()) > 0:
            if backup.is_ended.wait(left):
                return
        LOG.warning("Dropping the copies of backup %s, which the cloud has abandoned", backup_id)
        self._end(backup_id)

    def _end(self, backup_id: str) -> None:
        if backup := self._backups.get(backup_id):
            backup.is_ended.set()
            backup.may_thaw.set()
        with self._locked(backup_id):
            self._drop(backup_id)

    def _drop(self, backup_id: str) -> None:
        if backup := self._backups.pop(backup_id, None):
            backup.is_ended.set()
            backup.may_thaw.set()
            if backup.frozen:
                futures.wait([backup.taken])
            self._exports.end(backup_id)
            shutil.rmtree(backup.places.folder, ignore_errors=True)

    def _get(self, backup_id: str) -> _Backup:
        backup = self._backups.get(backup_id)
        if backup is None or backup.is_ended.is_set():
            raise AgentError(_GONE)
        backup.wanted_at = time.monotonic()
        return backup

    def _taken(self, backup_id: str) -> tuple[ServerRecord, int]:
        if (backup := self._get(backup_id)).frozen is None:
            raise AgentError(_GONE)
        return backup.taken.result()

    def _copy_of(self, backup: _Backup, record: ServerRecord, slot: int) -> copies.Copy:
        if slot not in backup.copies:
            backup.copies[slot] = copies.Copy(
                _disks(record, backup.places)[slot],
                lambda size: self._space.claim(size, "a copy of the server's disk"),
            )
        return backup.copies[slot]

    def _runtime(self, record: ServerRecord) -> Runtime:
        return self._servers.runtime(record.spec.runtime)

    def _locked(self, backup_id: str) -> contextlib.AbstractContextManager[object]:
        lock: threading.Lock = self._registry.locked(f"backup {backup_id}")
        return lock


def _disks(record: ServerRecord, places: Places) -> dict[int, Path]:
    """The local disks that hold data, by slot."""
    spec = record.spec
    found = {} if spec.boots_from_volume else {messages.ROOT_SLOT: places.disk}
    ephemeral = (each.slot for each in spec.local_disks if each.format != "swap")
    return found | {slot: places.local_disk(slot) for slot in ephemeral}
