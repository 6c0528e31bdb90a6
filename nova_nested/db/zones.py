"""Reading and writing zones."""

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, events, members, paging, records, tables
from nova_nested.db.tables import zones


def add(connection: sa.Connection, zone: records.Zone) -> None:
    connection.execute(zones.insert().values(msgspec.structs.asdict(zone)))


def get(connection: sa.Connection, zone_id: str, lock: bool = False) -> records.Zone | None:
    query = sa.select(zones).filter_by(id=zone_id)
    found = engine.read(connection, query.with_for_update() if lock else query, records.Zone)
    return found[0] if found else None


def find(
    connection: sa.Connection, page: paging.Page | None = None, **equal: object
) -> list[records.Zone]:
    return engine.read(connection, paging.select(connection, zones, equal, page), records.Zone)


def find_for(
    connection: sa.Connection,
    page: paging.Page,
    project_id: str,
    member_status: records.MemberStatus | None,
    **equal: object,
) -> list[records.Zone]:
    """The zones that a project is invited to with this status, or with None with any.

    Its own and the public ones count as accepted.
    """
    invited = sa.select(tables.members.c.zone_id).filter_by(project_id=project_id)
    visible: sa.ColumnElement[bool] = zones.c.id.in_(
        invited.filter_by(status=member_status) if member_status else invited
    )
    if member_status in (None, records.MemberStatus.ACCEPTED):
        visible = visible | zones.c.public | (zones.c.project_id == project_id)
    return engine.read(
        connection, paging.select(connection, zones, equal, page, visible), records.Zone
    )


def count(connection: sa.Connection, project_id: str) -> int:
    query = sa.select(sa.func.count()).where(zones.c.project_id == project_id)
    return connection.execute(query).scalar_one()


def update(connection: sa.Connection, /, zone_id: str, **values: object) -> None:
    connection.execute(
        zones.update().filter_by(id=zone_id).values(updated_at=records.now(), **values)
    )


def note_aggregate(connection: sa.Connection, zone_id: str, aggregate_uuid: str) -> None:
    connection.execute(zones.update().filter_by(id=zone_id).values(aggregate_uuid=aggregate_uuid))


def set_status(
    connection: sa.Connection,
    zone: records.Zone,
    status: records.Status,
    conditions: tuple[records.Condition, ...],
) -> bool:
    """Set a zone's status. Do nothing and return False if its deletion has begun meanwhile."""
    change = zones.update().filter_by(id=zone.id, deleting=zone.deleting)
    values = {"status": status, "conditions": conditions, "updated_at": records.now()}
    return bool(connection.execute(change.values(values)).rowcount)


def remove(connection: sa.Connection, zone_id: str) -> None:
    members.remove(connection, zone_id=zone_id)
    events.remove_zone(connection, zone_id)
    connection.execute(tables.rebalances.delete().filter_by(zone_id=zone_id))
    connection.execute(zones.delete().filter_by(id=zone_id))
