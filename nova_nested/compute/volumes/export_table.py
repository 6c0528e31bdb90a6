"""The volumes that this worker's hosts may use. In the whole cloud, a volume has one export.

The one exception is a live migration, during which both of its hosts have one. An export stays on
the machine that has started it, also if its host changes workers, until the host cannot reach it.
"""

import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path

from nova import context as nova_context
from nova import objects
from oslo_log import log

from nova_nested.cloud import cinder, rest
from nova_nested.common import grants
from nova_nested.common.exceptions import Unusable
from nova_nested.common.locks import Locks
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.volumes import export as exports
from nova_nested.compute.volumes import fencing, qos
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.backends import Backends
from nova_nested.compute.volumes.held_exports import HeldExports
from nova_nested.db import records, volume_exports
from nova_nested.protocol import messages

LOG = log.getLogger(__name__)

_REMEMBERED_SECONDS = 3600


class ExportTable:
    """The attachments by volume and host. It is in memory, and is refilled from Nova's records."""

    def __init__(
        self, shared: Shared, backends: Backends, workers: fencing.Workers, folder: Path
    ) -> None:
        """`folder` is for the notes on the exports that this machine holds."""
        self.backends = backends
        self.held = HeldExports(shared, self.backends, folder)
        self._shared, self._database, self._id = shared, shared.database, shared.streams.worker_id
        self._fencing = fencing.Fencing(shared.database, self._id, workers, self.backends)
        # Other workers' calls take only the second, so that two never wait for each other.
        self._changing, self._lock = Locks(threading.RLock), threading.Lock()
        self._attachments: dict[tuple[str, str], Attachment] = {}
        self._fenced_at: dict[str, float] = {}

    def of_host(self, host_id: str) -> dict[str, Attachment]:
        with self._lock:
            return {v: each for (v, host), each in self._attachments.items() if host == host_id}

    def check_room(self, host_id: str, volume_ids: Collection[str]) -> None:
        present, most = set(self.of_host(host_id)), self._shared.conf.volume.exports_per_host
        if not present.issuperset(volume_ids) and len(present.union(volume_ids)) > most:
            raise Unusable(f"A delegated host may have {most} volumes at most. Use another host.")

    def add(self, attachment: Attachment) -> None:
        """Whichever host had the volume has lost it once this returns."""
        with self._changing(attachment.volume_id):
            if not self._has(attachment) or not self._row(attachment):
                self._check(attachment)
                self.fence_everywhere([attachment.volume_id])
                self._enter(attachment)
                LOG.info("Exporting %s", attachment)

    def add_beside(self, attachment: Attachment) -> None:
        """Add a second export for a live migration, whose QEMU opens the volume as it starts."""
        with self._changing(attachment.volume_id):
            self._check(attachment)
            self.end(attachment.volume_id, attachment.host_id)
            self._enter(attachment)
        LOG.info("Exporting %s for a live migration", attachment)

    def restore(self, attachment: Attachment, read_at: float) -> None:
        """Take up an attachment, unless its volume has moved since Nova's records were read."""
        with self._changing(attachment.volume_id):
            self.backends.of(attachment.connection_info)
            self._enter(attachment, read_at)

    def forget(self, host_id: str) -> None:
        """Leave a host to its next worker. Its exports go on."""
        with self._lock:
            self._attachments = {k: v for k, v in self._attachments.items() if k[1] != host_id}

    def probe(self, attachment: Attachment, key_fingerprint: str) -> None:
        """Raise if the volume does not open. One that is open on another machine stays there."""
        row = self._row(attachment)
        if row is None or row.worker_id == self._id or row.clients is None:
            self.serve(attachment, key_fingerprint, lambda _: None)

    def serve(
        self,
        attachment: Attachment,
        key_fingerprint: str,
        redirect: Callable[[messages.Ticket], None],
        has_grown: bool = False,
    ) -> messages.Ticket:
        """Export a volume from this machine, and return its ticket.

        `redirect` takes the host off another machine's export, which once storage has shut it out
        would answer with errors that reach the guest.
        """
        with self._changing(attachment.volume_id):
            if (row := self._row(attachment)) and row.worker_id != self._id:
                try:
                    redirect(messages.Ticket(self._id, secret := grants.new_secret()))
                    self._fencing.release(row, secret)
                except Explained:
                    redirect(_ticket(row))
                    raise
                row = self._row(attachment)
            if row is None or row.worker_id != self._id:
                raise exports.detached(attachment.volume_id)
            ticket = _ticket(row)
            for each in self.held.of(*_key(attachment)):
                if each.secret != ticket.secret:
                    self.held.end(each)
            with self._lock:
                if not self._has(attachment):
                    raise exports.detached(attachment.volume_id)
                export = self.held.hold(attachment, ticket.secret)
            if has_grown:
                export.extend()
            run = self._database.run
            export.serve(key_fingerprint, lambda new: run(volume_exports.note_started, row, new))
            return ticket

    def end(self, volume_id: str, host_id: str) -> None:
        """Return once the host can no longer reach the volume, on whichever machine."""
        with self._changing(volume_id):
            own = {"volume_id": volume_id, "host_id": host_id}
            rows = self._database.run(volume_exports.find, **own)
            if not rows or rows[0].worker_id == self._id:
                self.release(volume_id, host_id)
            for row in rows:
                self._fencing.release(row)
            self.release(volume_id, host_id)

    def fence_everywhere(self, volume_ids: Collection[str]) -> None:
        """End every export of these volumes, on whichever machine and to whichever host."""
        for volume_id in volume_ids:
            with self._changing(volume_id):
                self.fence([volume_id])
                self._fencing.fence(volume_id)

    def fence(self, volume_ids: Collection[str]) -> None:
        """End this machine's exports of these, to whichever host."""
        now = time.monotonic()
        with self._lock:
            recent = {v: at for v, at in self._fenced_at.items() if now - at < _REMEMBERED_SECONDS}
            self._fenced_at = recent | dict.fromkeys(volume_ids, now)
            kept = self._attachments.items()
            self._attachments = {key: each for key, each in kept if key[0] not in volume_ids}
        for export in (each for volume_id in volume_ids for each in self.held.of(volume_id)):
            self.held.end(export)

    def release(self, volume_id: str, host_id: str) -> None:
        """End this machine's export of a volume to one host."""
        with self._lock:
            self._attachments.pop((volume_id, host_id), None)
        for export in self.held.of(volume_id, host_id):
            self.held.end(export)

    def check(self, attachment: Attachment) -> None:
        """Check the attachment, which Nova's API or an administrator may have deleted."""
        try:
            is_freed = cinder.is_detached(self._shared.cloud, attachment.id)
        except rest.CloudError as error:
            LOG.warning("Cannot check %s in Cinder: %s", attachment, error)
            is_freed = _is_deleted(attachment.server_id)
        if not is_freed:
            return
        with self._changing(attachment.volume_id):
            if self._has(attachment):
                LOG.warning("Ending the export of %s, which is no longer attached", attachment)
                self.end(*_key(attachment))
            for export in self.held.of(*_key(attachment)):
                if export.attachment == attachment:
                    self.held.stop(export)
                    self.held.end(export)

    def check_all(self) -> None:
        for each in {*list(self._attachments.values()), *(held.attachment for held in self.held)}:
            try:
                self.check(each)
            except Exception:
                LOG.exception("Cannot check the export of %s", each)
        self.held.is_disconnected()

    def _check(self, attachment: Attachment) -> None:
        self.backends.of(attachment.connection_info)
        qos.limits_of(attachment.connection_info)
        self.check_room(attachment.host_id, [attachment.volume_id])

    def _enter(self, attachment: Attachment, read_at: float | None = None) -> None:
        """Add an attachment and its row. The row of an export that runs stays as it is."""
        row = records.VolumeExport(
            volume_id=attachment.volume_id,
            host_id=attachment.host_id,
            server_id=attachment.server_id,
            worker_id=self._id,
            secret=grants.new_secret().hex(),
        )
        self._database.run(volume_exports.add, row)
        with self._lock:
            if read_at is None or self._fenced_at.get(row.volume_id, float("-inf")) < read_at:
                self._attachments.setdefault(_key(attachment), attachment)

    def _has(self, attachment: Attachment) -> bool:
        return self._attachments.get(_key(attachment)) == attachment

    def _row(self, attachment: Attachment) -> records.VolumeExport | None:
        own = {"volume_id": attachment.volume_id, "host_id": attachment.host_id}
        return next(iter(self._database.run(volume_exports.find, **own)), None)


def _key(attachment: Attachment) -> tuple[str, str]:
    return attachment.volume_id, attachment.host_id


def _ticket(row: records.VolumeExport) -> messages.Ticket:
    return messages.Ticket(row.worker_id, bytes.fromhex(row.secret))


def _is_deleted(server_id: str) -> bool:
    """Whether Nova has a record that says so. A missing record does not."""
    context = nova_context.get_admin_context(read_deleted="yes")
    found = objects.InstanceList.get_by_filters(context, {"uuid": [server_id]}, expected_attrs=[])
    return any(each.deleted for each in found)
