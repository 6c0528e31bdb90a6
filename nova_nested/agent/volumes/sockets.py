"""Each volume's local socket. Whoever connects is joined to a stream, once the worker gives one.

QEMU's NBD client connects again whenever a stream ends, and holds its requests meanwhile.
"""

import contextlib
import dataclasses
import functools
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any

from nova_nested.agent.config import Config
from nova_nested.protocol import messages

_AWAIT_SECONDS, _OFFER_SECONDS = 20, 2
_OPEN_SECONDS = 20
_FOR_EVER = 2**31 - 1


@dataclasses.dataclass
class _Client:
    """A connection that has no stream yet."""

    connection: socket.socket
    since: float
    offered_at: float = float("-inf")


class VolumeSockets:
    """Listens for the volumes of the servers that run."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "volumes"
        self._changed = threading.Condition()
        self._listening: dict[str, socket.socket] = {}
        self._waiting: dict[str, _Client] = {}
        self._asked_at = float("-inf")

    @property
    def is_served(self) -> bool:
        """Whether a worker has lately asked which volumes need streams."""
        return time.monotonic() - self._asked_at < _AWAIT_SECONDS + _OFFER_SECONDS

    def blockdev(self, volume: messages.Volume, name: str) -> dict[str, Any]:
        """QEMU's options for a client of the volume's socket."""
        return {
            "driver": "nbd",
            "node-name": name,
            "server": {"type": "unix", "path": str(self._folder / volume.id)},
            "export": messages.NBD_EXPORT,
            "open-timeout": _OPEN_SECONDS,
            "reconnect-delay": _FOR_EVER,
            "read-only": volume.read_only,
            "discard": "unmap",
        }

    def open(self, volume_id: str, owner: int) -> None:
        with self._changed:
            if volume_id in self._listening:
                return
            self._folder.mkdir(exist_ok=True)
            self._folder.chmod(0o711)
            path, listening = self._folder / volume_id, socket.socket(socket.AF_UNIX)
            path.unlink(missing_ok=True)
            listening.bind(str(path))
            path.chmod(0o600)
            os.chown(path, owner, owner)
            listening.listen()
            self._listening[volume_id] = listening
        threading.Thread(target=self._accept, args=[volume_id, listening], daemon=True).start()

    def close(self, volume_id: str) -> None:
        with self._changed:
            (self._folder / volume_id).unlink(missing_ok=True)
            if listening := self._listening.pop(volume_id, None):
                listening.shutdown(socket.SHUT_RDWR)
            if client := self._waiting.pop(volume_id, None):
                client.connection.close()

    def seconds_stalled(self, volume_id: str) -> float:
        client = self._waiting.get(volume_id)
        return time.monotonic() - client.since if client else 0

    def wanted(self) -> tuple[str, ...]:
        """Wait for some. One that gets no stream is named again after a while."""
        with self._changed:
            self._asked_at = started = time.monotonic()
            while (now := time.monotonic()) < started + _AWAIT_SECONDS:
                due = [v for v, c in self._waiting.items() if now - c.offered_at >= _OFFER_SECONDS]
                for volume_id in (due := due[: messages.MAX_VOLUMES]):
                    self._waiting[volume_id].offered_at = now
                if due:
                    return tuple(due)
                self._changed.wait(_OFFER_SECONDS)
        return ()

    def take(self, volume_id: str) -> socket.socket | None:
        with self._changed:
            client = self._waiting.pop(volume_id, None)
        return client.connection if client else None

    def _accept(self, volume_id: str, listening: socket.socket) -> None:
        with listening, contextlib.suppress(OSError):
            while True:
                connection, _ = listening.accept()
                with self._changed:
                    if former := self.take(volume_id):
                        former.close()
                    self._waiting[volume_id] = _Client(connection, time.monotonic())
                    self._changed.notify_all()


def of(config: Config) -> VolumeSockets:
    """The one that all parts of the agent share."""
    return _shared(config.run_dir)


_shared = functools.cache(VolumeSockets)
