"""Showing the servers that Nova places on a host, and that the connected machine does not have."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace
from nova import exception
from nova.compute import power_state, vm_states
from oslo_log import log

from nova_nested.compute.nova_compat.steps import is_server_locked
from nova_nested.compute.servers.served_host import ServedHost
from nova_nested.db import hosts, leases, records

LOG = log.getLogger(__name__)

# In a missing server's system metadata: the state that it goes back to when its disk does.
_FORMER_STATE = "nested_state_before_missing"
_AT_REST = (vm_states.ACTIVE, vm_states.STOPPED, vm_states.PAUSED, vm_states.SUSPENDED)
_NAMED_AT_MOST = 5
_MISSING = (
    "The delegated host does not have the server's disk. Check that the agent's state folder is "
    "mounted. If another machine has joined as that host, join the first one again with a new "
    "token. Rebuild or delete the server only if the disk is lost."
)


class MissingServers:
    """Puts one host's missing servers in error, and takes that back when their disks return."""

    def __init__(self, host: ServedHost) -> None:
        self._host = host

    def sync(self, servers: Sequence[Any], may_work: Callable[[], bool]) -> bool:
        """Show which servers the host lacks. Return False if one needs looking at again."""
        report = self._host.link.report
        absent = [each for each in servers if self._is_missing(each)]
        missing = [each for each in absent if not is_server_locked(each.uuid)]
        is_sure = len(missing) == len(absent)
        due = [each for each in missing if each.vm_state in _AT_REST and not each.task_state]
        due += [each for each in servers if report.has(each.uuid) and _is_marked(each)]
        named = tuple(sorted(each.uuid for each in missing))[:_NAMED_AT_MOST]
        lacks_all = bool(missing) and not any(report.has(each.uuid) for each in servers)
        shown = self._host.record.leftovers or records.Leftovers()
        is_news = (named, lacks_all) != (shown.missing, shown.lacks_all)
        if not due and not is_news:
            return is_sure
        if not may_work():
            return False
        if is_news:
            self._record(named, lacks_all)
        changed = [self._change(each) for each in due]
        return is_sure and all(changed)

    def _is_missing(self, server: Any) -> bool:
        report = self._host.link.report
        if report.has(server.uuid) or report.has_old_disk(server.uuid):
            return False
        return (server.vm_state in _AT_REST and not server.task_state) or _is_marked(server)

    def _change(self, server: Any) -> bool:
        """Change a server's state. Return False if the server is busy."""
        with self._host.locks.hold(server.uuid, wait=False) as is_held:
            try:
                server.refresh()
                if not is_held or server.task_state or server.host != self._host.name:
                    return False
                state = server.vm_state
                if state in _AT_REST and self._is_missing(server):
                    server.system_metadata[_FORMER_STATE] = state
                    server.vm_state, server.power_state = vm_states.ERROR, power_state.NOSTATE
                    server.save(expected_vm_state=[state], expected_task_state=[None])
                    self._host.incidents.show(server, "server-missing", _MISSING)
                elif _is_marked(server) and not self._is_missing(server):
                    server.vm_state = server.system_metadata.pop(_FORMER_STATE)
                    server.save(expected_vm_state=[state], expected_task_state=[None])
                    self._host.ports.mark_stale([server.uuid])
                    LOG.info("The host has the server's disk again", instance=server)
            except (exception.InstanceNotFound, exception.InstanceUpdateConflict):
                return False
        return True

    def _record(self, missing: tuple[str, ...], lacks_all: bool) -> None:
        host = self._host

        def write(connection: sa.Connection) -> records.Leftovers | None:
            stored = hosts.get(connection, host.id, lock=True)
            before = (stored and stored.leftovers) or records.Leftovers()
            after = replace(before, missing=missing, lacks_all=lacks_all).or_none()
            leases.write(connection, leases.Lease(host.id, host.record.epoch), leftovers=after)
            return after

        record = replace(host.record, leftovers=host.shared.database.run(write))
        host.delegation = dataclasses.replace(host.delegation, host=record)
        host.shared.wake_controller()


def _is_marked(server: Any) -> bool:
    is_lost = (server.vm_state, server.power_state) == (vm_states.ERROR, power_state.NOSTATE)
    return is_lost and _FORMER_STATE in server.system_metadata
