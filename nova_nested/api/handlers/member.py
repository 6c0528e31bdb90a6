"""/v1/zones/{zone_id}/members"""

import collections

import msgspec
import sqlalchemy as sa

from nova_nested.api import errors
from nova_nested.api.call import Call
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import member as policy
from nova_nested.api.schemas import member as schema
from nova_nested.api.schemas.common import Id, ProjectId
from nova_nested.cloud import servers
from nova_nested.common import names
from nova_nested.db import hosts, members, records

_MOST_MEMBERS = 1000


def list_members(call: Call, zone_id: Id) -> schema.Members:
    """List a zone's members, and every other project with servers in it, with their usage."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id)
        known = {each.project_id: each for each in members.find(connection, zone_id=zone_id)}
        places = {names.service_name(each.id) for each in hosts.find(connection, zone_id=zone_id)}
    used = collections.defaultdict(list)
    for server in servers.in_zone(call.cloud, zone.availability_zone) if places else ():
        if server.host in places:
            used[server.tenant_id].append(server.flavor)
    projects = known.keys() | used.keys()
    if not call.may(policy.LIST, zone.project_id):
        call.authorize(policy.LIST, call.project_id)
        projects &= {call.project_id}
    found = []
    for project_id in sorted(projects):
        outsider = {"zone_id": zone_id, "project_id": project_id, "status": "none"}
        fields = msgspec.to_builtins(known.get(project_id, outsider))
        flavors = used[project_id]
        fields |= {"vcpus": sum(f.vcpus for f in flavors), "memory_mb": sum(f.ram for f in flavors)}
        found.append(schema.MemberWithUsage(**fields, servers=len(flavors)))
    return schema.Members(found)


def invite_member(call: Call, zone_id: Id, body: schema.NewMember) -> schema.Member:
    """Invite a project. The zone is in that project's lists only once it accepts."""
    member = records.Member(zone_id=zone_id, **body.given())
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id, lock=True)
        call.authorize(policy.MANAGE, zone.project_id)
        present = [each.project_id for each in members.find(connection, zone_id=zone_id)]
        if member.project_id in (zone.project_id, *present):
            raise errors.ApiError(
                409,
                "member.duplicate",
                f"That project owns zone {zone.name}, or is invited to it already.",
            )
        if len(present) >= _MOST_MEMBERS:
            raise errors.ApiError(
                409,
                "member.too_many",
                f"A zone takes {_MOST_MEMBERS} members. Ask the operator to make it public.",
            )
        members.add(connection, member)
    call.note("member.invite", member)
    return _view(member)


def update_member(
    call: Call, zone_id: Id, project_id: ProjectId, body: schema.MemberChange
) -> schema.Member:
    """Answer an invitation, or as the zone's owner change a member's share."""
    changes = body.given()
    with call.database.transaction() as connection:
        zone, before = _visible_member(call, connection, zone_id, project_id)
        if "status" in changes:
            call.authorize(policy.ANSWER, project_id)
        if changes.keys() != {"status"}:
            call.authorize(policy.MANAGE, zone.project_id)
        members.update(connection, before, **changes)
        _, member = _visible_member(call, connection, zone_id, project_id)
    call.note("member.update", member, before)
    return _view(member)


def remove_member(call: Call, zone_id: Id, project_id: ProjectId) -> None:
    """Stop a project's new servers. Those that it has in the zone stay."""
    with call.database.transaction() as connection:
        zone, member = _visible_member(call, connection, zone_id, project_id)
        call.authorize(policy.MANAGE, zone.project_id)
        members.remove(connection, zone_id=zone_id, project_id=project_id)
    call.note("member.remove", member)


def _visible_member(
    call: Call, connection: sa.Connection, zone_id: str, project_id: str
) -> tuple[records.Zone, records.Member]:
    zone = visible_zone(call, connection, zone_id)
    member = members.get(connection, zone_id, project_id)
    if member is None or not any(call.may(policy.LIST, p) for p in (zone.project_id, project_id)):
        raise errors.not_found("member")
    return zone, member


def _view(member: records.Member) -> schema.Member:
    return schema.Member(**msgspec.to_builtins(member))
