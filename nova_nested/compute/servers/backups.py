"""The worker's share of a backup: taking the instant, and storing the local disks."""

import contextlib
import functools
import threading
from typing import Any

from msgspec.structs import replace
from nova import exception
from oslo_log import log
from oslo_utils import units

from nova_nested.cloud import cinder, glance, keystone, rest
from nova_nested.common import threads, workloads
from nova_nested.common.exceptions import StepFailed, Unusable
from nova_nested.compute.exceptions import DiskRefused, HostError
from nova_nested.compute.host import events
from nova_nested.compute.servers import backup_source
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.db import backups, records
from nova_nested.db.backups import Kind, Part
from nova_nested.protocol import backups as requests
from nova_nested.protocol import messages
from nova_nested.sandbox import disks, live_migration

LOG = log.getLogger(__name__)

_SNAPSHOT_POLL_SECONDS = 0.2


class _CalledOff(Exception):
    """The backup has been deleted, or given up, since the worker took it."""


class BackupJob:
    """One backup that this worker has claimed. The controller removes what a failure leaves."""

    def __init__(self, host: ServedHost, backup: backups.Backup) -> None:
        self._host, self._link, self._backup = host, host.link, backup
        self._cloud, self._database = host.shared.cloud, host.shared.database
        self._long_time: int = host.shared.conf.compute.build_timeout

    def run(self) -> None:
        try:
            with contextlib.suppress(_CalledOff):
                self._note(**self._outcome())
        finally:
            self._database.run(backups.release, self._backup.id)

    def keep_copies(self) -> None:
        """Tell the host that its copies are still wanted. Never blocks."""
        with contextlib.suppress(HostError):
            self._link.submit(requests.KeepBackup(self._backup.id), patience=0)

    def _outcome(self) -> dict[str, object]:
        try:
            self._copy()
        except _CalledOff:
            raise
        except Exception as error:
            is_known = isinstance(
                error, Unusable | StepFailed | rest.CloudError | exception.NovaException
            )
            LOG.warning("Backup %s failed: %s", self._backup.id, error, exc_info=not is_known)
            return {"status": backups.Status.ERROR, "reason": _explanation(error)}
        finally:
            with contextlib.suppress(HostError):
                self._link.tell(requests.EndBackup(self._backup.id))
        return {"status": backups.Status.STORING}

    def _copy(self) -> None:
        backup = self._backup
        # A trust that is revoked must not cost the server a pause.
        with keystone.acting(self._cloud, backup.trust_id) as owner:
            owner.glance.get("/v2/images", dict, limit=1)
        self._link.tell(requests.BeginBackup(backup.id, backup.server_id), self._long_time)
        source = backup_source.read(self._host, backup.server_id)
        self._note(parts=source.parts, manifest=source.manifest)
        self._take_instant([each.volume_id for each in source.parts if each.volume_id])
        backup_source.check_unchanged(source.instance)
        for part in (each for each in source.parts if each.kind is not Kind.VOLUME):
            stored = self._store(source.instance, part)
            self._note(parts=tuple(stored if e == part else e for e in self._backup.parts))

    def _take_instant(self, volume_ids: list[str]) -> None:
        backup = self._backup
        with keystone.acting(self._cloud, backup.trust_id) as owner:
            # The token and the endpoint are fetched now, and not while the server stands still.
            for each in volume_ids[:1]:
                owner.cinder.get(f"/volumes/{each}", dict)
            taken_at = records.now()
            self._link.tell(requests.FreezeForBackup(backup.id, tuple(volume_ids)), self._long_time)
            made = {e: cinder.take_snapshot(owner, e, backup.scratch_name) for e in volume_ids}
            if not threads.poll(
                lambda: all(_is_taken(owner, *each) for each in made.items()),
                requests.THAW_SECONDS,
                _SNAPSHOT_POLL_SECONDS,
            ):
                raise StepFailed(
                    f"Cinder took over {requests.THAW_SECONDS} seconds for the snapshots, and the "
                    "server cannot stand still for longer. Tell the operator."
                )
        thawed = self._link.ask(
            requests.ThawAfterBackup(backup.id), requests.Thawed, extra_time=requests.PAUSE_SECONDS
        )
        self._note(taken_at=taken_at, paused_ms=min(thawed.paused_ms, 2**31 - 1))

    def _store(self, instance: Any, part: Part) -> Part:
        host, backup, runtime = self._host, self._backup, workloads.runtime_of(instance)
        request = requests.ExportBackup(backup.id, part.slot)
        size = self._link.ask(request, messages.Exported, extra_time=self._long_time).size
        if not 0 < size <= _most_bytes(instance, part):
            raise DiskRefused(reason="it is empty, or larger than the server's disk could be")
        is_disk = part.kind is not Kind.FIRMWARE
        fields = backup_source.image_fields(instance) if part.kind is Kind.ROOT else {}
        fields["name"] = backup.image_name(part)
        fields["disk_format"] = disks.glance_format(runtime) if is_disk else "raw"
        declared = disks.snapshot_format(runtime) if is_disk else "raw"
        with (
            _turns(host.record.project_id, host.shared.conf.compute.transfers_per_project),
            host.exports.fetch_held(backup.id, part.slot, size, declared) as file,
        ):
            self._note()
            with keystone.acting(self._cloud, backup.trust_id) as owner:
                image = glance.upload(owner, fields, file, self._long_time)
        if (image.status, image.size) != ("active", size):
            raise StepFailed("Glance did not store the whole of a disk. Tell the operator.")
        return replace(part, image_id=image.id, stored_bytes=size)

    def _note(self, **values: object) -> None:
        if not (changed := self._database.run(backups.change, self._backup, **values)):
            raise _CalledOff
        self._backup = changed


def _is_taken(owner: rest.Trustor, volume_id: str, snapshot_id: str) -> bool:
    if (status := cinder.snapshot_status(owner, snapshot_id)) not in ("creating", "available"):
        raise StepFailed(f"Cinder took no snapshot of volume {volume_id}. Tell the operator.")
    return status == "available"


def _most_bytes(instance: Any, part: Part) -> int:
    if part.kind is Kind.FIRMWARE:
        return int(live_migration.MOST_STATE_BYTES)
    root_gb = disks.largest_copy_gb(instance.flavor, workloads.runtime_of(instance))
    return int((root_gb if part.kind is Kind.ROOT else 2 * part.size_gb) * units.Gi)


def _explanation(error: Exception) -> str:
    if isinstance(error, exception.InstanceNotFound):
        return "The server has been deleted."
    if isinstance(error, rest.CloudError):
        return f"{rest.summary(error)} Tell the operator if that lasts."
    return str(error) if isinstance(error, Unusable | StepFailed) else events.explanation(error)


@functools.cache
def _turns(project_id: str, transfers: int) -> threading.Semaphore:
    """Leaves half of a project's transfers to the images of new servers."""
    return threading.Semaphore(max(transfers // 2, 1))
