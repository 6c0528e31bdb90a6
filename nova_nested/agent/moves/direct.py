"""Streams that go straight to the other host of a move, in place of those through the gateway.

For each, the host still opens its ticket at the gateway. That control stream carries no byte, and
the direct one lasts no longer than it does. So the cloud ends a direct stream just as any other:
at its deadline, when the move is cancelled, or when either host is quarantined. The transfer port
is open only while a peer is expected, and each stream has a secret of its own, for one connection.
"""

import contextlib
import dataclasses
import logging
import socket
import threading

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, peers, streams
from nova_nested.common import pump, threads
from nova_nested.protocol import messages
from nova_nested.protocol.peers import TRANSFERS_PORT, Peer

LOG = logging.getLogger(__name__)

# A path that has died without a word is noticed in 25 seconds, even while nothing is sent.
_KEEPALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 3),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 5),
)


@dataclasses.dataclass
class _Stream:
    """A direct stream, for as long as its control stream is open."""

    who: identity.Identity
    peer: Peer
    idle_seconds: float | None
    connection: socket.socket | None = None
    # A request has the connection, and closes it.
    is_taken: bool = False
    is_over: bool = False


class DirectStreams:
    """Connects to peers, and opens the stream of a ticket on whichever path it has."""

    def __init__(self, port: int = TRANSFERS_PORT) -> None:
        self._port = port
        self._changed = threading.Condition()
        self._streams: dict[messages.Ticket, _Stream] = {}
        self._listener: peers.Listener | None = None
        self._listening = threading.Lock()

    def meet(self, request: messages.MeetPeer, who: identity.Identity) -> bool:
        """Dial the peer, or else wait for it. Return False if it was dialled in vain."""
        stream = self._streams.get(request.ticket) or self._open(request, who)
        try:
            if request.dial:
                self._attach(stream, peers.dial(who, stream.peer, self._port), is_dialled=True)
        except ConnectionError as error:
            LOG.info("No direct path for a move: %s", error)
            return False
        finally:
            self._listen_if_expecting()
        return True

    def dial(self, who: identity.Identity, ticket: messages.Ticket) -> socket.socket:
        if not (stream := self._streams.get(ticket)):
            return streams.dial(who, ticket, _KEEPALIVE)
        with self._changed:
            # The peer hears that it is welcome a moment before its connection gets here.
            self._changed.wait_for(
                lambda: stream.connection or stream.is_over, peers.HANDSHAKE_SECONDS
            )
            if stream.connection is None or stream.is_taken or stream.is_over:
                raise AgentError("The direct stream to the other host is not open. Try again.")
            stream.is_taken = True
            return stream.connection

    def _open(self, request: messages.MeetPeer, who: identity.Identity) -> _Stream:
        with streams.resumable(is_resumable=True):
            control = streams.dial(who, request.ticket, _KEEPALIVE)
        self._streams[request.ticket] = stream = _Stream(who, request.peer, request.idle_seconds)
        threads.start(self._end_with, control, request.ticket, stream)
        return stream

    def _end_with(self, control: socket.socket, ticket: messages.Ticket, stream: _Stream) -> None:
        with control, contextlib.suppress(OSError):
            control.settimeout(None)
            control.recv(1)
        with self._changed:
            del self._streams[ticket]
            stream.is_over = True
            if stream.connection and stream.is_taken:
                pump.cut(stream.connection)
            elif stream.connection:
                stream.connection.close()
            self._changed.notify_all()
        self._listen_if_expecting()

    def _attach(self, stream: _Stream, connection: socket.socket, is_dialled: bool) -> None:
        """Give a stream its one connection. The host dials only if the peer's dial has failed."""
        for option in _KEEPALIVE:
            connection.setsockopt(*option)
        connection.settimeout(stream.idle_seconds)
        with self._changed:
            if stream.is_over or stream.is_taken or (stream.connection and not is_dialled):
                connection.close()
                return
            if stream.connection:
                stream.connection.close()
            stream.connection = connection
            self._changed.notify_all()
        LOG.info("A move has a direct stream with host %s", stream.peer.host_id)

    def _accept(self, peer: Peer, connection: socket.socket) -> None:
        if stream := next((each for each in self._expected() if each.peer == peer), None):
            self._attach(stream, connection, is_dialled=False)
            self._listen_if_expecting()
        else:
            connection.close()

    def _expected(self) -> list[_Stream]:
        return [each for each in list(self._streams.values()) if each.connection is None]

    def _listen_if_expecting(self) -> None:
        with self._listening:
            if self._listener and not self._expected():
                self._listener.close()
                self._listener = None
            elif self._expected() and not self._listener:
                try:
                    self._listener = peers.Listener(
                        peers.listen(self._port),
                        lambda: next((each.who for each in self._expected()), None),
                        lambda: [each.peer for each in self._expected()],
                        self._accept,
                    )
                except OSError as error:
                    # This host can still dial.
                    LOG.warning("Cannot listen for peers on port %d: %s", self._port, error)
