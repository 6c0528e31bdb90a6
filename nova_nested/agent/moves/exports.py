"""Images of servers' disks, on their way to the cloud."""

import contextlib
import functools
import logging
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

from nova_nested.agent import migrate
from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.link import streams
from nova_nested.agent.runtime.base import Runtime
from nova_nested.agent.servers import quiescing
from nova_nested.agent.servers.lifecycle import Servers
from nova_nested.agent.state import space
from nova_nested.agent.state.registry import Registry
from nova_nested.agent.state.server import Places, ServerRecord
from nova_nested.agent.system import commands, copies, ext4
from nova_nested.agent.vm import vm_files
from nova_nested.common import pump, threads
from nova_nested.protocol import extents, messages

LOG = logging.getLogger(__name__)


class Exports:
    """The copies that are ready. Each is held open, and so outlasts setting its server aside."""

    def __init__(self, config: Config, registry: Registry, servers: Servers) -> None:
        self._registry = registry
        self._servers = servers
        self._space = space.of(config)
        self._files: dict[tuple[str, int], IO[bytes]] = {}
        self._streams: dict[tuple[str, int], socket.socket] = {}
        outgoing = config.state_dir / "outgoing"
        outgoing.mkdir(0o700, exist_ok=True)
        for each in outgoing.iterdir():
            shutil.rmtree(each, ignore_errors=True)

    def begin(self, server_id: str, as_blocks: bool) -> messages.Exported:
        """A running server is locked only while its own disk is copied."""
        places = self._registry.places(server_id)
        with self._registry.locked(f"export of {server_id}"), contextlib.ExitStack() as locked:
            locked.enter_context(self._registry.locked(server_id))
            record = self._registry.record(server_id)
            runtime = self._servers.runtime(record.spec.runtime)
            self.end(server_id)
            try:
                if (disk := self._still_disk(record, runtime, places)) != places.disk:
                    locked.close()
                made = disk = migrate.standalone_disk(record, places, disk)
                if as_blocks:
                    ext4.wait_until_unmounted(disk)
                else:
                    size = space.taken_by(disk, places.image(record.spec.image))
                    with self._space.claim(size, "an image of the server"):
                        places.export.mkdir(0o700, exist_ok=True)
                        runtime.export(record, places, disk, made := places.export / "image")
                self._files[server_id, messages.ROOT_SLOT] = made.open("rb")
                return messages.Exported(made.stat().st_size)
            finally:
                shutil.rmtree(places.export, ignore_errors=True)

    def begin_local_disk(self, server_id: str, slot: int) -> messages.Exported:
        with self._registry.locked(server_id):
            if self._registry.running(server_id):
                raise AgentError("The server is running. Stop it first.")
            disk = self._registry.places(self._registry.record(server_id).spec.id).local_disk(slot)
            ext4.wait_until_unmounted(disk)
            self._files[server_id, slot] = disk.open("rb")
            return messages.Exported(disk.stat().st_size)

    def begin_vm_files(self, server_id: str) -> messages.Exported:
        with self._registry.locked(server_id):
            places = self._registry.places(self._registry.record(server_id).spec.id)
            files = vm_files.to_bundle(places, is_running=bool(self._registry.running(server_id)))
            with self._space.claim(space.taken_by(*files), "a copy of the server's files"):
                bundle = tempfile.TemporaryFile(dir=places.export.parent)  # noqa: SIM115
                vm_files.pack(files, bundle)
            self._files[server_id, messages.FILES_SLOT] = bundle
            return messages.Exported(os.fstat(bundle.fileno()).st_size)

    def hold(self, export_id: str, slot: int, file: Path) -> messages.Exported:
        """Make a file the one export of this ID. The caller may remove it."""
        self.end(export_id)
        self._files[export_id, slot] = file.open("rb")
        return messages.Exported(file.stat().st_size)

    def send(self, request: messages.SendExport, dial: Callable[[], socket.socket]) -> None:
        """Return once the stream is open. Its other end judges the outcome."""
        key, is_resumable = (request.server_id, request.slot), request.start is not None
        if not (held := self._files.get(key)):
            raise AgentError(
                "The copy of the disk is gone, since the agent has restarted or could not read it. "
                "Try again."
            )
        with contextlib.ExitStack() as unless_open, streams.resumable(is_resumable):
            # A descriptor of its own, since the export may end at any time.
            file = unless_open.enter_context(os.fdopen(os.dup(held.fileno()), "rb"))
            stream = dial()
            unless_open.pop_all()
        self._cut(key)
        self._streams[key] = stream
        if not is_resumable:
            self._close(key)

        def send() -> None:
            threads.lower_priority()
            with file, stream:
                try:
                    extents.send(file, stream, request.start)
                except (OSError, extents.BrokenTransfer) as error:
                    LOG.error("Cannot send the disk of server %s: %s", request.server_id, error)
                    if isinstance(error, extents.BrokenTransfer) and self._files.get(key) is held:
                        self._close(key)

        threads.start(send, name=threading.current_thread().name)

    def end(self, server_id: str) -> None:
        for key in {*self._files, *self._streams}:
            if key[0] == server_id:
                self._close(key)
                self._cut(key)

    def _close(self, key: tuple[str, int]) -> None:
        if file := self._files.pop(key, None):
            file.close()

    def _cut(self, key: tuple[str, int]) -> None:
        if stream := self._streams.pop(key, None):
            pump.cut(stream)

    def _still_disk(self, record: ServerRecord, runtime: Runtime, places: Places) -> Path:
        """The disk of a server that is off, and a copy of any other's."""
        if not (process := self._registry.running(places.server_id)):
            return places.disk
        places.export.mkdir(0o700)
        copy = copies.Copy(
            places.export / "disk",
            lambda size: self._space.claim(size, "a copy of the server's disk"),
        )
        copy.draft(places.disk)
        flush = functools.partial(runtime.flush, process)
        with quiescing.paused(record, runtime, places, flush, commands.LONG_SECONDS) as pause:
            copy.update(places.disk, lambda: pause.is_overdue)
        return places.export / "disk"
