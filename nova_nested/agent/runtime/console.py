"""A server's console: its log, and its keyboard."""

import contextlib
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path

from nova_nested.agent.errors import AgentError
from nova_nested.agent.runtime import console_keeper, output_log
from nova_nested.agent.state.server import Places
from nova_nested.agent.system import helpers
from nova_nested.common import threads
from nova_nested.common.process import Process
from nova_nested.protocol.messages import MAX_CONSOLE_BYTES

_POLL_SECONDS, _KEEPER_SECONDS = 0.03, 0.1
_SEND_SECONDS, _KEYS_BYTES = 300, 4096
_KEEPER = helpers.Helper(console_keeper)


def start_keeping(console: int, process: Process, places: Places) -> None:
    logs = (
        places.console_log,
        MAX_CONSOLE_BYTES,
        output_log.path_of(places),
        output_log.FILE_BYTES,
    )
    output_log.path_of(places).touch(0o600)
    places.console_log.touch(0o600)
    os.mkfifo(places.keyboard, 0o600)
    with places.keyboard.open("r+b", buffering=0) as keyboard:
        descriptors = (console, process.descriptor, keyboard.fileno())
        _KEEPER.send(logs, descriptors)


def read(log: Path) -> bytes:
    data = b""
    for part in _parts(log):
        with contextlib.suppress(FileNotFoundError):
            data += part.read_bytes()
    return data[-MAX_CONSOLE_BYTES:]


def note(places: Places, text: str) -> None:
    """Add a line of our own to a server's logs."""
    # The keeper may not have copied the guest's last words yet.
    time.sleep(_KEEPER_SECONDS)
    line, timed = f"nova-nested: {text}\r\n".encode(errors="replace"), output_log.path_of(places)
    with contextlib.suppress(OSError):
        # The keeper of an older agent writes no such log, and a part must not pass for it.
        if timed.exists():
            console_keeper.append(bytes(timed), console_keeper.stamped(line), output_log.FILE_BYTES)
        console_keeper.append(bytes(places.console_log), line, MAX_CONSOLE_BYTES)


class Follower:
    """Reads on in a console's log. It knows a file by its inode, and so survives a rotation."""

    def __init__(self, log: Path) -> None:
        self._log, self._inode, self._offset = log, 0, 0
        with contextlib.suppress(FileNotFoundError):
            status = log.stat()
            self._inode, self._offset = status.st_ino, status.st_size

    def read(self) -> bytes:
        """What has been printed since the last call, or the next part of that."""
        for part in _parts(self._log):
            with contextlib.suppress(FileNotFoundError), part.open("rb") as file:
                status = os.fstat(file.fileno())
                is_another = status.st_ino != self._inode or status.st_size < self._offset
                if part == self._log and is_another:
                    self._inode, self._offset = status.st_ino, 0
                if status.st_ino == self._inode and status.st_size > self._offset:
                    data = os.pread(file.fileno(), MAX_CONSOLE_BYTES, self._offset)
                    self._offset += len(data)
                    return data
        return b""


def attach(find: Callable[[], Places], dial: Callable[[], socket.socket]) -> None:
    """Join a console to a stream, until either is gone. `find` raises once the server is."""
    output = Follower(find().console_log)

    def relay(stream: socket.socket) -> None:
        with stream, contextlib.suppress(OSError, AgentError):
            while True:
                places = find()
                stream.settimeout(_POLL_SECONDS)
                with contextlib.suppress(TimeoutError):
                    if not (keys := stream.recv(_KEYS_BYTES)):
                        return
                    _type_in(places, keys)
                stream.settimeout(_SEND_SECONDS)
                stream.sendall(output.read())

    threads.start(relay, dial())


def _type_in(places: Places, data: bytes) -> None:
    """What a stopped or busy guest does not take is lost, as on a wire."""
    with contextlib.suppress(OSError):
        keyboard = os.open(places.keyboard, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(keyboard, data)
        finally:
            os.close(keyboard)


def _parts(log: Path) -> tuple[Path, Path]:
    return log.with_name(f"{log.name}.old"), log
