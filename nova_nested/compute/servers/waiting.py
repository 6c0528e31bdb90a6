"""Servers that wait in BUILD for a standby host.

Nova's order to build one lies in the host's queue, which nobody reads until the host is ready. So a
waiting server has only its record and its allocation: no thread, lock or port.
"""

import contextlib
from collections.abc import Collection
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.compute import task_states, vm_states
from oslo_log import log

from nova_nested.cloud import placement
from nova_nested.common import standby, workloads
from nova_nested.common.devices import DeviceRequest
from nova_nested.compute.host import events, nova_records
from nova_nested.compute.host.context import HostContext
from nova_nested.compute.servers import member_quota
from nova_nested.db import members, records
from nova_nested.sandbox import admission

LOG = log.getLogger(__name__)

_WAITS = (
    "No running host of the zone has room for the server, so a new host is being started. The "
    "build goes on by itself once that host has joined."
)
_WITHDRAWN = "The host that the server waited for was taken out of the zone. Create it again."


def unplaced() -> list[Any]:
    """The cell's new servers for which a host is chosen, and whose builds have not begun."""
    wanted = {"vm_state": vm_states.BUILDING, "task_state": task_states.SCHEDULING, "host": None}
    context = nova_context.get_admin_context()
    found = objects.InstanceList.get_by_filters(
        context, wanted | {"deleted": False}, expected_attrs=[]
    )
    return list(found)


def waits(server: Any) -> bool:
    return not server.deleted and server.vm_state == vm_states.BUILDING and not server.host


def admit(host: HostContext, server_id: str) -> bool:
    """Let a server wait, or fail it. One that the host would refuse must not start a parent."""
    server, zone = (
        nova_records.server(nova_context.get_admin_context(), server_id),
        host.delegation.zone,
    )
    member = host.shared.database.run(members.get, zone.id, server.project_id)
    applicant = admission.Applicant(
        server_id=server.uuid,
        project_id=server.project_id,
        requested_zone=server.availability_zone,
        workload=workloads.Workload.of_image(server.image_meta),
        is_member=bool(member and member.status is records.MemberStatus.ACCEPTED),
        user_data=server.user_data,
        devices=DeviceRequest.of(server.flavor.extra_specs),
    )
    reason = admission.refusal(applicant, zone, host.record.promised, ())
    if member and not reason:
        reason = member_quota.claim(host.shared.database, member, server.uuid, server.flavor)
    if reason:
        fail(host, server, reason)
    else:
        host.incidents.show(server, "waits-for-host", _WAITS)
    return not reason


def fail_all(host: HostContext) -> int:
    """Fail the servers of a standby that will never be ready. Return how many there were."""
    found, given = among(placement.consumers(host.shared.cloud, host.id)), host.record.standby
    for server in found:
        text = _WITHDRAWN
        if given and given.failure_kind:
            # The pool's own words may quote a quota, a console or a fault of the owner's.
            is_owner = server.project_id == host.record.project_id
            text = (is_owner and given.failure) or standby.Limit(given.failure_kind).message
        fail(host, server, text)
    return len(found)


def among(consumers: Collection[str]) -> list[Any]:
    """Those of a host's consumers that it has never had: waiting, failed or deleted servers."""
    context = nova_context.get_admin_context(read_deleted="yes")
    never_built = (vm_states.BUILDING, vm_states.ERROR, vm_states.DELETED)
    found = nova_records.servers(context, consumers).values()
    return [each for each in found if not each.host and each.vm_state in never_built]


def fail(host: HostContext, server: Any, text: str) -> None:
    """End a server's wait as Nova ends a create that finds no host. Safe to repeat."""
    context = nova_context.get_admin_context()
    if waits(server):
        LOG.info("The server waits no longer: %s", text, instance=server)
        with contextlib.suppress(exception.InstanceNotFound, exception.UnexpectedTaskStateError):
            whole = nova_records.server(context, server.uuid)
            events.fail_step(context, whole, "wait_for_host", text)
            whole.vm_state, whole.task_state = vm_states.ERROR, None
            whole.save(expected_task_state=[task_states.SCHEDULING, None])
    placement.drop_allocations(host.shared.cloud, host.id, only=[server.uuid])
