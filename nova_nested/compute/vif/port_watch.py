"""Noticing changes to children's ports and security groups, for all of a worker's hosts at once."""

import contextlib
import time
from collections.abc import Sequence

from oslo_log import log

from nova_nested.cloud import neutron, rest
from nova_nested.compute.shared import Shared
from nova_nested.compute.worker import worker as workers
from nova_nested.db import port_bindings
from nova_nested.wiring import snapshot

LOG = log.getLogger(__name__)

# By the IDs of host and server.
_Look = dict[tuple[str, str], Sequence[snapshot.Seen]]
_Addresses = dict[tuple[str, str], tuple[set[str], set[str]]]


class PortWatch:
    """Polls Neutron, and only flags servers. Each session acts, so a slow host delays no other."""

    def __init__(self, shared: Shared, worker: workers.Worker) -> None:
        self._shared, self._worker = shared, worker
        self._before: _Look = {}
        self._addresses_before: _Addresses = {}

    def watch_forever(self) -> None:
        began, interval = time.monotonic(), self._shared.conf.network.poll_interval
        while True:
            # However many ports there are, Neutron is left alone most of the time.
            time.sleep(max(interval, 4 * min(time.monotonic() - began, 15)))
            began = time.monotonic()
            try:
                self.look()
            except Exception as error:
                LOG.warning("Cannot read the ports: %s", error)

    def look(self) -> None:
        worker, before = self._worker, self._before
        now = _look(self._shared, worker.id)
        addresses = _addresses_of_subports(self._shared, now)
        for host_id, server_id in before.keys() | now.keys():
            seen, session = now.get((host_id, server_id), ()), worker.session_of(host_id)
            has_changed = seen != before.get((host_id, server_id))
            if has_changed and session and session.host.ports.notice(server_id, seen):
                session.wake()
        for (host_id, server_id), (fixed, floating) in addresses.items():
            has_changed = (fixed, floating) != self._addresses_before.get(
                (host_id, server_id), (fixed, set())
            )
            if has_changed and (session := worker.session_of(host_id)):
                session.host.port_sync.readdressed.add(server_id)
                session.wake()
        self._before, self._addresses_before = now, addresses


def _look(shared: Shared, worker_id: str) -> _Look:
    with shared.database.transaction() as connection:
        journal = port_bindings.of_worker(connection, worker_id)
    taken = snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, journal)
    return {(seen[0].binding.host_id, server_id): seen for server_id, seen in taken.servers.items()}


def _addresses_of_subports(shared: Shared, look: _Look) -> _Addresses:
    """Fixed and floating. Neutron tells Nova of a change to any port's but a subport's."""
    keys = {s.port.id: key for key, seen in look.items() for s in seen if s.binding.trunk_id}
    found: _Addresses = {
        key: ({address for each in look[key] for address in each.port.addresses}, set())
        for key in keys.values()
    }
    # A cloud without routers has no floating IPs.
    with contextlib.suppress(rest.NotFound):
        for each in neutron.among(shared.cloud, neutron.FloatingIp, keys, by="port_id").values():
            found[keys[each.port_id or ""]][1].add(each.floating_ip_address)
    return found
