"""The ports of one host's servers: in the journal, in Neutron and on the host."""

import contextlib
import threading
import time
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec.structs import replace
from nova import exception
from oslo_log import log

from nova_nested.cloud import neutron
from nova_nested.compute import addressing, internals, lane
from nova_nested.compute import link as links
from nova_nested.compute.shared import Shared
from nova_nested.db import hosts, plugs, records
from nova_nested.protocol import messages
from nova_nested.wiring import base, reach, snapshot

LOG = log.getLogger(__name__)

_LONGEST_UNSHOWN = 60


class NetworkUnusable(exception.NovaException):
    msg_fmt = "%(reason)s"


class HostPorts:
    def __init__(self, shared: Shared, link: links.Link, host_id: str) -> None:
        self._shared = shared
        self._link = link
        self._host_id = host_id
        self._guard = threading.Lock()
        self._later = lane.Lane(2)
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._told: dict[str, tuple[messages.Port, ...]] = {}
        # Servers to which nothing has been done since `sync_stale` began to read Neutron.
        self._untouched: set[str] = set()
        # New servers, whose ports' status is left to `settle_soon`.
        self._unshown: set[str] = set()
        # Servers whose ports have changed in Neutron.
        self.stale: set[str] = set()
        # Servers whose addresses have changed without Nova being told.
        self.readdressed: set[str] = set()

    @contextlib.contextmanager
    def lock(self, server_id: str, wait: bool = True) -> Iterator[bool]:
        """Hold it from `connect` until `settle`, so that nothing else acts in between."""
        with self._guard:
            lock = self._locks.setdefault(server_id, threading.RLock())
        is_held = lock.acquire(blocking=wait)
        try:
            yield is_held
        finally:
            if is_held:
                self._untouched.discard(server_id)
                lock.release()

    def check_reach(self, vifs: Any) -> None:
        with self._shared.database.transaction() as connection:
            host = hosts.get(connection, self._host_id)
        if host and (reason := reach.refusal(host, (v["network"]["id"] for v in vifs or ()))):
            raise NetworkUnusable(reason=reason)

    def connect(self, instance: Any, vifs: Any, running: bool) -> tuple[messages.Port, ...]:
        """Make these the server's ports. Return what its host is to be told."""
        wanted = {vif["id"] for vif in vifs or ()}
        for plug in self._plugs(instance.uuid):
            if plug.port_id not in wanted:
                self._shared.wirings.unplug(plug)
        for vif in vifs or ():
            self._add(instance, vif)
        seen = self._read(instance.uuid)
        self._carry(instance.uuid, seen, running)
        self._told[instance.uuid] = told = tuple(each.told for each in seen)
        return told

    def _add(self, instance: Any, vif: Any) -> None:
        with self._shared.database.transaction() as connection:
            former = plugs.get(connection, vif["id"])
        if former and (former.host_id, former.server_id) != (self._host_id, instance.uuid):
            self._shared.wirings.unplug(former)
            former = None
        with _explained(), self._shared.database.transaction() as connection:
            host = hosts.get(connection, self._host_id, lock=True)
            if host is None or host.networking is None:
                raise base.CannotWire("The host's networking is not set up yet.")
            refusal = reach.refusal(host, [vif["network"]["id"]])
            if former and (refusal or former.port.attachment != host.networking.attachment):
                # A change to the zone or the host does not cut off those who are there.
                return
            if refusal:
                raise base.CannotWire(refusal)
            others = [p.port for p in plugs.find(connection, server_id=instance.uuid)]
            slot = former.port.slot if former else _free_slot(others)
            others = [each for each in others if each.id != vif["id"]]
            draft = records.Plug(
                port_id=vif["id"],
                host_id=host.id,
                server_id=instance.uuid,
                port=addressing.port_of(vif, host.networking.attachment, slot, others),
                device_owner=f"compute:{instance.availability_zone}",
                preserve=bool(vif.get("preserve_on_delete")),
            )
            wiring = self._shared.wirings.of(draft)
            planned = wiring.plan(connection, host, vif["network"]["id"], draft)
            if former is None:
                plugs.add(connection, planned)
            elif (planned.uplink_id, planned.trunk_id) == (former.uplink_id, former.trunk_id):
                uplink = former.port.uplink if former.vlan else planned.port.uplink
                plugs.update(connection, former, port=replace(planned.port, uplink=uplink))

    def attach(self, instance: Any, vif: Any) -> None:
        with self.lock(instance.uuid):
            self._add(instance, vif)
            try:
                self._sync(instance.uuid, self._read(instance.uuid))
            except Exception:
                self.disconnect(instance.uuid, vif["id"])
                self.stale.add(instance.uuid)
                raise

    def detach(self, server_id: str, port_id: str) -> None:
        with self.lock(server_id):
            self._sync(server_id, [s for s in self._read(server_id) if s.port.id != port_id])
            self.disconnect(server_id, port_id)

    def settle(self, server_id: str) -> None:
        """Make Neutron show whether the server runs."""
        running = self._is_running(server_id)
        own = self._plugs(server_id)
        ports = neutron.among(self._shared.cloud, neutron.Port, (each.port_id for each in own))
        for plug in own:
            if snapshot.is_held(plug, ports.get(plug.port_id)):
                wiring = self._shared.wirings.of(plug)
                if not running:
                    wiring.carry(plug, ports[plug.port_id], running)
                wiring.show_status(plug, ports[plug.port_id], running)

    def settle_soon(self, server_id: str, builds: lane.Lane) -> None:
        """A port's status is only for show and costs Neutron much, so waiting builds go first."""
        deadline = time.monotonic() + _LONGEST_UNSHOWN

        def settle() -> None:
            builds.wait_until_none_waits(deadline - time.monotonic())
            with self.lock(server_id):
                self._unshown.discard(server_id)
                try:
                    self.settle(server_id)
                except Exception as error:
                    LOG.warning("Cannot show the status of the ports of %s: %s", server_id, error)
                    self.stale.add(server_id)

        self._unshown.add(server_id)
        self._later.submit(settle)

    def _sync(self, server_id: str, seen: Sequence[snapshot.Seen]) -> None:
        """Bring the host and Neutron up to date with one another."""
        running = self._is_running(server_id)
        self._carry(server_id, seen, running)
        told = tuple(each.told for each in seen)
        if told != self._told.pop(server_id, None):
            self._link.tell(messages.SetPorts(server_id, told))
        self._told[server_id] = told
        for each in () if server_id in self._unshown else seen:
            self._shared.wirings.of(each.plug).show_status(each.plug, each.port, running)

    def sync_stale(self, present: Collection[str]) -> bool:
        """False if a server is busy, and needs looking at again.

        Neutron is read once, since a new member of a group changes the rules of all the others.
        """
        due = set(filter(self._is_free, list(self.stale)))
        self.stale -= due
        due.intersection_update(present)
        if not due:
            return not self.stale
        self._untouched = set(due)
        try:
            taken = self._snapshot([each for each in self._plugs() if each.server_id in due])
            for server_id in list(due):
                with self.lock(server_id, wait=False) as is_held:
                    if is_held and server_id in self._untouched:
                        self._sync(server_id, taken.servers.get(server_id, ()))
                        due.remove(server_id)
        finally:
            self.stale |= due
        return not self.stale

    def _is_free(self, server_id: str) -> bool:
        with self.lock(server_id, wait=False) as is_held:
            return is_held

    def notice(self, server_id: str, seen: Sequence[snapshot.Seen]) -> bool:
        """Take a change in Neutron. True if it calls for work, which our own changes do not."""
        running = self._is_running(server_id)
        is_shown = server_id in self._unshown or all(
            (each.port.status == "ACTIVE") == (running and each.port.admin_state_up)
            for each in seen
        )
        is_in_order = is_shown and tuple(s.told for s in seen) == self._told.get(server_id, ())
        if not is_in_order:
            self.stale.add(server_id)
        return not is_in_order

    def doubt(self, server_ids: Collection[str]) -> None:
        """The agent may have died in the middle of anything."""
        self._told.clear()
        self.stale.update(server_ids)

    def disconnect(self, server_id: str, port_id: str | None = None) -> None:
        self._told.pop(server_id, None)
        for plug in self._plugs(server_id):
            if port_id in (None, plug.port_id):
                if plug.in_transit_since:
                    neutron.change_port(self._shared.cloud, plug.port_id, {"device_id": server_id})
                self._shared.wirings.unplug(plug)
                if plug.carriers:
                    self._shared.wake_controller()

    def _read(self, server_id: str) -> Sequence[snapshot.Seen]:
        return self._snapshot(self._plugs(server_id)).servers.get(server_id, ())

    def _snapshot(self, wanted: Sequence[records.Plug]) -> snapshot.Snapshot:
        shared = self._shared
        return snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, wanted)

    def _carry(self, server_id: str, seen: Sequence[snapshot.Seen], running: bool) -> None:
        with _explained(), internals.network_cache_held(server_id):
            for each in seen:
                self._shared.wirings.of(each.plug).carry(each.plug, each.port, running)
        if any(each.plug.carriers and not each.plug.paired for each in seen):
            self._shared.wake_controller()

    def _plugs(self, server_id: str | None = None) -> list[records.Plug]:
        of_one = {"server_id": server_id} if server_id else {}
        with self._shared.database.transaction() as connection:
            return plugs.find(connection, host_id=self._host_id, **of_one)

    def _is_running(self, server_id: str) -> bool:
        reported = self._link.report.servers if self._link.report else {}
        return reported.get(server_id) in (messages.Power.RUNNING, messages.Power.PAUSED)


def _free_slot(ports: Sequence[messages.Port]) -> int:
    free = set(range(messages.MAX_PORTS)) - {port.slot for port in ports}
    if not free:
        raise base.CannotWire(f"A server takes {messages.MAX_PORTS} ports. Detach one.")
    return min(free)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except base.CannotWire as error:
        raise NetworkUnusable(reason=str(error)) from None
