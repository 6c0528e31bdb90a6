"""Standing in for the agents of standby hosts, so that Nova takes those hosts for up."""

import contextlib
import time

from nova import context as nova_context
from nova import exception
from nova.scheduler.client import report
from oslo_log import log

from nova_nested.compute.host.context import HostContext
from nova_nested.compute.host.delegation import Delegation
from nova_nested.compute.nova_compat import service
from nova_nested.compute.servers import waiting
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.compute.worker.host_service import HostService
from nova_nested.compute.worker.worker import Worker
from nova_nested.db import leases, records, standbys

LOG = log.getLogger(__name__)

# A broker that restarts forgets the queues that are not durable.
_DECLARE_SECONDS = 15
# Registering takes Nova a while for each, and creates must not wait for all of that.
_REGISTERING_SECONDS = 2


class _Kept:
    """One standby whose lease this worker has."""

    def __init__(self, host: ServedHost, lease: leases.Lease) -> None:
        self.host, self.lease = host, lease
        self.service: HostService | None = None
        self.admitted: set[str] = set()
        self._published: object = None

    @property
    def offer(self) -> object:
        record = self.host.record
        return (
            record.standby and record.standby.promise,
            record.dormant,
            self.host.delegation.zone.prepaid,
        )

    @property
    def is_registered(self) -> bool:
        return self._published == self.offer

    def register(self) -> None:
        """Give Nova the host's queue, its service and its inventory, in this order."""
        self.host.shared.rpc_listener.declare([_queue_of(self.host)])
        self.service = self.service or HostService(self.host, self.lease.epoch)
        self.service.start_heartbeats()
        # Once a machine has joined, its own figures count.
        if not self.host.record.key_fingerprint:
            self.service.publish_unstarted()
        self._published = self.offer
        self.host.shared.database.run(standbys.note_registered, self.host.id)
        self.host.shared.wake_controller()


class StandbyKeeper:
    """Registers standby hosts, and tells the controller which of them creates wait for."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._shared = worker, worker.shared
        self._kept: dict[str, _Kept] = {}
        self._index: dict[str, standbys.Entry] = {}
        self._records: dict[str, Delegation] = {}
        self._declared_at = time.monotonic()

    def beating(self) -> dict[str, HostService]:
        """The services that Nova is to take for up, by their names."""
        return {e.host.name: e.service for e in list(self._kept.values()) if e.service}

    def look(self) -> None:
        self._follow_records()
        self._note_waiting()
        self._end_failed()
        self._register()
        for each in self.beating().values():
            each.pass_time(time.monotonic())
        if self._kept and time.monotonic() - self._declared_at > _DECLARE_SECONDS:
            self._shared.rpc_listener.declare([_queue_of(e.host) for e in self._kept.values()])
            self._declared_at = time.monotonic()

    def _follow_records(self) -> None:
        with self._shared.database.transaction() as connection:
            index = standbys.index(connection)
            live = leases.live_workers(connection) if index else frozenset()
            known = {k: v for k, v in self._records.items() if index.get(k) == self._index[k]}
            read = {key: Delegation.read(connection, key) for key in index.keys() - known.keys()}
        self._index, self._records = index, known | {k: v for k, v in read.items() if v}
        for key, kept in list(self._kept.items()):
            fresh = self._records.get(key)
            if fresh is None or (fresh.host.epoch, fresh.host.worker_id) != (
                kept.lease.epoch,
                self._worker.id,
            ):
                del self._kept[key]
            elif fresh.host.phase is records.Phase.RETIRED or not fresh.host.is_standby:
                self._let_go(kept, is_gone=fresh.host.phase is records.Phase.RETIRED)
            else:
                kept.host.delegation = fresh
        for each in self._records.values():
            if each.host.worker_id not in live and self._is_ours(each.host):
                self._adopt(each.host.id, live)

    def _is_ours(self, host: records.Host) -> bool:
        own = (None, self._shared.conf.compute.gateway_url)
        is_wanted = host.is_standby and host.phase is not records.Phase.RETIRED
        return is_wanted and bool(host.standby and host.standby.gateway_url in own)

    def _adopt(self, host_id: str, live: frozenset[str]) -> None:
        database = self._shared.database
        # A worker whose own lease has run out would take the same hosts again and again.
        if self._worker.id not in live:
            return
        lease = database.run(standbys.adopt, host_id, self._worker.id, live)
        if lease and (delegation := database.run(Delegation.read, host_id)):
            host = ServedHost(self._shared, self._worker.volume_exports, delegation)
            self._kept[host_id] = _Kept(host, lease)

    def _let_go(self, kept: _Kept, is_gone: bool) -> None:
        if is_gone:
            self._shared.rpc_listener.delete(_queue_of(kept.host))
        self._shared.database.run(leases.release, kept.lease)
        del self._kept[kept.host.id]
        self._shared.wake_controller()

    def _register(self) -> None:
        began = time.monotonic()
        due = [
            each
            for each in self._kept.values()
            if not each.is_registered and each.host.record.phase is records.Phase.DELEGATED
        ]
        for kept in sorted(due, key=lambda e: getattr(e.host.record.standby, "number", 0)):
            try:
                kept.register()
            except Exception:
                LOG.exception("Cannot register the standby host %s", kept.host.name)
            if time.monotonic() - began > _REGISTERING_SECONDS:
                return

    def _note_waiting(self) -> None:
        """One query finds the creates of all standbys, and only a new one costs more."""
        kept = {
            k: v for k, v in self._kept.items() if v.host.record.phase is records.Phase.DELEGATED
        }
        if not kept:
            return
        zones = {each.host.delegation.zone.availability_zone for each in kept.values()}
        unplaced = {each.uuid for each in waiting.unplaced() if each.availability_zone in zones}
        context, client = nova_context.get_admin_context(), report.report_client_singleton()
        for server_id in unplaced.difference(*(each.admitted for each in kept.values())):
            for key in client.get_allocations_for_consumer(context, server_id).keys() & kept.keys():
                with contextlib.suppress(exception.InstanceNotFound):
                    if waiting.admit(kept[key].host, server_id):
                        kept[key].admitted.add(server_id)
                        self._write_count(kept[key])
        for each in kept.values():
            each.admitted &= unplaced
            self._write_count(each)

    def _write_count(self, kept: _Kept) -> None:
        if len(kept.admitted) != kept.host.record.waiting:
            self._shared.database.run(leases.write, kept.lease, waiting=len(kept.admitted))
            self._records.pop(kept.host.id, None)
            self._shared.wake_controller()

    def _end_failed(self) -> None:
        """Fail the creates of hosts that are given up, also where a session has the lease."""
        for each in self._records.values():
            is_given_up = each.host.is_standby and each.host.phase is records.Phase.RECLAIMING
            is_here = each.host.worker_id == self._worker.id
            if is_given_up and is_here and waiting.fail_all(HostContext(self._shared, each)):
                self._shared.wake_controller()


def _queue_of(host: HostContext) -> str:
    return f"{service.TOPIC}.{host.name}"
