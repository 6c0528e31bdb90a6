"""One end of a tunnel: copying frames between taps and a stream, in one thread."""

import dataclasses
import math
import os
import select
import socket
import ssl
import time
from collections.abc import Callable

from nova_nested.common.token_bucket import TokenBucket
from nova_nested.protocol import tunnel_frames
from nova_nested.protocol.tunnel_frames import (
    HEADER,
    MAX_BODY_BYTES,
    PING_SECONDS,
    SILENT_SECONDS,
    Kind,
)

# A stream that has lasted this long is dialled again with no pause.
STEADY_SECONDS = 1

_TCP_NOTSENT_LOWAT = 25
_TLS_RECORD_BYTES = 16 * 1024
_BATCH_BYTES = 128 * 1024
_LARGEST = HEADER.size + MAX_BODY_BYTES
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# A tap that has not been empty for this long starts to lose frames, as in CoDel. The stream loses
# none, so a guest's TCP would otherwise fill every buffer on the way.
_STANDING_SECONDS = 0.1
_BURST_SECONDS = 0.05


@dataclasses.dataclass
class Counts:
    """What has passed since these were last taken."""

    received_bytes: int = 0
    sent_bytes: int = 0
    # For a port that is not this stream's, or malformed.
    refused_frames: int = 0


@dataclasses.dataclass
class _Tap:
    """A port's tap, and the state of its queue."""

    port: bytes
    descriptor: int
    next_drop_at: float = math.inf
    drops: int = 0


class _Allowance:
    """The bandwidth of one direction. It may go into debt by one batch."""

    def __init__(self, bytes_per_second: float) -> None:
        burst = max(bytes_per_second * _BURST_SECONDS, _LARGEST)
        self._bucket = TokenBucket(bytes_per_second, burst) if bytes_per_second else None

    def charge(self, count: int) -> None:
        if self._bucket:
            self._bucket.earn(-count)

    def wait(self) -> float:
        return self._bucket.seconds_until(0) if self._bucket else 0


class TunnelEnd:
    """Takes frames only for the ports that it has been given. The stream may be hostile."""

    def __init__(
        self,
        stream: socket.socket,
        on_notice: Callable[[int, bytes], None],
        bytes_per_second: float = 0,
    ) -> None:
        """`on_notice` gets the kind and the port of what is no frame or ping. 0 is no limit."""
        stream.setblocking(False)
        # Behind a proxy that speaks TLS, the stream is a local socket.
        if stream.family != socket.AF_UNIX:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            stream.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _BATCH_BYTES)
        self.counts = Counts()
        self._heard_at = self._ping_at = time.monotonic()
        self.taps: dict[bytes, _Tap] = {}
        self._stream, self._on_notice = stream, on_notice
        self._by_descriptor: dict[int, _Tap] = {}
        self._readable = select.epoll()
        self._inward, self._outward = _Allowance(bytes_per_second), _Allowance(bytes_per_second)
        self._incoming = memoryview(bytearray(_BATCH_BYTES + 2 * _LARGEST))
        self._received = 0
        self._batch = memoryview(bytearray(_BATCH_BYTES + _LARGEST))
        self._unsent = self._batch[:0]
        self._notices = bytearray()
        self._is_limited = bool(bytes_per_second)
        self._stream_descriptor, self._taps_descriptor = stream.fileno(), self._readable.fileno()
        self._await(True, False, True, None)

    def add(self, port: bytes, descriptor: int) -> None:
        """Carry a port's frames. The descriptor is this object's from now on."""
        self.remove(port)
        self.taps[port] = self._by_descriptor[descriptor] = _Tap(port, descriptor)
        self._readable.register(descriptor, select.EPOLLIN)

    def remove(self, port: bytes) -> None:
        if tap := self.taps.pop(port, None):
            del self._by_descriptor[tap.descriptor]
            self._readable.unregister(tap.descriptor)
            os.close(tap.descriptor)

    def close(self) -> None:
        """Let go of the taps. The stream stays the caller's."""
        for port in list(self.taps):
            self.remove(port)
        self._readable.close()

    def notify(self, kind: Kind, port: bytes = b"") -> None:
        self._notices += HEADER.pack(kind, port, 0)

    def step(self, longest: float, other: socket.socket | None = None) -> bool:
        """Wait for work and do some. True if `other` is readable. OSError ends the tunnel."""
        inward = outward = 0.0
        if self._is_limited:
            inward, outward = self._inward.wait(), self._outward.wait()
        longest = min(longest, self._keep_alive(is_listening=not inward))
        # Two ends add four steps to a round trip, so a step does little besides its system calls.
        has_output, takes_more = bool(self._unsent or self._notices), not (self._unsent or outward)
        if (awaited := (not inward, has_output, takes_more, other)) != self._awaited:
            self._await(*awaited)
        ready = dict(self._poll.poll(min(longest, inward or longest, outward or longest) * 1000))
        has_frames = self._taps_descriptor in ready
        if ready.get(self._stream_descriptor, 0) & ~select.POLLOUT:
            self._receive()
            # A guest's kernel often answers while its frame is being written.
            has_frames = takes_more
        if not self._unsent and self._notices:
            self._unsent, self._notices = memoryview(self._notices), bytearray()
        elif has_frames:
            self._read_taps()
        try:
            while self._unsent:
                self._unsent = self._unsent[self._stream.send(self._unsent) :]
        except _WOULD_BLOCK:
            pass
        return other is not None and other.fileno() in ready

    def _await(
        self, listens: bool, has_output: bool, takes_more: bool, other: socket.socket | None
    ) -> None:
        self._awaited, self._poll = (listens, has_output, takes_more, other), select.poll()
        self._poll.register(self._stream, select.POLLIN * listens | select.POLLOUT * has_output)
        if takes_more:
            self._poll.register(self._readable, select.POLLIN)
        if other:
            self._poll.register(other, select.POLLIN)

    def _keep_alive(self, is_listening: bool) -> float:
        """Return the seconds until the next ping."""
        now = time.monotonic()
        if not is_listening:
            self._heard_at = now
        if now > self._heard_at + SILENT_SECONDS:
            raise TimeoutError("the other end has fallen silent")
        if now >= self._ping_at:
            self._ping_at = now + PING_SECONDS
            if not self._notices:
                self.notify(Kind.PING)
        return self._ping_at - now

    def _receive(self) -> None:
        buffer, end = self._incoming, self._received
        try:
            # Always with room for a whole TLS record, since poll does not see the rest of one.
            while end - self._received < _BATCH_BYTES:
                if not (count := self._stream.recv_into(buffer[end:])):
                    raise ConnectionError("the stream has ended")
                end += count
                # The sender's batch has ended. A read that fails would cost more than a poll.
                if count < _TLS_RECORD_BYTES:
                    break
        except _WOULD_BLOCK:
            pass
        self._heard_at = time.monotonic()
        self.counts.received_bytes += end - self._received
        start = cost = 0
        while end - start >= HEADER.size:
            kind, port, length = HEADER.unpack_from(buffer, start)
            if length > MAX_BODY_BYTES:
                raise ConnectionAbortedError(f"it sent a frame of {length} bytes")
            if start + HEADER.size + length > end:
                break
            start += HEADER.size + length
            if not kind:
                cost += self._deliver(port, buffer[start - length : start]) - length
            elif kind != Kind.PING:
                self._on_notice(kind, port)
        self._inward.charge(start + cost)
        self._received = end - start
        buffer[: self._received] = buffer[start:end]

    def _deliver(self, port: bytes, body: memoryview) -> int:
        """Return what it costs."""
        tap, cost = self.taps.get(port), tunnel_frames.bytes_on_wire(body)
        if tap and cost:
            try:
                os.write(tap.descriptor, body)
                return cost
            except OSError:
                pass
        self.counts.refused_frames += 1
        return len(body)

    def _read_taps(self) -> None:
        """Read the taps in turns. epoll puts those that it has named behind the others."""
        ready, filled = self._readable.poll(0, 8), 0
        share, now = _BATCH_BYTES // max(len(ready), 1), time.monotonic()
        for descriptor, _ in ready:
            if filled < _BATCH_BYTES:
                tap = self._by_descriptor[descriptor]
                filled = self._read(tap, filled, min(filled + share, _BATCH_BYTES), now)
        self._unsent = self._batch[:filled]
        self.counts.sent_bytes += filled
        self._outward.charge(filled)

    def _read(self, tap: _Tap, filled: int, enough: int, now: float) -> int:
        tap.next_drop_at = min(tap.next_drop_at, now + _STANDING_SECONDS)
        try:
            while filled < enough:
                body = filled + HEADER.size
                length = os.readv(tap.descriptor, [self._batch[body : body + MAX_BODY_BYTES]])
                if now > tap.next_drop_at:
                    tap.drops += 1
                    tap.next_drop_at += _STANDING_SECONDS / math.sqrt(tap.drops)
                elif length <= MAX_BODY_BYTES:
                    HEADER.pack_into(self._batch, filled, Kind.FRAME, tap.port, length)
                    filled = body + length
            if _has_frames(tap.descriptor):
                return filled
        except BlockingIOError:
            pass
        except OSError:
            # The device has been deleted.
            self.remove(tap.port)
        tap.next_drop_at, tap.drops = math.inf, 0
        return filled


def _has_frames(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
