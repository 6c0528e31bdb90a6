"""Reading and writing a zone's members, and what is on its way into their shares."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, records
from nova_nested.db.tables import arrivals, members


def add(connection: sa.Connection, member: records.Member) -> None:
    connection.execute(members.insert().values(msgspec.structs.asdict(member)))


def get(
    connection: sa.Connection, zone_id: str, project_id: str, lock: bool = False
) -> records.Member | None:
    query = sa.select(members).filter_by(zone_id=zone_id, project_id=project_id)
    found = engine.read(connection, query.with_for_update() if lock else query, records.Member)
    return found[0] if found else None


def find(connection: sa.Connection, **equal: object) -> list[records.Member]:
    return engine.read(connection, sa.select(members).filter_by(**equal), records.Member)


def update(connection: sa.Connection, member: records.Member, **values: object) -> None:
    if values:
        connection.execute(members.update().filter_by(**_key(member)).values(**values))


def remove(connection: sa.Connection, **equal: str) -> None:
    for table in (arrivals, members):
        connection.execute(table.delete().filter_by(**equal))


def arriving(connection: sa.Connection, member: records.Member) -> dict[str, tuple[int, int]]:
    """vCPUs and MiB, by server ID."""
    rows = connection.execute(sa.select(arrivals).filter_by(**_key(member)))
    return {row.server_id: (row.vcpus, row.memory_mb) for row in rows}


def note_arrival(
    connection: sa.Connection, member: records.Member, server_id: str, size: tuple[int, int]
) -> None:
    forget_arrivals(connection, member, [server_id])
    row = {**_key(member), "server_id": server_id, "vcpus": size[0], "memory_mb": size[1]}
    connection.execute(arrivals.insert().values(row))


def forget_arrivals(
    connection: sa.Connection, member: records.Member, server_ids: Collection[str]
) -> None:
    own = arrivals.delete().filter_by(**_key(member))
    connection.execute(own.where(arrivals.c.server_id.in_(server_ids)))


def _key(member: records.Member) -> dict[str, str]:
    return {"zone_id": member.zone_id, "project_id": member.project_id}
