"""Each volume's local socket. Whoever connects is joined to a stream, once the worker gives one.

QEMU's NBD client connects again whenever a stream ends, and holds its requests meanwhile. A socket
belongs to one server, since the record of another may still name the same volume.
"""

import contextlib
import dataclasses
import functools
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from nova_nested.agent.config import Config
from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.system import commands
from nova_nested.common import threads
from nova_nested.protocol import messages

_AWAIT_SECONDS, _OFFER_SECONDS = 20, 2
_OPEN_SECONDS = 20
_FOR_EVER = 2**31 - 1


class _Key(NamedTuple):
    server_id: str
    volume_id: str


@dataclasses.dataclass
class Client:
    """A connection that has no stream yet."""

    connection: socket.socket
    # Where the relay of a container's volume notes the volume's size.
    size_file: Path | None
    since: float
    offered_at: float = float("-inf")


class VolumeSockets:
    """Listens for the volumes of the servers that run."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "volumes"
        self._changed = threading.Condition()
        self._listening: dict[_Key, socket.socket] = {}
        self._waiting: dict[_Key, Client] = {}
        self._asked_at = float("-inf")
        self._has_stopped = False

    @property
    def is_served(self) -> bool:
        """Whether a worker has lately asked which volumes need streams."""
        return time.monotonic() - self._asked_at < _AWAIT_SECONDS + _OFFER_SECONDS

    def blockdev(self, server_id: str, volume: messages.Volume, name: str) -> dict[str, Any]:
        """QEMU's options for a client of the volume's socket."""
        return {
            "driver": "nbd",
            "node-name": name,
            "server": {"type": "unix", "path": str(self._path(server_id, volume.id))},
            "export": messages.NBD_EXPORT,
            # Without this, QEMU waits for a stream until the socket is closed.
            **({"open-timeout": _OPEN_SECONDS} if _has_open_timeout() else {}),
            "reconnect-delay": _FOR_EVER,
            "read-only": volume.read_only,
            "discard": "unmap",
        }

    def size_file(self, server_id: str, volume_id: str) -> Path:
        """The file with the size of a container's volume in bytes, once its client connects."""
        return self._path(server_id, volume_id).with_suffix(".size")

    def open(self, server: ServerRecord, volume_id: str) -> None:
        key = _Key(server.spec.id, volume_id)
        with self._changed:
            if key in self._listening:
                return
            self._folder.mkdir(exist_ok=True)
            self._folder.chmod(0o711)
            path, listening = self._path(*key), socket.socket(socket.AF_UNIX)
            path.unlink(missing_ok=True)
            listening.bind(str(path))
            path.chmod(0o600)
            os.chown(path, server.first_id, server.first_id)
            listening.listen()
            self._listening[key] = listening
            # A client that was started before an upgrade dials the volume's ID.
            former = self._folder / volume_id
            if former.is_socket() and former.lstat().st_uid == server.first_id:
                former.unlink()
                former.symlink_to(path)
        size_file = self.size_file(*key) if server.spec.runtime == "container" else None
        threads.start(self._accept, key, listening, size_file)

    def close(self, server_id: str, volume_id: str) -> None:
        key = _Key(server_id, volume_id)
        with self._changed:
            self._path(*key).unlink(missing_ok=True)
            self.size_file(*key).unlink(missing_ok=True)
            if listening := self._listening.pop(key, None):
                listening.shutdown(socket.SHUT_RDWR)
            if client := self._waiting.pop(key, None):
                client.connection.close()

    def seconds_stalled(self, server_id: str, volume_id: str) -> float:
        client = self._waiting.get(_Key(server_id, volume_id))
        return time.monotonic() - client.since if client else 0

    def wanted(self) -> tuple[str, ...]:
        """Wait for some volumes. One that gets no stream is named again after a while."""
        with self._changed:
            self._asked_at = started = time.monotonic()
            while (now := time.monotonic()) < started + _AWAIT_SECONDS and not self._has_stopped:
                due = [k for k, c in self._waiting.items() if now - c.offered_at >= _OFFER_SECONDS]
                for key in (due := due[: messages.MAX_VOLUMES]):
                    self._waiting[key].offered_at = now
                if due:
                    return tuple(each.volume_id for each in due)
                self._changed.wait(_OFFER_SECONDS)
        return ()

    def stop_waiting(self) -> None:
        with self._changed:
            self._has_stopped = True
            self._changed.notify_all()

    def take(self, volume_id: str, server_id: str | None) -> Client | None:
        """The waiting client of the server that the worker names."""
        found = None
        with self._changed:
            for key in [each for each in self._waiting if each.volume_id == volume_id]:
                if not found and server_id in (None, key.server_id):
                    found = self._waiting.pop(key)
                else:
                    # Each offer would make the worker end the stream of the rightful server.
                    self._waiting[key].offered_at = float("inf")
        return found

    def _path(self, server_id: str, volume_id: str) -> Path:
        """The path of a volume's socket, for which both IDs together would be too long."""
        return self._folder / uuid.uuid5(uuid.NAMESPACE_OID, server_id + volume_id).hex

    def _accept(self, key: _Key, listening: socket.socket, size_file: Path | None) -> None:
        with listening, contextlib.suppress(OSError):
            while True:
                connection, _ = listening.accept()
                with self._changed:
                    if former := self._waiting.pop(key, None):
                        former.connection.close()
                    self._waiting[key] = Client(connection, size_file, time.monotonic())
                    self._changed.notify_all()


@functools.cache
def _has_open_timeout() -> bool:
    """Whether QEMU's NBD client has that option. One that has it objects to its value."""
    try:
        commands.run("qemu-img", "info", "--image-opts", "driver=nbd,open-timeout=never")
    except CommandFailed as error:
        return "'open-timeout' expects" in error.output
    return False


def of(config: Config) -> VolumeSockets:
    """The one that all parts of the agent share."""
    return _shared(config.run_dir)


_shared = functools.cache(VolumeSockets)
