"""/v1/zones"""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.api import capacity, devices, errors, shares
from nova_nested.api.call import Call
from nova_nested.api.policies import zone as policy
from nova_nested.api.refusals import Refusal
from nova_nested.api.schemas import zone as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import servers
from nova_nested.db import hosts, members, pools, records, zones
from nova_nested.sandbox import claims, hypervisors

_PROJECT_PREFIX_LENGTH = 8
_WITH_CPU_MODEL = (1, 3)
_WITH_USAGE_ERROR = (1, 6)
_WITH_HEALING = (1, 7)
_SHARE_UNKNOWN = "Nova does not list your servers just now, so what is free is unknown."
_GUARDED = {
    "prepaid": policy.PREPAY,
    "networks": policy.ALLOW_NETWORKS,
    "public": policy.PUBLISH,
    "trusted": policy.TRUST,
}


def list_zones(call: Call, query: schema.ZoneQuery) -> schema.Zones:
    """List the zones that the project owns or may use, oldest first."""
    project_id = call.listed_project(query, policy.LIST)
    page = call.page(query)
    with call.database.transaction() as connection:
        equal: dict[str, Any] = {"name": query.name, "status": query.status}
        if project_id is None:
            found = zones.find(connection, page, **equal)
        else:
            wanted = (
                None if query.member_status == "all" else records.MemberStatus(query.member_status)
            )
            found = zones.find_for(connection, page, project_id, wanted, **equal)
    return schema.Zones(_views(call, found), call.links(page, found))


def show_zone(call: Call, zone_id: Id) -> schema.Zone:
    """Show a zone."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id)
    return _views(call, [zone])[0]


def create_zone(call: Call, body: schema.NewZone) -> schema.Zone:
    """Create a zone."""
    call.authorize(policy.CREATE, call.project_id)
    if body.availability_zone is not msgspec.UNSET:
        call.authorize(policy.NAME_EXACTLY, call.project_id)

    usual_name = f"{body.name}-{call.project_id[:_PROJECT_PREFIX_LENGTH]}"
    now = records.now()
    zone = records.Zone(
        id=str(uuid.uuid4()),
        project_id=call.project_id,
        created_at=now,
        updated_at=now,
        **{"availability_zone": usual_name, **_given(call, body)},
    )
    usual = {each.name: each.default for each in msgspec.structs.fields(zone)}
    _authorize_settings(call, zone.project_id, usual, body)
    try:
        with call.holding_quota(zone.project_id) as (connection, quota):
            if zones.count(connection, zone.project_id) >= quota.zones:
                raise errors.over_quota("zones", quota.zones)
            zones.add(connection, zone)
    except db_errors.DBDuplicateEntry:
        raise Refusal.ZoneNameTaken.error(
            zone=zone.name, availability_zone=zone.availability_zone
        ) from None
    call.note("zone.create", zone)
    return _views(call, [zone])[0]


def update_zone(call: Call, zone_id: Id, body: schema.ZoneChange) -> schema.Zone:
    """Change a zone."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id)
        its_hosts = hosts.find(connection, zone_id=zone_id)
    call.authorize(policy.UPDATE, zone.project_id)
    _authorize_settings(call, zone.project_id, msgspec.structs.asdict(zone), body)
    if model := _given(call, body).get("cpu_model"):
        _check_cpu_model(model, its_hosts)
    is_repriced = body.prepaid not in (msgspec.UNSET, zone.prepaid)
    if is_repriced and any(servers.on_host(call.cloud, host.id) for host in its_hosts):
        raise Refusal.ZoneHasServers.error(zone=zone.name)

    with call.database.transaction() as connection:
        zones.update(connection, zone_id, **_given(call, body))
        hosts.touch(connection, zone_id=zone_id)
        changed = visible_zone(call, connection, zone_id)
    call.note("zone.update", changed, zone)
    return _views(call, [changed])[0]


def delete_zone(call: Call, zone_id: Id) -> None:
    """Start deleting a zone that has no hosts, or only hosts being reclaimed."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id, lock=True)
        call.authorize(policy.DELETE, zone.project_id)
        if pools.find(connection, zone_id=zone_id, deleting=False):
            raise Refusal.ZoneHasPools.error(zone=zone.name)
        remaining = hosts.count(connection, zone_id=zone_id, phase=records.Phase.DELEGATED)
        if remaining:
            raise Refusal.ZoneHasHosts.error(zone=zone.name, count=remaining)
        zones.update(connection, zone_id, deleting=True, status=records.Status.DELETING)
    call.note("zone.delete", zone)


def visible_zone(
    call: Call, connection: sa.Connection, zone_id: str, lock: bool = False
) -> records.Zone:
    zone = zones.get(connection, zone_id, lock)
    if zone is None:
        raise errors.not_found("zone")
    if not call.may(policy.SHOW, zone.project_id):
        is_open = zone.public or members.get(connection, zone.id, call.project_id)
        if not is_open or not call.may(policy.SHOW, call.project_id):
            raise errors.not_found("zone")
    return zone


def may_see_capacity(call: Call, connection: sa.Connection, zone: records.Zone) -> bool:
    """Being public is not enough: how full the cloud is, is the operator's business."""
    if call.may(policy.SHOW, zone.project_id):
        return True
    member = members.get(connection, zone.id, call.project_id)
    return member is not None and member.status is records.MemberStatus.ACCEPTED


def _authorize_settings(
    call: Call, project_id: str, present: Mapping[str, object], body: schema.ZoneChange
) -> None:
    """Repeating a value that only an administrator may set needs no right."""
    for name, value in body.given().items():
        if name in _GUARDED and value != present[name]:
            call.authorize(_GUARDED[name], project_id)


def _check_cpu_model(model: str, its_hosts: Sequence[records.Host]) -> None:
    with_vms = [each for each in its_hosts if each.facts and "vm" in each.facts.runtimes]
    if lacking := [each for each in with_vms if model not in hypervisors.cpu_models(each)]:
        common = set.intersection(*map(hypervisors.cpu_models, with_vms))
        plain = sorted(each for each in common if not re.search(r"-v\d+$", each))
        raise Refusal.CpuModelLacking.error(
            host=lacking[0].name, model=model, common=", ".join(plain) or "none"
        )


def _given(call: Call, body: schema.ZoneChange) -> dict[str, Any]:
    if body.cpu_model is not msgspec.UNSET and call.microversion < _WITH_CPU_MODEL:
        raise Refusal.NeedsMicroversion.error(what="cpu_model", version="1.3")
    if body.heal is not msgspec.UNSET and call.microversion < _WITH_HEALING:
        raise Refusal.NeedsMicroversion.error(what="heal", version="1.7")
    return body.given()


def _views(call: Call, found: Sequence[records.Zone]) -> list[schema.Zone]:
    if call.microversion < capacity.SINCE:
        return [_view(call, each) for each in found]
    with call.database.transaction() as connection:
        shown = [each for each in found if may_see_capacity(call, connection, each)]
        its_hosts = {each.id: hosts.find(connection, zone_id=each.id) for each in shown}
        invited = {e.zone_id for e in members.find(connection, project_id=call.caller.project_id)}
    inviters = [each.project_id for each in found if each.id in invited]
    every = [host for each in its_hosts.values() for host in each]
    used, views = capacity.used_if_known(call.cloud, shown, every), []
    left = shares.left_if_known(call, shown)
    has_devices = call.microversion >= devices.SINCE
    their_devices = devices.of_hosts(call.cloud, shown, every, has_devices and bool(used))
    for zone in found:
        figures: dict[str, Any] = dict.fromkeys(("capacity", "used", "free"))
        if (own := its_hosts.get(zone.id)) is not None:
            figures["capacity"] = capacity.total(map(claims.capacity, own))
        if own is not None and (used or not own):
            figures["used"] = capacity.total(used[each.id] for each in own)
            free = capacity.total(capacity.free(each, used[each.id]) for each in own)
            figures["free"] = left[zone.id].of(free) if left else None
        if has_devices:
            figures["devices"] = own and devices.total(their_devices[each.id] for each in own)
        if call.microversion >= _WITH_USAGE_ERROR:
            of_nova = _SHARE_UNKNOWN if own is not None and not left else None
            figures["usage_error"] = capacity.UNKNOWN if own and not used else of_nova
        views.append(msgspec.structs.replace(_view(call, zone), **figures))
    return call.with_project_names(views, inviters)


def _view(call: Call, zone: records.Zone) -> schema.Zone:
    view = msgspec.convert(zone, schema.Zone, from_attributes=True)
    if call.microversion < _WITH_HEALING:
        view = msgspec.structs.replace(view, heal=msgspec.UNSET)
    if call.microversion < _WITH_CPU_MODEL:
        return msgspec.structs.replace(view, cpu_model=msgspec.UNSET)
    return view
