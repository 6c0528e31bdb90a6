"""Giving one host the names of the servers on its servers' networks."""

import threading
import time
from collections.abc import Collection, Sequence
from concurrent import futures
from typing import Any

from oslo_log import log

from nova_nested.cloud import hostnames, rest
from nova_nested.common import workloads
from nova_nested.compute.exceptions import ChannelClosed, HostError
from nova_nested.compute.host.channel import Channel
from nova_nested.compute.host.context import HostContext
from nova_nested.db import port_bindings
from nova_nested.protocol import messages, names
from nova_nested.sandbox.conversation import Result
from nova_nested.wiring import name_directory, snapshot

LOG = log.getLogger(__name__)

_ANSWER_SECONDS = 5
_TOO_MANY = (
    f"The project has more than {names.MAX_NAMED_PORTS} servers on one of this server's networks. "
    "It finds only the oldest by name. Use a DNS server for the others."
)


class HostNames:
    """Has one table under way at most, so that none overtakes a newer one."""

    def __init__(self, host: HostContext) -> None:
        self._host, self._directory = host, host.shared.names
        self._lock = threading.Lock()
        # The host's ports, and a time before the journal was read for them.
        self._port_ids: Collection[str] = ()
        self._read_at = float("-inf")
        # What the host has confirmed, and on which connection: a new agent may have lost it.
        self._told: tuple[Channel, names.SetNames] | None = None
        self._asked: tuple[Channel, names.SetNames, futures.Future[Result]] | None = None
        self._failure = ""

    @property
    def are_wanted(self) -> bool:
        record = self._host.record
        runs_containers = record.facts is not None and "container" in record.facts.runtimes
        return runs_containers and record.has(messages.Capability.NAMES)

    def prepare(self, instance: Any, seen: Sequence[snapshot.Seen]) -> None:
        """Send the table before a container starts, which may look a name up at once.

        If that fails, the container starts all the same, and gets its names from the watch.
        """
        if not seen or not self.are_wanted or workloads.runtime_of(instance) != "container":
            return
        shared, began = self._host.shared, time.monotonic()
        port_ids = self._read_ports()
        scopes = {name_directory.Scope(instance.project_id, e.port.network_id) for e in seen}
        own = hostnames.Server(instance.uuid, instance.project_id, instance.hostname)
        try:
            self._directory.note_servers([own])
            self._directory.learn(shared.cloud, port_ids, scopes)
        except rest.CloudError as error:
            LOG.warning("Cannot read the names on its networks: %s", error, instance=instance)
            return
        self._tell(port_ids, began)
        if any(map(self._directory.is_cut, scopes)):
            self._host.incidents.show(instance, "list-names", _TOO_MANY)

    def withdraw_if_unused(self) -> None:
        """Take the table back with the host's last port."""
        began = time.monotonic()
        if self._port_ids and not self._read_ports():
            self._tell((), began)

    def offer(self, port_ids: Collection[str], read_at: float) -> futures.Future[Result] | None:
        """Send the table unless the host has it. Return the answer that is to come, if any."""
        with self._lock:
            if read_at >= self._read_at:
                self._port_ids, self._read_at = port_ids, read_at
            self._collect()
            if not self._asked and (channel := self._host.link.connection.channel):
                table = self._directory.table(self._port_ids)
                if self._told == (channel, table):
                    # Its lists are those of the next table too, and so compare at once.
                    self._told = channel, table
                else:
                    self._asked = channel, table, channel.call(table)
            return self._asked[2] if self._asked else None

    def _read_ports(self) -> list[str]:
        with self._host.shared.database.transaction() as connection:
            return port_bindings.ids_on(connection, self._host.id)

    def _tell(self, port_ids: Collection[str], read_at: float) -> None:
        # The first may be the answer to an older table.
        for _ in range(2):
            if answer := self.offer(port_ids, read_at):
                futures.wait([answer], _ANSWER_SECONDS)

    def _collect(self) -> None:
        if not self._asked or not self._asked[2].done():
            return
        (channel, table, answer), self._asked, self._told = self._asked, None, None
        try:
            self._host.link.collect(answer, messages.Done)
            self._told, self._failure = (channel, table), ""
        except (ChannelClosed, HostError) as error:
            if self._failure != (failure := str(error)):
                LOG.warning("Cannot update the names on %s: %s", self._host.name, error)
            self._failure = failure
