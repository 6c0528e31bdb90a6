"""Getting the copy of a server's disk from its host."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import IO, Any

from oslo_utils import units

from nova_nested.common import workloads
from nova_nested.common.exceptions import Unusable
from nova_nested.compute.exceptions import DiskRefused, HostError
from nova_nested.compute.host import resuming
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers import spool
from nova_nested.protocol import extents, messages
from nova_nested.sandbox import disks, images, tickets


class Exports:
    """The copies that one host makes, for snapshots, backups and moves."""

    def __init__(self, host: HostContext) -> None:
        self._host, self._link = host, host.link
        self._one_at_a_time = threading.Lock()

    def begin(self, instance: Any, as_blocks: bool = False) -> int:
        """Have the host make the copy and hold it. Return its size."""
        size = self._link.ask(
            messages.BeginExport(instance.uuid, as_blocks),
            messages.Exported,
            extra_time=self._host.shared.conf.compute.build_timeout,
        ).size
        with _judged():
            disks.check_size(size, instance.flavor, workloads.runtime_of(instance))
        return size

    def begin_local_disk(self, server_id: str, disk: messages.LocalDisk) -> int:
        request = messages.BeginExport(server_id, as_blocks=True, slot=disk.slot)
        size = self._link.ask(request, messages.Exported).size
        if size != disk.size_mb * units.Mi:
            raise DiskRefused(reason=f"{disk.label} is not of its size")
        return size

    def begin_vm_files(self, server_id: str, most_bytes: int) -> int:
        request = messages.BeginExport(server_id, as_blocks=True, slot=messages.FILES_SLOT)
        patience = self._host.shared.conf.compute.build_timeout
        size = self._link.ask(request, messages.Exported, extra_time=patience).size
        if not 0 < size <= most_bytes:
            raise DiskRefused(reason="the VM's other files are too large")
        return size

    def end(self, server_id: str) -> None:
        with contextlib.suppress(HostError):
            self._link.tell(messages.EndExport(server_id))

    @contextlib.contextmanager
    def fetch(self, instance: Any) -> Iterator[tuple[IO[bytes], str]]:
        """An inspected copy on the worker's disk, and its disk format for Glance."""
        runtime = workloads.runtime_of(instance)
        with contextlib.ExitStack() as held:
            try:
                size = self.begin(instance)
                with self._one_at_a_time, _judged():
                    file = held.enter_context(spool.file(self._host))
                    self._receive(instance.uuid, messages.ROOT_SLOT, size, file)
                    images.check(file, disks.snapshot_format(runtime))
            finally:
                self.end(instance.uuid)
            file.seek(0)
            yield file, disks.glance_format(runtime)

    @contextlib.contextmanager
    def fetch_held(
        self, export_id: str, slot: int, size: int, declared: str
    ) -> Iterator[IO[bytes]]:
        """An inspected copy on the worker's disk, of an export that the host has made."""
        with spool.file(self._host) as file:
            with _judged():
                self._receive(export_id, slot, size, file)
                images.check(file, declared)
            file.seek(0)
            yield file

    def _receive(self, server_id: str, slot: int, size: int, file: IO[bytes]) -> None:
        host, arrived = self._host, 0
        whole = tickets.Terms.of(host.record, tickets.Purpose.SNAPSHOT, server_id, size)

        def write(data: memoryview, offset: int) -> None:
            nonlocal arrived
            file.seek(offset)
            file.write(data)
            arrived = offset + len(data)

        def receive_from(start: int | None) -> None:
            terms = dataclasses.replace(whole, size=size - (start or 0))
            with host.shared.streams.to_host(terms) as (ticket, stream):
                self._link.tell_once(messages.SendExport(server_id, ticket, slot, start))
                extents.receive(stream, size, write, start)

        if resuming.is_possible(host.record):
            resuming.carry(host, whole, lambda: arrived, receive_from)
        else:
            receive_from(None)
        file.truncate(size)


@contextlib.contextmanager
def _judged() -> Iterator[None]:
    try:
        yield
    except (Unusable, extents.BrokenTransfer) as error:
        # The remedy that follows is for someone who has uploaded an image.
        raise DiskRefused(reason=str(error).partition(".")[0]) from None
