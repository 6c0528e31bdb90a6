"""/v1/pools"""

import contextlib
import uuid
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.api import capacity, errors, trusts
from nova_nested.api.call import Call
from nova_nested.api.handlers.host import check_attachment
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import pool as policy
from nova_nested.api.schemas import pool as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import key_pairs, keystone, servers
from nova_nested.controller.pools import standby_plan
from nova_nested.db import hosts, pools, records

_WITH_VOLUMES = (1, 2)
_WITH_TRUE_SIZES = (1, 6)
_ON_DEMAND = (1, 7)
_DEMAND_FIELDS = ("headroom", "idle_minutes", "consolidate")


def list_pools(call: Call, query: schema.PoolQuery) -> schema.Pools:
    """List pools, oldest first."""
    project_id = call.listed_project(query, policy.LIST)
    page = call.page(query)
    equal = {"name": query.name, "status": query.status, "zone_id": query.zone_id}
    with call.database.transaction() as connection:
        found = pools.find(connection, page, project_id=project_id, **equal)
    return schema.Pools(_views(call, found), call.links(page, found))


def show_pool(call: Call, pool_id: Id) -> schema.Pool:
    """Show a pool."""
    with call.database.transaction() as connection:
        pool = _visible_pool(call, connection, pool_id)
    return _views(call, [pool])[0]


def create_pool(call: Call, body: schema.NewPool) -> schema.Pool:
    """Create a pool, with a trust by which its parents are booted as the caller."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, body.zone_id)
    call.authorize(policy.CREATE, zone.project_id)
    now = records.now()
    own: dict[str, Any] = {
        "project_id": zone.project_id,
        "created_at": now,
        "updated_at": now,
        "trust_id": "",
    }
    if body.min_size == 0 and body.size is msgspec.UNSET:
        own["size"] = 0
    pool = _checked(
        call, records.Pool(id=str(uuid.uuid4()), **own, **_given(call, body)), zone, body
    )
    _check_key_pair(call, pool.key_name, None)
    try:
        with (
            trusts.new(call, zone.project_id, "pool") as trust_id,
            call.holding_quota(zone.project_id) as (connection, quota),
        ):
            if visible_zone(call, connection, zone.id, lock=True).deleting:
                raise errors.ApiError(
                    409, "zone.deleting", f"Zone {zone.name} is being deleted. Choose another."
                )
            if len(pools.find(connection, project_id=zone.project_id)) >= quota.pools:
                raise errors.over_quota("pools", quota.pools)
            pool = msgspec.structs.replace(pool, trust_id=trust_id)
            pools.add(connection, pool)
    except db_errors.DBDuplicateEntry:
        raise errors.ApiError(
            409,
            "pool.duplicate_name",
            f"The project already has a pool named {pool.name}. Choose another name.",
        ) from None
    call.note("pool.create", pool)
    return _views(call, [pool])[0]


def update_pool(call: Call, pool_id: Id, body: schema.PoolChange) -> schema.Pool:
    """Change a pool. A new flavor, image or network replaces its hosts, one at a time.

    New bounds without a size bring the size within them.
    """
    with call.database.transaction() as connection:
        seen = _visible_pool(call, connection, pool_id)
        zone = visible_zone(call, connection, seen.zone_id)
    call.authorize(policy.UPDATE, seen.project_id)
    changes = _given(call, body)
    renews, key_name = changes.pop("renew_trust"), changes.get("key_name", seen.key_name)
    if renews or key_name != seen.key_name:
        _check_key_pair(call, key_name, None if renews else seen.trust_id)
    trust = trusts.new(call, seen.project_id, "pool") if renews else contextlib.nullcontext()
    with trust as trust_id, call.database.transaction() as connection:
        before = _visible_pool(call, connection, pool_id, lock=True)
        if before.deleting:
            raise errors.ApiError(
                409, "pool.deleting", f"Pool {before.name} is being deleted. Create another."
            )
        if changes.get("max_size", before.max_size) is None:
            changes = {"headroom": None, "idle_minutes": None} | changes
        if renews:
            # The image may have been mended, or its first host may have lied.
            changes["promise"] = None
        changes["size"] = _checked(
            call, msgspec.structs.replace(before, **changes), zone, body
        ).size
        changes |= {"trust_id": trust_id or before.trust_id, "status": records.Status.CHANGING}
        pools.update(connection, pool_id, **changes, **standby_plan.FRESH_START)
        pool = _visible_pool(call, connection, pool_id)
    if renews:
        keystone.revoke_trust(call.cloud, before.trust_id)
    call.note("pool.update", pool, before)
    return _views(call, [pool])[0]


def delete_pool(call: Call, pool_id: Id) -> None:
    """Start deleting a pool whose hosts have no servers, and with it their parents."""
    with call.database.transaction() as connection:
        pool = _visible_pool(call, connection, pool_id)
        zone_hosts = hosts.find(connection, zone_id=pool.zone_id)
        waiting = _waiting(connection, pool_id)
    call.authorize(policy.DELETE, pool.project_id)
    if waiting:
        raise errors.ApiError(
            409,
            "pool.has_servers",
            f"{waiting} server(s) wait in BUILD for a host of the pool. Delete them first.",
        )
    for host in (each for each in zone_hosts if each.pool_id == pool_id):
        if children := servers.on_host(call.cloud, host.id):
            raise errors.ApiError(
                409,
                "pool.has_servers",
                f"Host {host.name} of the pool still has {len(children)} server(s), "
                f"{children[0].name} among them. {_how_to_empty(pool, host, zone_hosts)}",
            )
    with call.database.transaction() as connection:
        pools.update(connection, pool_id, deleting=True, status=records.Status.DELETING)
    call.note("pool.delete", pool)


def _how_to_empty(
    pool: records.Pool, host: records.Host, zone_hosts: Sequence[records.Host]
) -> str:
    if not host.connected:
        return (
            "The host is not connected, so they cannot be moved until it is back. If it is lost "
            "for good, reclaim it by force, which deletes them."
        )
    steps = []
    if not any(capacity.takes_servers(each) for each in zone_hosts if each.pool_id != pool.id):
        steps.append("add a host outside the pool to the zone")
    if pool.max_size:
        steps.append("remove the pool's bounds")
    if pool.size:
        steps.append("set the pool's size to 0")
    if not steps:
        return "The pool is moving them to other hosts. Wait for that, or delete them."
    return f"Delete those servers. Or, to have them moved: {', and '.join(steps)}."


def _checked(
    call: Call, pool: records.Pool, zone: records.Zone, body: schema.NewPool | schema.PoolChange
) -> records.Pool:
    """Check a pool, and bring its size within its bounds unless the caller asked for that size."""
    low, high = pool.min_size, pool.max_size
    if pool.availability_zone == zone.availability_zone:
        raise _invalid(
            "Parents cannot run in the pool's own zone. Choose another availability zone, or none."
        )
    if low is None and high is None:
        if pool.headroom is not None or pool.idle_minutes is not None:
            raise _invalid(
                "Headroom and idle minutes are for a pool that follows its use. Give it bounds "
                "too: a minimum and a maximum size."
            )
        return pool
    if low is None or high is None:
        raise _invalid(
            "A pool that follows its use needs both bounds: a minimum and a maximum size. Give "
            "both, or remove both."
        )
    if low > high:
        raise _invalid(
            f"The pool's minimum size would be {low}, which is above its maximum, {high}. Change "
            "one of the two."
        )
    if (pool.headroom or 0) > high:
        raise _invalid(
            f"The pool's headroom would be {pool.headroom} hosts, which is above its maximum, "
            f"{high}. Change one of the two."
        )
    if body.min_size == 0 and zone.trusted:
        raise _invalid(
            "Each host of a trusted zone awaits an administrator's approval, so a pool cannot "
            "start hosts on demand. Give the pool a minimum size of at least one host."
        )
    is_binding = body.size is not msgspec.UNSET and call.microversion >= _WITH_TRUE_SIZES
    if is_binding and not low <= pool.size <= high:
        raise _invalid(
            f"The pool's bounds are from {low} to {high} hosts, so its size cannot be {pool.size}. "
            "Give a size in that range, or change or remove the bounds with it."
        )
    return msgspec.structs.replace(pool, size=min(max(pool.size, low), high))


def _check_key_pair(call: Call, name: str | None, trust_id: str | None) -> None:
    """Check that the parents' user has the key pair: the trust's giver, or else the caller."""
    if name is None:
        return
    if trust_id is None:
        names: set[str] | None = key_pairs.of_caller(call.cloud, str(call.caller.auth_token))
        problem = (
            f"You have no key pair named {name}, and the pool's hosts would be booted as you. "
            "In the same request, give the pool one of your own, or none."
        )
    else:
        names = key_pairs.of_trustor(call.cloud, trust_id)
        problem = (
            f"The user as whom the pool's hosts are booted has no key pair named {name}. Choose "
            "one of that user's. If it is yours, also have them booted as you: tick 'Boot hosts "
            "as me' in the dashboard, or give the command --renew-trust."
        )
    # A trust that no longer works shows in the pool's condition CanBoot.
    if names is not None and name not in names:
        raise errors.ApiError(400, "pool.no_key_pair", problem)


def _invalid(detail: str) -> errors.ApiError:
    return errors.ApiError(400, "invalid_input", detail)


def _visible_pool(
    call: Call, connection: sa.Connection, pool_id: str, lock: bool = False
) -> records.Pool:
    pool = pools.get(connection, pool_id, lock)
    if pool is None or not call.may(policy.SHOW, pool.project_id):
        raise errors.not_found("pool")
    return pool


def _given(call: Call, body: schema.NewPool | schema.PoolChange) -> dict[str, Any]:
    if body.root_volume_gb is not msgspec.UNSET and call.microversion < _WITH_VOLUMES:
        raise _invalid("root_volume_gb needs microversion 1.2.")
    is_new = body.min_size == 0 or not body.given().keys().isdisjoint(_DEMAND_FIELDS)
    if is_new and call.microversion < _ON_DEMAND:
        raise _invalid(f"A min_size of 0, {', '.join(_DEMAND_FIELDS)} need microversion 1.7.")
    check_attachment(call, body.wanted_attachment)
    return body.given()


def _views(call: Call, found: Sequence[records.Pool]) -> list[schema.Pool]:
    views = [_view(call, each) for each in found]
    if call.microversion < _WITH_TRUE_SIZES:
        return views
    counted = []
    with call.database.transaction() as connection:
        for view in views:
            own = [each for each in hosts.find(connection, pool_id=view.id) if not each.is_kept]
            ready = sum(map(capacity.takes_servers, own))
            counts = {"host_count": len(own), "ready_count": ready}
            if call.microversion >= _ON_DEMAND:
                counts["waiting_count"] = _waiting(connection, view.id)
            counted.append(msgspec.structs.replace(view, **counts))
    return call.with_project_names(counted)


def _waiting(connection: sa.Connection, pool_id: str) -> int:
    own = hosts.find(connection, pool_id=pool_id, phase=records.Phase.DELEGATED, dormant=None)
    return sum(each.waiting for each in own if each.is_standby)


def _view(call: Call, pool: records.Pool) -> schema.Pool:
    view = msgspec.convert(pool, schema.Pool, from_attributes=True)
    if call.microversion < _ON_DEMAND:
        view = msgspec.structs.replace(view, **dict.fromkeys(_DEMAND_FIELDS, msgspec.UNSET))
    if call.microversion < _WITH_VOLUMES:
        return msgspec.structs.replace(view, root_volume_gb=msgspec.UNSET)
    return view
