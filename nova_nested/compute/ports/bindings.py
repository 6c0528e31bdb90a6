"""The journal of which ports a host carries, and the wiring of each in Neutron."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace
from oslo_log import log

from nova_nested.cloud import neutron
from nova_nested.common import names
from nova_nested.common.exceptions import CannotWire
from nova_nested.compute.exceptions import NetworkUnusable
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.ports import addressing
from nova_nested.compute.ports import network_api as network
from nova_nested.db import engine, hosts, port_bindings, records
from nova_nested.protocol import messages
from nova_nested.wiring import qos, reach, snapshot, tunnel
from nova_nested.wiring.base import plugins

LOG = log.getLogger(__name__)


class PortBindings:
    """The bindings of one host's ports. The caller holds the server's lock."""

    def __init__(self, host: HostContext) -> None:
        self._shared, self._link, self._host_id = host.shared, host.link, host.id
        # Ports that have left a server, which Nova's list of its ports may not show yet.
        self._detached: set[str] = set()

    def check_reach(self, vifs: Any) -> None:
        """Raise unless the host can have these ports, before a moving server's disks come."""
        with self._shared.database.transaction() as connection:
            host = hosts.get(connection, self._host_id)
        if host and (reason := reach.refusal(host, (v["network"]["id"] for v in vifs or ()))):
            raise NetworkUnusable(reason=reason)
        if host and (reason := qos_refusal(self._shared, host, vifs or ())):
            raise NetworkUnusable(reason=reason)

    @engine.retry_on_deadlock
    def add(self, instance: Any, vif: Any, lost: records.PortBinding | None = None) -> None:
        """Bind a port. `lost` has the slot, attachment and VLAN that it is known to have."""
        self._detached.discard(vif["id"])
        with self._shared.database.transaction() as connection:
            former = port_bindings.get(connection, vif["id"])
        if former and (former.host_id, former.server_id) != (self._host_id, instance.uuid):
            self._shared.wirings.unplug(former)
            former = None
        with explained(), self._shared.database.transaction() as connection:
            host = hosts.get(connection, self._host_id, lock=True)
            if host is None or host.networking is None:
                raise CannotWire("The host's networking is not set up yet. Try again in a minute.")
            ways = reach.attachments(host, vif["network"]["id"])
            if former and former.port.attachment not in ways:
                # A change to the zone or the host does not cut off those who are there.
                return
            if refusal := reach.refusal(host, [vif["network"]["id"]]):
                raise CannotWire(refusal)
            others = [p.port for p in port_bindings.find(connection, server_id=instance.uuid)]
            slot = known.port.slot if (known := former or lost) else _free_slot(others)
            others = [each for each in others if each.id != vif["id"]]
            way = known.port.attachment if known and known.port.attachment in ways else ways[0]
            draft = draft_of(self._shared, instance, vif, host, way, slot, others)
            draft = replace(draft, vlan=lost.vlan if lost else None)
            wiring = self._shared.wirings.of(draft)
            planned = wiring.plan(connection, host, vif["network"]["id"], draft)
            if former is None:
                port_bindings.add(connection, planned)
            elif (planned.uplink_id, planned.trunk_id) == (former.uplink_id, former.trunk_id):
                uplink = former.port.uplink if former.vlan else planned.port.uplink
                port_bindings.update(connection, former, port=replace(planned.port, uplink=uplink))

    def recover(self, instance: Any, vifs: Sequence[Any]) -> None:
        """Journal the ports that the server has and the journal lacks, as after a restore."""
        ports = neutron.existing_ports(self._shared.cloud, (vif["id"] for vif in vifs))
        own = {i for i, port in ports.items() if port.device_id == instance.uuid} - self._detached
        with self._shared.database.transaction() as connection:
            host = hosts.get(connection, self._host_id)
        if not own or host is None or host.networking is None:
            return
        slots = self._link.ask(messages.DescribePorts(instance.uuid), messages.PortSlots).slots
        for vif in (each for each in vifs if each["id"] in own):
            LOG.info("Recovering port %s", vif["id"], instance=instance)
            others = [each.port for each in self.find(instance.uuid)]
            way = names.TUNNEL if tunnel.holds(ports[vif["id"]]) else host.networking.attachment
            with explained():
                slot = slots.get(vif["id"], _free_slot(others))
            draft = draft_of(self._shared, instance, vif, host, way, slot, others)
            self.add(instance, vif, self._shared.wirings.of(draft).recover(host, draft))

    def pass_on_default_routes(self, instance: Any, seen: Sequence[snapshot.Seen]) -> bool:
        """Give those that left with a port to the first other that can have them. True if any."""
        vifs = {vif["id"]: vif for vif in instance.get_network_info()}
        held, ports = {each.port.id for each in seen}, [each.binding.port for each in seen]
        own = (vifs[each.id] for each in ports if each.id in vifs)
        heirs = [vif for vif in own if addressing.offers_default_route(vif, ports)]
        if not heirs:
            return False
        # A port that was deleted in Neutron is in the journal until Nova hears of that.
        for gone in (each for each in self.find(instance.uuid) if each.port_id not in held):
            self._shared.database.run(
                port_bindings.update, gone, port=replace(gone.port, routes=())
            )
        for vif in heirs:
            self.add(instance, vif)
        return True

    def remove(self, server_id: str, port_id: str | None = None) -> None:
        """Release one port, or all of the server's."""
        for binding in self.find(server_id):
            if port_id in (None, binding.port_id):
                self._detached.update(filter(None, [port_id]))
                if binding.in_transit_since:
                    neutron.change_port(
                        self._shared.cloud, binding.port_id, {"device_id": server_id}
                    )
                self._shared.wirings.unplug(binding)
                if binding.carriers:
                    self._shared.wake_controller()

    def read(self, server_id: str) -> Sequence[snapshot.Seen]:
        return self.snapshot_of(self.find(server_id)).servers.get(server_id, ())

    def snapshot_of(self, wanted: Sequence[records.PortBinding]) -> snapshot.Snapshot:
        shared = self._shared
        return snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, wanted)

    def carry(self, server_id: str, seen: Sequence[snapshot.Seen], running: bool) -> None:
        # Nova holds its cache for several calls to Neutron after each change of a port.
        borrows = any(self._shared.wirings.of(each.binding).borrows_ports for each in seen)
        with explained(), network.cache_held(server_id) if borrows else contextlib.nullcontext():
            for each in seen:
                self._shared.wirings.of(each.binding).carry(each.binding, each.port, running)
        if any(each.binding.carriers and not each.binding.paired for each in seen):
            self._shared.wake_controller()

    def find(self, server_id: str | None = None) -> list[records.PortBinding]:
        of_one = {"server_id": server_id} if server_id else {}
        with self._shared.database.transaction() as connection:
            return port_bindings.find(connection, host_id=self._host_id, **of_one)


def qos_refusal(shared: Shared, host: records.Host, vifs: Any) -> str | None:
    """Why the host could not enforce the QoS policies of ports that it does not have yet."""
    ways = {vif["id"]: reach.attachments(host, vif["network"]["id"]) for vif in vifs}
    filtered = (key for key, way in ways.items() if way and plugins()[way[0]].filters_on_host)
    ports = neutron.among(shared.cloud, neutron.Port, filtered).values()
    policy_ids = filter(None, (each.policy_id for each in ports))
    policies = neutron.among(shared.cloud, neutron.QosPolicy, policy_ids).values()
    return next(filter(None, (qos.refusal(each, host) for each in policies)), None)


def draft_of(
    shared: Shared,
    instance: Any,
    vif: Any,
    host: records.Host,
    attachment: str,
    slot: int,
    others: Sequence[messages.Port],
) -> records.PortBinding:
    fallback = shared.conf.network.fallback_name_servers
    return records.PortBinding(
        port_id=vif["id"],
        host_id=host.id,
        server_id=instance.uuid,
        port=addressing.port_of(vif, attachment, slot, others, fallback),
        device_owner=f"compute:{instance.availability_zone}",
        preserve=bool(vif.get("preserve_on_delete")),
    )


def _free_slot(ports: Sequence[messages.Port]) -> int:
    free = set(range(messages.MAX_PORTS)) - {port.slot for port in ports}
    if not free:
        raise CannotWire(f"A server takes {messages.MAX_PORTS} ports at most. Detach one.")
    return min(free)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except CannotWire as error:
        raise NetworkUnusable(reason=str(error)) from None
