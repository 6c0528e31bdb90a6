"""The process that joins a volume's clients to streams.

It outlives the agent, and dials again on its last ticket whenever its client needs a stream.
"""

import contextlib
import os
import select
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import identity, streams
from nova_nested.agent.state import stored
from nova_nested.agent.system import commands
from nova_nested.agent.volumes import nbd_rewrite
from nova_nested.agent.volumes.relay_files import RelayFiles
from nova_nested.common import files, pump, threads
from nova_nested.common.process import Process
from nova_nested.protocol import dialing, messages

# A dead stream must end, or its client would not ask for another.
_OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 20_000),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
)
_GREETING_SECONDS = 30
_LOOK_SECONDS, _UNANSWERED_SECONDS = 2, 5
# Of struct tcp_info, the milliseconds since data was last sent and last received.
_LAST_DATA = struct.Struct("44xI4xI")

Dial = Callable[[messages.Ticket], socket.socket]


def start(where: RelayFiles, identity_file: Path, is_container: bool) -> Process:
    """Start a relay. Its socket takes connections once this returns."""
    with (
        socket.socket(socket.AF_UNIX) as listening,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as wakeups,
    ):
        for each, path in ((listening, where.socket), (wakeups, where.wakeup)):
            path.unlink(missing_ok=True)
            each.bind(str(path))
            path.chmod(0o600)
        listening.listen()
        given = (listening.fileno(), wakeups.fileno())
        words = (where.socket, identity_file, int(is_container), *given)
        command = [sys.executable, "-P", "-m", __name__, *map(str, words)]
        started = commands.start(command, given, output=None, environment=os.environ)
    started.remember(where.process)
    return started


class _Session:
    """One connection of the client, with the stream that it gets."""

    def __init__(
        self, client: socket.socket, where: RelayFiles, dial: Dial, is_container: bool
    ) -> None:
        self._client, self._files, self._dial = client, where, dial
        self._is_container = is_container
        self._lock, self._woken = threading.Lock(), threading.Event()
        self._stream: tuple[socket.socket, messages.Ticket] | None = None
        self._thread = threads.start(self._serve)

    def note_ticket(self) -> None:
        """Leave an earlier ticket's stream at once: its export is about to be fenced."""
        with self._lock:
            if self._stream and self._stream[1] != self._files.given():
                pump.cut(self._stream[0])
        self._woken.set()

    def note_silence(self) -> None:
        """Mark a stream on which the last word was a request, and long ago."""
        with self._lock:
            sent, received = _seconds_since_data(self._stream[0]) if self._stream else (0, 0)
            if received > sent > _UNANSWERED_SECONDS:
                self._files.mark(self._files.unanswered, sent)
            elif received <= _UNANSWERED_SECONDS:
                self._files.unanswered.unlink(missing_ok=True)

    def end(self) -> None:
        with self._lock:
            for each in (self._client, *(self._stream or ())[:1]):
                pump.cut(each)
        self._woken.set()
        self._thread.join()

    def _serve(self) -> None:
        self._files.mark(self._files.waiting)
        redial = dialing.Redial()
        with self._client:
            while not _has_hung_up(self._client):
                self._woken.clear()
                try:
                    if ticket := self._files.given():
                        self._carry_on(ticket)
                        return
                    pause = float(_LOOK_SECONDS)
                except (OSError, AgentError) as error:
                    pause = redial.pause_after(error)
                self._woken.wait(pause)
            self._files.waiting.unlink(missing_ok=True)

    def _carry_on(self, ticket: messages.Ticket) -> None:
        """Raises unless the export greets. QEMU would pause for long after a failed handshake."""
        with self._dial(ticket) as stream:
            try:
                with self._lock:
                    self._stream = stream, ticket
                    if ticket != self._files.given() or _has_hung_up(self._client):
                        raise ConnectionAbortedError("the stream is no longer wanted")
                stream.settimeout(_GREETING_SECONDS)
                greeting = nbd_rewrite.greeting(stream)
                for each in (self._files.waiting, self._files.unanswered):
                    each.unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    self._client.sendall(greeting)
                    carry(stream, self._client, self._files.size if self._is_container else None)
            finally:
                with self._lock:
                    self._stream = None


def carry(stream: socket.socket, client: socket.socket, size_file: Path | None) -> None:
    """Copy until either end hangs up. A VM, which has no `size_file`, is heard as it speaks."""
    if size_file:
        nbd_rewrite.negotiate(
            stream, client, lambda size: files.write_atomically(size_file, str(size))
        )
    pump.pump(stream, client, edit_from_inner=nbd_rewrite.TrimRewriter() if size_file else None)


def serve(
    listening: socket.socket,
    wakeups: socket.socket,
    where: RelayFiles,
    dial: Dial,
    is_container: bool,
) -> None:
    """Serve the newest client, until the socket is removed."""
    session: _Session | None = None
    while where.socket.exists():
        ready = select.select([listening, wakeups], [], [], _LOOK_SECONDS)[0]
        if wakeups in ready:
            wakeups.recv(1)
        if listening in ready:
            if session:
                session.end()
            session = _Session(listening.accept()[0], where, dial, is_container)
        if session and wakeups in ready:
            session.note_ticket()
        elif session:
            session.note_silence()


def _has_hung_up(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLHUP)
    return bool(poll.poll(0))


def _seconds_since_data(stream: socket.socket) -> tuple[float, float]:
    """How long ago a stream last sent data, and last received some."""
    try:
        info = stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA.size)
    except OSError:
        # A stream through a TLS proxy is a local socket.
        return 0, 0
    sent, received = _LAST_DATA.unpack(info)
    return sent / 1000, received / 1000


def main() -> None:
    path, identity_file, is_container, *given = sys.argv[1:]

    def dial(ticket: messages.Ticket) -> socket.socket:
        # The agent renews the certificate in that file.
        if not (who := stored.read(Path(identity_file), identity.Identity)):
            raise AgentError("This host has not joined. Run its join command first.")
        return streams.dial_once(who, ticket, _OPTIONS)

    listening, wakeups = (socket.socket(fileno=int(each)) for each in given)
    serve(listening, wakeups, RelayFiles(Path(path)), dial, bool(int(is_container)))


if __name__ == "__main__":
    main()
