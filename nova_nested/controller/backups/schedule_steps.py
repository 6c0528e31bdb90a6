"""Carrying out each schedule's plan: its rounds, its retries and the expiry of its backups."""

import datetime
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from nova_nested.cloud import glance, keystone, rest, servers
from nova_nested.common import notify
from nova_nested.controller.backups import notifications, schedule_plan
from nova_nested.db import backups, engine, hosts, records, restores, schedules, zones
from nova_nested.db.backups import Backup, Kind, Status
from nova_nested.db.schedules import Schedule


class ScheduleSteps:
    """Adds the records of the backups that are due, and marks those that have expired."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, announce: notify.Notify
    ) -> None:
        self._database, self._cloud, self._notify = database, cloud, announce

    def advance(self, schedule: Schedule) -> None:
        """Take the step of a schedule that is due, or is being deleted."""
        if not schedule.deleting:
            self._database.run(_add_round, schedule, self._servers_of(schedule), records.now())
        elif self._database.run(_call_off, schedule):
            keystone.revoke_trust(self._cloud, schedule.trust_id)
            self._database.run(schedules.remove, schedule.id)
            self._notify("schedule.gone", notifications.payload(schedule))

    def tidy(self, schedule: Schedule, its: Sequence[Backup]) -> None:
        for each in schedule_plan.retries(schedule, its, records.now()):
            self._database.run(backups.add, each)
        for history in schedule_plan.by_server(its).values():
            kept, surplus = schedule_plan.kept_and_surplus(history, schedule.keep)
            unused = [each for each in surplus if not self._is_in_use(each)]
            # Only backups that Glance still has can take the place of older ones.
            if unused and all(map(self.verify, kept)):
                for each in unused:
                    self._database.run(_expire, each, kept)

    def verify(self, backup: Backup) -> bool:
        """Whether Glance has all the images of a complete backup. Its status follows."""
        missing = [
            each.image_id
            for each in backup.parts
            if glance.find(self._cloud, str(each.image_id)).get("status") != "active"
        ]
        if missing and backup.status is Status.AVAILABLE:
            told = f"Its image {missing[0]} has been deleted or deactivated. Take another backup."
            self._database.run(backups.change, backup, status=Status.DAMAGED, reason=told)
        elif not missing and backup.status is Status.DAMAGED:
            self._database.run(backups.change, backup, status=Status.AVAILABLE, reason=None)
        return not missing

    def _servers_of(self, schedule: Schedule) -> dict[str, str] | None:
        """The names of the servers to back up, by ID. None if the zone is gone."""
        if schedule.server_id:
            server = servers.get(self._cloud, schedule.server_id)
            return {schedule.server_id: server.name if server else schedule.server_id}
        with self._database.snapshot() as connection:
            if not zones.get(connection, str(schedule.zone_id)):
                return None
            its_hosts = hosts.find(connection, zone_id=schedule.zone_id)
        found = (each for host in its_hosts for each in servers.on_host(self._cloud, host.id))
        return {each.id: each.name for each in found if each.tenant_id == schedule.project_id}

    def _is_in_use(self, backup: Backup) -> bool:
        """Whether a server was made of its root's image, which each update and rebuild needs."""
        for part in (each for each in backup.parts if each.kind is Kind.ROOT):
            query = {"all_tenants": True, "image": part.image_id, "limit": 1}
            if self._cloud.nova.get("/servers", dict[str, Any], None, **query)["servers"]:
                told = "It does not expire while a server that was restored from it has its image."
                if backup.reason != told:
                    self._database.run(backups.change, backup, reason=told)
                return True
        return False


def _add_round(
    connection: sa.Connection,
    schedule: Schedule,
    covered: dict[str, str] | None,
    now: datetime.datetime,
) -> None:
    if schedules.get(connection, schedule.id, lock=True) != schedule:
        return
    its = backups.find(connection, schedule_id=schedule.id, is_settled=False)
    for each in schedule_plan.new_round(schedule, covered or {}, its, now):
        backups.add(connection, each)
    due_at = schedule_plan.round_due(schedule, now)
    failure = "The zone has been deleted. Delete the schedule." if covered is None else None
    times = {"last_due_at": due_at, "due_at": due_at + schedule.period}
    schedules.update(connection, schedule.id, failure=failure, **times)


def _call_off(connection: sa.Connection, schedule: Schedule) -> bool:
    """Drop the backups that have not begun. True once no other needs the schedule's trust."""
    its = backups.find(connection, schedule_id=schedule.id, is_settled=False)
    for each in (each for each in its if each.status is Status.PENDING):
        backups.remove(connection, each)
    return all(each.status not in backups.RUNNING for each in its)


def _expire(connection: sa.Connection, backup: Backup, kept: Sequence[Backup]) -> None:
    """Mark a backup for deletion, unless a user has restored it, or deleted a newer, meanwhile."""
    now = [backups.get(connection, each.id, lock=True) for each in (backup, *kept)]
    is_as_seen = all(each and each.status is Status.AVAILABLE for each in now)
    if is_as_seen and not restores.find(connection, backup_id=backup.id, is_settled=False):
        backups.change(connection, backup, status=Status.DELETING, reason=None, is_settled=False)
