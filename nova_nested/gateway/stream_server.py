"""Serving streams: each has a thread, which checks its ticket and then only copies bytes."""

import contextlib
import logging
import socket
import ssl
import struct
import time
from collections.abc import Callable

from oslo_utils import netutils

from nova_nested.common import grants, pump, threads
from nova_nested.gateway.granted_streams import GrantedStreams
from nova_nested.protocol import dialing, messages, streams, wire

LOG = logging.getLogger(__name__)

_OPEN_SECONDS = 10
_SWEEP_SECONDS = 0.5
_RESET = struct.pack("ii", 1, 0)
# A console may be idle for hours, but its host has to be there.
_KEEPALIVE = ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3))
_MOST_UNSENT_BYTES = 256 * 1024
_SET_PEER_HOST = "Set its [gateway] peer_host to an address that the other gateways reach."


class StreamServer:
    """Takes over connections for streams."""

    def __init__(self, tls: ssl.SSLContext, compute_socket: str) -> None:
        self._tls = tls
        self._worker = compute_socket + streams.SOCKET_SUFFIX
        self._grants = grants.GrantFolder(compute_socket)
        self._granted = GrantedStreams(self._grants)

    def route(self, host: socket.socket, home: str, vouch: Callable[[], object]) -> None:
        """Serve a stream here, or pass it on to the gateway of the worker that it names.

        `vouch` is called if the connection is not to count against its address.
        """
        with host:
            try:
                known = self._grants.gateways()
                if home == known.own_worker_id:
                    self.serve(host, vouch)
                elif home in known.addresses and _pass_on(host, known.addresses[home]):
                    vouch()
            except OSError as error:
                LOG.debug("Cannot route a stream to worker %s: %s", home, error)

    def serve(self, plain: socket.socket, vouch: Callable[[], object] = lambda: None) -> None:
        """Serve a connection. A refused one is reset, which tells a gateway that passed it on."""
        with contextlib.ExitStack() as opened:
            try:
                _tune(opened.enter_context(plain))
                plain.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
                plain.settimeout(_OPEN_SECONDS)
                host = opened.enter_context(self._tls.wrap_socket(plain, server_side=True))
                shown = (_secret(host), host.getpeercert(binary_form=True) or b"")
                granted = opened.enter_context(self._granted.admit(host, *shown))
                limits, inner = (streams.UNLIMITED, granted) if granted else self._redeem(*shown)
                if not granted:
                    opened.enter_context(inner)
                host.sendall(dialing.WELCOME)
            except (OSError, ValueError, wire.ProtocolError) as error:
                LOG.debug("Refused a stream: %s", error)
                return
            vouch()
            host.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes(len(_RESET)))
            if limits.is_transfer:
                threads.lower_priority()
            else:
                _keep_queue_short(host)
            try:
                pump.pump(host, inner, limits.most_from_host, limits.idle_seconds)
            except OSError as error:
                LOG.info("A stream was cut: %s", error)
            # The worker may hold a copy of this socket.
            inner.shutdown(socket.SHUT_RDWR)

    def cut_revoked_forever(self) -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            self._granted.cut_revoked()

    def _redeem(self, secret: bytes, certificate: bytes) -> tuple[streams.Limits, socket.socket]:
        """Spend a ticket at the worker. Raises ValueError if that refuses it."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as worker:
            worker.settimeout(_OPEN_SECONDS)
            worker.connect(self._worker)
            worker.send(wire.encode(streams.Redeem(secret, certificate)))
            answer, descriptors, *_ = socket.recv_fds(worker, streams.MAX_LOCAL_BYTES, 1)
        (inner,) = (socket.socket(fileno=each) for each in descriptors)
        return streams.ANSWERS.read(answer), inner


def _secret(host: ssl.SSLSocket) -> bytes:
    secret, deadline = b"", time.monotonic() + _OPEN_SECONDS
    while len(secret) < messages.SECRET_BYTES:
        host.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := host.recv(messages.SECRET_BYTES - len(secret))):
            raise ConnectionError("it ended before its ticket")
        secret += more
    return secret


def _pass_on(host: socket.socket, address: str) -> bool:
    """Pass a stream on unread: TLS ends at the other gateway, which also keeps the limits.

    False if that refused it. Hosts dial a gateway that is down again and again, at no fault.
    """
    try:
        peer = socket.create_connection(netutils.parse_host_port(address), _OPEN_SECONDS)
    except OSError as error:
        LOG.warning("Cannot pass a stream on to %s: %s. %s", address, error, _SET_PEER_HOST)
        return True
    with peer:
        if peer.getpeername() == host.getsockname():
            LOG.warning("Another gateway has this one's address, %s. %s", address, _SET_PEER_HOST)
            return False
        for each in (host, peer):
            _tune(each)
            _keep_queue_short(each)
        if pump.pump(host, peer) is peer:
            return True
        peer.shutdown(socket.SHUT_WR)
        peer.settimeout(_OPEN_SECONDS)
        return not peer.recv(1)


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for option, value in (*_KEEPALIVE, (socket.TCP_NODELAY, True)):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def _keep_queue_short(connection: socket.socket) -> None:
    """Limit the kernel's send queue, whose megabytes would delay a slow line by seconds."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES)
