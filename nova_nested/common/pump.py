"""Copying bytes both ways between two sockets, in one thread, since TLS allows no second."""

import contextlib
import select
import socket
import ssl
import time
from collections.abc import Callable

from nova_nested.common import threads

_BUFFER_BYTES = 256 * 1024

# Changes bytes in place, before they are passed on.
Edit = Callable[[memoryview], None]


class _Flow:
    """The bytes that go in one direction."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, most: float, edit: Edit | None
    ) -> None:
        self.source, self._sink, self._left, self._edit = source, sink, most, edit
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._sent = self._filled = 0
        self._is_at_end = False

    @property
    def is_over(self) -> bool:
        return self._is_at_end and self._sent == self._filled

    def advance(self) -> tuple[socket.socket, int] | None:
        """Move up to one buffer. Return the socket and the event to wait for, if it has to."""
        wait = self._fill() if self._sent == self._filled else None
        try:
            while self._sent < self._filled:
                self._sent += self._sink.send(self._buffer[self._sent : self._filled])
        except (BlockingIOError, ssl.SSLWantWriteError):
            return self._sink, select.POLLOUT
        except ssl.SSLWantReadError:
            return self._sink, select.POLLIN
        return wait

    def _fill(self) -> tuple[socket.socket, int] | None:
        self._sent = self._filled = 0
        try:
            while self._filled < _BUFFER_BYTES and not self._is_at_end:
                count = self.source.recv_into(self._buffer[self._filled :])
                self._left -= count
                if self._left < 0:
                    raise ConnectionAbortedError("the host sent more than its ticket allows")
                if self._edit:
                    self._edit(self._buffer[self._filled : self._filled + count])
                self._filled += count
                self._is_at_end = not count
        except (BlockingIOError, ssl.SSLWantReadError):
            return self.source, select.POLLIN
        except ssl.SSLWantWriteError:
            return self.source, select.POLLOUT
        return None


def pump(
    host: socket.socket,
    inner: socket.socket,
    most_from_host: float = float("inf"),
    idle_seconds: float | None = None,
    edit_from_inner: Edit | None = None,
    rest_seconds: float = 0,
) -> socket.socket:
    """Return the socket that ended the stream. Raises OSError if it breaks, stalls or overruns.

    It waits `rest_seconds` after each buffer, which bounds what a flood can cost.
    """
    flows = (
        _Flow(host, inner, most_from_host, None),
        _Flow(inner, host, float("inf"), edit_from_inner),
    )
    for each in (host, inner):
        each.setblocking(False)
    while True:
        waits = [each.advance() for each in flows]
        for flow in flows:
            if flow.is_over:
                return flow.source
        if rest_seconds:
            time.sleep(rest_seconds)
        if None in waits:
            continue
        poll = select.poll()
        for each in (host, inner):
            events = {wait[1] for wait in waits if wait and wait[0] is each}
            if events:
                poll.register(each, sum(events))
        if not poll.poll(None if idle_seconds is None else idle_seconds * 1000):
            raise TimeoutError("no byte has passed for too long")


def cut(stream: socket.socket) -> None:
    """End a stream that another thread uses."""
    with contextlib.suppress(OSError):
        # An SSLSocket's own method drops TLS first, and that thread could then send in the clear.
        socket.socket.shutdown(stream, socket.SHUT_RDWR)


def in_the_clear(encrypted: socket.socket) -> socket.socket:
    """A socket for the same stream that two threads can share. Closing it ends the stream."""
    ours, theirs = socket.socketpair()

    def copy() -> None:
        with encrypted, theirs, contextlib.suppress(OSError):
            pump(encrypted, theirs)

    threads.start(copy)
    return ours
