"""/v1/hosts"""

import datetime
import uuid
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.api import agents, capacity, errors, server_status
from nova_nested.api.call import Call
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import host as policy
from nova_nested.api.schemas import host as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import servers
from nova_nested.common import join_tokens, lineage, names, server_lists
from nova_nested.db import hosts, leases, offences, port_bindings, records, tokens, zones
from nova_nested.sandbox import claims, live_migration
from nova_nested.wiring import reach

_WITH_TUNNELS = (1, 4)
_WITH_CONFIRMATION = (1, 6)


def list_hosts(call: Call, query: schema.HostQuery) -> schema.Hosts:
    """List hosts, oldest first."""
    project_id = call.listed_project(query, policy.LIST)
    page = call.page(query)
    with call.database.transaction() as connection:
        found = hosts.find(
            connection,
            page,
            project_id=project_id,
            name=query.name,
            status=query.status,
            zone_id=query.zone_id,
            parent_id=query.parent_id,
            pool_id=query.pool_id,
        )
    return schema.Hosts(_views(call, found), call.links(page, found))


def show_host(call: Call, host_id: Id) -> schema.Host:
    """Show a host."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
    return _views(call, [host])[0]


def list_children(call: Call, host_id: Id) -> schema.Children:
    """List the servers on a host."""
    with call.database.transaction() as connection:
        is_connected = _is_connected(connection, visible_host(call, connection, host_id))
    found = []
    for each in servers.on_host(call.cloud, host_id):
        status = server_status.shown(call, each, is_connected)
        found.append(schema.Child(each.id, each.name, each.tenant_id, status, each.local_size))
    return schema.Children(found)


def delegate_host(call: Call, body: schema.NewHost) -> schema.HostWithToken:
    """Delegate a Nova server, or without `parent_id` an external machine, to a zone."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, body.zone_id)
    call.authorize(policy.DELEGATE, zone.project_id)
    check_attachment(call, body.wanted_attachment)
    fields = body.given()
    if body.parent_id:
        fields = {**_from_parent(call, zone, body.parent_id), **fields}
    elif body.name is msgspec.UNSET:
        raise errors.ApiError(
            400, "invalid_input", "Give a parent_id, or a name for an external host."
        )

    now = records.now()
    host = records.Host(
        id=str(uuid.uuid4()), project_id=zone.project_id, created_at=now, updated_at=now, **fields
    )
    try:
        with call.holding_quota(zone.project_id) as (connection, quota):
            if visible_zone(call, connection, zone.id, lock=True).deleting:
                raise errors.ApiError(
                    409, "zone.deleting", f"Zone {zone.name} is being deleted. Choose another."
                )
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
    check_attachment(call, body.wanted_attachment)
    changes = body.given()
    if seen_key := changes.pop("key_fingerprint", None):
        if call.microversion < _WITH_CONFIRMATION:
            raise errors.ApiError(400, "invalid_input", "key_fingerprint needs microversion 1.6.")
        if body.approved is not True:
            raise errors.ApiError(
                400, "invalid_input", "Send key_fingerprint only with approved set to true."
            )
    try:
        with call.database.transaction() as connection:
            host = visible_host(call, connection, host_id, lock=True)
            call.authorize(policy.UPDATE, host.project_id)
            is_rewired = body.wanted_attachment not in (msgspec.UNSET, host.wanted_attachment)
            if is_rewired and port_bindings.find(connection, host_id=host.id):
                raise errors.ApiError(
                    409,
                    "host.has_servers",
                    f"Servers on host {host.name} use its attachment. Drain it first.",
                )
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
        if host.phase is not records.Phase.DELEGATED or host.parent_is_gone:
            raise errors.ApiError(
                409,
                "host.not_joinable",
                f"Host {host.name} is being reclaimed or has lost its parent. Delegate a new one.",
            )
        token = _new_token(call, connection, host, quota)
    call.note("host.token", host)
    return _with_token(call, host, *token)


def drain_host(call: Call, host_id: Id) -> schema.Host:
    """Disable a host, and start moving its servers with their disks to the zone's other hosts."""
    return _start_emptying(call, host_id, records.Task.DRAIN)


def plan_drain(call: Call, host_id: Id) -> schema.DrainPlan:
    """Say which of a host's servers a drain would have to stop, and why."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
        zone = visible_zone(call, connection, host.zone_id)
        others = hosts.find(connection, zone_id=zone.id)
    steps = []
    for child in servers.on_host(call.cloud, host_id):
        reason = None
        if child.status in servers.RUNNING:
            asked = servers.image_properties(call.cloud, child.id), child.flavor.extra_specs
            reason = live_migration.why_cold(*asked, zone, host, others)
        steps.append(schema.DrainStep(child.id, child.name, child.status, reason))
    return schema.DrainPlan(steps)


def evacuate_host(call: Call, host_id: Id, query: schema.Confirmation) -> schema.Host:
    """Stop a lost host's parent, and rebuild its servers from their images on other hosts."""
    if query.servers_digest:
        with call.database.transaction() as connection:
            host = visible_host(call, connection, host_id)
        call.authorize(policy.EMPTY, host.project_id)
        _check_confirmation(call, host, servers.on_host(call.cloud, host_id), query)
    return _start_emptying(call, host_id, records.Task.EVACUATE)


def reclaim_host(call: Call, host_id: Id, query: schema.Reclaim) -> None:
    """Start taking back a host that has no servers. With `force`, delete those of a lost one."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
        call.authorize(policy.RECLAIM, host.project_id)
        is_connected = _is_connected(connection, host)
    children = servers.on_host(call.cloud, host_id)
    _check_confirmation(call, host, children, query)
    if children and (is_connected or not query.force):
        remedy = "Drain it, or delete them."
        if not is_connected:
            remedy = (
                "Drain it once it is connected. If it is lost for good, with its disks, "
                "evacuate it, or pass --force to delete them."
            )
        raise errors.ApiError(
            409,
            "host.has_servers",
            f"Host {host.name} still has {len(children)} server(s), {children[0].name} among "
            f"them. {remedy}",
        )
    if (is_connected or not query.force) and (moves := servers.open_moves(call.cloud, host_id)):
        remedy = "" if is_connected else " If the host is gone for good, pass --force."
        raise errors.ApiError(
            409,
            "host.has_servers",
            f"Host {host.name} may hold a disk of server {moves[0].instance_uuid}, whose move is "
            f"not over. Confirm or revert that move first.{remedy}",
        )
    with call.database.transaction() as connection:
        if visible_host(call, connection, host_id, lock=True).phase is records.Phase.DELEGATED:
            reclaiming = {"phase": records.Phase.RECLAIMING, "status": records.Status.RECLAIMING}
            hosts.update(connection, host_id, **reclaiming)
        if query.force and not is_connected:
            emptying = records.Drain(
                task=records.Task.DELETE_SERVERS,
                started_at=records.now(),
                confirmed=frozenset(records.Drain.short_id(each.id) for each in children),
            )
            hosts.update(connection, host_id, emptying=emptying)
    call.note("host.reclaim", host, deleted_servers=[each.id for each in children])


def _check_confirmation(
    call: Call, host: records.Host, children: Sequence[servers.Server], query: schema.Confirmation
) -> None:
    if query.servers_digest is None:
        return
    if call.microversion < _WITH_CONFIRMATION:
        raise errors.ApiError(400, "invalid_input", "servers_digest needs microversion 1.6.")
    if query.servers_digest != server_lists.digest(each.id for each in children):
        raise errors.ApiError(
            409,
            "host.servers_changed",
            f"The servers on host {host.name} are not those that you confirmed, so nothing was "
            f"done. It now has {len(children)}. Look at them again, and confirm the new list.",
        )


def _start_emptying(call: Call, host_id: str, task: records.Task) -> schema.Host:
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id, lock=True)
        call.authorize(policy.EMPTY, host.project_id)
        if task is records.Task.EVACUATE and _is_connected(connection, host):
            raise errors.ApiError(
                409,
                "host.connected",
                f"Host {host.name} is connected, and evacuating would lose its servers' disks. "
                "Drain it instead.",
            )
        is_reclaimed = host.phase is not records.Phase.DELEGATED
        # A forced reclaim stops at a server that it was not asked to delete.
        is_rescue = task is records.Task.EVACUATE and host.emptying and host.emptying.is_stuck
        if is_reclaimed and not is_rescue:
            raise errors.ApiError(
                409, "host.reclaiming", f"Host {host.name} is being reclaimed. Wait for that."
            )
        emptying = records.Drain(task=task, started_at=records.now(), keeps_disks=host.keeps_disks)
        shown = tuple(each for each in host.conditions if each.type != "Emptied")
        status = host.status if is_reclaimed else records.Status.DRAINING
        changes = {"disabled": True, "status": status, "conditions": shown}
        hosts.update(connection, host_id, emptying=emptying, **changes)
        host = visible_host(call, connection, host_id)
    call.note(f"host.{task}", host)
    return _views(call, [host])[0]


def _is_connected(connection: sa.Connection, host: records.Host) -> bool:
    return host.connected and host.worker_id in leases.live_workers(connection)


def _key_to_approve(host: records.Host, seen_key: str | None) -> str:
    if host.key_fingerprint is None:
        raise errors.ApiError(
            409, "host.not_joined", f"Host {host.name} has not joined. Approve it once it has."
        )
    if seen_key not in (None, host.key_fingerprint):
        raise errors.ApiError(
            409,
            "host.key_changed",
            f"Another machine has joined as host {host.name} than the one with that key, so "
            "nothing was approved. Look at the host again, and check its new key with its owner.",
        )
    return host.key_fingerprint


def check_attachment(call: Call, wanted: object) -> None:
    if wanted == names.TUNNEL and call.microversion < _WITH_TUNNELS:
        raise errors.ApiError(400, "invalid_input", "The attachment tunnel needs microversion 1.4.")


def visible_host(
    call: Call, connection: sa.Connection, host_id: str, lock: bool = False
) -> records.Host:
    host = hosts.get(connection, host_id, lock)
    if host is None or not call.may(policy.SHOW, host.project_id):
        raise errors.not_found("host")
    return host


def _from_parent(call: Call, zone: records.Zone, server_id: str) -> dict[str, Any]:
    server = servers.get(call.cloud, server_id)
    if server is None or server.tenant_id != zone.project_id:
        raise errors.ApiError(
            400,
            "parent.not_found",
            f"The project that owns zone {zone.name} has no server {server_id}. "
            "Delegate one of its own.",
        )
    if server.status not in ("ACTIVE", "SHUTOFF"):
        raise errors.ApiError(
            409,
            "parent.not_ready",
            f"Server {server.name} is {server.status}. Delegate it once it is ACTIVE or SHUTOFF.",
        )
    with call.database.transaction() as connection:
        depth = lineage.depth_on(connection, server.host)
    if depth > call.conf.api.max_depth:
        raise errors.ApiError(
            409,
            "parent.too_deep",
            f"Server {server.name} would be a host at depth {depth}, and this cloud allows "
            f"{call.conf.api.max_depth}. Delegate a server from a lower layer.",
        )
    return {"name": server.name, "parent": servers.as_parent(call.cloud, server), "depth": depth}


def _duplicate(call: Call, name: str, parent_id: str | None) -> errors.ApiError:
    with call.database.transaction() as connection:
        twins = hosts.find(connection, parent_id=parent_id) if parent_id else []
    if twins:
        return errors.ApiError(
            409,
            "parent.already_delegated",
            f"Server {parent_id} is already the host {twins[0].name}. "
            "Issue a new token for that host, or reclaim it first.",
        )
    return errors.ApiError(
        409,
        "host.duplicate_name",
        f"The project already has a host named {name}. "
        "Choose another name, or issue a new token for that host.",
    )


def _new_token(
    call: Call, connection: sa.Connection, host: records.Host, quota: records.Quota
) -> tuple[str, datetime.datetime]:
    if tokens.count_unused(connection, host.project_id, except_for=host.id) >= quota.tokens:
        raise errors.over_quota("unused join tokens", quota.tokens)
    return join_tokens.issue(connection, call.conf, host)


def _with_token(
    call: Call, host: records.Host, join_token: str, expires_at: datetime.datetime
) -> schema.HostWithToken:
    return schema.HostWithToken(
        **msgspec.structs.asdict(_views(call, [host])[0]),
        join_token=join_token,
        join_token_expires_at=expires_at,
        agent_package=call.conf.join.agent_package,
    )


def _views(call: Call, found: Sequence[records.Host]) -> list[schema.Host]:
    if call.microversion < capacity.SINCE:
        return [schema.Host(**_fields(each)) for each in found]
    with call.database.transaction() as connection:
        their_zones = [zones.get(connection, each) for each in {host.zone_id for host in found}]
    is_newest = call.microversion >= _WITH_CONFIRMATION
    used = capacity.used_if_known(call.cloud, list(filter(None, their_zones)), found)
    views = [
        schema.Host(
            **_fields(each),
            used=used.get(each.id),
            free=capacity.free(each, used[each.id]) if used else None,
            bare_metal=bool(each.parent and each.parent.is_metal),
            agent_lacks=agents.lacking(each.facts),
            key_fingerprint=each.key_fingerprint if is_newest else msgspec.UNSET,
        )
        for each in found
    ]
    return call.with_project_names(views)


def _fields(host: records.Host) -> dict[str, Any]:
    stored, reached = msgspec.structs.asdict(host), reach.networks(host)
    del stored["key_fingerprint"]
    return {
        **{name: stored[name] for name in schema.Host.__struct_fields__ if name in stored},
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
