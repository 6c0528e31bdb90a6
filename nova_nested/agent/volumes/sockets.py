"""Each volume's local socket, and the relay behind it that joins its clients to streams.

QEMU's NBD client connects again whenever a stream ends, and holds its requests meanwhile. A socket
belongs to one server, since the record of another may still name the same volume.
"""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
import threading
import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from nova_nested.agent.config import Config
from nova_nested.agent.errors import CommandFailed
from nova_nested.agent.link import identity
from nova_nested.agent.state.server import ServerRecord
from nova_nested.agent.system import commands
from nova_nested.agent.volumes import relay
from nova_nested.agent.volumes.relay_files import RelayFiles
from nova_nested.common import threads
from nova_nested.common.process import Process
from nova_nested.protocol import messages

LOG = logging.getLogger(__name__)

_AWAIT_SECONDS, _OFFER_SECONDS, _LOOK_SECONDS = 20, 2, 0.5
# The worker moves an export that it is asked for, which a gateway's restart is not worth.
_REDIAL_SECONDS = 2
_STALL_SECONDS = 15
_OTHER_SERVERS_SECONDS = 30
_OPEN_SECONDS = 20
_FOR_EVER = 2**31 - 1


class _Key(NamedTuple):
    server_id: str
    volume_id: str


@dataclasses.dataclass
class _Open:
    """A volume whose socket is open."""

    files: RelayFiles
    relay: Process
    offer_at: float = float("-inf")


class VolumeSockets:
    """Keeps a relay for each volume of the servers that run, and gets it tickets."""

    def __init__(self, run_dir: Path, identity_file: Path) -> None:
        self._folder, self._identity_file = run_dir / "volumes", identity_file
        self._changed = threading.Condition()
        self._open: dict[_Key, _Open] = {}
        self._asked_at = float("-inf")
        self._told_stalled: tuple[str, ...] = ()
        self._has_stopped = False

    @property
    def is_served(self) -> bool:
        """Whether a worker has lately asked which volumes need tickets."""
        return time.monotonic() - self._asked_at < _AWAIT_SECONDS + _OFFER_SECONDS

    def blockdev(self, server_id: str, volume: messages.Volume, name: str) -> dict[str, Any]:
        """QEMU's options for a client of the volume's socket."""
        return {
            "driver": "nbd",
            "node-name": name,
            "server": {"type": "unix", "path": str(self._files(server_id, volume.id).socket)},
            "export": messages.NBD_EXPORT,
            # Without this, QEMU waits for a stream until the socket is closed.
            **({"open-timeout": _OPEN_SECONDS} if _has_open_timeout() else {}),
            "reconnect-delay": _FOR_EVER,
            "read-only": volume.read_only,
            "discard": "unmap",
        }

    def size_file(self, server_id: str, volume_id: str) -> Path:
        """The file with the size of a container's volume in bytes, once its client connects."""
        return self._files(server_id, volume_id).size

    def open(self, server: ServerRecord, volume_id: str) -> None:
        """Have a relay listen for the volume. One that an earlier agent has started is kept."""
        key = _Key(server.spec.id, volume_id)
        with self._changed:
            if key in self._open:
                return
            files = self._files(*key)
            running = Process.recall(files.process) or self._start(server, key)
            self._open[key] = made = _Open(files, running)
            self._changed.notify_all()
        threads.start(self._keep_running, server, key, made)

    def close(self, server_id: str, volume_id: str) -> None:
        files = self._files(server_id, volume_id)
        with self._changed:
            self._open.pop(_Key(server_id, volume_id), None)
            if running := Process.recall(files.process):
                running.send(signal.SIGKILL)
                running.wait()
            files.remove()

    def seconds_stalled(self, server_id: str, volume_id: str) -> float:
        """How long the volume's client has been waiting, for a stream or for an answer."""
        files = self._files(server_id, volume_id)
        return max(files.seconds_in(each) for each in (files.waiting, files.unanswered))

    def wanted(self, with_stalls: bool = False) -> messages.VolumesWanted:
        """Wait for some volumes. One that gets no stream is named again after a while."""
        with self._changed:
            self._asked_at = started = time.monotonic()
            while True:
                now, stalled = time.monotonic(), self._stalled() if with_stalls else ()
                due = [key for key, each in self._open.items() if _is_due(each, now)]
                for key in (due := due[: messages.MAX_VOLUMES]):
                    self._open[key].offer_at = now + _OFFER_SECONDS
                is_over = self._has_stopped or now > started + _AWAIT_SECONDS
                if due or is_over or stalled != self._told_stalled:
                    self._told_stalled = stalled
                    return messages.VolumesWanted(tuple(each.volume_id for each in due), stalled)
                self._changed.wait(_LOOK_SECONDS)

    def stop_waiting(self) -> None:
        with self._changed:
            self._has_stopped = True
            self._changed.notify_all()

    def give(self, volume_id: str, server_id: str | None, ticket: messages.Ticket) -> None:
        """Give a ticket to the relay of the server that the worker names."""
        is_given = False
        with self._changed:
            for key, each in self._open.items():
                if key.volume_id != volume_id:
                    continue
                if not is_given and server_id in (None, key.server_id):
                    each.files.give(ticket)
                    is_given = True
                else:
                    # It is a server's that has lost the volume, and would ask for ever.
                    each.offer_at = time.monotonic() + _OTHER_SERVERS_SECONDS

    def _stalled(self) -> tuple[str, ...]:
        found = {key.volume_id for key in self._open if self.seconds_stalled(*key) > _STALL_SECONDS}
        return tuple(sorted(found)[: messages.MAX_VOLUMES])

    def _files(self, server_id: str, volume_id: str) -> RelayFiles:
        """The files of a volume, for whose socket both IDs together would be too long."""
        return RelayFiles(self._folder / uuid.uuid5(uuid.NAMESPACE_OID, server_id + volume_id).hex)

    def _start(self, server: ServerRecord, key: _Key) -> Process:
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o711)
        files = self._files(*key)
        started = relay.start(files, self._identity_file, server.spec.runtime == "container")
        os.chown(files.socket, server.first_id, server.first_id)
        # A client that was started before an upgrade dials the volume's ID.
        former = self._folder / key.volume_id
        if former.is_socket() and former.lstat().st_uid == server.first_id:
            former.unlink()
            former.symlink_to(files.socket)
        return started

    def _keep_running(self, server: ServerRecord, key: _Key, opened: _Open) -> None:
        while opened.relay.wait():
            with self._changed, contextlib.suppress(OSError):
                if self._open.get(key) is not opened:
                    return
                LOG.warning("The relay of volume %s has ended. Starting another.", key.volume_id)
                opened.relay = self._start(server, key)
            time.sleep(1)


def _is_due(volume: _Open, now: float) -> bool:
    files = volume.files
    is_lacking = not files.ticket.exists() or files.seconds_in(files.waiting) > _REDIAL_SECONDS
    return is_lacking and now >= volume.offer_at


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
    return _shared(config.run_dir, identity.joined_file(config))


_shared = functools.cache(VolumeSockets)
