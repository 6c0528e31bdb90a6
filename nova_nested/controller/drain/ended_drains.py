"""Confirming the cold moves that were under way when an owner ended a drain."""

import datetime
from collections.abc import Collection, Iterable

from oslo_log import log

from nova_nested.cloud import rest, servers
from nova_nested.controller.drain import drain_plan

LOG = log.getLogger(__name__)


class EndedDrains:
    """Remembers the servers that each drain is moving, since the end of a drain erases its record.

    Only their moves are confirmed: one that a user begins afterwards is that user's to confirm.
    """

    def __init__(self, cloud: rest.Cloud) -> None:
        self._cloud = cloud
        # By the host's ID and the start of its drain.
        self._moving: dict[tuple[str, datetime.datetime], set[str]] = {}

    def note(self, host_id: str, started_at: datetime.datetime, moving: Iterable[str]) -> None:
        self._moving.setdefault((host_id, started_at), set()).update(moving)

    def advance(self, running: Collection[tuple[str, datetime.datetime]]) -> bool:
        """See to the drains that are not among the `running`. True while one has a move left."""
        ended = self._moving.keys() - set(running)
        for key in ended:
            try:
                self._moving[key] = self._confirm(*key, self._moving[key])
            except rest.CloudError as error:
                LOG.warning("Could not confirm the last moves from host %s: %s", key[0], error)
            if not self._moving[key]:
                del self._moving[key]
        return bool(ended & self._moving.keys())

    def _confirm(self, host_id: str, since: datetime.datetime, noted: set[str]) -> set[str]:
        """Confirm the moves that have arrived, and return the servers that are still moving."""
        # A server has its task before its move has a record.
        left = {
            e.id for e in servers.on_host(self._cloud, host_id) if e.task in drain_plan.STARTING
        }
        moves = servers.moves_from(self._cloud, host_id, since)
        for server_id, move in drain_plan.latest_moves(moves).items():
            if server_id in noted and not move.is_over:
                left.add(server_id)
                if move.status == "finished":
                    servers.try_to(self._cloud, server_id, "confirmResize")
        return left & noted
