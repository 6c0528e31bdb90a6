"""Images of servers' disks, on their way to the cloud."""

import os
import shutil
from pathlib import Path

from nova_nested.agent import commands
from nova_nested.agent.errors import AgentError
from nova_nested.agent.registry import Registry
from nova_nested.agent.servers import Servers
from nova_nested.protocol import messages

_COPY_SECONDS = 840


class Exports:
    def __init__(self, state_dir: Path, registry: Registry, servers: Servers) -> None:
        self._known = registry
        self._servers = servers
        shutil.rmtree(state_dir / "outgoing", ignore_errors=True)
        (state_dir / "outgoing").mkdir(0o700)

    def begin(self, server_id: str) -> messages.Exported:
        """A running server stands still only while its own disk is copied."""
        places = self._known.places(server_id)
        with self._known.locked(server_id):
            record, process = self._known.record(server_id), self._known.running(server_id)
            runtime = self._servers.runtime(record.spec.runtime)
            self.end(server_id)
            places.export.mkdir(0o700)
            try:
                disk = places.export / "disk" if process else places.disk
                if process:
                    try:
                        runtime.pause(places)
                        runtime.flush(process)
                        copy = ("cp", "--preserve", "--sparse=always", "--reflink=auto")
                        commands.run(*copy, places.disk, disk, timeout=_COPY_SECONDS)
                    finally:
                        if not record.resting:
                            runtime.unpause(places)
                runtime.export(record, places, disk, places.export / "image")
                (places.export / "disk").unlink(missing_ok=True)
            except BaseException:
                self.end(server_id)
                raise
        return messages.Exported((places.export / "image").stat().st_size)

    def read(self, server_id: str, offset: int) -> messages.ExportChunk:
        try:
            with (self._known.places(server_id).export / "image").open("rb") as file:
                data = os.pread(file.fileno(), messages.EXPORT_CHUNK_BYTES, offset)
        except FileNotFoundError:
            raise AgentError("The agent restarted while it sent the disk. Try again.") from None
        return messages.ExportChunk(data)

    def end(self, server_id: str) -> None:
        shutil.rmtree(self._known.places(server_id).export, ignore_errors=True)
