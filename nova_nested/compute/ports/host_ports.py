"""Giving servers their ports, and keeping the host and Neutron in step about each."""

import time
from collections.abc import Collection, Sequence
from typing import Any

import tenacity
from nova.compute import vm_states
from oslo_log import log

from nova_nested.cloud import neutron
from nova_nested.common import executor, names
from nova_nested.compute.exceptions import NetworkUnusable
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.ports.backlog import Backlog
from nova_nested.compute.ports.bindings import PortBindings, explained
from nova_nested.compute.ports.direct_table import DirectTable
from nova_nested.compute.ports.host_names import HostNames
from nova_nested.compute.ports.tunnels import HostTunnels
from nova_nested.db import records
from nova_nested.protocol import messages
from nova_nested.wiring import snapshot

LOG = log.getLogger(__name__)

_LONGEST_UNSHOWN = 60
_WIRING_SECONDS = 30
_FRESH_SECONDS = 60


class HostPorts:
    """The ports of one host's servers. Hold a server's lock from `connect` until `settle`."""

    def __init__(self, host: HostContext) -> None:
        self._shared, self._link, self._locks = host.shared, host.link, host.locks
        self.bindings = PortBindings(host)
        self.backlog = Backlog()
        self.tunnels = HostTunnels(host, self._sync_soon)
        self.direct_table = DirectTable(host)
        self.names = HostNames(host)
        self._woken = host.woken
        self._later = executor.Executor(2)
        self._told: dict[str, tuple[messages.Port, ...]] = {}
        # Servers that have been told anything since the watch last asked.
        self._newly_told: set[str] = set()
        # New servers, whose ports' status is left to `settle_soon`.
        self._unshown: set[str] = set()
        # What the watch has read for servers in the backlog, and when it began to.
        self._noticed: dict[str, tuple[float, Sequence[snapshot.Seen]]] = {}
        # Anything that was read before then may be older than what the host has been told.
        self._told_at = float("-inf")

    def connect(self, instance: Any, vifs: Any, running: bool) -> tuple[messages.Port, ...]:
        """Make these the server's ports. Return what its host is to be told."""
        return tuple(each.told for each in self.connect_and_read(instance, vifs, running))

    def connect_and_read(self, instance: Any, vifs: Any, running: bool) -> Sequence[snapshot.Seen]:
        wanted = {vif["id"] for vif in vifs or ()}
        for binding in self.bindings.find(instance.uuid):
            if binding.port_id not in wanted:
                self._shared.wirings.unplug(binding)
        for vif in vifs or ():
            self.bindings.add(instance, vif)
        seen = self.bindings.read(instance.uuid)
        # A server that has a disk to lose is not kept from starting. The sync shows the refusal.
        if reason := snapshot.qos_refusal(seen):
            if instance.vm_state in (vm_states.BUILDING, vm_states.SHELVED_OFFLOADED):
                raise NetworkUnusable(reason=reason)
            self.backlog.add(instance.uuid)
        self._carry(instance.uuid, seen, running)
        if running:
            self.names.prepare(instance, seen)
            self._await_tunnels(seen)
        self._note_told(instance.uuid, tuple(each.told for each in seen))
        return seen

    def attach(self, instance: Any, vif: Any) -> None:
        with self._locks.hold(instance.uuid):
            self.bindings.add(instance, vif)
            try:
                seen = self.bindings.read(instance.uuid)
                if reason := snapshot.qos_refusal(s for s in seen if s.port.id == vif["id"]):
                    raise NetworkUnusable(reason=reason)
                self.sync(instance.uuid, seen)
            except Exception:
                self.disconnect(instance.uuid, vif["id"])
                self.backlog.add(instance.uuid)
                raise

    def detach(self, server_id: str, port_id: str) -> None:
        with self._locks.hold(server_id):
            self.sync(server_id, [s for s in self.bindings.read(server_id) if s.port.id != port_id])
            self.disconnect(server_id, port_id)
        # The sync passes the default route on, if the port had it.
        self._sync_soon([server_id])

    def settle(self, server_id: str) -> None:
        """Make Neutron show whether the server runs."""
        running = self._link.report.is_running(server_id)
        own = self.bindings.find(server_id)
        ports = neutron.among(self._shared.cloud, neutron.Port, (each.port_id for each in own))
        for binding in own:
            if snapshot.is_held(binding, ports.get(binding.port_id)):
                wiring = self._shared.wirings.of(binding)
                if not running:
                    wiring.carry(binding, ports[binding.port_id], running)
                wiring.show_status(binding, ports[binding.port_id], running)

    def settle_soon(self, server_id: str, builds: executor.Executor) -> None:
        """Have the ports' status shown, after waiting builds: it costs Neutron much."""
        deadline = time.monotonic() + _LONGEST_UNSHOWN

        def settle() -> None:
            builds.wait_until_none_waits(deadline - time.monotonic())
            with self._locks.hold(server_id):
                self._unshown.discard(server_id)
                try:
                    self.settle(server_id)
                except Exception as error:
                    LOG.warning("Cannot show the status of the ports of %s: %s", server_id, error)
                    self.backlog.add(server_id)

        self._unshown.add(server_id)
        self._later.submit(settle)

    def sync(self, server_id: str, seen: Sequence[snapshot.Seen]) -> None:
        """Bring the host and Neutron up to date with one another."""
        running = self._link.report.is_running(server_id)
        told = tuple(each.told for each in seen)
        try:
            self._carry(server_id, seen, running)
        finally:
            # A rule that was revoked must close, even if Neutron takes no change just now.
            if told != self._told.pop(server_id, None):
                self._link.tell(messages.SetPorts(server_id, told))
            self._note_told(server_id, told)
        for each in () if server_id in self._unshown else seen:
            self._shared.wirings.of(each.binding).show_status(each.binding, each.port, running)

    def notice(self, server_id: str, seen: Sequence[snapshot.Seen], read_at: float) -> bool:
        """Take a change in Neutron. True if it calls for work, which our own changes do not."""
        running = self._link.report.is_running(server_id)
        is_shown = server_id in self._unshown or all(
            (each.port.status == "ACTIVE") == (running and each.port.admin_state_up)
            for each in seen
        )
        is_told = tuple(each.told for each in seen) == self._told.get(server_id, ())
        is_refused = snapshot.qos_refusal(seen) or snapshot.pair_refusal(seen)
        is_in_order = is_shown and is_told and not is_refused
        self._noticed.pop(server_id, None)
        if not is_in_order:
            self._noticed[server_id] = read_at, seen
            self.backlog.add_at_once(server_id)
        return not is_in_order

    def take_noticed(
        self, server_id: str, journal: Collection[records.PortBinding]
    ) -> Sequence[snapshot.Seen] | None:
        """What the watch has just read, if that is still good, so that it is not read twice."""
        read_at, seen = self._noticed.pop(server_id, (0, ()))
        is_fresh = read_at > max(self._told_at, time.monotonic() - _FRESH_SECONDS)
        is_same = len(seen) == len(journal) and all(each.binding in journal for each in seen)
        return seen if seen and is_fresh and is_same else None

    def take_newly_told(self) -> dict[str, tuple[messages.Port, ...]]:
        """What the host has been told since the last call, by server ID."""
        server_ids = list(self._newly_told)
        self._newly_told.difference_update(server_ids)
        return {each: told for each in server_ids if (told := self._told.get(each))}

    def mark_stale(self, server_ids: Collection[str]) -> None:
        """Have these servers' ports synced, since the agent may have died amid anything."""
        for server_id in server_ids:
            self._told.pop(server_id, None)
            self.backlog.add_at_once(server_id)

    def disconnect(self, server_id: str, port_id: str | None = None) -> None:
        self._told.pop(server_id, None)
        self._noticed.pop(server_id, None)
        self.bindings.remove(server_id, port_id)
        self.tunnels.review()
        self.names.withdraw_if_unused()

    def _note_told(self, server_id: str, told: tuple[messages.Port, ...]) -> None:
        self._told[server_id], self._told_at = told, time.monotonic()
        self._newly_told.add(server_id)

    def _carry(self, server_id: str, seen: Sequence[snapshot.Seen], running: bool) -> None:
        needs_tunnel = running and any(each.told.attachment == names.TUNNEL for each in seen)
        try:
            self.bindings.carry(server_id, seen, running)
        except NetworkUnusable:
            if needs_tunnel:
                self.tunnels.watch()
            raise
        if needs_tunnel:
            held = self.bindings.find(server_id)
            with explained():
                self.tunnels.require({p.tunnel_host for p in held if p.tap and p.tunnel_host})

    @tenacity.retry(
        retry=tenacity.retry_if_result(bool),
        stop=tenacity.stop_after_delay(_WIRING_SECONDS),
        wait=tenacity.wait_exponential(0.1, max=2),
        retry_error_callback=lambda _: None,
    )
    def _await_tunnels(self, seen: Sequence[snapshot.Seen]) -> bool:
        """Return whether Neutron is still wiring a tunnel. A guest may need it from the start."""
        wanted = (each.port.id for each in seen if each.told.attachment == names.TUNNEL)
        ports = neutron.among(self._shared.cloud, neutron.Port, wanted).values()
        return any(each.admin_state_up and each.status != "ACTIVE" for each in ports)

    def _sync_soon(self, server_ids: Collection[str]) -> None:
        for server_id in server_ids:
            self.backlog.add_at_once(server_id)
        self._woken.set()
