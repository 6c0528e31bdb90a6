"""Reading and writing each zone's latest rebalance."""

import datetime
import enum

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import rebalances


class RebalanceState(enum.StrEnum):
    """How far a rebalance is. One that is `cancelling` waits for the move that is under way."""

    RUNNING = "running"
    CANCELLING = "cancelling"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class StepState(enum.StrEnum):
    """How far one move of a rebalance is."""

    PLANNED = "planned"
    MOVING = "moving"
    # The server is on its new host, and not yet known to be healthy.
    ARRIVED = "arrived"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


class Step(records.Record, frozen=True, kw_only=True):
    """One move of a rebalance."""

    server_id: str
    name: str
    source_id: str
    target_id: str
    stop_reason: str | None = None
    state: StepState = StepState.PLANNED
    # Why it was skipped, or has failed.
    reason: str | None = None
    # The server was running when its move began.
    was_running: bool = False


class Rebalance(records.Record, frozen=True, kw_only=True):
    """The moves that a zone's owner has asked for, to follow the zone's packing."""

    zone_id: str
    id: str
    created_at: datetime.datetime
    packing: str
    may_stop: bool
    steps: tuple[Step, ...]
    state: RebalanceState = RebalanceState.RUNNING
    message: str = "Starting."

    @property
    def is_over(self) -> bool:
        return self.state not in _UNDER_WAY


_UNDER_WAY = (RebalanceState.RUNNING, RebalanceState.CANCELLING)


def put(connection: sa.Connection, rebalance: Rebalance) -> None:
    """Store a rebalance in place of the zone's last. The caller has locked the zone."""
    values = msgspec.structs.asdict(rebalance)
    change = rebalances.update().filter_by(zone_id=rebalance.zone_id).values(values)
    connection.execute(
        change if get(connection, rebalance.zone_id) else rebalances.insert().values(values)
    )


def get(connection: sa.Connection, zone_id: str) -> Rebalance | None:
    found = engine.read(connection, sa.select(rebalances).filter_by(zone_id=zone_id), Rebalance)
    return found[0] if found else None


def under_way(connection: sa.Connection) -> list[Rebalance]:
    query = sa.select(rebalances).where(rebalances.c.state.in_(_UNDER_WAY))
    return engine.read(connection, query, Rebalance)


def remove_all(connection: sa.Connection) -> None:
    connection.execute(rebalances.delete())
