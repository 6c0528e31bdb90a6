"""Bringing a database that was restored from a backup in line with Nova and Neutron."""

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

from nova_nested.cloud import neutron, placement, rest, servers
from nova_nested.cmd import standby_recovery
from nova_nested.common import aggregate_metadata, names
from nova_nested.common.zone_details import ZoneDetails
from nova_nested.controller import saved_settings
from nova_nested.db import (
    engine,
    hosts,
    members,
    pools,
    port_bindings,
    rebalances,
    records,
    server_moves,
    zones,
)
from nova_nested.wiring import tunnel

_JOIN_AGAIN = "Its owner must run 'openstack nested host token issue' and join it again."


def recover(database: engine.Database, cloud: rest.Cloud) -> Iterator[str]:
    """Yield a sentence for each change. Safe to repeat."""
    aggregates = cloud.nova.get("/os-aggregates", dict[str, Any])["aggregates"]
    providers = placement.providers(cloud, required=names.HOST_TRAIT)
    placement.define_traits(cloud)
    standing_by = placement.providers(cloud, required=names.STANDBY_TRAIT)
    trunks = _trunks(cloud)
    database.run(standby_recovery.forget, providers)
    yield from _told(database, _stop_what_was_under_way, providers)
    database.run(_drop_outdated_vlans, trunks)
    items = {each["uuid"]: each["metadata"] for each in aggregates}
    for aggregate in aggregates:
        uuid = aggregate["uuid"]
        if not (zone := aggregate_metadata.ZoneMetadata.from_metadata(items[uuid], uuid)):
            continue
        details = ZoneDetails.from_metadata(items.get(zone.details, {}))
        saved = saved_settings.decode(details.settings, saved_settings.Zone)
        yield from _told(database, _recover_zone, zone, saved)
        database.run(_recover_members, zone.zone_id, details.members, saved)
        with database.transaction() as connection:
            known = {host.id for host in hosts.find(connection, dormant=None)}
        in_nova = set(filter(None, map(names.host_id_of, aggregate["hosts"])))
        added = [_host(cloud, zone, details, host_id, trunks) for host_id in in_nova - known]
        for host in added:
            database.run(standby_recovery.withdraw if host.id in standing_by else _add_host, host)
        added = [each for each in added if each.id not in standing_by]
        yield from _told(database, _recover_host_settings, zone.zone_id, details)
        if not saved:
            yield (
                f"The aggregate of zone {zone.zone_id} has no copy of its settings. Check its CPU "
                "model, networks, members' limits and hosts' settings."
            )
        with database.transaction() as connection:
            recovered = [hosts.get(connection, each.id) or each for each in added]
        for host in recovered:
            yield (
                f"Recovered host {host.name} ({host.id}) of project {host.project_id}, with "
                f"the attachment {host.wanted_attachment}. {_JOIN_AGAIN}"
            )
    yield from _told(database, _stop_healing)


def _stop_healing(connection: sa.Connection) -> Iterator[str]:
    """Switch zones' healing off. A host may be silent only because its record is outdated."""
    for zone in zones.find(connection, heal=True):
        zones.update(connection, zone.id, heal=False)
        yield f"Switched healing off for zone {zone.id}. Switch it on once its hosts are connected."


def _told(database: engine.Database, work: Callable[..., Iterator[str]], *given: Any) -> list[str]:
    """The sentences of `work`, once its transaction has been committed."""
    return database.run(lambda connection: list(work(connection, *given)))


def _add_host(connection: sa.Connection, host: records.Host) -> None:
    # Its parent was reclaimed, and delegated again, after the backup.
    for old in hosts.find(connection, parent_id=host.parent_id or ""):
        hosts.remove(connection, old.id)
    hosts.add(connection, host)


def _recover_host_settings(
    connection: sa.Connection, zone_id: str, details: ZoneDetails
) -> Iterator[str]:
    for host in hosts.find(connection, zone_id=zone_id):
        text = details.host_settings.get(host.id, "")
        if not (saved := saved_settings.decode(text, saved_settings.Host)):
            continue
        values = saved.values("is_kept", "key")
        # The name may have been that of a host which was reclaimed after the backup.
        if hosts.find(connection, project_id=host.project_id, name=saved.name):
            del values["name"]
        # A recovered host keeps the attachment that its servers are seen to use.
        if not host.facts and saved.wanted_attachment == "auto":
            del values["wanted_attachment"]
        if saved.is_kept:
            task, now = records.Task.EVACUATE, records.now()
            kept = records.Drain(task=task, started_at=now, is_done=True, keeps_disks=True)
            values |= {"emptying": kept, "surplus": bool(host.pool_id)}
        elif not saved.disabled:
            values |= {"emptying": None, "surplus": False}
        if host.key_fingerprint and not host.key_fingerprint.startswith(saved.key):
            values["key_fingerprint"] = None
            yield f"Host {saved.name} ({host.id}) has had a new key since the backup. {_JOIN_AGAIN}"
        hosts.update(connection, host.id, **values)


def _stop_what_was_under_way(connection: sa.Connection, providers: frozenset[str]) -> Iterator[str]:
    """Call off the tasks in the backup. They may be outdated, and an evacuation loses disks."""
    for host in hosts.find(connection, phase=records.Phase.DELEGATED):
        if host.emptying and not host.emptying.is_done:
            hosts.update(connection, host.id, emptying=None, surplus=False)
            yield f"Stopped the {host.emptying.task} of host {host.id}, which stays disabled."
        if host.facts and host.key_fingerprint and host.id not in providers:
            hosts.update(connection, host.id, key_fingerprint=None)
            yield (
                f"Withdrew the key of host {host.id}, which Nova no longer has. Its owner can "
                "reclaim the host again."
            )
        if host.pool_id and not host.facts and host.id in providers:
            hosts.update(connection, host.id, pool_id=None)
            yield f"Took host {host.id} out of its pool. {_JOIN_AGAIN}"
    server_moves.remove_all(connection)
    rebalances.remove_all(connection)
    for pool in pools.find(connection, heal=True):
        pools.update(connection, pool.id, heal=False)
        yield f"Switched healing off for pool {pool.id}. Switch it on once its hosts are connected."


def _drop_outdated_vlans(connection: sa.Connection, trunks: dict[str, neutron.Trunk]) -> None:
    """Drop outdated VLAN bindings. The workers restore them from Nova, Neutron and the hosts."""
    vlans = {(t.id, s.port_id): s.segmentation_id for t in trunks.values() for s in t.sub_ports}
    for binding in port_bindings.find(connection):
        if binding.trunk_id and vlans.get((binding.trunk_id, binding.port_id)) != binding.vlan:
            port_bindings.remove(connection, binding)


def _recover_zone(
    connection: sa.Connection,
    marked: aggregate_metadata.ZoneMetadata,
    saved: saved_settings.Zone | None,
) -> Iterator[str]:
    """Recover a zone from its aggregate, which says who may use it now."""
    settings = {name: getattr(marked, name) for name in ("packing", "prepaid", "public", "trusted")}
    settings |= saved.values("members") if saved else {}
    if zones.get(connection, marked.zone_id):
        zones.update(connection, marked.zone_id, **settings)
    else:
        # A zone of that name was deleted, and made again, after the backup.
        for old in zones.find(connection, availability_zone=marked.availability_zone):
            for host in hosts.find(connection, zone_id=old.id, dormant=None):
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


def _recover_members(
    connection: sa.Connection,
    zone_id: str,
    admitted: frozenset[str],
    saved: saved_settings.Zone | None,
) -> None:
    accepted = records.MemberStatus.ACCEPTED
    known = {each.project_id: each for each in members.find(connection, zone_id=zone_id)}
    wanted: dict[str, dict[str, Any]]
    if saved:
        shares = dict.fromkeys(admitted, saved_settings.Member()) | saved.members
        wanted = {project_id: each.values() for project_id, each in shares.items()}
    else:
        wanted = {project_id: {} for project_id, m in known.items() if m.status is not accepted}
        wanted |= {project_id: {"status": accepted} for project_id in admitted}
    for project_id in known.keys() - wanted.keys():
        members.remove(connection, zone_id=zone_id, project_id=project_id)
    for project_id, values in wanted.items():
        member = records.Member(zone_id=zone_id, project_id=project_id, **values)
        if project_id in known:
            members.update(connection, member, **values)
        else:
            members.add(connection, member)


def _host(
    cloud: rest.Cloud,
    zone: aggregate_metadata.ZoneMetadata,
    details: ZoneDetails,
    host_id: str,
    trunks: dict[str, neutron.Trunk],
) -> records.Host:
    """A host's record, without a key: a certificate alone could be one that was withdrawn."""
    below = details.lineages[host_id].parents if host_id in details.lineages else ()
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
