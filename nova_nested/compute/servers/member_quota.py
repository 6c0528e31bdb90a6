"""Holding a member to its share of a zone, while several workers admit its servers at once."""

from typing import Any

from nova import context as nova_context
from nova import objects
from nova.compute import vm_states

from nova_nested.common import names
from nova_nested.db import engine, hosts, members, records


@engine.retry_on_deadlock
def claim(
    database: engine.Database, member: records.Member, server_id: str, flavor: Any
) -> str | None:
    """Count the server against the share, or say why it does not fit."""
    limits = (member.max_servers, member.max_vcpus, member.max_memory_mb)
    if limits == (None, None, None):
        return None
    with database.transaction() as connection:
        earlier = members.arriving(connection, member)
        zone = set(map(names.service_name, hosts.names(connection, [member.zone_id])))
    # Not under the lock: whatever is admitted meanwhile is among the arrivals.
    listed = objects.InstanceList.get_by_filters(
        nova_context.get_admin_context(),
        {"project_id": member.project_id, "deleted": False},
        expected_attrs=[],
    )
    sizes = {each.uuid: (each.vcpus, each.memory_mb) for each in listed if each.host in zone}
    busy = {each.uuid for each in listed if each.task_state or each.vm_state == vm_states.BUILDING}
    before, wanted = sizes.get(server_id), (flavor.vcpus, flavor.memory_mb)
    if before and before[0] >= wanted[0] and before[1] >= wanted[1]:
        return None
    with database.transaction() as connection:
        members.get(connection, member.zone_id, member.project_id, lock=True)
        members.forget_arrivals(connection, member, earlier.keys() - busy)
        sizes |= members.arriving(connection, member) | {server_id: wanted}
        totals = (len(sizes), *map(sum, zip(*sizes.values(), strict=True)))
        for total, limit, unit in zip(totals, limits, ("servers", "vCPUs", "MiB"), strict=True):
            if limit is not None and total > limit:
                return (
                    f"The project's share of the zone is {limit} {unit}, and this would make "
                    f"{total}. Delete a server, or ask the zone's owner for more."
                )
        members.note_arrival(connection, member, server_id, wanted)
    return None
