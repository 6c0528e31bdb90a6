"""One attachment's export, and its one stream."""

import contextlib
import select
import socket
import threading
from collections.abc import Callable

from oslo_log import log

from nova_nested.compute.exceptions import Explained
from nova_nested.compute.host.streams import Streams
from nova_nested.compute.volumes import nbd_server, qos
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.connections import Connections
from nova_nested.compute.volumes.nbd_server import NbdServer
from nova_nested.protocol import messages
from nova_nested.sandbox import tickets

LOG = log.getLogger(__name__)


class Export:
    """A host's right to a volume. Its NBD server runs while that is used."""

    def __init__(
        self, attachment: Attachment, connections: Connections, seconds_left: Callable[[], float]
    ) -> None:
        self.attachment, self._connections = attachment, connections
        self._limits, self._seconds_left = qos.limits_of(attachment.connection_info), seconds_left
        self._lock = threading.Lock()
        self._server: NbdServer | None = None
        self._client: socket.socket | None = None
        self._stream = contextlib.ExitStack()
        self._has_ended = False

    def probe(self) -> None:
        """Raise if the volume does not open."""
        with self._lock:
            if self._client is None:
                nbd_server.say_goodbye(self._connect())

    def issue(self, streams: Streams, terms: tickets.Terms) -> messages.Ticket:
        """Issue a ticket for a stream that takes the place of any other."""
        with self._lock:
            self._hang_up()
            self._client = self._stream.enter_context(self._connect())
            return self._stream.enter_context(streams.to_socket(terms, self._client))

    def cut(self) -> None:
        """End its stream. Never blocks."""
        if client := self._client:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def prolong(self) -> None:
        if server := self._server:
            server.prolong(self._seconds_left())

    def extend(self) -> None:
        """Restart the NBD server, which reads the volume's size only as it starts."""
        with self._lock:
            self._stop()
            self._connections.backend.extend(self.attachment.connection_info)

    def stop_if_unused(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if self._client is None or _has_hung_up(self._client):
                    self._stop()
            finally:
                self._lock.release()

    def end(self) -> None:
        """Return once the host can no longer reach the volume."""
        with self._lock:
            if not self._has_ended:
                self._has_ended = True
                self._stop()
                self._connections.release(self.attachment)
                LOG.info("Ended the export of %s", self.attachment)

    def _connect(self) -> socket.socket:
        volume_id = self.attachment.volume_id
        if self._has_ended:
            raise Explained(text=f"Volume {volume_id} is no longer attached.")
        try:
            if self._server is None or not self._server.is_running:
                self._stop()
                opened = self._connections.connect(self.attachment)
                read_only = self.attachment.read_only
                self._server = NbdServer(opened, read_only, self._limits, self._seconds_left())
            return self._server.connect()
        except Exception as error:
            self._stop()
            LOG.error("Cannot export volume %s: %r", volume_id, error)
            # The cause may name the storage.
            raise Explained(
                text=f"The cloud cannot open volume {volume_id}. The operator's log says why."
            ) from None

    def _hang_up(self) -> None:
        self._client = None
        self._stream.close()

    def _stop(self) -> None:
        self._hang_up()
        server, self._server = self._server, None
        if server:
            server.stop()


def _has_hung_up(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLHUP)
    return bool(poll.poll(0))
