"""What every part that works for one host needs."""

import threading

from nova_nested.common import names
from nova_nested.compute.host.delegation import Delegation
from nova_nested.compute.host.events import Incidents
from nova_nested.compute.host.link import Link
from nova_nested.compute.host.locks import MoveLocks, ServerLocks
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.host.stalls import Stalls
from nova_nested.db import hosts, leases, records
from nova_nested.protocol.peers import Peer
from nova_nested.sandbox import peers


class HostContext:
    """A host's records, its link and its servers' locks."""

    def __init__(self, shared: Shared, delegation: Delegation) -> None:
        self.shared = shared
        # The host's session keeps it fresh.
        self.delegation = delegation
        self.id = delegation.host.id
        self.name = names.service_name(self.id)
        self.link = Link(self.name, shared.conf.compute.call_timeout)
        self.locks, self.move_locks = ServerLocks(), MoveLocks(self.name)
        self.incidents = Incidents()
        self.stalls = Stalls(shared, leases.Lease(self.id, delegation.host.epoch), self.incidents)
        # Set when the host's session has work.
        self.woken = threading.Event()

    @property
    def record(self) -> records.Host:
        return self.delegation.host

    def read_record(self, name: str) -> records.Host | None:
        """The present record of the host with this service name."""
        with self.shared.database.transaction() as connection:
            return hosts.get(connection, names.host_id_of(name) or "")

    def peer(self, other: records.Host) -> Peer | None:
        """What this host is told of another, or None if the two may not connect directly."""
        return peers.peer(self.record, other, self.shared.trust.peer_secret)

    def has_given_up_on(self, name: str, *tasks: records.Task) -> bool:
        other = self.read_record(name)
        return other is not None and other.is_given_up(*tasks)

    def is_lost(self, name: str | None) -> bool:
        """Whether the owner of that other host has given it up, with whatever runs on it."""
        given_up = (records.Task.EVACUATE, records.Task.DELETE_SERVERS)
        return name is not None and self.has_given_up_on(name, *given_up)
