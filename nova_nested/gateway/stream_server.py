"""Serving streams: each has a thread, which checks its ticket and then only copies bytes."""

import contextlib
import logging
import socket
import ssl
import struct
import time

from oslo_utils import netutils

from nova_nested.common import pump, threads
from nova_nested.protocol import dialing, messages, streams, wire

LOG = logging.getLogger(__name__)

_OPEN_SECONDS = 10
_RESET = struct.pack("ii", 1, 0)
# A console may be idle for hours, but its host has to be there.
_KEEPALIVE = ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3))
_MOST_UNSENT_BYTES = 256 * 1024
_SET_PEER_HOST = "Set its [gateway] peer_host to an address that the other gateways reach."


class StreamServer:
    """Takes over connections for streams. Its methods say whether one had a ticket."""

    def __init__(self, tls: ssl.SSLContext, compute_socket: str) -> None:
        self._tls = tls
        self._worker = compute_socket + streams.SOCKET_SUFFIX

    def route(self, host: socket.socket, home: str) -> bool:
        """Serve a stream here, or pass it on to the gateway of the worker that it names."""
        with host:
            try:
                location = streams.LOCATIONS.read(self._ask(streams.Locate(home))[0])
                if location.is_here:
                    return self.serve(host)
                return location.address is not None and _pass_on(host, location.address)
            except (OSError, wire.ProtocolError) as error:
                LOG.debug("Cannot route a stream to worker %s: %s", home, error)
                return False

    def serve(self, plain: socket.socket) -> bool:
        """Serve a connection. A refused one is reset, which tells a gateway that passed it on."""
        with contextlib.ExitStack() as opened:
            try:
                _tune(opened.enter_context(plain))
                plain.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
                plain.settimeout(_OPEN_SECONDS)
                host = opened.enter_context(self._tls.wrap_socket(plain, server_side=True))
                certificate = host.getpeercert(binary_form=True) or b""
                answer, sockets = self._ask(streams.Redeem(_secret(host), certificate))
                (inner,) = (opened.enter_context(each) for each in sockets)
                grant = streams.GRANTS.read(answer)
                host.sendall(dialing.WELCOME)
            except (OSError, ValueError, wire.ProtocolError) as error:
                LOG.debug("Refused a stream: %s", error)
                return False
            host.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes(len(_RESET)))
            if grant.is_transfer:
                threads.lower_priority()
            else:
                _keep_queue_short(host)
            try:
                pump.pump(host, inner, grant.most_from_host, grant.idle_seconds)
            except OSError as error:
                LOG.info("A stream was cut: %s", error)
            # The worker may hold a copy of this socket.
            inner.shutdown(socket.SHUT_RDWR)
            return True

    def _ask(self, question: messages.Message) -> tuple[bytes, list[socket.socket]]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as worker:
            worker.settimeout(_OPEN_SECONDS)
            worker.connect(self._worker)
            worker.send(wire.encode(question))
            answer, descriptors, *_ = socket.recv_fds(worker, streams.MAX_LOCAL_BYTES, 1)
        return answer, [socket.socket(fileno=each) for each in descriptors]


def _secret(host: ssl.SSLSocket) -> bytes:
    secret, deadline = b"", time.monotonic() + _OPEN_SECONDS
    while len(secret) < messages.SECRET_BYTES:
        host.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := host.recv(messages.SECRET_BYTES - len(secret))):
            raise ConnectionError("it ended before its ticket")
        secret += more
    return secret


def _pass_on(host: socket.socket, address: str) -> bool:
    """Pass a stream on unread: TLS ends at the other gateway, which also keeps the limits."""
    try:
        peer = socket.create_connection(netutils.parse_host_port(address), _OPEN_SECONDS)
    except OSError as error:
        LOG.warning("Cannot pass a stream on to %s: %s. %s", address, error, _SET_PEER_HOST)
        return False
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
