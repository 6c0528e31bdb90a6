"""Reading and writing pools."""

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, paging, records
from nova_nested.db.tables import pools


def add(connection: sa.Connection, pool: records.Pool) -> None:
    connection.execute(pools.insert().values(msgspec.structs.asdict(pool)))


def get(connection: sa.Connection, pool_id: str, lock: bool = False) -> records.Pool | None:
    query = sa.select(pools).filter_by(id=pool_id)
    found = engine.read(connection, query.with_for_update() if lock else query, records.Pool)
    return found[0] if found else None


def find(
    connection: sa.Connection, page: paging.Page | None = None, **equal: object
) -> list[records.Pool]:
    return engine.read(connection, paging.select(connection, pools, equal, page), records.Pool)


def update(connection: sa.Connection, /, pool_id: str, **values: object) -> None:
    change = pools.update().filter_by(id=pool_id)
    connection.execute(change.values(updated_at=records.now(), **values))


def remove(connection: sa.Connection, pool_id: str) -> None:
    connection.execute(pools.delete().filter_by(id=pool_id))
