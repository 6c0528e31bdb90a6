"""Backups, their schedules and their restores."""

import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from nova_nested.api.schemas import host, zone
from nova_nested.api.schemas.common import END, Id, Input, Link, ListQuery
from nova_nested.db import backups, restores
from nova_nested.db.records import Condition

Every = Annotated[
    int, Meta(ge=60, le=366 * 86400, description="a number of seconds, from a minute to 366 days")
]
At = Annotated[
    str,
    Meta(pattern=rf"^([01][0-9]|2[0-3]):[0-5][0-9]{END}", description="a time in UTC, as HH:MM"),
]
Keep = Annotated[int, Meta(ge=1, le=1000, description="a whole number from 1 to 1000")]


class NewBackupSchedule(Input, frozen=True, kw_only=True):
    """A schedule to create, for a server or a zone. With neither `every` nor `at` it is daily."""

    name: zone.Name
    keep: Keep
    server_id: Id | None = None
    zone_id: Id | None = None
    every: Every | None = None
    at: At | None = None


class BackupSchedule(msgspec.Struct, frozen=True):
    """When to back up a server, or the project's servers in a zone."""

    id: str
    name: str
    project_id: str
    server_id: str | None
    zone_id: str | None
    every: int | None
    at: str | None
    # Of each server.
    keep: int
    due_at: datetime.datetime
    trust_id: str
    status: Literal["READY", "ERROR", "DELETING"]
    conditions: tuple[Condition, ...]
    created_at: datetime.datetime
    updated_at: datetime.datetime


class BackupSchedules(msgspec.Struct, frozen=True):
    """A page of schedules."""

    schedules: list[BackupSchedule]
    links: list[Link]


class NewBackup(Input, frozen=True, kw_only=True):
    """A backup to take. Its name is by default the server's, with the time."""

    server_id: Id
    name: host.Name | None = None


class BackupQuery(ListQuery, frozen=True, kw_only=True):
    """Which backups to list."""

    server_id: Id | None = None
    schedule_id: Id | None = None


class NewRestore(Input, frozen=True, kw_only=True):
    """A server to make from a backup. What is left out is as it was at the backup."""

    backup_id: Id
    name: host.Name | None = None
    zone_id: Id | None = None
    flavor_id: host.Name | None = None
    network_id: Id | None = None
    # Null for none.
    key_name: host.Name | UnsetType | None = UNSET


class Restore(msgspec.Struct, frozen=True):
    """The making of a new server from a backup."""

    id: str
    # The new server's.
    name: str
    backup_id: str
    project_id: str
    # Null until the volumes are ready.
    server_id: str | None
    status: restores.Status
    # Why it has failed.
    reason: str | None
    created_at: datetime.datetime
    updated_at: datetime.datetime


class BackupPart(msgspec.Struct, frozen=True):
    """One disk or volume of a backup, and the image that holds it."""

    kind: backups.Kind
    size_gb: int
    volume_id: str | None
    mount: str | None
    image_id: str | None
    stored_bytes: int | None


class Backup(msgspec.Struct, frozen=True):
    """A server's disks and volumes at one instant."""

    id: str
    name: str
    project_id: str
    server_id: str
    server_name: str
    schedule_id: str | None
    status: backups.Status
    conditions: tuple[Condition, ...]
    # All that the server had written by then is in it.
    taken_at: datetime.datetime | None
    # For how long the server stood still, as its host says.
    paused_ms: int | None
    parts: list[BackupPart]
    created_at: datetime.datetime
    updated_at: datetime.datetime
    # The latest ten, oldest first. Not in a list.
    restores: list[Restore] | UnsetType = UNSET


class Backups(msgspec.Struct, frozen=True):
    """A page of backups."""

    backups: list[Backup]
    links: list[Link]
