"""Reading and writing the moves that zones' owners ask for."""

import datetime

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import server_moves


def add(connection: sa.Connection, move: records.ServerMove) -> None:
    """Add a move in place of one that is over. Raises DBDuplicateEntry if one is under way."""
    own = server_moves.delete().filter_by(server_id=move.server_id)
    connection.execute(own.where(server_moves.c.state != records.MoveState.MOVING))
    connection.execute(server_moves.insert().values(msgspec.structs.asdict(move)))


def find(connection: sa.Connection, /, **equal: str) -> list[records.ServerMove]:
    return engine.read(connection, sa.select(server_moves).filter_by(**equal), records.ServerMove)


def update(connection: sa.Connection, /, server_id: str, **values: object) -> None:
    connection.execute(server_moves.update().filter_by(server_id=server_id).values(**values))


def forget_ended(connection: sa.Connection, before: datetime.datetime) -> None:
    ended = server_moves.delete().where(server_moves.c.state != records.MoveState.MOVING)
    connection.execute(ended.where(server_moves.c.created_at < before))


def remove_all(connection: sa.Connection) -> None:
    connection.execute(server_moves.delete())
