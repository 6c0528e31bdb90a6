"""The gateway's second process, which carries streams so that they never delay a link."""

import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from typing import NoReturn

from nova_nested.common import threads
from nova_nested.gateway.stream_server import StreamServer

LOG = logging.getLogger(__name__)

_MESSAGE_BYTES = 128


class StreamProcess:
    """The first process's handle on it. Each ends when the other does."""

    def __init__(
        self, server: StreamServer, peers: socket.socket | None, first: socket.socket
    ) -> None:
        """Make it before any thread. `peers` goes to the new process, and `first` stays here."""
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not os.fork():
            self.control.close()
            first.close()
            _run(server, peers, theirs)
        for each in filter(None, (theirs, peers)):
            each.close()
        self.control.setblocking(False)

    def hand_over(self, connection: socket.socket, home: str, network: bytes) -> None:
        """Hand a connection over without blocking. If the process is behind, the agent redials."""
        with connection, contextlib.suppress(OSError):
            message = f"{home} {network.hex()}".encode()
            socket.send_fds(self.control, [message], [connection.fileno()])

    def vouched_for(self) -> Iterator[bytes]:
        """The networks whose connections had tickets. Raises EOFError if the process has ended."""
        with contextlib.suppress(BlockingIOError):
            while network := self.control.recv(_MESSAGE_BYTES):
                yield network
            raise EOFError


def _run(server: StreamServer, peers: socket.socket | None, control: socket.socket) -> NoReturn:
    def route(connection: socket.socket, home: str, network: str) -> None:
        server.route(connection, home, lambda: control.send(bytes.fromhex(network)))

    def serve_peers(listening: socket.socket) -> None:
        while True:
            with contextlib.suppress(OSError):
                _in_thread(server.serve, listening.accept()[0])

    try:
        # A supervisor may signal both processes, and this one ends with the first.
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_IGN)
        threads.start(server.cut_revoked_forever)
        if peers:
            _in_thread(serve_peers, peers)
        while True:
            message, descriptors, *_ = socket.recv_fds(control, _MESSAGE_BYTES, 1)
            if not message:
                break
            for descriptor in descriptors:
                _in_thread(route, socket.socket(fileno=descriptor), *message.decode().split())
    except Exception:
        LOG.exception("The process for streams has failed")
    finally:
        os._exit(0)


def _in_thread(work: Callable[..., object], connection: socket.socket, *more: str) -> None:
    try:
        threads.start(work, connection, *more)
    except RuntimeError as error:
        LOG.warning("Dropped a stream: %s. Raise the gateway's limit on tasks.", error)
        connection.close()
