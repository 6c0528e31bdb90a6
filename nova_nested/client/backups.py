"""Backups, their schedules and their restores, for openstacksdk."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any, Literal, TypeVar, overload

from openstack import exceptions, proxy, resource

from nova_nested.client.resources import NEWEST


class _Resource(resource.Resource):
    allow_create = allow_fetch = True
    _max_microversion = NEWEST

    project_id = resource.Body("project_id")
    server_id = resource.Body("server_id")
    status = resource.Body("status")
    created_at = resource.Body("created_at")
    updated_at = resource.Body("updated_at")


class BackupSchedule(_Resource):
    """When to back up a server, or the project's servers in a zone."""

    base_path = "/backup-schedules"
    resources_key = "schedules"
    allow_delete = allow_list = True
    _query_mapping = resource.QueryParameters("name", "status", "all_projects")

    zone_id = resource.Body("zone_id")
    # Seconds, or else HH:MM in UTC.
    every = resource.Body("every")
    at = resource.Body("at")
    keep = resource.Body("keep")
    due_at = resource.Body("due_at")
    trust_id = resource.Body("trust_id")
    conditions = resource.Body("conditions", type=list)


class Backup(_Resource):
    """A server's disks and volumes at one instant."""

    base_path = "/backups"
    resources_key = "backups"
    allow_delete = allow_list = True
    _query_mapping = resource.QueryParameters(
        "name", "status", "all_projects", "server_id", "schedule_id"
    )

    server_name = resource.Body("server_name")
    schedule_id = resource.Body("schedule_id")
    taken_at = resource.Body("taken_at")
    paused_ms = resource.Body("paused_ms")
    parts = resource.Body("parts")
    conditions = resource.Body("conditions", type=list)
    # Not in a list.
    restores = resource.Body("restores")


class Restore(_Resource):
    """The making of a new server from a backup."""

    base_path = "/restores"

    backup_id = resource.Body("backup_id")
    reason = resource.Body("reason")
    # Only in a request.
    zone_id = resource.Body("zone_id")
    flavor_id = resource.Body("flavor_id")
    network_id = resource.Body("network_id")
    key_name = resource.Body("key_name")


R = TypeVar("R", Backup, BackupSchedule)


class BackupCalls(proxy.Proxy):
    """The calls for backups, as a part of `conn.nested_compute`."""

    def backup_schedules(self, **query: Any) -> Iterator[BackupSchedule]:
        return self._list(BackupSchedule, **query)

    def get_backup_schedule(self, schedule: str | BackupSchedule) -> BackupSchedule:
        return self._get(BackupSchedule, schedule)

    @overload
    def find_backup_schedule(
        self, name_or_id: str, ignore_missing: Literal[False] = False
    ) -> BackupSchedule: ...

    @overload
    def find_backup_schedule(
        self, name_or_id: str, ignore_missing: bool
    ) -> BackupSchedule | None: ...

    def find_backup_schedule(
        self, name_or_id: str, ignore_missing: bool = False
    ) -> BackupSchedule | None:
        return self._find_own(BackupSchedule, "backup schedule", name_or_id, ignore_missing)

    def create_backup_schedule(self, **attributes: Any) -> BackupSchedule:
        """Takes `name`, `keep`, `server_id` or `zone_id`, and `every` or `at`."""
        return self._create(BackupSchedule, **attributes)

    def delete_backup_schedule(
        self, schedule: str | BackupSchedule, ignore_missing: bool = False
    ) -> None:
        """Delete a schedule. Its backups are kept."""
        self._delete(BackupSchedule, schedule, ignore_missing=ignore_missing)

    def backups(self, **query: Any) -> Iterator[Backup]:
        """List backups, oldest first."""
        return self._list(Backup, **query)

    def get_backup(self, backup: str | Backup) -> Backup:
        return self._get(Backup, backup)

    @overload
    def find_backup(self, name_or_id: str, ignore_missing: Literal[False] = False) -> Backup: ...

    @overload
    def find_backup(self, name_or_id: str, ignore_missing: bool) -> Backup | None: ...

    def find_backup(self, name_or_id: str, ignore_missing: bool = False) -> Backup | None:
        return self._find_own(Backup, "backup", name_or_id, ignore_missing)

    def create_backup(self, server: Any, name: str | None = None) -> Backup:
        """Start a backup. It is over once its status is AVAILABLE or ERROR."""
        return self._create(Backup, server_id=getattr(server, "id", server), name=name)

    def delete_backup(self, backup: str | Backup, ignore_missing: bool = False) -> None:
        self._delete(Backup, backup, ignore_missing=ignore_missing)

    def restore_backup(self, backup: str | Backup, **attributes: Any) -> Restore:
        """Start to make a server. Takes `name`, `zone_id`, `flavor_id`, `network_id`, `key_name`.

        It is over once its status is DONE, or ERROR with a `reason`.
        """
        return self._create(Restore, backup_id=getattr(backup, "id", backup), **attributes)

    def get_restore(self, restore: str | Restore) -> Restore:
        return self._get(Restore, restore)

    def _find_own(
        self, kind: type[R], noun: str, name_or_id: str, ignore_missing: bool
    ) -> R | None:
        with contextlib.suppress(ValueError, exceptions.NotFoundException):
            return self._get(kind, str(uuid.UUID(name_or_id)))
        found = list(self._list(kind, name=name_or_id))
        if len(found) > 1:
            ids = ", ".join(each.id for each in found)
            raise exceptions.DuplicateResource(
                f"Several {noun}s are named {name_or_id}. Give the ID of one: {ids}"
            )
        if found or ignore_missing:
            return next(iter(found), None)
        raise exceptions.NotFoundException(
            f"The project has no {noun} named {name_or_id}. See 'openstack nested {noun} list'."
        )
