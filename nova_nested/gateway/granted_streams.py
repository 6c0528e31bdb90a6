"""The streams that are open on grants. The gateway admits and joins them without its worker."""

import contextlib
import dataclasses
import socket
import threading
from collections.abc import Iterator
from typing import IO

from nova_nested.common import grants, pki, pump
from nova_nested.common.token_bucket import TokenBuckets

# Of one grant. Each stream has cost a handshake, which its address is not charged for.
_PER_SECOND, _BURST = 2, 20
_CONNECT_SECONDS = 10
# A tunnel's frames wait here, so more would only delay them.
_MEETING_BUFFER_BYTES = 128 * 1024


@dataclasses.dataclass(eq=False)
class _Stream:
    """One open stream."""

    secret: bytes
    file: IO[bytes]
    outer: socket.socket
    inner: socket.socket
    # The other end of `inner`, while the stream waits at a meeting.
    vacant: socket.socket | None = None

    def cut(self) -> None:
        for each in (self.inner, self.outer):
            pump.cut(each)


class GrantedStreams:
    """Keeps one stream for each grant, and ends it when the grant is revoked."""

    def __init__(self, folder: grants.GrantFolder) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._open: dict[bytes, _Stream] = {}
        self._waiting: dict[str, _Stream] = {}
        self._dials = TokenBuckets(_PER_SECOND, _BURST)

    @contextlib.contextmanager
    def admit(
        self, outer: socket.socket, secret: bytes, certificate: bytes
    ) -> Iterator[socket.socket | None]:
        """The socket that a stream leads to, or None if no grant has the secret. Raises OSError."""
        if not (found := self._folder.open(secret)):
            yield None
            return
        grant, file = found
        with file:
            if not grant.admits(pki.HostCertificate.from_der(certificate) if certificate else None):
                raise PermissionError("the grant is for another host's key")
            stream = self._join(secret, grant, file, outer)
            try:
                yield stream.inner
            finally:
                self._close(stream, grant.meeting)

    def cut_revoked(self) -> None:
        with self._lock:
            for each in self._open.values():
                if grants.is_revoked(each.file):
                    each.cut()

    def _join(
        self, secret: bytes, grant: grants.Grant, file: IO[bytes], outer: socket.socket
    ) -> _Stream:
        with self._lock:
            if not self._dials[secret].spend():
                raise PermissionError("the grant is dialled too often")
            # The older stream may be dead, and would hold the export until TCP noticed.
            if older := self._open.get(secret):
                older.cut()
            if grant.meeting:
                self._open[secret] = stream = self._meet(secret, grant.meeting, file, outer)
                return stream
        stream = _Stream(secret, file, outer, self._folder.connect(secret, _CONNECT_SECONDS))
        grants.mark_carried(file)
        with self._lock:
            if rival := self._open.get(secret):
                rival.cut()
            self._open[secret] = stream
        return stream

    def _meet(self, secret: bytes, meeting: str, file: IO[bytes], outer: socket.socket) -> _Stream:
        first = self._waiting.pop(meeting, None)
        if first and first.vacant and first.secret != secret:
            stream, first.vacant = _Stream(secret, file, outer, first.vacant), None
            for each in (first, stream):
                grants.mark_carried(each.file)
            return stream
        ends = socket.socketpair()
        for end in ends:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MEETING_BUFFER_BYTES)
        self._waiting[meeting] = stream = _Stream(secret, file, outer, *ends)
        return stream

    def _close(self, stream: _Stream, meeting: str | None) -> None:
        with self._lock:
            if self._open.get(stream.secret) is stream:
                del self._open[stream.secret]
            if meeting and self._waiting.get(meeting) is stream:
                del self._waiting[meeting]
            for each in filter(None, (stream.inner, stream.vacant)):
                each.close()
