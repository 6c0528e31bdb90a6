"""/v1/zones/{zone_id}/members"""

import collections
from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
import sqlalchemy as sa

from nova_nested.api import errors
from nova_nested.api.call import Call
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import member as policy
from nova_nested.api.schemas import member as schema
from nova_nested.api.schemas.common import Id, LatePageQuery, ProjectId
from nova_nested.cloud import keystone, servers
from nova_nested.common import names
from nova_nested.db import hosts, members, records

_MOST_MEMBERS = 1000
_ASK_FOR_ID = (
    "An invitation takes a project's ID, not its name. Ask one of the project's users for the ID, "
    "which is on that project's Zones page in the dashboard, and in 'openstack token issue'."
)

_Member = TypeVar("_Member", bound=schema.Member)


def list_members(call: Call, zone_id: Id, query: LatePageQuery) -> schema.Members:
    """List a zone's members, and every other project with servers in it, with their usage."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id)
        known = {each.project_id: each for each in members.find(connection, zone_id=zone_id)}
        places = set(map(names.service_name, hosts.names(connection, [zone_id])))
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
    page, links = call.page_of(query, found, "project_id")
    return schema.Members(_named(call, page), links)


def show_member(call: Call, zone_id: Id, project_id: ProjectId) -> schema.Member:
    """Show a member, without its usage."""
    with call.database.transaction() as connection:
        _, member = _visible_member(call, connection, zone_id, project_id)
    return _view(call, member)


def invite_member(call: Call, zone_id: Id, body: schema.NewMember) -> schema.Member:
    """Invite a project. The zone is in that project's lists only once it accepts.

    A project that has rejected the zone is invited again. It keeps the limits that are not given.
    """
    with call.database.transaction() as connection:
        call.authorize(policy.MANAGE, visible_zone(call, connection, zone_id).project_id)
    if keystone.project_name(call.cloud, body.project_id) is None:
        raise errors.ApiError(
            400, "member.no_project", f"No project has the ID {body.project_id}. {_ASK_FOR_ID}"
        )
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id, lock=True)
        present = {each.project_id: each for each in members.find(connection, zone_id=zone_id)}
        _check_invitation(zone, body.project_id, present)
        if earlier := present.get(body.project_id):
            changes = body.given() | {"status": records.MemberStatus.PENDING}
            members.update(connection, earlier, **changes)
            member = msgspec.structs.replace(earlier, **changes)
        else:
            members.add(connection, member := records.Member(zone_id=zone_id, **body.given()))
    call.note("member.invite", member)
    return _view(call, member)


def update_member(
    call: Call, zone_id: Id, project_id: ProjectId, body: schema.MemberChange
) -> schema.Member:
    """Answer an invitation, or as the zone's owner change a member's share."""
    changes = body.given()
    with call.database.transaction() as connection:
        zone, before = _visible_member(call, connection, zone_id, project_id)
        if "status" in changes:
            call.authorize(policy.ANSWER, project_id)
        is_same_answer = not changes and call.may(policy.ANSWER, project_id)
        if changes.keys() != {"status"} and not is_same_answer:
            call.authorize(policy.MANAGE, zone.project_id)
        members.update(connection, before, **changes)
        _, member = _visible_member(call, connection, zone_id, project_id)
    call.note("member.update", member, before)
    return _view(call, member)


def remove_member(call: Call, zone_id: Id, project_id: ProjectId) -> None:
    """Remove a project from the zone's members. Its existing servers stay in the zone."""
    with call.database.transaction() as connection:
        zone, member = _visible_member(call, connection, zone_id, project_id)
        call.authorize(policy.MANAGE, zone.project_id)
        members.remove(connection, zone_id=zone_id, project_id=project_id)
    call.note("member.remove", member)


def _check_invitation(
    zone: records.Zone, project_id: str, present: Mapping[str, records.Member]
) -> None:
    status = present[project_id].status if project_id in present else None
    duplicate = None
    if project_id == zone.project_id:
        duplicate = f"owns zone {zone.name}, and needs no invitation. Give another project's ID."
    elif status is records.MemberStatus.PENDING:
        duplicate = f"is invited to zone {zone.name} already. Ask one of its users to accept."
    elif status is records.MemberStatus.ACCEPTED:
        duplicate = f"is a member of zone {zone.name} already. To give it more, change its share."
    if duplicate:
        raise errors.ApiError(409, "member.duplicate", f"Project {project_id} {duplicate}")
    if status is None and len(present) >= _MOST_MEMBERS:
        raise errors.ApiError(
            409,
            "member.too_many",
            f"Zone {zone.name} has {_MOST_MEMBERS} members, which is the limit. Remove one, or ask "
            "an administrator to make the zone public.",
        )


def _visible_member(
    call: Call, connection: sa.Connection, zone_id: str, project_id: str
) -> tuple[records.Zone, records.Member]:
    zone = visible_zone(call, connection, zone_id)
    member = members.get(connection, zone_id, project_id)
    if member is None or not any(call.may(policy.LIST, p) for p in (zone.project_id, project_id)):
        raise errors.not_found("member")
    return zone, member


def _view(call: Call, member: records.Member) -> schema.Member:
    return _named(call, [schema.Member(**msgspec.to_builtins(member))])[0]


def _named(call: Call, views: Sequence[_Member]) -> list[_Member]:
    """Add the names of accepted members. An invitation must not turn any ID into a name."""
    return call.with_project_names(views, (e.project_id for e in views if e.status == "accepted"))
