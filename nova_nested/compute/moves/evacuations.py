"""Leaving one copy of a server, when its evacuation comes late, fails or is interrupted."""

import contextlib
from collections.abc import Callable
from typing import Any

from nova import exception, objects
from oslo_log import log

from nova_nested.compute.moves import states
from nova_nested.compute.nova_compat.steps import NovaSteps
from nova_nested.compute.servers.served_host import ServedHost

LOG = log.getLogger(__name__)

KIND = states.Kind.EVACUATION.value


class Evacuations:
    """The evacuations to one host."""

    def __init__(self, host: ServedHost, steps: NovaSteps) -> None:
        self._host, self._steps = host, steps

    def receive(self, context: Any, server: Any, move: Any, rebuild: Callable[[], None]) -> None:
        """Run Nova's `rebuild`, which by itself would leave the guest running after a failure."""
        here = self._host.name
        with self._host.move_locks.hold(server.uuid):
            if self._is_outdated(context, server.uuid, move):
                return
            source, had_copy = server.host, self._has_copy(server)
            try:
                rebuild()
            finally:
                is_new = not had_copy and self._has_copy(server)
                if is_new and _host_of(context, server.uuid) != here:
                    LOG.warning("Removing the copy that a failed evacuation made", instance=server)
                    self._steps.driver.destroy(context, server)
            if server.host == here:
                _close_unanswered(context, server.uuid, source)

    # The remedies, under the move's lock.

    def mark_done(self, context: Any, server: Any, move: Any) -> None:
        states.advance(move, "done")

    def adopt(self, context: Any, server: Any, move: Any) -> None:
        self._steps.finish_evacuation(server, move)

    def abandon(self, context: Any, server: Any, move: Any) -> None:
        if self._has_copy(server):
            self._steps.driver.destroy(context, server)
        self._free_allocation(context, server.uuid)
        # Unlike "failed", this status has the controller try again.
        states.advance(move, "error")

    def _is_outdated(self, context: Any, server_id: str, move: Any) -> bool:
        """Whether the server has left the evacuation's source since the message was sent."""
        placed_on = _host_of(context, server_id)
        if move is None or placed_on == move.source_compute:
            return False
        LOG.warning("Ignoring an evacuation of server %s, which has left its source", server_id)
        if placed_on != self._host.name:
            self._free_allocation(context, server_id)
        return True

    def _has_copy(self, server: Any) -> bool:
        return self._host.link.report.has(server.uuid)

    def _free_allocation(self, context: Any, server_id: str) -> None:
        self._steps.placement.remove_provider_tree_from_instance_allocation(
            context, server_id, self._host.id
        )


def succeeded(context: Any, server_id: str) -> list[Any]:
    """The server's evacuations that have succeeded."""
    wanted = {"instance_uuid": server_id, "migration_type": KIND, "status": ["done", "completed"]}
    return list(objects.MigrationList.get_by_filters(context, wanted))


def _close_unanswered(context: Any, server_id: str, source: str) -> None:
    """Close an evacuation whose message was lost, for which Nova keeps the source's service."""
    wanted = {"instance_uuid": server_id, "migration_type": KIND, "source_compute": source}
    for move in objects.MigrationList.get_by_filters(context, wanted | {"status": "accepted"}):
        states.advance(move, "error")


def _host_of(context: Any, server_id: str) -> str | None:
    with contextlib.suppress(exception.InstanceNotFound):
        server = objects.Instance.get_by_uuid(context.elevated("no"), server_id, expected_attrs=[])
        return str(server.host)
    return None
