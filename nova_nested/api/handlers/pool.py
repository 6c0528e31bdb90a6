"""/v1/pools"""

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.api import capacity, errors
from nova_nested.api.call import Call
from nova_nested.api.handlers.host import check_attachment
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import pool as policy
from nova_nested.api.schemas import pool as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import keystone, rest, servers
from nova_nested.db import hosts, pools, records

_WITH_VOLUMES = (1, 2)
_WITH_COUNTS = (1, 6)
_FRESH_START = {"failures": 0, "failure": None, "retry_at": None}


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
    pool = _checked(records.Pool(id=str(uuid.uuid4()), **own, **_given(call, body)), zone)
    try:
        with (
            _new_trust(call, zone.project_id) as trust_id,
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
    """Change a pool. A new flavor, image or network replaces its hosts, one at a time."""
    with call.database.transaction() as connection:
        before = _visible_pool(call, connection, pool_id)
        zone = visible_zone(call, connection, before.zone_id)
    call.authorize(policy.UPDATE, before.project_id)
    changes = _given(call, body)
    renews = changes.pop("renew_trust")
    changes["size"] = _checked(msgspec.structs.replace(before, **changes), zone).size
    trust = (
        _new_trust(call, before.project_id) if renews else contextlib.nullcontext(before.trust_id)
    )
    with trust as trust_id, call.database.transaction() as connection:
        changes |= {"trust_id": trust_id, "status": records.Status.CHANGING, **_FRESH_START}
        pools.update(connection, pool_id, **changes)
        pool = _visible_pool(call, connection, pool_id)
    if renews:
        keystone.revoke_trust(call.cloud, before.trust_id)
    call.note("pool.update", pool, before)
    return _views(call, [pool])[0]


def delete_pool(call: Call, pool_id: Id) -> None:
    """Start deleting a pool whose hosts have no servers, and with it their parents."""
    with call.database.transaction() as connection:
        pool = _visible_pool(call, connection, pool_id)
        its_hosts = hosts.find(connection, pool_id=pool_id)
    call.authorize(policy.DELETE, pool.project_id)
    for host in its_hosts:
        if children := servers.on_host(call.cloud, host.id):
            raise errors.ApiError(
                409,
                "pool.has_servers",
                f"Host {host.name} of the pool still has the server {children[0].name}. "
                "Delete the pool's servers, or set its size to 0 to drain them to other hosts.",
            )
    with call.database.transaction() as connection:
        pools.update(connection, pool_id, deleting=True, status=records.Status.DELETING)
    call.note("pool.delete", pool)


def _checked(pool: records.Pool, zone: records.Zone) -> records.Pool:
    """With its size brought within its bounds."""
    low, high = pool.min_size, pool.max_size
    if pool.availability_zone == zone.availability_zone:
        raise errors.ApiError(
            400, "invalid_input", "Parents cannot run in their pool's own zone. Choose another."
        )
    if low is None and high is None:
        return pool
    if low is None or high is None or low > high:
        raise errors.ApiError(
            400, "invalid_input", "Give both min_size and max_size, the smaller first, or neither."
        )
    return msgspec.structs.replace(pool, size=min(max(pool.size, low), high))


@contextlib.contextmanager
def _new_trust(call: Call, project_id: str) -> Iterator[str]:
    """Revoked again if what it is for fails."""
    caller = call.caller
    try:
        trust_id = keystone.create_trust(
            call.cloud,
            str(caller.auth_token),
            str(caller.user_id),
            project_id,
            call.conf.pool.roles,
        )
    except rest.Refused:
        raise errors.ApiError(
            403,
            "pool.no_trust",
            f"Keystone would not let you pass on the roles {', '.join(call.conf.pool.roles)}. "
            "Log in to the zone's project as a user who has them, not by a restricted credential.",
        ) from None
    try:
        yield trust_id
    except Exception:
        keystone.revoke_trust(call.cloud, trust_id)
        raise


def _visible_pool(call: Call, connection: sa.Connection, pool_id: str) -> records.Pool:
    pool = pools.get(connection, pool_id)
    if pool is None or not call.may(policy.SHOW, pool.project_id):
        raise errors.not_found("pool")
    return pool


def _given(call: Call, body: schema.NewPool | schema.PoolChange) -> dict[str, Any]:
    if body.root_volume_gb is not msgspec.UNSET and call.microversion < _WITH_VOLUMES:
        raise errors.ApiError(400, "invalid_input", "root_volume_gb needs microversion 1.2.")
    check_attachment(call, body.wanted_attachment)
    return body.given()


def _views(call: Call, found: Sequence[records.Pool]) -> list[schema.Pool]:
    views = [_view(call, each) for each in found]
    if call.microversion < _WITH_COUNTS:
        return views
    counted = []
    with call.database.transaction() as connection:
        for view in views:
            own = [each for each in hosts.find(connection, pool_id=view.id) if not each.is_kept]
            ready = sum(map(capacity.takes_servers, own))
            counted.append(msgspec.structs.replace(view, host_count=len(own), ready_count=ready))
    return call.with_project_names(counted)


def _view(call: Call, pool: records.Pool) -> schema.Pool:
    view = msgspec.convert(pool, schema.Pool, from_attributes=True)
    if call.microversion < _WITH_VOLUMES:
        return msgspec.structs.replace(view, root_volume_gb=msgspec.UNSET)
    return view
