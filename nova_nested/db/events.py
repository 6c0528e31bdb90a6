"""The history of zones and hosts.

Each keeps its newest events in three series: what users did, what befell its servers, and the rest.
So a host that keeps failing pushes out neither another host's events nor who changed what.
"""

import uuid

import msgspec
import sqlalchemy as sa

from nova_nested.common.exceptions import MarkerNotFound
from nova_nested.db import engine, paging, records
from nova_nested.db.tables import events

KEPT = 200
_LONGEST_MESSAGE = 2000

Subject = records.Zone | records.Host | records.Pool | records.Member


def add(
    connection: sa.Connection, /, subject: Subject, kind: str, message: str, **initiator: str | None
) -> None:
    event = records.Event(
        id=str(uuid.uuid4()),
        created_at=records.now(),
        zone_id=subject.id if isinstance(subject, records.Zone) else subject.zone_id,
        host_id=subject.id if isinstance(subject, records.Host) else None,
        name=subject.project_id if isinstance(subject, records.Member) else subject.name,
        type=kind,
        message=message[:_LONGEST_MESSAGE],
        **initiator,
    )
    source = "user" if initiator else "server" if kind.startswith("server.") else "cloud"
    series = f"{event.host_id or event.zone_id}/{source}"
    connection.execute(events.insert().values(series=series, **msgspec.structs.asdict(event)))
    _trim(connection, series)


def find(connection: sa.Connection, page: paging.Page, **equal: str) -> list[records.Event]:
    """The matching events, newest first."""
    query = sa.select(events).filter_by(**equal).order_by(events.c.number.desc())
    if page.marker is not None:
        number = connection.scalar(sa.select(events.c.number).filter_by(id=page.marker, **equal))
        if number is None:
            raise MarkerNotFound
        query = query.where(events.c.number < number)
    return engine.read(connection, query.limit(page.limit), records.Event)


def leave_to_zone(connection: sa.Connection, host: records.Host) -> None:
    """Give a host's events to its zone, where all former hosts share one series."""
    series = f"{host.zone_id}/former"
    connection.execute(events.update().filter_by(host_id=host.id).values(series=series))
    _trim(connection, series)


def remove_zone(connection: sa.Connection, zone_id: str) -> None:
    connection.execute(events.delete().filter_by(zone_id=zone_id))


def _trim(connection: sa.Connection, series: str) -> None:
    """Drop old events by number, since deleting a range would lock out those who add to it."""
    newest_first = sa.select(events.c.number).filter_by(series=series).order_by(sa.desc("number"))
    if surplus := list(connection.scalars(newest_first.offset(KEPT))):
        connection.execute(events.delete().where(events.c.number.in_(surplus)))
