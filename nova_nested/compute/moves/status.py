"""Writing a move's status to Nova, as the state machine allows."""

from typing import Any

from nova_nested.compute.moves import states


def advance(move: Any, status: str) -> None:
    kind = states.Kind.of(move.migration_type)
    if not states.may_follow(kind, move.status, status):
        raise RuntimeError(f"Move {move.uuid} cannot go from {move.status} to {status}")
    move.status = status
    move.save()
