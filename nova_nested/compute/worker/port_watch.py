"""Noticing changes to children's ports and security groups, for all of a worker's hosts at once."""

import contextlib
import time
from collections.abc import Collection, Mapping
from typing import Any

from nova_nested.cloud import changes, neutron, rest
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.ports.dependencies import Dependencies
from nova_nested.compute.worker import worker as workers
from nova_nested.db import port_bindings, records
from nova_nested.wiring import firewall, prefixes, snapshot

_Index = Mapping[str, port_bindings.Entry]
_FOLLOWED = (neutron.Port, neutron.GroupRevision, neutron.NetworkPolicy, neutron.FloatingIp)
# A revoked rule has to close within a minute, so slow looks earn Neutron no longer a rest.
_LONGEST_REST = 20


def rest_after(shared: Shared, look_seconds: float) -> None:
    """Rest after a look, so that however much changes, Neutron is left alone most of the time."""
    time.sleep(max(min(4 * look_seconds, _LONGEST_REST) - shared.conf.network.poll_interval, 0))


class PortWatch:
    """Polls Neutron, and only flags servers. Each session acts, so a slow host delays no other.

    With many ports it reads only the servers that a change may concern, and a few others in turn.
    """

    def __init__(self, shared: Shared, worker: workers.Worker) -> None:
        self._shared, self._worker = shared, worker
        self._feeds = {kind: changes.Feed[Any](shared.cloud, kind) for kind in _FOLLOWED}
        self._rotation = changes.Rotation()
        self._dependencies = Dependencies()
        self._index: _Index = {}
        # By server ID: a hash of its ports as last seen.
        self._seen: dict[str, int] = {}
        # By server ID: a hash of what its host should have been told of them.
        self._wanted: dict[str, int] = {}
        # By server ID, for subports: the fixed addresses, and the floating ones by their IDs.
        self._addresses: dict[str, tuple[set[str], dict[str, str]]] = {}
        # Whose rules have changed, and are still to be read.
        self._owed: set[str] = set()

    def look_and_rest(self) -> None:
        began = time.monotonic()
        try:
            self.look()
        finally:
            rest_after(self._shared, time.monotonic() - began)

    def look(self) -> None:
        began = records.now()
        with self._shared.database.transaction() as connection:
            index = port_bindings.index(connection, self._worker.id)
        hosts = {each.server_id: each.host_id for each in (*self._index.values(), *index.values())}
        self._recheck_told(set(hosts.values()))
        suspects: Collection[str] = hosts.keys()
        with contextlib.suppress(changes.Unsupported):
            suspects = self._suspects(index) if len(index) > changes.FEW else suspects
        self._read(suspects, hosts)
        if self._owed:
            self._read(self._owed & hosts.keys(), hosts)
        self._index = index
        for feed in self._feeds.values():
            feed.advance(began)

    def _recheck_told(self, host_ids: Collection[str]) -> None:
        """Check what a start or a sync has told hosts, which it read from Neutron by itself."""
        for session in filter(None, map(self._worker.session_of, host_ids)):
            for server_id, told in session.host.ports.take_newly_told().items():
                if hash(told) != self._wanted.get(server_id):
                    self._seen.pop(server_id, None)
                    self._owed.add(server_id)

    def _suspects(self, index: _Index) -> set[str]:
        ports, groups, networks, floating = map(self._changed, _FOLLOWED)
        rewritten = index.items() ^ self._index.items()
        # Host by host, since neighbours have the same groups.
        in_turn = self._rotation.take({f"{e.host_id} {e.server_id}" for e in index.values()})
        port_ids = [*(each.id for each in ports), *(each.port_id for each in floating)]
        floating_ids = {each.id for each in floating}
        touched = {each.id for each in (*groups, *networks)}
        # A host routes to the prefixes of other ports of the network.
        touched |= {each.network_id for each in ports if prefixes.are_on(each)}
        # Neutron cannot list these by their changes, so all that are in use are read.
        cloud, known = self._shared.cloud, self._dependencies
        touched |= known.differing(
            firewall.read_members(cloud, known.security_groups),
            neutron.among(cloud, neutron.QosPolicy, known.policy_ids),
        )
        return {
            *(entry.server_id for _, entry in rewritten),
            *(each.split()[1] for each in in_turn),
            *(index[each].server_id for each in port_ids if each in index),
            *(key for key, (_, had) in self._addresses.items() if not floating_ids.isdisjoint(had)),
            *self._dependencies.servers_on(touched),
        }

    def _changed(self, kind: Any) -> list[Any]:
        # A cloud may have no routers.
        with contextlib.suppress(*[rest.NotFound] * (kind is not neutron.Port)):
            return self._feeds[kind].read()
        return []

    def _read(self, server_ids: Collection[str], hosts: Mapping[str, str]) -> None:
        shared, began = self._shared, time.monotonic()
        with shared.database.transaction() as connection:
            found = port_bindings.among(connection, server_ids, by="server_id")
        journal = [each for each in found if each.host_id == hosts[each.server_id]]
        taken = snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, journal)
        addresses = self._addresses_of_subports(taken)
        changed = self._dependencies.note(server_ids, taken)
        self._owed = (self._owed | self._dependencies.servers_on(changed)).difference(server_ids)
        self._owed &= hosts.keys()
        for server_id in server_ids:
            seen, before = taken.servers.get(server_id, ()), self._seen.pop(server_id, None)
            had, has = self._addresses.pop(server_id, None), addresses.get(server_id)
            self._seen |= {server_id: hash(repr(seen))} if seen else {}
            self._wanted.pop(server_id, None)
            self._wanted |= {server_id: hash(tuple(each.told for each in seen))} if seen else {}
            self._addresses |= {server_id: has} if has else {}
            if not (session := self._worker.session_of(hosts[server_id])):
                continue
            has_changed = before != self._seen.get(server_id)
            if has_changed and session.host.ports.notice(server_id, seen, began):
                session.wake()
            if has and has != (had or (has[0], {})):
                session.host.port_sync.readdressed.add(server_id)
                session.wake()

    def _addresses_of_subports(
        self, taken: snapshot.Snapshot
    ) -> dict[str, tuple[set[str], dict[str, str]]]:
        """Neutron tells Nova of a change to any port's addresses but a subport's."""
        every = (each for seen in taken.servers.values() for each in seen)
        servers = {s.port.id: s.binding.server_id for s in every if s.binding.trunk_id}
        found: dict[str, tuple[set[str], dict[str, str]]] = {
            key: ({address for each in taken.servers[key] for address in each.port.addresses}, {})
            for key in servers.values()
        }
        with contextlib.suppress(rest.NotFound):
            cloud = self._shared.cloud
            for each in neutron.among(cloud, neutron.FloatingIp, servers, by="port_id").values():
                found[servers[each.port_id or ""]][1][each.id] = each.floating_ip_address
        return found
