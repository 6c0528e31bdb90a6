"""Bringing a database that was restored from a backup in line with Nova and Neutron."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from nova_nested.cloud import neutron, placement, rest, servers
from nova_nested.common import aggregate_metadata, names
from nova_nested.db import engine, hosts, members, pools, port_bindings, records, zones
from nova_nested.wiring import tunnel

_JOIN_AGAIN = "Its owner must issue a token and join it again."


def recover(database: engine.Database, cloud: rest.Cloud) -> Iterator[str]:
    """Yield a sentence for each change. Safe to repeat."""
    aggregates = cloud.nova.get("/os-aggregates", dict[str, Any])["aggregates"]
    providers = placement.providers(cloud, required=names.HOST_TRAIT)
    trunks = _trunks(cloud)
    with database.transaction() as connection:
        yield from _stop_what_was_under_way(connection, providers)
        _drop_outdated_vlans(connection, trunks)
    for aggregate in aggregates:
        if zone := aggregate_metadata.ZoneMetadata.from_metadata(aggregate["metadata"]):
            with database.transaction() as connection:
                yield from _recover_zone(connection, zone)
                known = {host.id for host in hosts.find(connection)}
            for host_id in set(filter(None, map(names.host_id_of, aggregate["hosts"]))) - known:
                host = _host(cloud, zone, host_id, trunks)
                with database.transaction() as connection:
                    # Its parent was reclaimed, and delegated again, after the backup.
                    for old in hosts.find(connection, parent_id=host.parent_id or ""):
                        hosts.remove(connection, old.id)
                    hosts.add(connection, host)
                yield (
                    f"Recovered host {host.name} ({host.id}) of project {host.project_id}, with "
                    f"the attachment {host.wanted_attachment}. {_JOIN_AGAIN}"
                )


def _stop_what_was_under_way(connection: sa.Connection, providers: frozenset[str]) -> Iterator[str]:
    """It may have been called off since, and an evacuation loses disks."""
    for host in hosts.find(connection, phase=records.Phase.DELEGATED):
        if host.emptying and not host.emptying.is_done:
            hosts.update(connection, host.id, emptying=None, surplus=False)
            yield f"Stopped the {host.emptying.task} of host {host.id}, which stays disabled."
        if host.facts and host.key_fingerprint and host.id not in providers:
            hosts.update(connection, host.id, key_fingerprint=None)
            yield f"Withdrew the key of host {host.id}, which Nova no longer has."
        if host.pool_id and not host.facts and host.id in providers:
            hosts.update(connection, host.id, pool_id=None)
            yield f"Took host {host.id} out of its pool. {_JOIN_AGAIN}"
    for pool in pools.find(connection, heal=True):
        pools.update(connection, pool.id, heal=False)
        yield f"Switched healing off for pool {pool.id}. Switch it on once its hosts are connected."


def _drop_outdated_vlans(connection: sa.Connection, trunks: dict[str, neutron.Trunk]) -> None:
    """The workers write these bindings again, from what Nova, Neutron and the hosts have."""
    vlans = {(t.id, s.port_id): s.segmentation_id for t in trunks.values() for s in t.sub_ports}
    for binding in port_bindings.find(connection):
        if binding.trunk_id and vlans.get((binding.trunk_id, binding.port_id)) != binding.vlan:
            port_bindings.remove(connection, binding)


def _recover_zone(
    connection: sa.Connection, marked: aggregate_metadata.ZoneMetadata
) -> Iterator[str]:
    """Its aggregate says who may use it now, which the controller would otherwise undo."""
    settings = {name: getattr(marked, name) for name in ("packing", "prepaid", "public", "trusted")}
    if zones.get(connection, marked.zone_id):
        zones.update(connection, marked.zone_id, **settings)
    else:
        # A zone of that name was deleted, and made again, after the backup.
        for old in zones.find(connection, availability_zone=marked.availability_zone):
            for host in hosts.find(connection, zone_id=old.id):
                hosts.remove(connection, host.id)
            for pool in pools.find(connection, zone_id=old.id):
                pools.remove(connection, pool.id)
            zones.remove(connection, old.id)
        zone = records.Zone(
            id=marked.zone_id,
            project_id=marked.owner,
            name=marked.availability_zone.removesuffix(f"-{marked.owner[:8]}")[:63],
            availability_zone=marked.availability_zone,
            created_at=records.now(),
            updated_at=records.now(),
            orphaned=not marked.owner,
            **settings,
        )
        zones.add(connection, zone)
        yield f"Recovered zone {zone.availability_zone} ({zone.id})."
    accepted = records.MemberStatus.ACCEPTED
    known = {each.project_id: each for each in members.find(connection, zone_id=marked.zone_id)}
    for project_id, member in known.items():
        if member.status is accepted and project_id not in marked.members:
            members.remove(connection, zone_id=marked.zone_id, project_id=project_id)
    for project_id in marked.members:
        member = records.Member(zone_id=marked.zone_id, project_id=project_id, status=accepted)
        if project_id in known:
            members.update(connection, member, status=accepted)
        else:
            members.add(connection, member)


def _host(
    cloud: rest.Cloud,
    zone: aggregate_metadata.ZoneMetadata,
    host_id: str,
    trunks: dict[str, neutron.Trunk],
) -> records.Host:
    """Without a key: a certificate alone could be one that was withdrawn."""
    below = zone.lineages[host_id].parents if host_id in zone.lineages else ()
    parent = servers.get(cloud, below[0]) if below else None
    if parent and parent.status == "UNKNOWN":
        raise rest.Unreliable(f"The cell of server {parent.id} is down.")
    attachment = "auto"
    if parent and names.trunk_name(host_id) in {each.name for each in trunks.values()}:
        attachment = names.TRUNK
    elif _has_only_tunnels(cloud, host_id):
        attachment = names.TUNNEL
    elif parent and placement.consumers(cloud, host_id):
        ports = neutron.among(cloud, neutron.Port, [parent.id], by="device_id").values()
        is_routed = any(each.allowed_address_pairs for each in ports)
        attachment = names.ADDRESS_PAIR if is_routed else names.BRIDGE
    return records.Host(
        id=host_id,
        zone_id=zone.zone_id,
        project_id=zone.owner,
        name=f"recovered-{host_id[:8]}",
        created_at=records.now(),
        updated_at=records.now(),
        parent_id=parent.id if parent else None,
        parent=servers.as_parent(cloud, parent) if parent else None,
        depth=max(len(below), 1),
        wanted_attachment=attachment,
    )


def _has_only_tunnels(cloud: rest.Cloud, host_id: str) -> bool:
    children = placement.consumers(cloud, host_id)
    ports = neutron.among(cloud, neutron.Port, children, by="device_id").values()
    return bool(ports) and all(map(tunnel.holds, ports))


def _trunks(cloud: rest.Cloud) -> dict[str, neutron.Trunk]:
    try:
        return neutron.search(cloud, neutron.Trunk, {"project_id": cloud.project_id})
    except rest.NotFound:
        return {}
