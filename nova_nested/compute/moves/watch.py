"""Finding the hosts with a move under way, in a few calls for all of a worker's hosts."""

import datetime
from collections.abc import Callable

from nova import context as nova_context
from nova import objects
from oslo_utils import timeutils

from nova_nested.common import names
from nova_nested.compute.moves import evacuations, states

# For clocks that differ, and for transactions that commit late.
_OVERLAP = datetime.timedelta(seconds=5)
_NEWEST = 50


class MoveWatch:
    """Polls Nova's moves, and only names their hosts. Each host's session then looks for itself."""

    def __init__(self, on_move: Callable[[str], None]) -> None:
        self._on_move, self._since = on_move, timeutils.utcnow(with_timezone=True)

    def look(self) -> None:
        context, now = nova_context.get_admin_context(), timeutils.utcnow(with_timezone=True)
        find = objects.MigrationList.get_by_filters
        under_way = find(context, {"status": [*states.UNDER_WAY]})
        # The filter by time of change does not survive the way to the conductor.
        newest = find(context, {}, sort_keys=["updated_at"], sort_dirs=["desc"], limit=_NEWEST)
        changed = [each for each in newest if each.updated_at and each.updated_at > self._since]
        # An earlier evacuation of the same server may have left a copy on its destination.
        rebuilt = {e.instance_uuid for e in changed if e.migration_type == evacuations.KIND}
        changed += [move for each in rebuilt for move in evacuations.succeeded(context, each)]
        found, self._since = [*under_way, *changed], now - _OVERLAP
        for name in {each for move in found for each in (move.source_compute, move.dest_compute)}:
            if host_id := names.host_id_of(name):
                self._on_move(host_id)
