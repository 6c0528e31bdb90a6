"""Ports in a live migration. Both hosts carry each until the switch, which so needs no Neutron."""

from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from nova_nested.common.exceptions import CannotWire
from nova_nested.compute.host.shared import Shared
from nova_nested.compute.ports import bindings
from nova_nested.db import engine, hosts, port_bindings, records
from nova_nested.protocol import messages
from nova_nested.wiring import pairs, reach, snapshot


def check(shared: Shared, instance: Any, host: records.Host) -> None:
    """Raise CannotWire unless the running VM's ports can come to the host."""
    vifs, present = instance.get_network_info(), _of(shared, instance.uuid)
    if reason := reach.refusal(host, (vif["network"]["id"] for vif in vifs)):
        raise CannotWire(reason)
    if reason := bindings.qos_refusal(shared, host, vifs):
        raise CannotWire(reason)
    if {each.port_id for each in present} != {vif["id"] for vif in vifs}:
        raise CannotWire("The server's ports are being changed. Try again.")
    networks = {vif["id"]: vif["network"]["id"] for vif in vifs}
    for each in present:
        if not shared.wirings.of(each).can_carry_twice:
            raise CannotWire(f"A port with the attachment {each.port.attachment} cannot move live.")
        if each.port.attachment not in reach.attachments(host, networks[each.port_id]):
            raise CannotWire("The two hosts have different attachments.")
    with shared.database.transaction() as connection:
        if port_bindings.above(connection, [each.port_id for each in present if each.carriers]):
            raise CannotWire("The server's host routes for the server's own children too.")


@engine.retry_on_deadlock
def prepare(shared: Shared, instance: Any, host_id: str) -> tuple[messages.Port, ...]:
    """Have the cloud deliver to the destination too. Return what that is to be told."""
    vifs = {vif["id"]: vif for vif in instance.get_network_info()}
    present, planned = {each.port_id: each for each in _of(shared, instance.uuid)}, []
    for each in present.values():
        shared.wirings.release_other(each)
        with shared.database.transaction() as connection:
            if (host := hosts.get(connection, host_id, lock=True)) is None:
                raise CannotWire("The chosen host is no longer delegated.")
            vif = vifs[each.port_id]
            others = [p.port for p in present.values() if p.port_id != each.port_id]
            draft = bindings.draft_of(
                shared, instance, vif, host, each.port.attachment, each.port.slot, others
            )
            planned.append(
                shared.wirings.of(draft).plan(connection, host, vif["network"]["id"], draft)
            )
    taken = snapshot.Snapshot.take(shared.cloud, shared.database, shared.wirings, planned)
    for seen in (found := taken.servers.get(instance.uuid, ())):
        other = replace(seen.binding, paired=pairs.to_pair(seen.binding, seen.port))
        shared.database.run(port_bindings.update, present[other.port_id], other=other)
        shared.wirings.of(other).carry(other, seen.port, running=True)
    return tuple(seen.told for seen in found)


def switch(shared: Shared, server_id: str, host_id: str) -> None:
    """Make the host's bindings of a server the current ones, with no call to Neutron."""
    for each in shared.database.run(_switch, server_id, host_id):
        shared.wirings.of(each).follow(each)


def release_other(shared: Shared, server_id: str) -> None:
    """Release the source's bindings after the switch, and the destination's if there was none."""
    for each in _of(shared, server_id):
        shared.wirings.release_other(each)
        if each.other and each.other.carriers:
            shared.wake_controller()


def tunnel_services(shared: Shared, server_id: str) -> set[str]:
    """The tunnel services that hold the server's ports."""
    return {each.tunnel_host for each in _of(shared, server_id) if each.tunnel_host}


def _of(shared: Shared, server_id: str) -> list[records.PortBinding]:
    with shared.database.transaction() as connection:
        return port_bindings.find(connection, server_id=server_id)


def _switch(connection: sa.Connection, server_id: str, host_id: str) -> list[records.PortBinding]:
    switched = []
    for each in port_bindings.find(connection, server_id=server_id):
        if each.other and each.other.host_id == host_id:
            tap = {
                "tunnel_host": each.tunnel_host,
                "tap": each.tap,
                "tunnel_home": each.tunnel_home,
            }
            switched.append(replace(each.other, other=replace(each, other=None), **tap))
            port_bindings.remove(connection, each)
            port_bindings.add(connection, switched[-1])
    return switched
