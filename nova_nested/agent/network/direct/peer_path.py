"""The direct path to one peer: dialling it, and choosing among the streams of both hosts."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Sequence

from nova_nested.agent.link import identity, peers
from nova_nested.agent.network.direct import state
from nova_nested.agent.network.direct.gates import Gates
from nova_nested.agent.network.direct.peer_stream import PeerStream
from nova_nested.agent.system import background
from nova_nested.common import threads
from nova_nested.protocol.messages import DirectNetwork
from nova_nested.protocol.peers import FRAMES_PORT, Peer

LOG = logging.getLogger(__name__)

# Between dials. A peer that keeps dialling gets a stream no more often than the first.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10


class PeerPath:
    """Has a thread that keeps a stream to the peer, whenever one can be had.

    Both hosts dial, since only one may be able to. The stream of the lower ID then wins.
    """

    def __init__(
        self, files: state.Files, gates: Gates, peer: Peer, networks: Sequence[DirectNetwork]
    ) -> None:
        self._files, self._gates = files, gates
        self._peer, self._networks = peer, networks
        self._lock = threading.Lock()
        # The newest stream that the peer has dialled, with the key that it has shown.
        self._offered: tuple[str, socket.socket] | None = None
        self._is_closed = False
        self._wakeup, self._wakeups = socket.socketpair()
        self._wakeup.setblocking(False)
        self._thread = threads.start(self._run, name=peer.host_id)

    def update(self, peer: Peer, networks: Sequence[DirectNetwork]) -> None:
        if (peer, networks) != (self._peer, self._networks):
            self._peer, self._networks = peer, networks
            self._wake()

    def offer(self, peer: Peer, stream: socket.socket) -> None:
        with self._lock:
            if self._is_closed:
                stream.close()
                return
            older, self._offered = self._offered, (peer.key_fingerprint, stream)
        if older:
            older[1].close()
        self._wake()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            self._wakeup.send(b"!")

    def _run(self) -> None:
        pause = _SHORTEST_PAUSE
        with self._wakeup, self._wakeups:
            while not self._is_closed:
                began = time.monotonic()
                with background.logged(f"keep a direct path to host {self._peer.host_id}"):
                    pause = _SHORTEST_PAUSE if self._connect() else min(2 * pause, _LONGEST_PAUSE)
                if not self._offered and not self._is_closed:
                    self._wakeups.settimeout(pause)
                    with contextlib.suppress(TimeoutError):
                        self._wakeups.recv(4096)
                time.sleep(max(began + _SHORTEST_PAUSE - time.monotonic(), 0))
            self._drop_offered()

    def _connect(self) -> bool:
        """Get a stream, and carry frames until it ends. False if there is none."""
        peer, stream, prevails = self._peer, self._take_offered(), False
        if not stream and (who := identity.load(self._files.config)):
            try:
                stream, prevails = peers.dial(who, peer, FRAMES_PORT), who.host_id < peer.host_id
            except ConnectionError as error:
                LOG.debug("%s", error)
        if not stream:
            return False
        with stream, contextlib.closing(PeerStream(self._files, self._gates, peer, stream)) as own:
            LOG.info("Host %s is reached directly", peer.host_id)
            try:
                self._carry(own, peer, prevails)
            except OSError as error:
                LOG.warning("Host %s is reached through the cloud: %s", peer.host_id, error)
        return True

    def _carry(self, stream: PeerStream, peer: Peer, prevails: bool) -> None:
        while not self._is_closed and self._peer.key_fingerprint == peer.key_fingerprint:
            if prevails:
                self._drop_offered()
            elif self._offered:
                return
            stream.carry(self._networks, until=self._wakeups)
            self._wakeups.recv(4096)

    def _take_offered(self) -> socket.socket | None:
        with self._lock:
            offered, self._offered = self._offered, None
        if offered and offered[0] == self._peer.key_fingerprint:
            return offered[1]
        if offered:
            offered[1].close()
        return None

    def _drop_offered(self) -> None:
        if stream := self._take_offered():
            stream.close()
