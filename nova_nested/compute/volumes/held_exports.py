"""The exports that this machine holds, for whichever worker serves their hosts."""

import threading
from collections.abc import Iterator
from pathlib import Path

from oslo_log import log

from nova_nested.common.exceptions import Unusable
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.volumes import export as exports
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.backends import Backends
from nova_nested.compute.volumes.connections import Connections
from nova_nested.compute.volumes.export import Export, Note
from nova_nested.db import hosts, volume_exports
from nova_nested.sandbox import authentication

LOG = log.getLogger(__name__)


class HeldExports:
    """Takes up the exports that an earlier worker has left running, and adds and ends others."""

    def __init__(self, shared: Shared, backends: Backends, folder: Path) -> None:
        self._shared, self._backends, self._folder = shared, backends, folder
        self._connections = {each: Connections(each) for each in backends}
        self._lock = threading.Lock()
        self._held: dict[bytes, Export] = {}
        for note in exports.notes_in(folder):
            try:
                self._connections_of(note.attachment).adopt(note.attachment)
            except Unusable:
                LOG.warning("The back end of %s is no longer enabled", note.attachment)
                exports.discard(note, folder, shared.grants)
            else:
                self.hold(note.attachment, note.secret)

    def __iter__(self) -> Iterator[Export]:
        return iter(list(self._held.values()))

    def of(self, volume_id: str, host_id: str | None = None) -> list[Export]:
        """This machine's exports of a volume, to one host or to any."""
        return [
            each
            for each in self
            if each.attachment.volume_id == volume_id and host_id in (None, each.attachment.host_id)
        ]

    def hold(self, attachment: Attachment, secret: bytes) -> Export:
        """The export with this secret. A new one has started nothing yet."""
        connections, folder = self._connections_of(attachment), self._folder
        with self._lock:
            made = Export(Note(attachment, secret), folder, self._shared.grants, connections)
            return self._held.setdefault(secret, made)

    def end(self, export: Export) -> None:
        export.end()
        with self._lock:
            if self._held.get(export.secret) is export:
                del self._held[export.secret]

    def stop(self, export: Export) -> None:
        """Stop an export's NBD server until its host asks for it again."""
        own = {"volume_id": export.attachment.volume_id, "secret": export.secret.hex()}
        export.stop(lambda: self._shared.database.run(volume_exports.note_stopped, **own))

    def review(self) -> None:
        """End those that another worker has fenced, and stop those of hosts that are shut out."""
        # Listed first, since a row is written before its export is held.
        if not (held := [(each, each.grant) for each in self]):
            return
        with self._shared.database.transaction() as connection:
            rows = volume_exports.find(connection, worker_id=self._shared.streams.worker_id)
            found = hosts.with_ids(connection, {each.host_id for each in rows})
        secrets, by_id = {each.secret for each in rows}, {each.id: each for each in found}
        for export, grant in held:
            if export.secret.hex() not in secrets:
                self.end(export)
            elif grant and authentication.refusal_of_key(
                by_id.get(grant.host_id), grant.key_fingerprint
            ):
                LOG.warning("Stopping the export of %s, whose host is shut out", export.attachment)
                self.stop(export)

    def is_disconnected(self, volume_id: str | None = None) -> bool:
        """Whether no ended export, of one volume or of any, has left its device on this machine."""
        return all([each.retry(volume_id) for each in self._connections.values()])  # noqa: C419

    def _connections_of(self, attachment: Attachment) -> Connections:
        return self._connections[self._backends.of(attachment.connection_info)]
