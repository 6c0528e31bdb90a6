"""Getting the copy of a server's disk from its host, which chooses nothing but the bytes."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from concurrent import futures
from typing import IO, Any, Self

from nova import exception
from oslo_utils import units

from nova_nested import workloads
from nova_nested.compute import channel as channels
from nova_nested.compute import link as links
from nova_nested.compute import spool
from nova_nested.protocol import messages
from nova_nested.sandbox import images as inspection

# Together they stay within what the gateway lets a host send in a burst.
_CHUNKS_IN_FLIGHT = 6


class DiskRefused(exception.NovaException):
    msg_fmt = "The delegated host sent a disk that is refused: %(reason)s."


@dataclasses.dataclass(frozen=True)
class MovedDisk:
    """Where a disk waits for its destination. As text, it is what Nova calls disk_info."""

    image_id: str
    as_blocks: bool

    @classmethod
    def parse(cls, disk_info: str) -> Self:
        return cls(disk_info.removeprefix("blocks:"), disk_info.startswith("blocks:"))

    def __str__(self) -> str:
        return "blocks:" * self.as_blocks + self.image_id


class DiskReceiver:
    def __init__(self, link: links.Link, options: Any, host_project: str) -> None:
        self._link = link
        self._options = options
        self._host_project = host_project
        self._one_at_a_time = threading.Lock()

    @contextlib.contextmanager
    def copy_of(self, instance: Any, as_blocks: bool = False) -> Iterator[tuple[IO[bytes], str]]:
        """The file, and its disk format for Glance."""
        runtime = workloads.Workload.of_image(instance.image_meta).runtime
        limit_gb = spool.largest_copy_gb(instance)
        with contextlib.ExitStack() as held:
            try:
                size = self._link.ask(
                    messages.BeginExport(instance.uuid, as_blocks),
                    messages.Exported,
                    extra_time=self._options.build_timeout,
                ).size
                if size > limit_gb * units.Gi:
                    raise DiskRefused(reason=f"it is larger than {limit_gb} GiB")
                with self._one_at_a_time:
                    file = held.enter_context(spool.file(self._host_project, self._options))
                    self._receive(instance.uuid, size, file)
                inspection.check(file, "blocks" if as_blocks else spool.FORMATS[runtime])
            except inspection.Unusable as error:
                raise DiskRefused(reason=str(error).partition(".")[0]) from None
            finally:
                with contextlib.suppress(links.HostUnreachable, links.HostFailed):
                    self._link.tell(messages.EndExport(instance.uuid))
            file.seek(0)
            yield file, spool.DISK_FORMATS[runtime]

    def _receive(self, server_id: str, size: int, file: IO[bytes]) -> None:
        in_flight: collections.deque[futures.Future[messages.Result]] = collections.deque()

        def take() -> None:
            data = self._link.collect(in_flight.popleft(), messages.ExportChunk).data
            if len(data) != min(messages.EXPORT_CHUNK_BYTES, size - file.tell()):
                raise DiskRefused(reason="it is not of the size that was announced")
            file.write(data)

        try:
            for offset in range(0, size, messages.EXPORT_CHUNK_BYTES):
                in_flight.append(self._link.submit(messages.ReadExport(server_id, offset)))
                if len(in_flight) >= _CHUNKS_IN_FLIGHT:
                    take()
            while in_flight:
                take()
        except channels.ChannelClosed:
            raise links.HostUnreachable(why="lost its connection while it sent a disk") from None
