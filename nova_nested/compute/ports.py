"""The ports of one host's servers: in the journal, in Neutron and on the host."""

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent import futures
from typing import Any

from msgspec.structs import replace
from nova import exception
from oslo_log import log

from nova_nested.cloud import neutron, rest
from nova_nested.compute import addressing, events, internals, lane
from nova_nested.compute import link as links
from nova_nested.compute.shared import Shared
from nova_nested.db import hosts, plugs, records
from nova_nested.protocol import messages
from nova_nested.wiring import base, reach, snapshot

LOG = log.getLogger(__name__)

_LONGEST_UNSHOWN = 60
_SYNCS_AT_ONCE = 16
# How long a round of syncs waits for its slowest server, and the bounds of the wait for a retry.
_ROUND_SECONDS = 5
_SOONEST_RETRY, _LATEST_RETRY = 2, 60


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
        self._syncs = lane.Lane(_SYNCS_AT_ONCE)
        self._syncing: list[futures.Future[Any]] = []
        self.incidents = events.Incidents()
        # By server: the round that is reading Neutron, if nothing has been done to it since.
        self._untouched: dict[str, object] = {}
        # For servers whose sync has failed: when to try again, and how long that wait is.
        self._retries: dict[str, tuple[float, float]] = {}
        # Ports that have left a server, which Nova's list of its ports may not show yet.
        self._detached: set[str] = set()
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
                self._untouched.pop(server_id, None)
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

    def _add(self, instance: Any, vif: Any, lost: records.Plug | None = None) -> None:
        """`lost` has the slot and the VLAN that the port is known to have already."""
        self._detached.discard(vif["id"])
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
            slot = known.port.slot if (known := former or lost) else _free_slot(others)
            others = [each for each in others if each.id != vif["id"]]
            draft = _draft(instance, vif, host, slot, others)
            draft = replace(draft, vlan=lost.vlan if lost else None)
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
        told = tuple(each.told for each in seen)
        try:
            self._carry(server_id, seen, running)
        finally:
            # A rule that was revoked must close, even if Neutron takes no change just now.
            if told != self._told.pop(server_id, None):
                self._link.tell(messages.SetPorts(server_id, told))
            self._told[server_id] = told
        for each in () if server_id in self._unshown else seen:
            self._shared.wirings.of(each.plug).show_status(each.plug, each.port, running)

    def sync_stale(self, present: Callable[[Collection[str]], Sequence[Any]]) -> float:
        """Return how long none will be due. `present` gives those of some servers that are here.

        Neutron is read once, since a new member of a group changes the rules of all the others.
        """
        due = {each for each in list(self.stale) if self._wait(each) <= 0 and self._is_free(each)}
        if due:
            self.stale -= due
            try:
                self._sync_round(present(due))
            except Exception as error:
                self.stale |= due
                if not isinstance(error, rest.CloudError):
                    raise
                LOG.warning("Cannot read the ports of host %s: %s", self._host_id, error)
        self._syncing = [each for each in self._syncing if not each.done()]
        waits = [self._wait(each) for each in list(self.stale)] + [0] * len(self._syncing)
        return max(min(waits, default=float("inf")), _SOONEST_RETRY)

    def _sync_round(self, servers: Sequence[Any]) -> None:
        """Each server has a thread, so that one that fails or stalls holds up no other."""
        journal = {(each.server_id, each.port_id) for each in self._plugs()}
        ready = []
        # Only those that run have a VLAN to keep, so they choose first.
        for server in sorted(servers, key=lambda each: not self._is_running(each.uuid)):
            vifs = server.get_network_info()
            lost = [v for v in vifs if (server.uuid, v["id"]) not in journal]
            if not lost or self._attempt(server, functools.partial(self._recover, server, lost)):
                ready.append(server)
        this_round = object()
        self._untouched = dict.fromkeys((each.uuid for each in ready), this_round)
        taken = self._snapshot([p for p in self._plugs() if p.server_id in self._untouched])

        def sync(server: Any) -> None:
            if self._untouched.get(server.uuid) is this_round:
                self._sync(server.uuid, taken.servers.get(server.uuid, ()))
                self._retries.pop(server.uuid, None)
            else:
                self.stale.add(server.uuid)

        works = (functools.partial(self._attempt, s, functools.partial(sync, s)) for s in ready)
        begun = [self._syncs.submit(each) for each in works]
        self._syncing += futures.wait(begun, _ROUND_SECONDS).not_done

    def _attempt(self, server: Any, work: Callable[[], None]) -> bool:
        """Under the server's lock. Unless it works, the server is stale again."""
        with self.lock(server.uuid, wait=False) as is_held:
            try:
                if is_held:
                    work()
                    return True
            except Exception as error:
                wait = min(self._retries.get(server.uuid, (0, 1))[1] * 2, _LATEST_RETRY)
                self._retries[server.uuid] = (time.monotonic() + wait, wait)
                LOG.warning("Cannot bring the ports up to date: %s", error, instance=server)
                # Once may be bad luck, and a lost link shows by itself.
                if wait > _SOONEST_RETRY and self._link.channel:
                    text = f"Its ports and rules are out of date. {events.explanation(error)}"
                    self.incidents.show(server, "sync-ports", text)
            self.stale.add(server.uuid)
        return False

    def _recover(self, instance: Any, vifs: Sequence[Any]) -> None:
        """Journal the ports that the server has and the journal lacks, as after a restore."""
        ports = neutron.existing_ports(self._shared.cloud, (vif["id"] for vif in vifs))
        own = {i for i, port in ports.items() if port.device_id == instance.uuid} - self._detached
        with self._shared.database.transaction() as connection:
            host = hosts.get(connection, self._host_id)
        if not own or host is None:
            return
        slots = {}
        if host.facts and messages.Capability.RECOVERY in host.facts.capabilities:
            slots = self._link.ask(messages.DescribePorts(instance.uuid), messages.PortSlots).slots
        for vif in (each for each in vifs if each["id"] in own):
            LOG.info("Recovering port %s", vif["id"], instance=instance)
            others = [each.port for each in self._plugs(instance.uuid)]
            with _explained():
                draft = _draft(
                    instance, vif, host, slots.get(vif["id"], _free_slot(others)), others
                )
            self._add(instance, vif, self._shared.wirings.of(draft).recover(host, draft))

    def _wait(self, server_id: str) -> float:
        return self._retries.get(server_id, (0, 0))[0] - time.monotonic()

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
            self._retries.pop(server_id, None)
            self.stale.add(server_id)
        return not is_in_order

    def doubt(self, server_ids: Collection[str]) -> None:
        """The agent may have died in the middle of anything."""
        for server_id in server_ids:
            self._told.pop(server_id, None)
            self._retries.pop(server_id, None)
        self.stale.update(server_ids)

    def disconnect(self, server_id: str, port_id: str | None = None) -> None:
        self._told.pop(server_id, None)
        for plug in self._plugs(server_id):
            if port_id in (None, plug.port_id):
                self._detached.update(filter(None, [port_id]))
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


def _draft(
    instance: Any, vif: Any, host: records.Host, slot: int, others: Sequence[messages.Port]
) -> records.Plug:
    if host.networking is None:
        raise base.CannotWire("The host's networking is not set up yet.")
    return records.Plug(
        port_id=vif["id"],
        host_id=host.id,
        server_id=instance.uuid,
        port=addressing.port_of(vif, host.networking.attachment, slot, others),
        device_owner=f"compute:{instance.availability_zone}",
        preserve=bool(vif.get("preserve_on_delete")),
    )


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
