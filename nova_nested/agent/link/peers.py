"""Connections between two hosts of a zone, over TCP.

1. The dialler knocks: it sends a nonce, and an HMAC of it under the pair's secret. The listener
   sends no byte before a knock that is right and new, so a stranger reaches no TLS code.
2. Both do TLS 1.3 with the certificates of their links, and each pins the other's key.
3. The listener sends `WELCOME`, since in TLS 1.3 a client does not hear that it was accepted.

The pinned key decides, and no clock does: a site without its line may not know the time.
"""

import collections
import contextlib
import hmac
import logging
import secrets
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity
from nova_nested.agent.system import background
from nova_nested.common import threads
from nova_nested.protocol.dialing import WELCOME
from nova_nested.protocol.peers import Peer

LOG = logging.getLogger(__name__)

# Long enough for one lost SYN.
CONNECT_SECONDS = 1.5
HANDSHAKE_SECONDS = 5
_NONCE_BYTES, KNOCK_BYTES = 16, 48
# Connections that have yet to knock. One more ends the oldest, so idle ones keep no peer out.
MOST_WAITING = 128
MOST_HANDSHAKES_OF_PEER = 4
_REMEMBERED_KNOCKS = 4096
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which the ssl module does not name.
_NO_CHECK_TIME = ssl.VerifyFlags(0x200000)


def dial(who: identity.Identity, peer: Peer, port: int) -> ssl.SSLSocket:
    """Connect to a peer at whichever of its addresses answers first. Raises ConnectionError.

    The socket has a timeout of HANDSHAKE_SECONDS, for the caller to change.
    """
    problem = "none of its addresses takes a connection"
    with contextlib.closing(_connections(peer.addresses, port)) as connections:
        for plain in connections:
            try:
                with plain:
                    return _introduce(plain, who, peer, port)
            except OSError as error:
                problem = str(error) or type(error).__name__
    raise ConnectionError(f"host {peer.host_id} cannot be reached directly: {problem}")


def listen(port: int) -> socket.socket:
    """Listen on all of the host's addresses. Raises OSError if another program has the port."""
    has_v6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_v6 else socket.AF_INET
    return socket.create_server(("", port), family=family, dualstack_ipv6=has_v6)


def knock(dialler_id: str, peer: Peer, port: int) -> bytes:
    """The first bytes of a connection to a peer. They name neither host."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + _proof(peer.secret, nonce, dialler_id, peer.host_id, port)


class Listener:
    """Accepts the known peers on a listening socket, which it takes over, until it is closed.

    `who` and `known` are asked anew for each connection. `on_peer` is called in a thread of the
    connection's own, and owns the socket, which has a timeout of HANDSHAKE_SECONDS.
    """

    def __init__(
        self,
        listening: socket.socket,
        who: Callable[[], identity.Identity | None],
        known: Callable[[], Iterable[Peer]],
        on_peer: Callable[[Peer, ssl.SSLSocket], object],
    ) -> None:
        self._listening, self._who, self._known, self._on_peer = listening, who, known, on_peer
        self.port: int = listening.getsockname()[1]
        self._selector = selectors.DefaultSelector()
        # With the time by which each has to knock, oldest first.
        self._waiting: dict[socket.socket, float] = {}
        self._knocks: collections.deque[bytes] = collections.deque(maxlen=_REMEMBERED_KNOCKS)
        self._handshakes: list[Peer] = []
        self._is_closed = threading.Event()
        listening.setblocking(False)
        self._selector.register(listening, selectors.EVENT_READ)
        self._thread = threads.start(self._serve, name="peers")

    def close(self) -> None:
        """Free the port. Connections that have been handed over stay open."""
        self._is_closed.set()
        with contextlib.suppress(OSError):
            self._listening.shutdown(socket.SHUT_RDWR)
        self._thread.join()

    def _serve(self) -> None:
        with self._listening, self._selector:
            while not self._is_closed.is_set():
                with background.logged("accept a peer"):
                    self._serve_once()
            for each in self._waiting:
                each.close()

    def _serve_once(self) -> None:
        for key, _ in self._selector.select(1 if self._waiting else None):
            if key.fileobj is self._listening:
                self._accept()
            elif isinstance(key.fileobj, socket.socket) and key.fileobj in self._waiting:
                with self._stop_waiting(key.fileobj) as plain, contextlib.suppress(OSError):
                    self._hear(plain)
        for plain, deadline in list(self._waiting.items()):
            if len(self._waiting) <= MOST_WAITING and deadline > time.monotonic():
                break
            self._stop_waiting(plain).close()

    def _accept(self) -> None:
        try:
            plain = self._listening.accept()[0]
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            # It is closed, or out of descriptors and so stays readable.
            self._is_closed.wait(1)
            return
        plain.setblocking(False)
        # So it becomes readable only with a whole knock, or at its end.
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, KNOCK_BYTES)
        self._waiting[plain] = time.monotonic() + HANDSHAKE_SECONDS
        self._selector.register(plain, selectors.EVENT_READ)

    def _stop_waiting(self, plain: socket.socket) -> socket.socket:
        del self._waiting[plain]
        self._selector.unregister(plain)
        return plain

    def _hear(self, plain: socket.socket) -> None:
        heard = plain.recv(KNOCK_BYTES)
        if len(heard) < KNOCK_BYTES or heard in self._knocks or not (who := self._who()):
            return
        nonce, shown = heard[:_NONCE_BYTES], heard[_NONCE_BYTES:]
        for peer in self._known():
            proof = _proof(peer.secret, nonce, peer.host_id, who.host_id, self.port)
            is_its_knock = hmac.compare_digest(shown, proof)
            if is_its_knock and self._handshakes.count(peer) < MOST_HANDSHAKES_OF_PEER:
                self._knocks.append(heard)
                self._handshakes.append(peer)
                threads.start(self._welcome, plain.dup(), who, peer, name="peers")
                return

    def _welcome(self, plain: socket.socket, who: identity.Identity, peer: Peer) -> None:
        try:
            with plain, contextlib.ExitStack() as unless_open:
                plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
                _tune(plain)
                secured = _tls(who, is_server=True).wrap_socket(plain, server_side=True)
                _check_key(unless_open.enter_context(secured), peer)
                secured.sendall(WELCOME)
                unless_open.pop_all()
        except (OSError, AgentError) as error:
            LOG.debug("Refused a connection as host %s: %s", peer.host_id, error)
            return
        finally:
            self._handshakes.remove(peer)
        with background.logged(f"serve host {peer.host_id}"):
            self._on_peer(peer, secured)


def _connections(addresses: Sequence[str], port: int) -> Generator[socket.socket, None, None]:
    """Connect to all the addresses at once, and yield the connections as they are made."""
    with contextlib.ExitStack() as opened:
        selector = opened.enter_context(selectors.DefaultSelector())
        for address in addresses:
            with contextlib.suppress(OSError):
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                # Raises for a name, which `connect` would look up.
                socket.inet_pton(family, address)
                plain = opened.enter_context(socket.socket(family))
                plain.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    plain.connect((address, port))
                selector.register(plain, selectors.EVENT_WRITE, plain)
        deadline = time.monotonic() + CONNECT_SECONDS
        while selector.get_map() and (ready := selector.select(deadline - time.monotonic())):
            selector.unregister(plain := ready[0][0].data)
            if not plain.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                yield plain


def _introduce(
    plain: socket.socket, who: identity.Identity, peer: Peer, port: int
) -> ssl.SSLSocket:
    _tune(plain)
    plain.sendall(knock(who.host_id, peer, port))
    with contextlib.ExitStack() as unless_open:
        secured = unless_open.enter_context(_tls(who, is_server=False).wrap_socket(plain))
        _check_key(secured, peer)
        if secured.recv(len(WELCOME)) != WELCOME:
            raise ConnectionError("it refused this host's key")
        unless_open.pop_all()
    return secured


def _proof(secret: bytes, nonce: bytes, dialler_id: str, listener_id: str, port: int) -> bytes:
    return hmac.digest(secret, nonce + f"{dialler_id} {listener_id} {port}".encode(), "sha256")


def _tune(plain: socket.socket) -> None:
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    plain.settimeout(HANDSHAKE_SECONDS)


def _tls(who: identity.Identity, is_server: bool) -> ssl.SSLContext:
    if who.credentials is None:
        raise AgentError("This host has not joined. Run its join command first.")
    own = who.key + who.credentials.certificate
    context = identity.tls_context(who.credentials.authorities, own, is_server)
    context.check_hostname = False
    if is_server:
        context.verify_mode, context.num_tickets = ssl.CERT_REQUIRED, 0
        context.verify_flags |= _NO_CHECK_TIME
    else:
        # A host's certificate is issued for a client, so as a server's only its key counts.
        context.verify_mode = ssl.CERT_NONE
    return context


def _check_key(secured: ssl.SSLSocket, peer: Peer) -> None:
    # The agent of a host without peers never pays for cryptography.
    from nova_nested.common import pki

    if not pki.has_key(secured.getpeercert(binary_form=True) or b"", peer.key_fingerprint):
        raise ConnectionError("a machine with another key than that host's has answered")
