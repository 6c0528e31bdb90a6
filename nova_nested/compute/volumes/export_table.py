"""All of a worker's exports. In the whole cloud, a volume has one at most.

The one exception is a live migration, during which both of its hosts have one.
"""

import threading
import time
from collections.abc import Callable, Collection

from nova import context as nova_context
from nova import objects
from oslo_config import cfg
from oslo_log import log

from nova_nested.cloud import cinder, rest
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.backends import Backends
from nova_nested.compute.volumes.connections import Connections
from nova_nested.compute.volumes.export import Export

LOG = log.getLogger(__name__)

_REMEMBERED_SECONDS = 3600


class ExportTable:
    """The exports by volume and host. It is in memory, and is refilled from Nova's records."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        cloud: rest.Cloud,
        seconds_left: Callable[[], float],
        fence_elsewhere: Callable[[Collection[str]], None],
    ) -> None:
        """`seconds_left` is of this worker's lease. `fence_elsewhere` calls the others' `fence`."""
        self.backends = Backends(conf)
        self._connections = {each: Connections(each) for each in self.backends}
        self._options, self._cloud = conf.volume, cloud
        self._seconds_left, self._fence_elsewhere = seconds_left, fence_elsewhere
        self._lock = threading.Lock()
        self._exports: dict[tuple[str, str], Export] = {}
        self._fenced_at: dict[str, float] = {}

    def of_host(self, host_id: str) -> dict[str, Export]:
        with self._lock:
            return {v: e for (v, host), e in self._exports.items() if host == host_id}

    def check_room(self, host_id: str, volume_ids: Collection[str]) -> None:
        with self._lock:
            self._check_room(host_id, volume_ids)

    def add(self, attachment: Attachment) -> Export:
        """Whichever host had the volume has lost it once this returns."""
        volume_id, export = attachment.volume_id, self._new(attachment)
        if (present := self._exports.get(_key(attachment))) and present.attachment == attachment:
            return present
        self._fence_elsewhere([volume_id])
        self.fence([volume_id])
        with self._lock:
            self._check_room(attachment.host_id, [volume_id])
            if any(each == volume_id for each, _ in self._exports):
                raise Unusable(f"Volume {volume_id} is being attached elsewhere. Try again.")
            self._exports[_key(attachment)] = export
        LOG.info("Exporting %s", attachment)
        return export

    def add_beside(self, attachment: Attachment) -> Export:
        """Add a second export for a live migration, whose QEMU opens the volume as it starts."""
        if former := self._exports.get(_key(attachment)):
            self.end(former)
        with self._lock:
            self._check_room(attachment.host_id, [attachment.volume_id])
            self._exports[_key(attachment)] = export = self._new(attachment)
        LOG.info("Exporting %s for a live migration", attachment)
        return export

    def restore(self, attachment: Attachment, read_at: float) -> None:
        """Export a volume again, unless it has moved since Nova's records were read."""
        export = self._new(attachment)
        with self._lock:
            if self._fenced_at.get(attachment.volume_id, float("-inf")) < read_at:
                self._exports.setdefault(_key(attachment), export)

    def fence(self, volume_ids: Collection[str]) -> None:
        """End this worker's exports of these, to whichever host."""
        now = time.monotonic()
        with self._lock:
            recent = {v: at for v, at in self._fenced_at.items() if now - at < _REMEMBERED_SECONDS}
            self._fenced_at = recent | dict.fromkeys(volume_ids, now)
            found = [e for (volume_id, _), e in self._exports.items() if volume_id in volume_ids]
        for export in found:
            self.end(export)

    def end(self, export: Export) -> None:
        export.end()
        with self._lock:
            if self._exports.get(_key(export.attachment)) is export:
                del self._exports[_key(export.attachment)]

    def is_disconnected(self, volume_id: str) -> bool:
        """Whether no ended export of the volume has left its device on this machine."""
        return all(each.retry(volume_id) for each in self._connections.values())

    def prolong(self) -> None:
        for export in list(self._exports.values()):
            export.prolong()

    def check(self, export: Export) -> None:
        """Check the attachment, which Nova's API or an administrator may have deleted."""
        try:
            is_freed = cinder.is_detached(self._cloud, export.attachment.id)
        except rest.CloudError as error:
            LOG.warning("Cannot check %s in Cinder: %s", export.attachment, error)
            is_freed = _is_deleted(export.attachment.server_id)
        if is_freed:
            LOG.warning("%s has been freed behind this worker's back", export.attachment)
            self.end(export)

    def check_all(self) -> None:
        for export in list(self._exports.values()):
            try:
                self.check(export)
                export.stop_if_unused()
            except Exception:
                LOG.exception("Cannot look after %s", export.attachment)
        for connections in self._connections.values():
            connections.retry()

    def _new(self, attachment: Attachment) -> Export:
        connections = self._connections[self.backends.of(attachment.connection_info)]
        return Export(attachment, connections, self._seconds_left)

    def _check_room(self, host_id: str, volume_ids: Collection[str]) -> None:
        present = {volume_id for volume_id, host in self._exports if host == host_id}
        most = self._options.exports_per_host
        if not present.issuperset(volume_ids) and len(present.union(volume_ids)) > most:
            raise Unusable(f"A delegated host may have {most} volumes. Use another host.")


def _key(attachment: Attachment) -> tuple[str, str]:
    return attachment.volume_id, attachment.host_id


def _is_deleted(server_id: str) -> bool:
    """Whether Nova has a record that says so. A missing record does not."""
    context = nova_context.get_admin_context(read_deleted="yes")
    found = objects.InstanceList.get_by_filters(context, {"uuid": [server_id]}, expected_attrs=[])
    return any(each.deleted for each in found)
