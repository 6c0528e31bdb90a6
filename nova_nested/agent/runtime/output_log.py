"""A server's log with times: reading what the console's keeper writes, and sending it to a user."""

import contextlib
import functools
import os
import re
import select
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Annotated

import msgspec
from msgspec import Meta

from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import execution
from nova_nested.agent.state.server import Places
from nova_nested.common import threads
from nova_nested.protocol.exec_frames import CHUNK_BYTES, Channel, Kind

# Of each of its two files.
FILE_BYTES = 5 * 1024**2
_POLL_MILLISECONDS = 200
_NANOSECONDS = 10**9
# See `console_keeper.stamped`.
_RECORD = re.compile(rb"([0-9]{1,19}) ([FP]) (.*)\n")


class Wanted(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of the frame START."""

    follow: bool = False
    timestamps: bool = False
    # How many of the last lines.
    tail: Annotated[int, Meta(ge=0)] | None = None
    # In seconds since 1970.
    since: float = 0


def path_of(places: Places) -> Path:
    return places.console_log.with_name("output.log")


def serve(connection: socket.socket, log: Path, is_here: Callable[[], bool]) -> None:
    """Send a log down a stream. A follower goes on while the server `is_here`, running or not."""
    channel, hang_up = Channel(connection), select.poll()
    hang_up.register(connection, select.POLLIN)

    def await_more() -> None:
        if hang_up.poll(_POLL_MILLISECONDS):
            raise ConnectionResetError
        if not is_here():
            raise AgentError(
                "The server has left its host. If it has moved, request the log again."
            )

    threads.lower_priority()
    with connection, contextlib.suppress(OSError):
        kind, data = next(iter(channel), (None, b""))
        if kind != Kind.START:
            return
        try:
            for chunk in read(log, msgspec.json.decode(data, type=Wanted), await_more):
                channel.send(Kind.STDOUT, chunk)
            channel.send(Kind.EXIT, b"\0")
        except (AgentError, msgspec.DecodeError) as error:
            channel.send(Kind.FAILURE, str(error).encode())
        execution.await_hang_up(connection)


def read(log: Path, wanted: Wanted, await_more: Callable[[], None]) -> Iterator[bytes]:
    """Yield the wanted lines, in chunks."""
    with contextlib.closing(_Files(log)) as files:
        lines = _Lines(wanted, 0 if wanted.tail is None else files.count_lines() - wanted.tail)
        while True:
            yield from lines.of(files.read_on())
            if not wanted.follow:
                return
            if not files.turn_over():
                await_more()


class _Files:
    """The log's files. They are held open, and so are read to their end after a rotation."""

    def __init__(self, log: Path) -> None:
        self._log, self._unfinished = log, b""
        self._open: list[IO[bytes]] = []
        self.turn_over()

    def close(self) -> None:
        for file in self._open:
            file.close()

    def count_lines(self) -> int:
        count, is_whole = 0, True
        for file in self._open:
            for record in filter(None, map(_RECORD.fullmatch, file)):
                count, is_whole = count + is_whole, record[2] == b"F"
            file.seek(0)
        return count

    def read_on(self) -> Iterator[re.Match[bytes]]:
        """The records since the last call. One that a full disk has cut short is lost."""
        for file in self._open:
            for line in file:
                line, self._unfinished = self._unfinished + line, b""
                if not line.endswith(b"\n"):
                    self._unfinished = line
                elif record := _RECORD.fullmatch(line):
                    yield record
        while len(self._open) > 1:
            self._open.pop(0).close()

    def turn_over(self) -> bool:
        """Open the files that follow those that are open. False if there are none."""
        later: list[IO[bytes]] = []
        # The newer first, so that a rotation in between repeats a file and skips none.
        for path in (self._log, self._log.with_name(f"{self._log.name}.old")):
            with contextlib.suppress(FileNotFoundError):
                file = path.open("rb")
                if any(os.path.sameopenfile(file.fileno(), e.fileno()) for e in self._open + later):
                    file.close()
                    break
                later.insert(0, file)
        self._open += later
        return bool(later)


class _Lines:
    """Turns records back into what the guest printed. A line has the time of its first byte."""

    def __init__(self, wanted: Wanted, to_skip: int) -> None:
        self._wanted, self._to_skip = wanted, to_skip
        self._is_at_start, self._is_shown, self._held = True, False, b""

    def of(self, records: Iterable[re.Match[bytes]]) -> Iterator[bytes]:
        chunk = bytearray()
        for record in records:
            chunk += self._text(int(record[1]), record[2] == b"F", record[3])
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        if chunk:
            yield bytes(chunk)

    def _text(self, nanoseconds: int, ends_line: bool, text: bytes) -> bytes:
        start = b""
        if self._is_at_start:
            self._to_skip -= 1
            self._is_shown = self._to_skip < 0 and nanoseconds >= self._wanted.since * _NANOSECONDS
            if self._is_shown and self._wanted.timestamps:
                seconds, rest = divmod(nanoseconds, _NANOSECONDS)
                start = b"%s.%09dZ " % (_in_rfc_3339(seconds), rest)
        # The terminal has put a carriage return before each line feed, maybe in the last record.
        text, self._is_at_start = self._held + text, ends_line
        self._held = b"\r" * (text.endswith(b"\r") and not ends_line)
        return start + text.removesuffix(b"\r") + b"\n" * ends_line if self._is_shown else b""


@functools.lru_cache(maxsize=16)
def _in_rfc_3339(seconds: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)).encode()
