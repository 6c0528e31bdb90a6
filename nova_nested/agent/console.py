"""A server's console: its log, and its keyboard."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nova_nested.agent import console_keeper, helpers
from nova_nested.agent.errors import AgentError
from nova_nested.agent.process import Process
from nova_nested.agent.server import Places
from nova_nested.protocol.messages import MAX_CONSOLE_BYTES, ConsoleNews, Cursor

_FOLLOW_SECONDS, _POLL_SECONDS, _KEEPER_SECONDS = 3, 0.03, 0.1
_SEND_SECONDS, _KEYS_BYTES = 300, 4096
_KEEPER = helpers.Helper(console_keeper)


def start_keeping(console: int, process: Process, places: Places) -> None:
    places.console_log.touch(0o600)
    os.mkfifo(places.keyboard, 0o600)
    with places.keyboard.open("r+b", buffering=0) as keyboard:
        descriptors = (console, process.descriptor, keyboard.fileno())
        _KEEPER.send((places.console_log, MAX_CONSOLE_BYTES), descriptors)


def read(log: Path) -> bytes:
    data = b""
    for part in _parts(log):
        with contextlib.suppress(FileNotFoundError):
            data += part.read_bytes()
    return data[-MAX_CONSOLE_BYTES:]


def note(places: Places, text: str) -> None:
    """Add a line of our own to the log of a server that has ended."""
    # The keeper may not have copied the guest's last words yet.
    time.sleep(_KEEPER_SECONDS)
    with contextlib.suppress(OSError), places.console_log.open("ab") as log:
        log.write(f"nova-nested: {text}\r\n".encode(errors="replace"))


def follow(log: Path, after: Cursor | None, seconds: float = _FOLLOW_SECONDS) -> ConsoleNews:
    """A cursor names a file by its inode, and so survives the log's rotation."""
    deadline = time.monotonic() + seconds
    cursor = after or Cursor(0, 0)
    while True:
        for part in _parts(log):
            with contextlib.suppress(FileNotFoundError), part.open("rb") as file:
                status = os.fstat(file.fileno())
                if part == log and after is None:
                    return ConsoleNews(b"", Cursor(status.st_ino, status.st_size))
                if part == log and (status.st_ino != cursor.file or status.st_size < cursor.offset):
                    cursor = Cursor(status.st_ino, 0)
                if status.st_ino == cursor.file and status.st_size > cursor.offset:
                    data = os.pread(file.fileno(), MAX_CONSOLE_BYTES, cursor.offset)
                    return ConsoleNews(data, Cursor(cursor.file, cursor.offset + len(data)))
        if time.monotonic() >= deadline:
            return ConsoleNews(b"", cursor)
        time.sleep(_POLL_SECONDS)


def attach(find: Callable[[], Places], dial: Callable[[], socket.socket]) -> None:
    """Join a console to a stream, until either is gone. `find` raises once the server is."""
    start = follow(find().console_log, None, seconds=0).cursor

    def relay(stream: socket.socket, cursor: Cursor) -> None:
        with stream, contextlib.suppress(OSError, AgentError):
            while True:
                stream.settimeout(_POLL_SECONDS)
                with contextlib.suppress(TimeoutError):
                    if not (keys := stream.recv(_KEYS_BYTES)):
                        return
                    type_in(find(), keys)
                news = follow(find().console_log, cursor, seconds=0)
                stream.settimeout(_SEND_SECONDS)
                stream.sendall(news.data)
                cursor = news.cursor

    threading.Thread(target=relay, args=(dial(), start), daemon=True).start()


def type_in(places: Places, data: bytes) -> None:
    """What a stopped or busy guest does not take is lost, as on a wire."""
    with contextlib.suppress(OSError):
        keyboard = os.open(places.keyboard, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(keyboard, data)
        finally:
            os.close(keyboard)


def _parts(log: Path) -> tuple[Path, Path]:
    return log.with_name(f"{log.name}.old"), log
