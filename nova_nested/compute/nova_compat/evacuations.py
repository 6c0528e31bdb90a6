"""Leaving one copy of a server, when its evacuation comes late, fails or is interrupted."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nova import exception, objects
from nova.compute import vm_states
from oslo_log import log

LOG = log.getLogger(__name__)

KIND = "evacuation"
ARRIVED = ("done", "completed")


def is_outdated(compute: Any, context: Any, server_id: str, move: Any) -> bool:
    """Whether the server has left the evacuation's source since the message was sent."""
    host = _host_of(context, server_id)
    if move is None or host == move.source_compute:
        return False
    LOG.warning("Ignoring an evacuation of server %s, which has left its source", server_id)
    if host != compute.host:
        _free_allocation(compute, context, server_id)
    return True


@contextlib.contextmanager
def arriving(compute: Any, context: Any, instance: Any) -> Iterator[None]:
    """Nova leaves the guest running if an evacuation fails after the driver has made it."""
    source, had_copy = instance.host, _has_copy(compute, instance.uuid)
    try:
        yield
    finally:
        is_new = not had_copy and _has_copy(compute, instance.uuid)
        if is_new and _host_of(context, instance.uuid) != compute.host:
            LOG.warning("Removing the copy that a failed evacuation made", instance=instance)
            compute.driver.destroy(context, instance)
    if instance.host == compute.host:
        _close_unanswered(context, instance.uuid, source)


def see_through(compute: Any, context: Any, server: Any, move: Any) -> None:
    """Finish or undo an evacuation to this host that a crash of the worker has interrupted."""
    has_copy = _has_copy(compute, server.uuid)
    is_rebuilt = not server.task_state and server.vm_state in (vm_states.ACTIVE, vm_states.STOPPED)
    if server.host == compute.host:
        move.status = "done"
    elif has_copy and is_rebuilt and server.host == move.source_compute:
        compute.rt.finish_evacuation(server, move.dest_node, move)
    else:
        if has_copy:
            compute.driver.destroy(context, server)
        _free_allocation(compute, context, server.uuid)
        # Unlike "failed", this status has the controller try again.
        move.status = "error"
    move.save()
    LOG.warning("Its interrupted evacuation has ended as %s", move.status, instance=server)


def arrivals(context: Any, server_id: str) -> list[Any]:
    """The server's evacuations that have succeeded."""
    wanted = {"instance_uuid": server_id, "migration_type": KIND, "status": [*ARRIVED]}
    return list(objects.MigrationList.get_by_filters(context, wanted))


def _close_unanswered(context: Any, server_id: str, source: str) -> None:
    """An evacuation whose message was lost stays open, and Nova then keeps its source's service."""
    wanted = {"instance_uuid": server_id, "migration_type": KIND, "source_compute": source}
    for move in objects.MigrationList.get_by_filters(context, wanted | {"status": "accepted"}):
        move.status = "error"
        move.save()


def _has_copy(compute: Any, server_id: str) -> bool:
    return bool(compute.served.link.report.has(server_id))


def _host_of(context: Any, server_id: str) -> str | None:
    with contextlib.suppress(exception.InstanceNotFound):
        server = objects.Instance.get_by_uuid(context.elevated("no"), server_id, expected_attrs=[])
        return str(server.host)
    return None


def _free_allocation(compute: Any, context: Any, server_id: str) -> None:
    compute.reportclient.remove_provider_tree_from_instance_allocation(
        context, server_id, compute.served.id
    )
