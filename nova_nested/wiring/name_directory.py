"""A worker's copy of the named ports on the networks of its hosts' servers."""

import collections
import dataclasses
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from nova_nested.cloud import changes, hostnames, neutron, rest
from nova_nested.protocol import names
from nova_nested.wiring import name_lists

Ports = Mapping[str, neutron.NamedPort]


class Scope(NamedTuple):
    """One project's ports on one network, which know each other's names."""

    project_id: str
    network_id: str


def scope_of(port: neutron.NamedPort) -> Scope:
    return Scope(port.project_id, port.network_id)


def read_scopes(cloud: rest.Cloud, scopes: Iterable[Scope]) -> dict[str, neutron.NamedPort]:
    """Read all their ports, with one call for each project."""
    networks = collections.defaultdict(list)
    for each in scopes:
        networks[each.project_id].append(each.network_id)
    found: dict[str, neutron.NamedPort] = {}
    for project_id, network_ids in networks.items():
        kind = neutron.NamedPort
        found |= neutron.among(cloud, kind, network_ids, "network_id", project_id=project_id)
    return found


@dataclasses.dataclass
class _Followed:
    """What is known of a scope."""

    port_ids: set[str] = dataclasses.field(default_factory=set)
    # When a host last had a port in it.
    wanted_at: float = 0
    listing: name_lists.Listing | None = None


class Directory:
    """Any server's start adds to it. Only the watch, which follows the changes, takes from it.

    Its lock is never held during a call to another service.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._scopes: dict[Scope, _Followed] = {}
        self._ports: dict[str, neutron.NamedPort] = {}
        # A start has added these, and the watch may have seen their deletion before that.
        self._unconfirmed: set[str] = set()
        # Of the ports that Neutron has no name for. None if Nova has no such server.
        self._servers: dict[str, hostnames.Server | None] = {}
        # By network ID.
        self._domains: dict[str, str] = {}

    def learn(
        self, cloud: rest.Cloud, port_ids: Collection[str], starting: Collection[Scope] = ()
    ) -> None:
        """Follow the scopes of these ports. Those that a server is `starting` in are read anew.

        Not so a large one, since a start must not wait for it.
        """
        with self._lock:
            self._want(port_ids)
            sizes = {each: len(self._scopes.get(each, _Followed()).port_ids) for each in starting}
            unknown, followed = set(port_ids) - self._ports.keys(), set(self._scopes)
        listed = {each for each, size in sizes.items() if size <= changes.FEW}
        found = read_scopes(cloud, listed)
        found |= neutron.among(cloud, neutron.NamedPort, unknown - found.keys())
        new = set(map(scope_of, found.values())) - followed - listed
        found |= read_scopes(cloud, new)
        with self._lock:
            for each in listed | new:
                self._scopes.setdefault(each, _Followed())
            # A port is without its server for a moment as it joins a trunk.
            news = (p for p in found.values() if p.device_id or p.id not in self._ports)
            self._unconfirmed.update(p.id for p in self._note(news) if scope_of(p) in followed)
            self._want(port_ids)
        self.complete(cloud)

    def complete(self, cloud: rest.Cloud) -> None:
        """Read the hostnames and the networks' domains that are needed and not known."""
        unnamed = collections.defaultdict(set)
        with self._lock:
            for port in filter(name_lists.needs_hostname, self._ports.values()):
                if port.device_id not in self._servers:
                    unnamed[port.project_id].add(port.device_id)
            networks = {p.network_id for p in self._ports.values() if p.dns_name}
            networks -= self._domains.keys()
        self.read_domains(cloud, networks)
        for project_id, server_ids in unnamed.items():
            self.note_servers(list(hostnames.of_project(cloud, project_id, server_ids)))
            with self._lock:
                self._servers = dict.fromkeys(server_ids) | self._servers

    def note_servers(self, servers: Iterable[hostnames.Server]) -> None:
        with self._lock:
            changed = {each.id: each for each in servers if self._servers.get(each.id) != each}
            self._servers |= changed
            self._outdate(
                p for p in self._ports.values() if p.device_id in changed and not p.dns_name
            )

    def read_domains(self, cloud: rest.Cloud, network_ids: Collection[str]) -> None:
        found = neutron.among(cloud, neutron.NetworkDomain, network_ids)
        domains = {each: found[each].dns_domain if each in found else "" for each in network_ids}
        with self._lock:
            changed = {key for key, _ in domains.items() - self._domains.items()}
            self._domains |= domains
            self._outdate(port for port in self._ports.values() if port.network_id in changed)

    def table(self, port_ids: Iterable[str]) -> names.SetNames:
        """The table of a host that has these ports."""
        by_scope = collections.defaultdict(list)
        with self._lock:
            for port in filter(None, map(self._ports.get, port_ids)):
                by_scope[scope_of(port)].append(port.id)
            return name_lists.table((own, self._listing(key)) for key, own in by_scope.items())

    def is_cut(self, scope: Scope) -> bool:
        with self._lock:
            return scope in self._scopes and self._listing(scope).is_cut

    # For the watch.

    def narrow(self, began: float) -> tuple[Ports, set[str]]:
        """Forget what no host has needed since then. Return the ports, and the unconfirmed ones."""
        with self._lock:
            for scope in [key for key, each in self._scopes.items() if each.wanted_at < began]:
                for port_id in self._scopes.pop(scope).port_ids:
                    del self._ports[port_id]
                    self._unconfirmed.discard(port_id)
            devices = {each.device_id for each in self._ports.values() if not each.dns_name}
            networks = {each.network_id for each in self._scopes}
            self._servers = {k: v for k, v in self._servers.items() if k in devices}
            self._domains = {k: v for k, v in self._domains.items() if k in networks}
            return dict(self._ports), set(self._unconfirmed)

    def update(self, asked: Collection[str], found: Ports) -> None:
        """Take the ports that were read. Those that were asked for and not found are gone."""
        with self._lock:
            for port_id in asked:
                self._unconfirmed.discard(port_id)
                if port_id not in found and (port := self._ports.pop(port_id, None)):
                    self._scopes[scope_of(port)].port_ids.remove(port_id)
                    self._outdate([port])
            self._note(found.values())

    def forget_missing_servers(self) -> None:
        """Have Nova asked again for the hostnames that it did not give."""
        with self._lock:
            self._servers = {k: v for k, v in self._servers.items() if v and v.hostname}

    def _want(self, port_ids: Iterable[str]) -> None:
        now = time.monotonic()
        for port in filter(None, map(self._ports.get, port_ids)):
            self._scopes[scope_of(port)].wanted_at = now

    def _note(self, ports: Iterable[neutron.NamedPort]) -> list[neutron.NamedPort]:
        """Keep those that are followed and are news, and return them."""
        noted = []
        for port in (each for each in ports if scope_of(each) in self._scopes):
            known = self._ports.get(port.id)
            if known is None or (known != port and known.revision_number <= port.revision_number):
                self._ports[port.id] = port
                self._scopes[scope_of(port)].port_ids.add(port.id)
                self._outdate([port])
                noted.append(port)
        return noted

    def _outdate(self, ports: Iterable[neutron.NamedPort]) -> None:
        for port in ports:
            self._scopes[scope_of(port)].listing = None

    def _listing(self, scope: Scope) -> name_lists.Listing:
        followed = self._scopes[scope]
        if followed.listing is None:
            ports = (self._ports[each] for each in followed.port_ids)
            domain = self._domains.get(scope.network_id, "")
            followed.listing = name_lists.listing(ports, self._servers, domain)
        return followed.listing
