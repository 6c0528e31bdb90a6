"""/v1/declared: the resources, for a tool that can only compare JSON and repeat a request.

Such a tool, the `restapi` provider of OpenTofu for one, cannot poll, cannot pick fields out of an
answer, fails on a resource that is gone, and prints what a create has answered. Each handler here
calls the ordinary one, which checks the policy.
"""

import base64
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec
from cryptography import exceptions as crypto_errors
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from nova_nested.api import errors
from nova_nested.api.call import Call
from nova_nested.api.handlers import host, member, pool, zone
from nova_nested.api.schemas import declared as schema
from nova_nested.api.schemas import host as host_schema
from nova_nested.api.schemas import member as member_schema
from nova_nested.api.schemas import pool as pool_schema
from nova_nested.api.schemas import zone as zone_schema
from nova_nested.api.schemas.common import Id, ProjectId
from nova_nested.common import join_script
from nova_nested.db import records, tokens

_RETRY_SECONDS = 3
_KEY_BITS = range(2048, 8193)
_GOING = ("DELETING", "RECLAIMING")
_ON_ITS_WAY = ("PENDING", "CHANGING", "UNAVAILABLE")

_View = TypeVar("_View")
_Deletable = zone_schema.Zone | host_schema.Host | pool_schema.Pool


def select_zone(call: Call, zone_id: Id, query: schema.FieldsQuery) -> schema.Selection:
    """Show some fields of a zone. All are null if it is gone, or is being deleted."""
    return _select(zone_schema.Zone, query, _find(zone.show_zone, call, zone_id))


def select_member(
    call: Call, zone_id: Id, project_id: ProjectId, query: schema.FieldsQuery
) -> schema.Selection:
    """Show some fields of a member. All are null if it is gone."""
    found = _find(member.show_member, call, zone_id, project_id)
    return _select(member_schema.Member, query, found)


def select_host(call: Call, host_id: Id, query: schema.FieldsQuery) -> schema.Selection:
    """Show some fields of a host. All are null if it is gone, or is being reclaimed."""
    return _select(host_schema.Host, query, _find(host.show_host, call, host_id))


def select_pool(call: Call, pool_id: Id, query: schema.FieldsQuery) -> schema.Selection:
    """Show some fields of a pool. All are null if it is gone, or is being deleted."""
    return _select(pool_schema.Pool, query, _find(pool.show_pool, call, pool_id))


def declare_host(call: Call, body: host_schema.NewHost) -> host_schema.Host:
    """Delegate a host, and answer without a join token."""
    made = host.delegate_host(call, body)
    return host_schema.Host(**{f: getattr(made, f) for f in host_schema.Host.__struct_fields__})


def issue_join_script(call: Call, host_id: Id, body: schema.NewJoinScript) -> schema.JoinScript:
    """Withdraw the host's join token, and give a script with another, encrypted to a public key."""
    key = _public_key(body.public_key)
    invited = host.issue_token(call, host_id)
    try:
        encrypted = key.encrypt(invited.join_token.encode(), padding.PKCS1v15())
    except ValueError:
        raise errors.ApiError(
            400, "invalid_input", "This cloud's join tokens do not fit that key. Use a longer one."
        ) from None
    download = None if invited.agent_download is msgspec.UNSET else invited.agent_download
    return schema.JoinScript(
        join_script.render(schema.TOKEN_SLOT, download, body.allow_upgrades),
        base64.b64encode(encrypted).decode(),
    )


def await_host(call: Call, host_id: Id) -> None:
    """Answer 429 until a machine has used the host's latest token, and the host is READY."""
    shown = host.show_host(call, host_id)
    with call.database.transaction() as connection:
        expires_at = tokens.unused_expiry(connection, host_id)
    if expires_at and shown.status not in _GOING:
        if expires_at > records.now():
            raise _not_yet(f"No machine has joined as host {shown.name} yet.")
        raise errors.ApiError(
            409,
            "host.token_expired",
            f"The join token of host {shown.name} has expired unused. Get a new join script, and "
            "run that on the machine.",
        )
    _require_ready("host", shown)


def await_pool(call: Call, pool_id: Id) -> None:
    """Answer 429 until the pool is READY."""
    _require_ready("pool", pool.show_pool(call, pool_id))


def remove_zone(call: Call, zone_id: Id) -> None:
    """Delete a zone, and answer 429 until it is gone."""
    _remove(call, "zone", zone.show_zone, zone.delete_zone, zone_id)


def remove_host(call: Call, host_id: Id) -> None:
    """Reclaim a host that has no servers, and answer 429 until it is gone."""

    def reclaim(call: Call, host_id: str) -> None:
        host.reclaim_host(call, host_id, host_schema.Reclaim())

    _remove(call, "host", host.show_host, reclaim, host_id)


def remove_pool(call: Call, pool_id: Id) -> None:
    """Delete a pool, and answer 429 until it is gone with its parents."""
    _remove(call, "pool", pool.show_pool, pool.delete_pool, pool_id)


def _find(show: Callable[..., _View], call: Call, *ids: str) -> _View | None:
    try:
        return show(call, *ids)
    except errors.ApiError as error:
        if error.status != 404:
            raise
        return None


def _select(
    kind: type[msgspec.Struct], query: schema.FieldsQuery, view: msgspec.Struct | None
) -> schema.Selection:
    names = query.fields.split(",")
    if not set(names).issubset(kind.__struct_fields__):
        known = ", ".join(kind.__struct_fields__)
        raise errors.ApiError(400, "invalid_input", f"Invalid fields. Choose among {known}.")
    shown = msgspec.to_builtins(view) if view else {}
    if shown.get("status") in _GOING:
        shown = {}
    return {name: _as_written(shown.get(name)) for name in names}


def _as_written(value: object) -> object:
    """Give a whole number without a fraction, since the tool takes 4.0 to differ from its 4."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _public_key(pem: str) -> rsa.RSAPublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, crypto_errors.UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPublicKey) or key.key_size not in _KEY_BITS:
        raise errors.ApiError(
            400,
            "invalid_input",
            "Invalid public_key. It must be an RSA public key of 2048 to 8192 bits, in PEM.",
        )
    return key


def _require_ready(kind: str, shown: host_schema.Host | pool_schema.Pool) -> None:
    if shown.status == "READY":
        return
    state = f"{kind.title()} {shown.name} is {shown.status}. {_why(shown.conditions)}".strip()
    if shown.status in _ON_ITS_WAY:
        raise _not_yet(state)
    raise errors.ApiError(409, f"{kind}.not_ready", state)


def _remove(
    call: Call,
    kind: str,
    show: Callable[[Call, str], _Deletable],
    delete: Callable[[Call, str], None],
    resource_id: str,
) -> None:
    if (shown := _find(show, call, resource_id)) is None:
        return
    if shown.status not in _GOING:
        delete(call, resource_id)
        # The dispatcher does that only after a success.
        call.wake_controller()
    raise _not_yet(f"{kind.title()} {shown.name} is being removed.")


def _why(conditions: Iterable[records.Condition]) -> str:
    return " ".join(dict.fromkeys(each.message for each in conditions if not each.status))


def _not_yet(state: str) -> errors.ApiError:
    """Make the answer "not yet". Clients also retry a 5xx, but operators count that as a fault."""
    return errors.ApiError(429, "not_yet", f"{state} Ask again.", retry_after=_RETRY_SECONDS)
