"""The schedules of backups: their records, and reading and writing them."""

import datetime

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, paging, records
from nova_nested.db.tables import backup_schedules

_DAY = datetime.timedelta(days=1)


class Schedule(records.Record, frozen=True, kw_only=True):
    """When to back up a server, or a project's servers in a zone, and how many backups to keep."""

    id: str
    project_id: str
    name: str
    created_at: datetime.datetime
    updated_at: datetime.datetime
    trust_id: str
    # One of these two.
    server_id: str | None = None
    zone_id: str | None = None
    # And one of these: seconds, or HH:MM in UTC.
    every: int | None = None
    at: str | None = None
    keep: int
    due_at: datetime.datetime
    last_due_at: datetime.datetime | None = None
    # Why its last round could take no backup.
    failure: str | None = None
    deleting: bool = False

    @property
    def period(self) -> datetime.timedelta:
        return datetime.timedelta(seconds=self.every) if self.every else _DAY


def first_due(at: str | None, now: datetime.datetime) -> datetime.datetime:
    """Now, or the next time that the clock shows `at`, which includes this minute."""
    if at is None:
        return now
    today = datetime.datetime.combine(now.date(), datetime.time.fromisoformat(at), datetime.UTC)
    return today if today >= now.replace(second=0) else today + _DAY


def add(connection: sa.Connection, schedule: Schedule) -> None:
    connection.execute(backup_schedules.insert().values(msgspec.structs.asdict(schedule)))


def get(connection: sa.Connection, schedule_id: str, lock: bool = False) -> Schedule | None:
    query = sa.select(backup_schedules).filter_by(id=schedule_id)
    found = engine.read(connection, query.with_for_update() if lock else query, Schedule)
    return found[0] if found else None


def find(
    connection: sa.Connection, page: paging.Page | None = None, **equal: object
) -> list[Schedule]:
    query = paging.select(connection, backup_schedules, equal, page)
    return engine.read(connection, query, Schedule)


def due_or_deleting(connection: sa.Connection, now: datetime.datetime) -> list[Schedule]:
    wanted = (backup_schedules.c.due_at <= now) | backup_schedules.c.deleting
    return engine.read(connection, sa.select(backup_schedules).where(wanted), Schedule)


def update(connection: sa.Connection, /, schedule_id: str, **values: object) -> None:
    change = backup_schedules.update().filter_by(id=schedule_id)
    connection.execute(change.values(updated_at=records.now(), **values))


def remove(connection: sa.Connection, schedule_id: str) -> None:
    connection.execute(backup_schedules.delete().filter_by(id=schedule_id))
