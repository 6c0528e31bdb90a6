"""Keeping the tables of direct paths up to date, for all of a worker's hosts at once."""

import collections
import dataclasses
import time
from collections.abc import Mapping, Sequence
from concurrent import futures

from nova_nested.cloud import rest
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.ports.direct_facts import DirectFacts
from nova_nested.compute.worker import port_watch
from nova_nested.compute.worker import worker as workers
from nova_nested.compute.worker.host_session import HostSession
from nova_nested.db import direct_ports, records
from nova_nested.protocol import messages
from nova_nested.sandbox import peers
from nova_nested.wiring import direct

_ANSWER_SECONDS = 1
# All of a host's record that its peers' tables depend on.
_Standing = tuple[bool, str | None, tuple[str, ...]]


@dataclasses.dataclass(frozen=True)
class _Inputs:
    """What the tables were last made of. They are made again only when it differs."""

    ports: Sequence[direct_ports.Entry]
    hosts: Mapping[str, _Standing]
    served: frozenset[str]
    facts: direct.Facts
    secret: bytes


class DirectWatch:
    """Polls the journal and Neutron. While either fails, hosts keep their direct paths."""

    def __init__(self, shared: Shared, worker: workers.Worker) -> None:
        self._shared, self._worker = shared, worker
        self._facts = DirectFacts(shared.cloud)
        self._inputs: _Inputs | None = None
        self._tables: dict[str, messages.SetDirectPaths] = {}

    def look_and_rest(self) -> None:
        began = time.monotonic()
        try:
            self.look()
        finally:
            port_watch.rest_after(self._shared, time.monotonic() - began)

    def look(self) -> None:
        with self._shared.database.transaction() as connection:
            entries, hosts = direct_ports.in_zones_of(connection, self._worker.id)
        able = (key for key, each in hosts.items() if each.has(messages.Capability.DIRECT_PATHS))
        sessions = {key: session for key in able if (session := self._worker.session_of(key))}
        ports = self._candidates(entries, hosts)
        try:
            facts = self._facts.read({each.port_id for each in ports})
        except rest.CloudError:
            # A host or a port that has gone must leave the tables even now. None comes in.
            if last := self._inputs:
                sessions = {key: each for key, each in sessions.items() if key in last.served}
                self._plan(ports, hosts, frozenset(sessions), last.facts)
                self._tell(sessions, hosts)
            raise
        self._plan(ports, hosts, frozenset(sessions), facts)
        self._tell(sessions, hosts)

    def _tell(self, sessions: Mapping[str, HostSession], hosts: Mapping[str, records.Host]) -> None:
        answers = []
        for key, session in sessions.items():
            # Before the host has a table, so that a later worker knows to take it back.
            if self._tables[key].networks and hosts[key].peers is None:
                session.presence.write(peers={})
            answers.append(session.host.ports.direct_table.ask(self._tables[key]))
        futures.wait(list(filter(None, answers)), _ANSWER_SECONDS)
        for key, session in sessions.items():
            (told := session.host.ports.direct_table).collect()
            if (shown := told.peers(self._tables[key])) != hosts[key].peers:
                session.presence.write(peers=shown)

    def _candidates(
        self, entries: Sequence[direct_ports.Entry], hosts: Mapping[str, records.Host]
    ) -> list[direct_ports.Entry]:
        """The ports that may have direct paths, as far as the journal shows."""
        if not (self._shared.conf.tunnel.enabled and self._shared.conf.tunnel.direct_paths):
            return []
        able = [each for each in entries if not each.is_moving and _takes_part(hosts[each.host_id])]
        counts = collections.Counter(hosts[each.host_id].zone_id for each in able)
        return [each for each in able if counts[hosts[each.host_id].zone_id] > 1]

    def _plan(
        self,
        ports: Sequence[direct_ports.Entry],
        hosts: Mapping[str, records.Host],
        served: frozenset[str],
        facts: direct.Facts,
    ) -> None:
        secret = self._shared.trust.peer_secret
        standings = {key: _standing(each) for key, each in hosts.items()}
        if (inputs := _Inputs(ports, standings, served, facts, secret)) == self._inputs:
            return
        # By zone ID, the host of each port that is still its server's.
        by_zone: dict[str, dict[str, str]] = collections.defaultdict(dict)
        for each in ports:
            if (port := facts.ports.get(each.port_id)) and port.device_id == each.server_id:
                by_zone[hosts[each.host_id].zone_id][each.port_id] = each.host_id
        networks = {zone: direct.networks(placed, facts) for zone, placed in by_zone.items()}
        tables = {}
        for host in (hosts[each] for each in served):
            of_zone = networks.get(host.zone_id, ())
            met = (
                peers.peer(host, hosts[each], secret)
                for each in direct.neighbours(host.id, of_zone)
            )
            tables[host.id] = direct.table(host.id, of_zone, list(filter(None, met)))
        self._inputs, self._tables = inputs, tables


def _takes_part(host: records.Host) -> bool:
    """A host that is given up may still run servers whose addresses will be used elsewhere."""
    is_able = host.has(messages.Capability.DIRECT_PATHS)
    return is_able and peers.is_in_good_standing(host) and not host.fenced


def _standing(host: records.Host) -> _Standing:
    return _takes_part(host), host.key_fingerprint, host.facts.addresses if host.facts else ()
