"""Keeping the tables of names up to date, for all of a worker's hosts at once."""

import collections
import contextlib
import datetime
import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from nova_nested.cloud import changes, hostnames, neutron
from nova_nested.common import names
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.worker import port_watch
from nova_nested.compute.worker import worker as workers
from nova_nested.db import port_bindings, records
from nova_nested.wiring import name_directory, name_lists
from nova_nested.wiring.name_directory import Ports

# With more projects than this, one call for the whole cloud takes the place of one for each.
_FEW_PROJECTS = 3
_SLOW_TURN_SECONDS = 30
# Covers clocks that disagree, and a change that commits after its timestamp.
_OVERLAP = datetime.timedelta(seconds=10)


class NameWatch:
    """Polls Neutron and Nova. While either fails, hosts keep the names that they have.

    With many ports it reads only those that a change may concern, and a few others in turn.
    """

    def __init__(self, shared: Shared, worker: workers.Worker) -> None:
        self._shared, self._worker, self._directory = shared, worker, shared.names
        self._feed = changes.Feed(shared.cloud, neutron.NamedPort)
        self._ports_in_turn, self._networks_in_turn = changes.Rotation(), changes.Rotation()
        self._since, self._turned_at = records.now(), time.monotonic()
        self._journal: Mapping[str, port_bindings.Entry] = {}

    def look_and_rest(self) -> None:
        began = time.monotonic()
        try:
            self.look()
        finally:
            port_watch.rest_after(self._shared, time.monotonic() - began)

    def look(self) -> None:
        since, began = records.now(), time.monotonic()
        with self._shared.database.transaction() as connection:
            journal = port_bindings.index(connection)
        host_ids = filter(None, map(names.host_id_of, self._worker.beating()))
        sessions = filter(None, map(self._worker.session_of, host_ids))
        hosts = {s.host.id: s.host.ports.names for s in sessions if s.host.ports.names.are_wanted}
        own = collections.defaultdict(list)
        for port_id, entry in journal.items():
            if entry.host_id in hosts:
                own[entry.host_id].append(port_id)
        self._directory.learn(self._shared.cloud, [p for each in own.values() for p in each])
        self._follow(journal, began)
        self._feed.advance(since)
        self._since, self._journal = since, journal
        for key, each in hosts.items():
            each.offer(own[key], began)

    def _follow(self, journal: Mapping[str, port_bindings.Entry], began: float) -> None:
        cloud, directory = self._shared.cloud, self._directory
        known, unconfirmed = directory.narrow(began)
        scopes = set(map(name_directory.scope_of, known.values()))
        projects = {each.project_id for each in scopes}
        is_small = len(known) <= changes.FEW and len(projects) <= _FEW_PROJECTS
        changed = {}
        if not is_small or any(map(name_lists.needs_hostname, known.values())):
            changed = self._changed_servers(projects)
        asked: Collection[str] = known.keys()
        found = None
        if not is_small:
            with contextlib.suppress(changes.Unsupported):
                # Neutron lists no port that was deleted, but its server or the journal changes.
                suspects = {key for key, port in known.items() if port.device_id in changed}
                suspects |= unconfirmed | (self._journal.keys() - journal.keys())
                asked, found = self._read_changes(known, suspects)
        found = name_directory.read_scopes(cloud, scopes) if found is None else found
        directory.update(asked, {k: _as_placed(v, journal.get(k)) for k, v in found.items()})
        directory.note_servers(changed.values())
        if time.monotonic() - self._turned_at > _SLOW_TURN_SECONDS:
            networks = {each.network_id for each in known.values() if each.dns_name}
            directory.read_domains(cloud, list(self._networks_in_turn.take(networks)))
            directory.forget_missing_servers()
            self._turned_at = time.monotonic()
        directory.complete(cloud)

    def _read_changes(self, known: Ports, suspects: set[str]) -> tuple[set[str], Ports]:
        """The known ports that were asked for, and what was found."""
        found = {each.id: each for each in self._feed.read()}
        asked = suspects.union(self._ports_in_turn.take(known.keys())) & known.keys()
        found |= neutron.among(self._shared.cloud, neutron.NamedPort, asked - found.keys())
        return asked, found

    def _changed_servers(self, projects: Collection[str]) -> dict[str, hostnames.Server]:
        is_few = len(projects) <= _FEW_PROJECTS
        queries = [{"tenant_id": each} for each in projects] if is_few else [{}]
        cloud, since = self._shared.cloud, self._since - _OVERLAP
        return {e.id: e for query in queries for e in hostnames.changed(cloud, since, **query)}


def _as_placed(port: neutron.NamedPort, entry: port_bindings.Entry | None) -> neutron.NamedPort:
    """A port keeps its name while it joins a trunk, for which it is without its server."""
    return replace(port, device_id=entry.server_id) if entry and not port.device_id else port
