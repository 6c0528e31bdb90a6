"""/v1/hosts"""

import dataclasses
import datetime
import uuid
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.api import (
    agents,
    capacity,
    devices,
    drain_forecast,
    errors,
    history,
    peers,
    server_status,
)
from nova_nested.api.call import Call
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import host as policy
from nova_nested.api.refusals import Refusal
from nova_nested.api.schemas import host as schema
from nova_nested.api.schemas.common import Id, LatePageQuery
from nova_nested.cloud import servers
from nova_nested.common import agent_packages, join_tokens, lineage, names, server_lists
from nova_nested.db import hosts, leases, offences, port_bindings, records, tokens, zones
from nova_nested.sandbox import claims, features
from nova_nested.wiring import reach

_WITH_TUNNELS = (1, 4)
_WITH_CONFIRMATION = _WITH_EVACUATING = (1, 6)
_WITH_DOWNLOAD = _WITH_FEATURES = _WITH_PUBLISHING = (1, 7)


def list_hosts(call: Call, query: schema.HostQuery) -> schema.Hosts:
    """List hosts, oldest first."""
    project_id = call.listed_project(query, policy.LIST)
    page = call.page(query)
    # The records have one status for both, and few hosts have it.
    is_split = query.status in ("DRAINING", "EVACUATING")
    with call.database.transaction() as connection:
        found = hosts.find(
            connection,
            dataclasses.replace(page, limit=2**31 - 1) if is_split else page,
            project_id=project_id,
            name=query.name,
            status=records.Status.DRAINING if is_split else query.status,
            zone_id=query.zone_id,
            parent_id=query.parent_id,
            pool_id=query.pool_id,
        )
    if is_split:
        found = [each for each in found if _status(call, each) == query.status][: page.limit]
    return schema.Hosts(_views(call, found), call.links(page, found))


def show_host(call: Call, host_id: Id) -> schema.Host:
    """Show a host."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
    return _views(call, [host])[0]


def list_children(call: Call, host_id: Id, query: LatePageQuery) -> schema.Children:
    """List the servers on a host."""
    with call.database.transaction() as connection:
        connected = is_connected(connection, visible_host(call, connection, host_id))
    found = []
    for each in servers.on_host(call.cloud, host_id):
        status = server_status.shown(call, each, connected)
        found.append(schema.Child(each.id, each.name, each.tenant_id, status, each.local_size))
    return schema.Children(*call.page_of(query, found))


def delegate_host(call: Call, body: schema.NewHost) -> schema.HostWithToken:
    """Delegate a Nova server, or without `parent_id` an external machine, to a zone."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, body.zone_id)
    call.authorize(policy.DELEGATE, zone.project_id)
    _check_settings(call, body)
    fields = body.given()
    if body.parent_id:
        fields = {**_from_parent(call, zone, body.parent_id), **fields}
    elif body.name is msgspec.UNSET:
        raise Refusal.NoMachine.error()

    now = records.now()
    host = records.Host(
        id=str(uuid.uuid4()), project_id=zone.project_id, created_at=now, updated_at=now, **fields
    )
    try:
        with call.holding_quota(zone.project_id) as (connection, quota):
            if visible_zone(call, connection, zone.id, lock=True).deleting:
                raise Refusal.ZoneDeleting.error(zone=zone.name)
            if hosts.count(connection, project_id=zone.project_id) >= quota.hosts:
                raise errors.over_quota("hosts", quota.hosts)
            hosts.add(connection, host)
            token = _new_token(call, connection, host, quota)
    except db_errors.DBDuplicateEntry:
        raise _duplicate(call, host.name, host.parent_id) from None
    call.note("host.delegate", host)
    return _with_token(call, host, *token)


def update_host(call: Call, host_id: Id, body: schema.HostChange) -> schema.Host:
    """Change a host's settings."""
    _check_settings(call, body)
    changes = body.given()
    if seen_key := changes.pop("key_fingerprint", None):
        if call.microversion < _WITH_CONFIRMATION:
            raise Refusal.NeedsMicroversion.error(what="key_fingerprint", version="1.6")
        if body.approved is not True:
            raise Refusal.KeyWithoutApproval.error()
    try:
        with call.database.transaction() as connection:
            host = visible_host(call, connection, host_id, lock=True)
            call.authorize(policy.UPDATE, host.project_id)
            is_rewired = body.wanted_attachment not in (msgspec.UNSET, host.wanted_attachment)
            if is_rewired and port_bindings.find(connection, host_id=host.id):
                connected = is_connected(connection, host)
                refusal = Refusal.AttachmentInUse if connected else Refusal.AttachmentOfLostHost
                raise refusal.error(host=host.name)
            if "quarantined" in changes:
                call.authorize(policy.QUARANTINE, host.project_id)
                imposed = {"quarantine": host.quarantine or "An administrator put it there."}
                changes |= imposed if changes.pop("quarantined") else offences.CLEAN_RECORD
            if "approved" in changes:
                call.authorize(policy.APPROVE, host.project_id)
                is_approved = changes.pop("approved")
                changes["approved_key"] = _key_to_approve(host, seen_key) if is_approved else None
            if body.disabled is False and host.phase is records.Phase.DELEGATED:
                changes |= {"emptying": None, "surplus": False}
            hosts.update(connection, host_id, **changes)
            changed = visible_host(call, connection, host_id)
            if claims.has_shrunk(host, changed):
                neighbours = hosts.find(connection, zone_id=host.zone_id)
                for each in filter(claims.quotas_reached, neighbours):
                    hosts.touch(connection, id=each.id)
    except db_errors.DBDuplicateEntry:
        raise _duplicate(call, str(body.name), None) from None
    call.note("host.update", changed, host)
    return _views(call, [changed])[0]


def issue_token(call: Call, host_id: Id) -> schema.HostWithToken:
    """Withdraw the host's join token and issue another."""
    with call.database.transaction() as connection:
        project_id = visible_host(call, connection, host_id).project_id
    call.authorize(policy.ISSUE_TOKEN, project_id)
    with call.holding_quota(project_id) as (connection, quota):
        host = visible_host(call, connection, host_id, lock=True)
        if host.phase is not records.Phase.DELEGATED:
            raise Refusal.TokenWhileReclaiming.error(host=host.name)
        if host.parent_is_gone:
            raise Refusal.TokenWithoutParent.error(host=host.name)
        token = _new_token(call, connection, host, quota)
    call.note("host.token", host)
    return _with_token(call, host, *token)


def drain_host(call: Call, host_id: Id) -> schema.Host:
    """Disable a host, and start moving its servers with their disks to the zone's other hosts."""
    return _start_emptying(call, host_id, records.Task.DRAIN)


def plan_drain(call: Call, host_id: Id, query: LatePageQuery) -> schema.DrainPlan:
    """Say which of a host's servers a drain would have to stop or could not move, and why."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
        zone = visible_zone(call, connection, host.zone_id)
        others = hosts.find(connection, zone_id=zone.id)
        connected = is_connected(connection, host)
    steps = drain_forecast.steps(call, zone, host, others, connected)
    return schema.DrainPlan(*call.page_of(query, steps))


def evacuate_host(call: Call, host_id: Id, query: schema.Confirmation) -> schema.Host:
    """Stop a lost host's parent, and rebuild its servers from their images on other hosts."""
    if query.servers_digest:
        with call.database.transaction() as connection:
            host = visible_host(call, connection, host_id)
        call.authorize(policy.EMPTY, host.project_id)
        _check_confirmation(call, host, servers.on_host(call.cloud, host_id), query)
    return _start_emptying(call, host_id, records.Task.EVACUATE)


def reclaim_host(call: Call, host_id: Id, query: schema.Reclaim) -> None:
    """Start removing a host that has no servers. With `force`, delete a lost host's servers."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
        call.authorize(policy.RECLAIM, host.project_id)
        connected = is_connected(connection, host)
    is_forced = query.force and not connected
    # Moves first, so that a server which arrives between the two calls shows in one of them.
    moves = [] if is_forced else servers.open_moves(call.cloud, host_id)
    children = servers.on_host(call.cloud, host_id)
    _check_confirmation(call, host, children, query)
    if children and not is_forced:
        refusal = _why_not_empty(host, connected)
        raise refusal.error(host=host.name, count=len(children), server=children[0].name)
    if moves:
        refusal = Refusal.HasMove if connected else Refusal.LostHasMove
        raise refusal.error(host=host.name, server=moves[0].instance_uuid)
    with call.database.transaction() as connection:
        if visible_host(call, connection, host_id, lock=True).phase is records.Phase.DELEGATED:
            reclaiming = {"phase": records.Phase.RECLAIMING, "status": records.Status.RECLAIMING}
            hosts.update(connection, host_id, **reclaiming)
        if is_forced:
            emptying = records.Drain(
                task=records.Task.DELETE_SERVERS,
                started_at=records.now(),
                confirmed=frozenset(records.Drain.short_id(each.id) for each in children),
            )
            hosts.update(connection, host_id, emptying=emptying)
    told = history.forced_reclaim(children) if is_forced else None
    call.note("host.reclaim", host, message=told, deleted_servers=[each.id for each in children])


def _why_not_empty(host: records.Host, connected: bool) -> Refusal:
    if host.emptying and not host.emptying.is_stuck and not host.emptying.is_done:
        return Refusal.ServersLeaving
    if host.phase is not records.Phase.DELEGATED:
        return Refusal.ReclaimedHasServers
    if connected:
        return Refusal.HasServers
    return Refusal.GoneHasServers if host.parent_is_gone else Refusal.LostHasServers


def _check_confirmation(
    call: Call, host: records.Host, children: Sequence[servers.Server], query: schema.Confirmation
) -> None:
    if query.servers_digest is None:
        return
    if call.microversion < _WITH_CONFIRMATION:
        raise Refusal.NeedsMicroversion.error(what="servers_digest", version="1.6")
    if query.servers_digest != server_lists.digest(each.id for each in children):
        raise Refusal.ServersChanged.error(host=host.name, count=len(children))


def _start_emptying(call: Call, host_id: str, task: records.Task) -> schema.Host:
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id, lock=True)
        call.authorize(policy.EMPTY, host.project_id)
        if task is records.Task.EVACUATE and is_connected(connection, host):
            raise Refusal.EvacuatingConnected.error(host=host.name)
        is_reclaimed = host.phase is not records.Phase.DELEGATED
        if is_reclaimed and not _is_held_up(host):
            raise Refusal.EmptyingReclaimed.error(host=host.name)
        if is_reclaimed and task is records.Task.DRAIN:
            raise Refusal.DrainingReclaimed.error(host=host.name)
        emptying = records.Drain(task=task, started_at=records.now(), keeps_disks=host.keeps_disks)
        shown = tuple(each for each in host.conditions if each.type != "Emptied")
        status = host.status if is_reclaimed else records.Status.DRAINING
        changes = {"disabled": True, "status": status, "conditions": shown}
        hosts.update(connection, host_id, emptying=emptying, **changes)
        host = visible_host(call, connection, host_id)
    call.note(f"host.{task}", host)
    return _views(call, [host])[0]


def _is_held_up(host: records.Host) -> bool:
    """Whether its reclaim waits for a server that came late, and that nothing is taking away."""
    if host.emptying and not host.emptying.is_done:
        return host.emptying.is_stuck
    return any(each.reason == "StillInUse" for each in host.conditions)


def is_connected(connection: sa.Connection, host: records.Host) -> bool:
    return host.connected and host.worker_id in leases.live_workers(connection)


def _key_to_approve(host: records.Host, seen_key: str | None) -> str:
    if host.key_fingerprint is None:
        raise Refusal.NotJoined.error(host=host.name)
    if seen_key not in (None, host.key_fingerprint):
        raise Refusal.KeyChanged.error(host=host.name)
    return host.key_fingerprint


def _check_settings(call: Call, body: schema.NewHost | schema.HostChange) -> None:
    check_attachment(call, body.wanted_attachment)
    if body.members_may_publish is not msgspec.UNSET and call.microversion < _WITH_PUBLISHING:
        raise Refusal.NeedsMicroversion.error(what="members_may_publish", version="1.7")


def check_attachment(call: Call, wanted: object) -> None:
    if wanted == names.TUNNEL and call.microversion < _WITH_TUNNELS:
        raise Refusal.NeedsMicroversion.error(what="The attachment tunnel", version="1.4")


def visible_host(
    call: Call, connection: sa.Connection, host_id: str, lock: bool = False
) -> records.Host:
    host = hosts.get(connection, host_id, lock)
    if host is None or host.dormant or not call.may(policy.SHOW, host.project_id):
        raise errors.not_found("host")
    return host


def _from_parent(call: Call, zone: records.Zone, server_id: str) -> dict[str, Any]:
    server = servers.get(call.cloud, server_id)
    if server is None or server.tenant_id != zone.project_id:
        raise Refusal.ParentNotFound.error(zone=zone.name, server=server_id)
    if server.status not in ("ACTIVE", "SHUTOFF"):
        raise Refusal.ParentNotReady.error(server=server.name, status=server.status)
    with call.database.transaction() as connection:
        depth = lineage.depth_on(connection, server.host)
    if depth > call.conf.api.max_depth:
        raise Refusal.ParentTooDeep.error(
            server=server.name, depth=depth, most=call.conf.api.max_depth
        )
    return {"name": server.name, "parent": servers.as_parent(call.cloud, server), "depth": depth}


def _duplicate(call: Call, name: str, parent_id: str | None) -> errors.ApiError:
    with call.database.transaction() as connection:
        twins = hosts.find(connection, parent_id=parent_id) if parent_id else []
    if not twins:
        return Refusal.HostNameTaken.error(host=name)
    is_leaving = twins[0].phase is not records.Phase.DELEGATED
    refusal = Refusal.StillDelegated if is_leaving else Refusal.AlreadyDelegated
    return refusal.error(server=parent_id, host=twins[0].name)


def _new_token(
    call: Call, connection: sa.Connection, host: records.Host, quota: records.Quota
) -> tuple[str, datetime.datetime]:
    if tokens.count_unused(connection, host.project_id, except_for=host.id) >= quota.tokens:
        raise errors.over_quota("tokens", quota.tokens)
    return join_tokens.issue(connection, call.conf, host)


def _with_token(
    call: Call, host: records.Host, join_token: str, expires_at: datetime.datetime
) -> schema.HostWithToken:
    return schema.HostWithToken(
        **msgspec.structs.asdict(_views(call, [host])[0]),
        join_token=join_token,
        join_token_expires_at=expires_at,
        agent_package=call.conf.join.agent_package,
        agent_download=agent_packages.download(call.conf, host.project_id)
        if call.microversion >= _WITH_DOWNLOAD
        else msgspec.UNSET,
    )


def _views(call: Call, found: Sequence[records.Host]) -> list[schema.Host]:
    if call.microversion < capacity.SINCE:
        return [schema.Host(**_fields(call, each)) for each in found]
    with call.database.transaction() as connection:
        their_zones = [zones.get(connection, each) for each in {host.zone_id for host in found}]
        their_peers = peers.views(connection, found) if call.microversion >= peers.SINCE else {}
    is_newest = call.microversion >= _WITH_CONFIRMATION
    has_features = call.microversion >= _WITH_FEATURES
    known_zones, their_devices = list(filter(None, their_zones)), {}
    used = capacity.used_if_known(call.cloud, known_zones, found)
    if call.microversion >= devices.SINCE:
        their_devices = devices.of_hosts(call.cloud, known_zones, found, may_ask=bool(used))
    views = [
        schema.Host(
            **_fields(call, each),
            used=used.get(each.id),
            free=capacity.free(each, used[each.id]) if used else None,
            bare_metal=bool(each.parent and each.parent.is_metal),
            agent_lacks=agents.lacking(each.facts),
            features=features.present(each.facts) if has_features else msgspec.UNSET,
            missing_features=features.lacking(each.facts) if has_features else msgspec.UNSET,
            **agents.upgrade_fields(each) if call.microversion >= agents.WITH_UPGRADES else {},
            devices=their_devices.get(each.id, msgspec.UNSET),
            peers=their_peers.get(each.id, msgspec.UNSET),
            key_fingerprint=each.key_fingerprint if is_newest else msgspec.UNSET,
            usage_error=(None if used else capacity.UNKNOWN) if is_newest else msgspec.UNSET,
        )
        for each in found
    ]
    return call.with_project_names(views)


def _status(call: Call, host: records.Host) -> schema.HostStatus:
    is_evacuated = host.emptying is not None and host.emptying.task is records.Task.EVACUATE
    is_draining = host.status is records.Status.DRAINING
    if is_draining and is_evacuated and call.microversion >= _WITH_EVACUATING:
        return schema.HostStatus.EVACUATING
    return schema.HostStatus(host.status)


def _fields(call: Call, host: records.Host) -> dict[str, Any]:
    stored, reached = msgspec.structs.asdict(host), reach.networks(host)
    del stored["key_fingerprint"], stored["upgrade"], stored["peers"]
    if call.microversion < _WITH_PUBLISHING:
        del stored["members_may_publish"]
    return {
        **{name: stored[name] for name in schema.Host.__struct_fields__ if name in stored},
        "status": _status(call, host),
        "compute_host": names.service_name(host.id),
        "architecture": host.facts and host.facts.architecture,
        "runtimes": host.facts.runtimes if host.facts else (),
        "agent_version": host.facts and host.facts.agent_version,
        "quarantined": bool(host.quarantine),
        "approved": host.is_approved,
        "capacity": claims.capacity(host),
        "attachment": host.networking and host.networking.attachment,
        "attachment_reason": reach.explanation(host),
        "networks": None if reached is None else sorted(reached),
        "free_addresses": reach.free_addresses(host),
    }
