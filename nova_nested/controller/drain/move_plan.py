"""What to do next for the move of one server that a zone's owner has asked for. No side effects."""

import datetime
import enum
from collections.abc import Sequence

from nova_nested.cloud.servers import Move, Server
from nova_nested.common import names
from nova_nested.db.records import ServerMove

# A request that is older than this would surprise its owner.
_LATEST_START = datetime.timedelta(minutes=10)
# Requests to Nova that have left no record, as when the controller died just before one.
_MOST_UNANSWERED = 2
_ARRIVED = ("confirmed", "completed")


class Step(enum.Enum):
    """The next step. The values are what the owner reads."""

    ASK = "Looking for a host."
    WAIT = "The server is moving."
    CONFIRM = "The server has arrived, and its move is being confirmed."
    DONE = "The server has moved."
    # Its last migration has failed, and what follows depends on why.
    JUDGE = "The move has failed."
    DELETED = "The server was deleted."
    ELSEWHERE = "The server has left its host in another way. Look where it is, and ask again."
    LATE = "The move could not begin in time. Ask again."


def own_migrations(move: ServerMove, migrations: Sequence[Move]) -> list[Move]:
    """Those since the move was asked for. A resize is its user's to confirm."""
    kinds = ("migration", "live-migration")
    return [m for m in migrations if m.id > move.after_migration and m.migration_type in kinds]


def next_step(
    move: ServerMove, server: Server | None, own: Sequence[Move], now: datetime.datetime
) -> Step:
    """`own` is oldest first, and has been read after the server."""
    if server is None:
        return Step.DELETED
    if arrived := arrival(own):
        # Nova notes the migration's end a moment before the server's.
        if server.status in ("VERIFY_RESIZE", "MIGRATING") and _is_recent(arrived, now):
            return Step.WAIT
        is_elsewhere = move.target_id not in (None, names.host_id_of(arrived.dest_compute))
        return Step.ELSEWHERE if is_elsewhere else Step.DONE
    if own and not own[-1].is_over:
        return Step.CONFIRM if own[-1].status == "finished" else Step.WAIT
    if not move.tries and now - move.created_at > _LATEST_START:
        return Step.LATE
    if server.task:
        return Step.WAIT
    if names.host_id_of(server.host) != move.source_id:
        return Step.ELSEWHERE
    if move.tries - len(own) >= _MOST_UNANSWERED:
        return Step.LATE
    return Step.JUDGE if own else Step.ASK


def arrival(own: Sequence[Move]) -> Move | None:
    return next((each for each in own if each.status in _ARRIVED), None)


def _is_recent(migration: Move, now: datetime.datetime) -> bool:
    return now.replace(tzinfo=None) - (migration.updated_at or migration.created_at) < _LATEST_START
