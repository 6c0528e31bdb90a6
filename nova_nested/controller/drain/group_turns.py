"""Moving one member of a server group at a time, across all drains, rebalances and single moves."""

from collections.abc import Callable, Mapping

from nova_nested.cloud import rest, scheduling, servers
from nova_nested.common import names

WAITS = "waits for another member of its server group to move, or to be healthy after its move."
_MOVING = ("resize_prep", "resize_migrating", "resize_migrated", "resize_finish", "migrating")


class GroupTurns:
    """Asks Nova just before each move. Nova gives a server its task before it answers a request."""

    def __init__(self, cloud: rest.Cloud, ties_of: Callable[[str], scheduling.Ties]) -> None:
        self._cloud, self._ties_of = cloud, ties_of

    def must_wait(self, server_id: str, watched: Mapping[str, str]) -> bool:
        """`watched` are the servers whose health is awaited, each with the host that it leaves."""
        group = self._ties_of(server_id).member_of
        others = set(scheduling.members(self._cloud, group)) - {server_id} if group else set()
        for member in filter(None, (servers.get(self._cloud, each) for each in others)):
            has_left = watched.get(member.id) not in (None, names.host_id_of(member.host))
            if has_left or member.task in _MOVING:
                return True
        return False
