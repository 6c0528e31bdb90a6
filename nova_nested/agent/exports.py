"""Images of servers' disks, on their way to the cloud."""

import contextlib
import os
import shutil
from pathlib import Path

from nova_nested.agent import commands, extents, space
from nova_nested.agent.config import Config
from nova_nested.agent.errors import AgentError
from nova_nested.agent.registry import Registry
from nova_nested.agent.runtimes.base import Runtime
from nova_nested.agent.server import Places, ServerRecord
from nova_nested.agent.servers import Servers
from nova_nested.protocol import messages


class Exports:
    def __init__(self, config: Config, registry: Registry, servers: Servers) -> None:
        self._known = registry
        self._servers = servers
        self._space = space.of(config)
        self._blocks: dict[str, extents.Packed] = {}
        outgoing = config.state_dir / "outgoing"
        outgoing.mkdir(0o700, exist_ok=True)
        for each in outgoing.iterdir():
            shutil.rmtree(each, ignore_errors=True)

    def begin(self, server_id: str, as_blocks: bool) -> messages.Exported:
        """A running server stands still, and is locked, only while its own disk is copied."""
        places = self._known.places(server_id)
        with self._known.locked(f"export of {server_id}"), contextlib.ExitStack() as locked:
            locked.enter_context(self._known.locked(server_id))
            record = self._known.record(server_id)
            runtime = self._servers.runtime(record.spec.runtime)
            self.end(server_id)
            try:
                if (disk := self._still_disk(record, runtime, places)) != places.disk:
                    locked.close()
                if as_blocks:
                    packed = extents.Packed(runtime.whole_disk(record, places, disk))
                    self._blocks[server_id] = packed
                    return messages.Exported(packed.size)
                size = space.taken_by(disk, places.image(record.spec.image))
                with self._space.claim(size, "an image of the server"):
                    places.export.mkdir(0o700, exist_ok=True)
                    runtime.export(record, places, disk, places.export / "image")
                (places.export / "disk").unlink(missing_ok=True)
            except BaseException:
                self.end(server_id)
                raise
        return messages.Exported((places.export / "image").stat().st_size)

    def read(self, server_id: str, offset: int) -> messages.ExportChunk:
        try:
            if packed := self._blocks.get(server_id):
                return messages.ExportChunk(packed.read(offset, messages.EXPORT_CHUNK_BYTES))
            with (self._known.places(server_id).export / "image").open("rb") as file:
                data = os.pread(file.fileno(), messages.EXPORT_CHUNK_BYTES, offset)
        except FileNotFoundError:
            raise AgentError("The agent restarted while it sent the disk. Try again.") from None
        return messages.ExportChunk(data)

    def end(self, server_id: str) -> None:
        self._blocks.pop(server_id, None)
        shutil.rmtree(self._known.places(server_id).export, ignore_errors=True)

    def _still_disk(self, record: ServerRecord, runtime: Runtime, places: Places) -> Path:
        """The disk of a server that is off, and a copy of any other's."""
        if not (process := self._known.running(places.server_id)):
            return places.disk
        try:
            runtime.pause(places)
            runtime.flush(process)
            with self._space.claim(space.taken_by(places.disk), "a copy of the server's disk"):
                places.export.mkdir(0o700)
                commands.copy_sparse(places.disk, places.export / "disk")
        finally:
            if not record.resting:
                runtime.unpause(places)
        return places.export / "disk"
