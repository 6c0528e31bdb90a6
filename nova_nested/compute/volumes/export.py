"""An export that this machine holds: an NBD server, and a grant that leads a host to it.

Both outlast the worker. A note beside them tells the next worker on this machine what they are.
"""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from oslo_log import log

from nova_nested.common import files, grants
from nova_nested.compute.exceptions import Explained
from nova_nested.compute.volumes import nbd_server, qos
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.connections import Connections
from nova_nested.db import records

LOG = log.getLogger(__name__)

# A server that is starting does not run yet, and its host may not have dialled.
_UNUSED_SECONDS = 60


class Note(msgspec.Struct, frozen=True):
    """What an export is. It may hold a password of the storage."""

    attachment: Attachment
    secret: bytes


def notes_in(folder: Path) -> list[Note]:
    return [msgspec.json.decode(each.read_bytes(), type=Note) for each in folder.glob("*.json")]


def discard(note: Note, folder: Path, granted: grants.GrantFolder) -> None:
    """End an export whose back end is not at hand to disconnect its device."""
    granted.revoke(note.secret)
    nbd_server.stop(_file_of(note, folder).with_suffix(".process"))
    _file_of(note, folder).unlink()


def _file_of(note: Note, folder: Path) -> Path:
    return folder / f"{note.secret.hex()}.json"


def detached(volume_id: str) -> Explained:
    return Explained(text=f"Volume {volume_id} is no longer attached.")


class Export:
    """Starts and stops one attachment's NBD server, and disconnects its device at the end."""

    def __init__(
        self, note: Note, folder: Path, granted: grants.GrantFolder, connections: Connections
    ) -> None:
        self.attachment, self.secret = note.attachment, note.secret
        self._note, self._note_file = note, _file_of(note, folder)
        self._process_file = self._note_file.with_suffix(".process")
        self._grants, self._connections = granted, connections
        self._lock = threading.Lock()
        self._has_ended = False
        self._wanted_at = time.monotonic()

    @property
    def is_carried(self) -> bool:
        return self._grants.is_carried(self.secret)

    @property
    def is_unused(self) -> bool:
        return time.monotonic() - self._wanted_at > _UNUSED_SECONDS and not self.is_carried

    @property
    def grant(self) -> grants.Grant | None:
        return self._grants.get(self.secret)

    def serve(
        self, key_fingerprint: str, record: Callable[[Sequence[records.StorageClient]], bool]
    ) -> None:
        """Let the host with this key in. `record` returns False if the export has been lost."""
        grant = grants.Grant(host_id=self.attachment.host_id, key_fingerprint=key_fingerprint)
        with self._lock:
            self._wanted_at = time.monotonic()
            if self._has_ended:
                raise detached(self.attachment.volume_id)
            if self.grant == grant and nbd_server.is_running(self._process_file):
                return
            try:
                # No host gets in before another worker could have the storage shut this out.
                if not record(self._start()):
                    raise detached(self.attachment.volume_id)
                self._grants.issue(grant, self.secret)
            except BaseException:
                self._stop()
                raise

    def extend(self) -> None:
        """Stop the NBD server, which reads the volume's size only as it starts."""
        with self._lock:
            self._stop()
            self._connections.backend.extend(self.attachment.connection_info)

    def stop(self, on_stopped: Callable[[], object]) -> None:
        """Stop the NBD server until the next `serve`."""
        with self._lock:
            self._stop()
            on_stopped()

    def end(self) -> None:
        """Return once the host can no longer reach the volume."""
        with self._lock:
            if not self._has_ended:
                self._has_ended = True
                self._stop()
                self._connections.release(self.attachment)
                self._note_file.unlink(missing_ok=True)
                LOG.info("Ended the export of %s", self.attachment)

    def _start(self) -> list[records.StorageClient]:
        """Start the NBD server anew. Return the clients that storage has gained by it."""
        attachment, backend = self.attachment, self._connections.backend
        info = attachment.connection_info
        self._stop()
        try:
            files.write_atomically(self._note_file, msgspec.json.encode(self._note))
            opened, others = self._connections.connect(attachment), backend.clients(info)
            with self._grants.listen(self.secret) as listening:
                terms = (attachment.read_only, qos.limits_of(info))
                nbd_server.start(opened, *terms, listening, self._process_file)
            nbd_server.probe(self._grants.connect(self.secret, nbd_server.START_SECONDS))
            return [each for each in backend.clients(info) if each not in others]
        except Exception as error:
            LOG.error("Cannot export volume %s: %r", attachment.volume_id, error)
            # The cause may name the storage.
            text = f"The cloud cannot open volume {attachment.volume_id}."
            raise Explained(text=f"{text} The operator's log says why.") from None

    def _stop(self) -> None:
        self._grants.revoke(self.secret)
        nbd_server.stop(self._process_file)
