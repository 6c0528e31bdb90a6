"""The process that reads one host's frames. It has no privilege, and only that host's taps.

Its standard input is a socket to the service, which sends `Settings`, and a header of
`tunnel_frames` for each change, with the tap's descriptor. It dials again whenever its stream
ends, and goes on when the service does not.
"""

import contextlib
import encodings.idna  # noqa: F401 (the relay's user may be unable to read Python's files)
import os
import pwd
import select
import socket
import ssl
import sys
import time
from typing import NoReturn

import msgspec

from nova_nested.protocol import dialing
from nova_nested.protocol.tunnel_frames import HEADER, SILENT_SECONDS, Kind
from nova_nested.tunnel.tunnel_end import STEADY_SECONDS, Counts, TunnelEnd

_SETTINGS_BYTES = 64 * 1024
_PROBLEM_CHARACTERS = 200


class Settings(msgspec.Struct, frozen=True):
    """What a relay dials, and how. The service sends them again to have it dial at once."""

    url: str
    address: str | None
    authorities: str
    home: str
    secret: bytes
    user: str
    bytes_per_second: float


class Status(msgspec.Struct, frozen=True):
    """What a relay says when it has started, when its stream changes, and after each PING."""

    counts: Counts
    # Whether the host has been heard on the present stream.
    is_joined: bool
    problem: str | None


class Relay:
    """Keeps the taps from one stream to the next."""

    def __init__(self, service: socket.socket) -> None:
        self._service: socket.socket | None = service
        self._taps: dict[bytes, int] = {}
        self._end: TunnelEnd | None = None
        self._counts, self._is_joined = Counts(), False
        self._report()
        self.settings = msgspec.json.decode(service.recv(_SETTINGS_BYTES), type=Settings)

    def run(self) -> None:
        """Return once there is neither a stream nor a tap."""
        taps_due_at, redial = time.monotonic() + SILENT_SECONDS, dialing.Redial()
        while self._taps or (self._service and time.monotonic() < taps_due_at):
            opened_at = None
            try:
                with self._dial() as stream:
                    opened_at = time.monotonic()
                    self._carry(stream)
            except OSError as error:
                self._report(str(error)[:_PROBLEM_CHARACTERS] or type(error).__name__)
                if opened_at and time.monotonic() - opened_at > STEADY_SECONDS:
                    redial = dialing.Redial()
                else:
                    self._obey_for(redial.pause_after(error))

    def _dial(self) -> socket.socket:
        given = self.settings
        tls = ssl.create_default_context(cadata=given.authorities)
        url = f"//{given.address}" if given.address else given.url
        return dialing.dial_once(
            given.url, tls, given.home, given.secret, lambda: dialing.connect(url)
        )

    def _carry(self, stream: socket.socket) -> None:
        """Raises OSError when the stream ends."""
        # A port that was taken during the dial must not pass one more frame.
        self._obey_for(0)
        self._end = end = TunnelEnd(stream, _refuse, self.settings.bytes_per_second)
        end.counts = self._counts = Counts()
        try:
            for port in self._taps:
                self._announce(Kind.ADD, port)
            while self._service or self._taps:
                has_order = end.step(SILENT_SECONDS, self._service)
                if end.counts.received_bytes and not self._is_joined:
                    self._is_joined = True
                    self._report()
                if has_order:
                    self._obey()
        finally:
            self._end, self._is_joined = None, False
            end.close()

    def _obey_for(self, seconds: float) -> None:
        """Take the orders that wait, and those that come in this time."""
        deadline = time.monotonic() + seconds
        while self._service:
            poll, before = select.poll(), self.settings
            poll.register(self._service, select.POLLIN)
            if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                return
            self._obey()
            if self.settings is not before:
                deadline = 0
        time.sleep(max(deadline - time.monotonic(), 0))

    def _obey(self) -> None:
        assert self._service
        try:
            order, descriptors, *_ = socket.recv_fds(self._service, _SETTINGS_BYTES, 1)
        except ConnectionResetError:
            # The service has left a status unread. Its last orders are still to come.
            return
        if not order:
            self._service = None
        elif len(order) > HEADER.size:
            self.settings = msgspec.json.decode(order, type=Settings)
        elif order[0] == Kind.PING:
            self._report()
        else:
            kind, port, _ = HEADER.unpack(order)
            if port in self._taps:
                os.close(self._taps.pop(port))
            if kind == Kind.ADD:
                (self._taps[port],) = descriptors
            self._announce(Kind(kind), port)

    def _announce(self, kind: Kind, port: bytes) -> None:
        if end := self._end:
            end.add(port, os.dup(self._taps[port])) if kind == Kind.ADD else end.remove(port)
            end.notify(kind, port)

    def _report(self, problem: str | None = None) -> None:
        status, self._counts = Status(self._counts, self._is_joined, problem), Counts()
        if self._end:
            self._end.counts = self._counts
        # A service that is frozen must not hold the frames up.
        with contextlib.suppress(OSError):
            if self._service:
                self._service.send(msgspec.json.encode(status), socket.MSG_DONTWAIT)


def _refuse(kind: int, port: bytes) -> NoReturn:
    raise ConnectionAbortedError(f"it sent a header of kind {kind}")


def main() -> None:
    relay = Relay(socket.socket(fileno=sys.stdin.fileno()))
    user = pwd.getpwnam(relay.settings.user)
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    relay.run()


if __name__ == "__main__":
    main()
