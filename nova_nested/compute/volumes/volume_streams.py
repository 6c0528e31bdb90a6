"""Giving a host the ticket of each export that it asks for, and showing the volumes that stall."""

import contextlib
import threading
import time
from collections.abc import Collection, Mapping

from oslo_log import log

from nova_nested.common import executor, threads
from nova_nested.common.token_bucket import TokenBucket
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.volumes.attachment import Attachment
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.sandbox import tickets

LOG = log.getLogger(__name__)

# Questions and tickets together. A host that returns may need a ticket for every volume.
_PER_SECOND, _BURST = 4, 128
_AT_ONCE = 4
_AWAIT_SECONDS = 30
_STALL_SECONDS = 15


class VolumeStreams:
    """The tickets of one host's volumes. It has a thread only while the host has exports."""

    def __init__(self, host: HostContext, table: ExportTable) -> None:
        self._host, self._table = host, table
        self._lock = threading.Lock()
        self._is_serving = self._is_closed = False
        self._bucket = TokenBucket(_PER_SECOND, _BURST)
        self._threads = executor.Executor(_AT_ONCE)
        self._connecting: set[str] = set()
        # By volume, why its last ticket could not be given.
        self._problems: dict[str, str] = {}

    def serve(self) -> None:
        """Call it after adding an export."""
        with self._lock:
            if not self._is_serving:
                self._is_serving = True
                threads.start(self._serve, name=self._host.name)

    def close(self) -> None:
        self._is_closed = True

    def probe(self, attachment: Attachment) -> None:
        """Raise if the volume does not open."""
        self._table.probe(attachment, self._key)

    def connect(self, attachment: Attachment, has_grown: bool = False) -> None:
        """Export a volume from this machine, and give the host its ticket."""
        record = self._host.record
        if record.needs_upgrade:
            raise Explained(text=tickets.UPGRADE)
        server_id = attachment.server_id if record.has(messages.Capability.VOLUME_SERVER) else None

        def tell(ticket: messages.Ticket) -> None:
            self._host.link.tell_once(
                messages.ConnectVolume(attachment.volume_id, ticket, server_id)
            )

        redirect = tell if self._redials else lambda _: None
        tell(self._table.serve(attachment, self._key, redirect, has_grown))

    @property
    def _key(self) -> str:
        return self._host.record.key_fingerprint or ""

    @property
    def _redials(self) -> bool:
        return self._host.record.has(messages.Capability.VOLUME_REDIAL)

    def _serve(self) -> None:
        while self._has_exports():
            self._take_turn()
            try:
                self._answer_host()
            except Exception as error:
                LOG.warning("Cannot serve the volumes of %s: %s", self._host.name, error)
                time.sleep(1)
        if not self._is_closed:
            with contextlib.suppress(Exception):
                self._host.stalls.note(records.StallKind.VOLUME, {})

    def _answer_host(self) -> None:
        question = messages.AwaitVolumes(with_stalls=self._redials)
        try:
            wanted = self._host.link.ask(
                question, messages.VolumesWanted, extra_time=_AWAIT_SECONDS
            )
        except HostError:
            time.sleep(1)
            if self._host.link.connection.seconds_lost > _STALL_SECONDS:
                self._show_stalls(self._without_stream())
            return
        # The host may name any ID, and learns nothing of one that is not its own.
        own = self._own()
        for volume_id in own.keys() & set(wanted.volume_ids) - self._connecting:
            self._take_turn()
            self._connecting.add(volume_id)
            self._threads.submit(self._connect, own[volume_id])
        self._show_stalls(wanted.stalled)
        self._stop_unused(own)

    def _connect(self, attachment: Attachment) -> None:
        try:
            self.connect(attachment)
            self._problems.pop(attachment.volume_id, None)
        except Exception as error:
            LOG.warning("Cannot connect %s: %s", attachment, error)
            if isinstance(error, Explained):
                self._problems[attachment.volume_id] = str(error)
        finally:
            self._connecting.discard(attachment.volume_id)

    def _without_stream(self) -> list[str]:
        """The volumes of running servers that this machine holds, and that have no stream."""
        return [
            volume_id
            for volume_id, each in self._own().items()
            if self._host.link.report.is_running(each.server_id)
            and any(not held.is_carried for held in self._table.held.of(volume_id, self._host.id))
        ]

    def _show_stalls(self, volume_ids: Collection[str]) -> None:
        own = self._own()
        causes = {
            own[each].server_id: self._cause(each) for each in sorted(own.keys() & volume_ids)
        }
        if not self._is_closed:
            self._host.stalls.note(records.StallKind.VOLUME, causes)

    def _cause(self, volume_id: str) -> str:
        if problem := self._problems.get(volume_id):
            return problem
        waits = f"Reads and writes of volume {volume_id} wait"
        if self._host.link.connection.channel is None:
            return (
                f"{waits} for its host to reach the cloud. Check the host and its internet "
                "connection."
            )
        return f"{waits} for the cloud's gateway or its storage. If that lasts, ask the operator."

    def _stop_unused(self, own: Mapping[str, Attachment]) -> None:
        """Stop the NBD servers of servers that do not run. Each would take tens of megabytes."""
        for export in self._table.held:
            is_own = own.get(export.attachment.volume_id) == export.attachment
            if not is_own or self._host.link.report.is_running(export.attachment.server_id):
                continue
            if export.grant and export.is_unused:
                self._table.held.stop(export)

    def _own(self) -> dict[str, Attachment]:
        return self._table.of_host(self._host.id)

    def _has_exports(self) -> bool:
        with self._lock:
            self._is_serving = not self._is_closed and bool(self._own())
            return self._is_serving

    def _take_turn(self) -> None:
        while not self._bucket.spend():
            time.sleep(self._bucket.seconds_until(1))
