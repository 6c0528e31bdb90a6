"""A zone's rebalance, and its dry run."""

import datetime

import msgspec

from nova_nested.api.schemas.common import Input
from nova_nested.db.rebalances import RebalanceState, StepState


class RebalanceTerms(Input, frozen=True, kw_only=True):
    """With `cold`, a server that cannot move live is stopped for its move. Otherwise it stays."""

    cold: bool = False


class RebalanceMove(msgspec.Struct, frozen=True):
    """One move of a rebalance."""

    server_id: str
    server_name: str
    source_host_id: str
    host_id: str
    # Null once that host has been reclaimed.
    source_host_name: str | None
    host_name: str | None
    # Why the server is stopped for its move. Null if it moves live, or is not running.
    stop_reason: str | None
    state: StepState
    # Why the move was skipped, or has failed.
    reason: str | None


class StayingServer(msgspec.Struct, frozen=True):
    """A server whose move would help, and why it stays."""

    server_id: str
    server_name: str
    host_id: str
    host_name: str
    reason: str


class RebalancePlan(msgspec.Struct, frozen=True):
    """What a rebalance would do now."""

    packing: str
    moves: list[RebalanceMove]
    staying: list[StayingServer]
    # How many more stay than are listed.
    more_staying: int
    # False if the scheduler was not asked about every move in time.
    is_checked: bool
    # The plan has reached its limit of moves, so another rebalance may find more.
    is_partial: bool


class Rebalance(msgspec.Struct, frozen=True):
    """A zone's latest rebalance."""

    id: str
    zone_id: str
    state: RebalanceState
    # How far it is, or how it has ended.
    message: str
    packing: str
    cold: bool
    moves: list[RebalanceMove]
    created_at: datetime.datetime


class NewRebalance(Rebalance, frozen=True):
    """A rebalance that has just begun, with the rest of its plan."""

    staying: list[StayingServer]
    more_staying: int
    is_partial: bool
