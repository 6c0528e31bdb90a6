"""Giving a host a stream to each export that it asks for."""

import functools
import threading
import time

from oslo_log import log

from nova_nested.common import executor, threads
from nova_nested.common.token_bucket import TokenBucket
from nova_nested.compute.exceptions import Explained, HostError
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.volumes.export import Export
from nova_nested.compute.volumes.export_table import ExportTable
from nova_nested.protocol import messages
from nova_nested.sandbox.tickets import Purpose, Terms

LOG = log.getLogger(__name__)

# Questions and streams together. A host that returns needs a stream for every volume.
_PER_SECOND, _BURST = 4, 128
_AT_ONCE = 4
_AWAIT_SECONDS = 30


class VolumeStreams:
    """The streams of one host's volumes. It has a thread only while the host has exports."""

    def __init__(self, host: HostContext, table: ExportTable) -> None:
        self._host, self._table = host, table
        self._lock = threading.Lock()
        self._is_serving = False
        self._bucket = TokenBucket(_PER_SECOND, _BURST)
        self._threads = executor.Executor(_AT_ONCE)
        self._connecting: set[str] = set()

    def serve(self) -> None:
        """Call it after adding an export."""
        with self._lock:
            if not self._is_serving:
                self._is_serving = True
                threads.start(self._serve, name=self._host.name)

    def _serve(self) -> None:
        while self._has_exports():
            self._take_turn()
            try:
                wanted = self._host.link.ask(
                    messages.AwaitVolumes(), messages.VolumesWanted, extra_time=_AWAIT_SECONDS
                )
            except HostError:
                time.sleep(1)
                continue
            # The host may name any ID, and learns nothing of one that is not its own.
            own = self._table.of_host(self._host.id)
            for volume_id in own.keys() & set(wanted.volume_ids) - self._connecting:
                self._take_turn()
                self._connecting.add(volume_id)
                self._threads.submit(functools.partial(self._connect, own[volume_id]))

    def _connect(self, export: Export) -> None:
        attachment = export.attachment
        terms = Terms.of(self._host.record, Purpose.VOLUME, attachment.server_id)
        try:
            ticket = export.issue(self._host.shared.streams, terms)
            takes_server = self._host.record.has(messages.Capability.VOLUME_SERVER)
            server_id = attachment.server_id if takes_server else None
            self._host.link.tell_once(
                messages.ConnectVolume(attachment.volume_id, ticket, server_id)
            )
        except (Explained, HostError) as error:
            LOG.warning("Cannot connect %s: %s", attachment, error)
        finally:
            self._connecting.discard(attachment.volume_id)

    def _has_exports(self) -> bool:
        with self._lock:
            self._is_serving = bool(self._table.of_host(self._host.id))
            return self._is_serving

    def _take_turn(self) -> None:
        while not self._bucket.spend():
            time.sleep(self._bucket.seconds_until(1))
