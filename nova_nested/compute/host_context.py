"""What every part that works for one host needs."""

import threading

from nova_nested.common import names
from nova_nested.compute.delegation import Delegation
from nova_nested.compute.locks import ServerLocks
from nova_nested.compute.nova_compat.events import Incidents
from nova_nested.compute.shared import Shared
from nova_nested.compute.transport.link import Link
from nova_nested.db import hosts, records


class HostContext:
    """A host's records, its link and its servers' locks."""

    def __init__(self, shared: Shared, delegation: Delegation) -> None:
        self.shared = shared
        # The host's session keeps it fresh.
        self.delegation = delegation
        self.id = delegation.host.id
        self.name = names.service_name(self.id)
        self.link = Link(self.name, shared.conf.compute.call_timeout)
        self.locks = ServerLocks()
        self.incidents = Incidents()
        # Set when the host's session has work.
        self.woken = threading.Event()

    @property
    def record(self) -> records.Host:
        return self.delegation.host

    def read_record(self, name: str) -> records.Host | None:
        """Of the host with this service name, as it is now."""
        with self.shared.database.transaction() as connection:
            return hosts.get(connection, names.host_id_of(name) or "")

    def has_given_up_on(self, name: str, *tasks: records.Task) -> bool:
        other = self.read_record(name)
        return other is not None and other.is_given_up(*tasks)
