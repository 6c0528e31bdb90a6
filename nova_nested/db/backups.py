"""Backups: their records, and reading and writing them."""

import datetime
import enum
from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from nova_nested.db import engine, paging, records
from nova_nested.db.backup_manifest import Manifest
from nova_nested.db.tables import backups

# The manifest is large, and may hold secrets.
_COLUMNS = [each for each in backups.c if each.name != "manifest"]


class Status(enum.StrEnum):
    """How far a backup is."""

    PENDING = "PENDING"
    # The worker of its host takes the instant, and stores the local disks.
    COPYING = "COPYING"
    # The controller turns the snapshots of its volumes into images.
    STORING = "STORING"
    AVAILABLE = "AVAILABLE"
    ERROR = "ERROR"
    # It was complete, and Glance now lacks one of its images.
    DAMAGED = "DAMAGED"
    DELETING = "DELETING"


RUNNING = (Status.COPYING, Status.STORING)
UNFINISHED = (Status.PENDING, *RUNNING)


class Kind(enum.StrEnum):
    """What a part of a backup holds."""

    ROOT = "root"
    EPHEMERAL = "ephemeral"
    # A VM's UEFI variables and its TPM.
    FIRMWARE = "firmware"
    VOLUME = "volume"


class Part(records.Record, frozen=True, kw_only=True):
    """One disk of a backup, which becomes one image."""

    # As on the host. A root volume has the root's.
    slot: int
    kind: Kind
    size_gb: int
    volume_id: str | None = None
    # Where a container has it.
    mount: str | None = None
    image_id: str | None = None
    # Known once the image is whole.
    stored_bytes: int | None = None


class Backup(records.Record, frozen=True, kw_only=True):
    """A server's disks and volumes at one instant."""

    id: str
    project_id: str
    name: str
    server_id: str
    server_name: str
    created_at: datetime.datetime
    # While a worker has it, also that worker's heartbeat.
    updated_at: datetime.datetime
    # Its schedule's, if it has one. None once it is no longer needed.
    trust_id: str | None
    schedule_id: str | None = None
    due_at: datetime.datetime | None = None
    attempt: int = 1
    status: Status = Status.PENDING
    # Why it waits, has failed or is kept, for its owner.
    reason: str | None = None
    host_id: str | None = None
    worker_id: str | None = None
    taken_at: datetime.datetime | None = None
    paused_ms: int | None = None
    # Written before anything is made for them.
    parts: tuple[Part, ...] = ()
    # Nothing is left to do for it, nor to remove.
    is_settled: bool = False

    @property
    def scratch_name(self) -> str:
        """The name of the snapshots and the volumes that it needs on the way."""
        return f"nested-backup-{self.id}"

    def image_name(self, part: Part) -> str:
        return f"{self.scratch_name}-{part.slot}"


def default_name(server_name: str, at: datetime.datetime) -> str:
    return f"{server_name[:200]}-{at:%Y%m%d-%H%M%S}"


def add(connection: sa.Connection, backup: Backup) -> None:
    connection.execute(backups.insert().values(msgspec.structs.asdict(backup)))


def get(connection: sa.Connection, backup_id: str, lock: bool = False) -> Backup | None:
    query = sa.select(*_COLUMNS).where(backups.c.id == backup_id)
    found = engine.read(connection, query.with_for_update() if lock else query, Backup)
    return found[0] if found else None


def find(
    connection: sa.Connection, /, page: paging.Page | None = None, **equal: object
) -> list[Backup]:
    query = paging.select(connection, backups, equal, page).with_only_columns(*_COLUMNS)
    return engine.read(connection, query, Backup)


def manifest(connection: sa.Connection, backup_id: str) -> Manifest:
    stored = connection.scalar(sa.select(backups.c.manifest).filter_by(id=backup_id))
    return msgspec.convert(stored, Manifest)


def change(connection: sa.Connection, seen: Backup, /, **values: object) -> Backup | None:
    """Change a backup, unless its status or its worker has changed since it was read."""
    same = {"id": seen.id, "status": seen.status, "worker_id": seen.worker_id}
    update = backups.update().filter_by(**same).values(updated_at=records.now(), **values)
    return get(connection, seen.id) if connection.execute(update).rowcount else None


def beat(connection: sa.Connection, worker_id: str, backup_ids: Collection[str]) -> None:
    own = backups.update().filter_by(worker_id=worker_id).where(backups.c.id.in_(backup_ids))
    connection.execute(own.values(updated_at=records.now()))


def release(connection: sa.Connection, backup_id: str) -> None:
    """Note that its worker is done. One that was given up for dead may have made more since."""
    update = backups.update().filter_by(id=backup_id)
    connection.execute(update.values(worker_id=None, is_settled=False, updated_at=records.now()))


def remove(connection: sa.Connection, seen: Backup) -> bool:
    """Remove a backup's record, unless its status has changed since it was read."""
    same = {"id": seen.id, "status": seen.status}
    return bool(connection.execute(backups.delete().filter_by(**same)).rowcount)
