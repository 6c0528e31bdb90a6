"""Restores of backups: their records, and reading and writing them."""

import datetime
import enum

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, paging, records
from nova_nested.db.tables import restores

# Followed by a restore's ID, this is a tag of the server that it makes.
TAG_PREFIX = "nested-restore-"
# The property of the volumes that a restore makes: its ID, a slash and the slot.
VOLUME_PROPERTY = "nested:restore"


class Status(enum.StrEnum):
    """How far a restore is."""

    RESTORING = "RESTORING"
    DONE = "DONE"
    ERROR = "ERROR"


class Target(records.Record, frozen=True, kw_only=True):
    """The settings of the new server that its user may choose."""

    availability_zone: str
    flavor_id: str
    key_name: str | None
    # In place of the networks in the backup.
    network_id: str | None


class Restore(records.Record, frozen=True, kw_only=True):
    """The making of a new server from a backup."""

    id: str
    backup_id: str
    project_id: str
    # The new server's.
    name: str
    created_at: datetime.datetime
    updated_at: datetime.datetime
    trust_id: str
    target: Target
    status: Status = Status.RESTORING
    reason: str | None = None
    server_id: str | None = None
    # Nothing is left to do for it, nor to remove.
    is_settled: bool = False

    @property
    def tag(self) -> str:
        return f"{TAG_PREFIX}{self.id}"


def add(connection: sa.Connection, restore: Restore) -> None:
    connection.execute(restores.insert().values(msgspec.structs.asdict(restore)))


def get(connection: sa.Connection, restore_id: str) -> Restore | None:
    return next(iter(find(connection, id=restore_id)), None)


def find(
    connection: sa.Connection, page: paging.Page | None = None, **equal: object
) -> list[Restore]:
    return engine.read(connection, paging.select(connection, restores, equal, page), Restore)


def update(connection: sa.Connection, /, restore_id: str, **values: object) -> None:
    change = restores.update().filter_by(id=restore_id)
    connection.execute(change.values(updated_at=records.now(), **values))


def remove_of(connection: sa.Connection, backup_id: str) -> None:
    connection.execute(restores.delete().filter_by(backup_id=backup_id))
