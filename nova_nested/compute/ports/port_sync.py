"""Catching up on the servers whose ports or rules have changed in Neutron."""

import functools
from collections.abc import Callable, Collection, Sequence
from concurrent import futures
from typing import Any

from nova.compute import task_states
from oslo_log import log

from nova_nested.cloud import rest
from nova_nested.common import executor
from nova_nested.compute.host import events
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.ports import backlog
from nova_nested.compute.ports.host_ports import HostPorts
from nova_nested.wiring import snapshot

LOG = log.getLogger(__name__)

_SYNCS_AT_ONCE = 16
# How long a round of syncs waits for its slowest server.
_ROUND_SECONDS = 5


class PortSync:
    """Works off one host's backlog, in rounds."""

    def __init__(self, host: HostContext, ports: HostPorts) -> None:
        self._host, self._ports = host, ports
        self._backlog, self._bindings = ports.backlog, ports.bindings
        self._syncs = executor.Executor(_SYNCS_AT_ONCE)
        self._syncing: list[futures.Future[Any]] = []
        # Servers whose addresses have changed without Nova being told.
        self.readdressed: set[str] = set()

    def run(self, present: Callable[[Collection[str]], Sequence[Any]]) -> float:
        """Return how long none will be due. `present` gives those of some servers that are here.

        Neutron is read once, since a new member of a group changes the rules of all the others.
        """
        waits = self._backlog.waits()
        if due := {s for s, wait in waits.items() if wait <= 0 and self._host.locks.is_free(s)}:
            self._backlog.remove(due)
            try:
                self._round(present(due))
            except Exception as error:
                for server_id in due:
                    self._backlog.add(server_id)
                if not isinstance(error, rest.CloudError):
                    raise
                LOG.warning("Cannot read the ports of host %s: %s", self._host.id, error)
        self._syncing = [each for each in self._syncing if not each.done()]
        soonest = 0 if self._syncing else min(self._backlog.waits().values(), default=float("inf"))
        return max(soonest, backlog.SOONEST_RETRY)

    def _round(self, servers: Sequence[Any]) -> None:
        """Sync each server in a thread, so that one that fails or stalls holds up no other."""
        journal = {(each.server_id, each.port_id) for each in self._bindings.find()}
        ready, report = {}, self._host.link.report
        # Only those that run have a VLAN to keep, so they choose first.
        for server in sorted(servers, key=lambda each: not report.is_running(each.uuid)):
            lost = [v for v in server.get_network_info() if (server.uuid, v["id"]) not in journal]
            if lost and server.task_state == task_states.MIGRATING:
                # They are its destination's by now.
                self._backlog.add(server.uuid)
                continue
            recover = functools.partial(self._bindings.recover, server, lost)
            if not lost or self._attempt(server, recover):
                ready[server.uuid] = server
        is_untouched = self._host.locks.watch(ready)
        journal_now, seen, unread = self._bindings.find(), {}, []
        for server_id in ready:
            own = [each for each in journal_now if each.server_id == server_id]
            if noticed := self._ports.take_noticed(server_id, own):
                seen[server_id] = noticed
            else:
                unread += own
        seen |= self._bindings.snapshot_of(unread).servers

        def sync(server_id: str) -> None:
            if is_untouched(server_id):
                self._sync(ready[server_id], seen.get(server_id, ()))
                self._backlog.note_success(server_id)
            else:
                self._backlog.add(server_id)

        begun = [
            self._syncs.submit(functools.partial(self._attempt, server, functools.partial(sync, i)))
            for i, server in ready.items()
        ]
        self._syncing += futures.wait(begun, _ROUND_SECONDS).not_done

    def _sync(self, server: Any, seen: Sequence[snapshot.Seen]) -> None:
        self._ports.sync(server.uuid, seen)
        if self._bindings.pass_on_default_routes(server, seen):
            self._ports.sync(server.uuid, self._bindings.read(server.uuid))
        if reason := snapshot.qos_refusal(seen):
            self._host.incidents.show(server, "enforce-qos", reason)
        if reason := snapshot.pair_refusal(seen):
            self._host.incidents.show(server, "route-pairs", reason)

    def _attempt(self, server: Any, work: Callable[[], None]) -> bool:
        """Work under the server's lock. After a failure the server is in the backlog again."""
        with self._host.locks.hold(server.uuid, wait=False) as is_held:
            try:
                if is_held:
                    work()
                    return True
            except Exception as error:
                LOG.warning("Cannot bring the ports up to date: %s", error, instance=server)
                # Once may be bad luck, and a lost link shows by itself.
                if self._backlog.note_failure(server.uuid) and self._host.link.connection.channel:
                    text = f"Its ports and rules are out of date. {events.explanation(error)}"
                    self._host.incidents.show(server, "sync-ports", text)
            self._backlog.add(server.uuid)
        return False
