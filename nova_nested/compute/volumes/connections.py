"""This machine's connections to storage, which two exports of a volume may share."""

import threading

from oslo_log import log

from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.backends import Backend, Opened

LOG = log.getLogger(__name__)


class Connections:
    """Connects and disconnects the volumes of one back end."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.Lock()
        self._connected: set[Attachment] = set()
        # Their disconnects have failed, so their devices may still be on this machine.
        self._stale: set[Attachment] = set()

    def connect(self, attachment: Attachment) -> Opened:
        """Storage reuses a LUN, so a device that another volume has left is removed first."""
        with self._lock:
            for each in self._sharing(attachment, self._stale):
                self._disconnect(each)
            for each in self._sharing(attachment, self._connected | self._stale):
                if each.volume_id != attachment.volume_id:
                    raise OSError(f"its device is still connected for volume {each.volume_id}")
            self._stale.difference_update(self._sharing(attachment, self._stale))
            self._connected.add(attachment)
            return self.backend.connect(attachment.connection_info)

    def adopt(self, attachment: Attachment) -> None:
        """Note a connection that an earlier worker on this machine has made."""
        with self._lock:
            self._connected.add(attachment)

    def release(self, attachment: Attachment) -> None:
        """Disconnect, unless another export uses the device, as in a live migration."""
        with self._lock:
            self._connected.discard(attachment)
            if not self._sharing(attachment, self._connected):
                self._disconnect(attachment)

    def retry(self, volume_id: str | None = None) -> bool:
        """Repeat the failed disconnects of one volume, or of all. False if one fails again."""
        with self._lock:
            stale = [each for each in self._stale if volume_id in (None, each.volume_id)]
            for each in stale:
                self._disconnect(each)
            return self._stale.isdisjoint(stale)

    def _disconnect(self, attachment: Attachment) -> None:
        try:
            self.backend.disconnect(attachment.connection_info)
        except Exception:
            LOG.exception("Cannot disconnect volume %s, and will try again", attachment.volume_id)
            self._stale.add(attachment)
        else:
            self._stale.discard(attachment)

    def _sharing(self, attachment: Attachment, others: set[Attachment]) -> list[Attachment]:
        paths = self.backend.paths(attachment.connection_info)
        return [each for each in others if paths & self.backend.paths(each.connection_info)]
