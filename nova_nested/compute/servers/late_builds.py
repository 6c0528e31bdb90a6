"""The builds that have waited for a host, once that host is there."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import nova.conf
from msgspec.structs import astuple
from nova import context as nova_context
from nova import objects
from nova.compute import vm_states

from nova_nested.cloud import placement
from nova_nested.common import lineage, names
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers import waiting
from nova_nested.db import hosts, leases
from nova_nested.sandbox import claims

# After this long, an order to build that has not come from the queue is taken for lost.
_LOST_SECONDS = 60
_LOST = (
    "The order to build the server was lost while it waited for its host, in a restart of the "
    "cloud's services. Create the server again."
)
_TOO_SMALL = (
    "The host that was started for the server is smaller than its flavor promised, and has no "
    "room for it. The pool now knows its hosts' size. Create the server again."
)
_SAME_MACHINE = (
    "The host that was started for the server stands on the same machine as another server of its "
    "anti-affinity group. Create the server again."
)
_INTERRUPTED = "A restart of the cloud's services cut the build short. Create the server again."


@contextlib.contextmanager
def explaining_restart(context: Any, server: Any) -> Iterator[None]:
    """Give a cause to a build that Nova fails without one, as a host's service starts."""
    was_building = server.vm_state == vm_states.BUILDING
    yield
    if was_building and server.vm_state == vm_states.ERROR:
        events.fail_step(context, server, "build", _INTERRUPTED)


class LateBuilds:
    """Checks again what the scheduler took on trust, for as long as the record says `standby`."""

    def __init__(self, host: HostContext) -> None:
        self._host = host
        self._lock = threading.Lock()
        # Who held resources when the host's queue was opened, and when that was.
        self._expected: frozenset[str] | None = None
        self._opened_at = 0.0
        self._taken: set[str] = set()
        self._given_up: set[str] = set()

    def take(self, server: Any) -> bool:
        """Note an order to build. False if its server has failed or gone while it waited."""
        if self._host.record.standby is None:
            return server.uuid not in self._given_up
        with self._lock:
            self._taken.add(server.uuid)
        context = nova_context.get_admin_context(read_deleted="yes")
        present = nova_records.servers(context, [server.uuid]).get(server.uuid)
        return present is not None and waiting.waits(present)

    def refusal(self, server: Any, request_spec: Any) -> str | None:
        """Why the real host cannot have a server that its standby was chosen for."""
        if self._host.record.standby is None:
            return None
        # One at a time, so that no more servers give way than have to.
        with self._lock:
            if reason := self._lack_of_room() or self._shared_machine(server, request_spec):
                placement.drop_allocations(self._host.shared.cloud, self._host.id, [server.uuid])
            return reason

    def tend(self) -> float:
        """Fail the servers whose orders do not come. Return how long nothing will be due."""
        host = self._host
        if host.record.standby is None or host.record.is_standby:
            return float("inf")
        if self._expected is None:
            self._expected = placement.consumers(host.shared.cloud, host.id)
            self._opened_at = time.monotonic()
        if (left := self._opened_at + _LOST_SECONDS - time.monotonic()) > 0:
            return left
        with self._lock:
            for server in waiting.among(self._expected - self._taken):
                self._given_up.add(server.uuid)
                waiting.fail(host, server, _LOST)
        lease = leases.Lease(host.id, host.record.epoch)
        host.shared.database.run(leases.write, lease, standby=None)
        host.woken.set()
        return float("inf")

    def _lack_of_room(self) -> str | None:
        host = self._host
        used = placement.usages(host.shared.cloud, [host.delegation.zone], [host.record])[host.id]
        pairs = zip(astuple(used), astuple(claims.capacity(host.record)), strict=True)
        return _TOO_SMALL if any(taken > capacity for taken, capacity in pairs) else None

    def _shared_machine(self, server: Any, request_spec: Any) -> str | None:
        """The scheduler could not know on which machine the parent would boot."""
        has_group = request_spec is not None and "instance_group" in request_spec
        group = request_spec.instance_group if has_group else None
        if not group or group.policy != "anti-affinity":
            return None
        context = nova_context.get_admin_context()
        if not nova.conf.CONF.workarounds.disable_group_policy_check_upcall:
            group = objects.InstanceGroup.get_by_hint(context, group.uuid)
        fellows = nova_records.servers(context, group.members or ()).values()
        others = {names.host_id_of(e.host) for e in fellows if not e.deleted} - {self._host.id}
        with self._host.shared.database.transaction() as connection:
            own, *rest = (
                lineage.trace(each, lambda below: hosts.get(connection, below)).machine
                for each in (
                    self._host.record,
                    *hosts.with_ids(connection, list(filter(None, others))),
                )
            )
        return _SAME_MACHINE if own in rest else None
