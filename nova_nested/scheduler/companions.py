"""Moving a server that has to share its host with others: by `same_host`, or an affinity group.

Nova keeps both for life and applies them to each move, so the first of such servers could never
leave. While their host is being emptied, the first goes where all have room, and the others follow.
"""

from collections.abc import Collection, Sequence
from typing import Any

import nova.conf
from nova import exception, objects

from nova_nested.common import aggregate_metadata, names
from nova_nested.scheduler import details, lookup, room

# Only in a dry run: the server's host counts as being emptied. The value is the host to which its
# companions would have gone, or empty. Nova's API drops a user's hint that starts like this one.
AS_IF_EMPTIED = "_nova_nested_emptied"
_SAME_HOST = "same_host"


def arrange(context: Any, spec: Any, aggregate: Any) -> None:
    """Adjust the scheduler's own copy of the request to move a server within its zone."""
    server = lookup.existing_server(spec)
    anchors, group = _anchors(spec), _affinity_group(spec)
    others = _placed(server, {*anchors, *(group.members if group else ())} - {server.uuid})
    followed = [e for e in others if e.uuid in anchors and e.host in aggregate.hosts]
    members = [e for e in others if group and e.uuid in group.members]
    is_leaving = server.host in (spec.ignore_hosts or ())
    is_emptied = is_leaving and _is_being_emptied(spec, server, aggregate)

    def holds_back(companions: Sequence[Any]) -> bool:
        return is_leaving and bool(companions) and all(e.host == server.host for e in companions)

    if holds_back(followed) and not is_emptied:
        raise exception.RequestFilterFailed(
            reason=f"The hint same_host keeps the server with server {followed[0].uuid}. Move that "
            "one first, or drain the host, which moves both."
        )
    if holds_back(members) and not is_emptied:
        raise exception.RequestFilterFailed(
            reason="The server's affinity group keeps it with the group's other servers. Drain the "
            "host, which moves them all."
        )
    is_held = holds_back(followed) or holds_back(members)
    follows_others = any(each.host != server.host for each in (*followed, *members))
    if anchors and (not followed or holds_back(followed)):
        del spec.scheduler_hints[_SAME_HOST]
    if group and (not members or holds_back(members)):
        group.hosts = []
    if is_held and (ahead := spec.get_scheduler_hint(AS_IF_EMPTIED)):
        _keep_to(spec, aggregate, [names.host_id_of(ahead)])
    elif is_emptied and not follows_others:
        _leave_room(context, spec, server, aggregate, {each.uuid for each in members})


def _leave_room(
    context: Any, spec: Any, server: Any, aggregate: Any, member_ids: Collection[str]
) -> None:
    """Keep to hosts with room for those that follow. Only an affinity group depends on that."""
    here = objects.InstanceList.get_uuids_by_host(server.obj_context, server.host)
    followers = _followers(spec, objects.RequestSpec.get_by_instance_uuids(context, here))
    request = room.Request(spec, server)

    def fitting(specs: Sequence[Any]) -> set[str] | None:
        return request.room_beside(map(room.Request, specs), aggregate.uuid) if specs else None

    found = None if lookup.named_destination(spec) else fitting(followers)
    found = found or fitting([each for each in followers if each.instance_uuid in member_ids])
    if found:
        _keep_to(spec, aggregate, found)
    elif found is not None:
        raise exception.RequestFilterFailed(
            reason=f"No other host has room for all {len(member_ids) + 1} servers of the affinity "
            "group. The zone's owner can make room, or add a host."
        )


def _followers(leader: Any, specs: Sequence[Any]) -> list[Any]:
    """The requests of the servers that have to follow the leader, directly or through another."""
    found, groups = {leader.instance_uuid: leader}, set()
    while True:
        groups |= {group.uuid for each in found.values() if (group := _affinity_group(each))}
        more = {
            each.instance_uuid: each
            for each in specs
            if not found.keys().isdisjoint(_anchors(each))
            or ((group := _affinity_group(each)) and group.uuid in groups)
        }
        if more.keys() <= found.keys():
            return list(found.values())[1:]
        found = found | more


def _keep_to(spec: Any, aggregate: Any, host_ids: Collection[str | None]) -> None:
    ruled_out = (each for each in aggregate.hosts if names.host_id_of(each) not in host_ids)
    spec.ignore_hosts = sorted({*spec.ignore_hosts, *ruled_out})


def _is_being_emptied(spec: Any, server: Any, aggregate: Any) -> bool:
    zone = aggregate_metadata.ZoneMetadata.among([aggregate])
    is_marked = zone is not None and details.is_emptying(zone, names.host_id_of(server.host) or "")
    return is_marked or spec.get_scheduler_hint(AS_IF_EMPTIED) is not None


def _anchors(spec: Any) -> list[str]:
    """The servers that `same_host` names. Without Nova's filter, that hint has no effect."""
    if "SameHostFilter" not in nova.conf.CONF.filter_scheduler.enabled_filters:
        return []
    named = spec.get_scheduler_hint(_SAME_HOST) or []
    return [named] if isinstance(named, str) else list(named)


def _affinity_group(spec: Any) -> Any:
    group = spec.instance_group if "instance_group" in spec else None
    return group if group and group.policy == "affinity" else None


def _placed(server: Any, server_ids: Collection[str]) -> list[Any]:
    """Those of the servers that are on a host of the server's cell."""
    if not server_ids:
        return []
    wanted = {"uuid": sorted(server_ids), "deleted": False}
    found = objects.InstanceList.get_by_filters(server.obj_context, wanted, expected_attrs=[])
    return [each for each in found if each.host]
