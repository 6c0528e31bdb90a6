"""/v1/backup-schedules"""

import uuid

import msgspec
import sqlalchemy as sa
from oslo_db import exception as db_errors

from nova_nested.api import errors, trusts
from nova_nested.api.call import Call
from nova_nested.api.handlers.backup import own_server
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import backup as policy
from nova_nested.api.schemas import backup as schema
from nova_nested.api.schemas.common import Id, ListQuery
from nova_nested.controller.backups import backup_conditions, backup_plan, notifications
from nova_nested.db import backups, records, schedules
from nova_nested.db.schedules import Schedule
from nova_nested.protocol.messages import Capability

_MOST_SCHEDULES = 200
_DAY_SECONDS = 86400


def list_schedules(call: Call, query: ListQuery) -> schema.BackupSchedules:
    """List the schedules of backups, oldest first."""
    project_id, page = call.listed_project(query, policy.LIST), call.page(query)
    with call.database.snapshot() as connection:
        found = schedules.find(connection, page, project_id=project_id, name=query.name)
        views = [_view(connection, each) for each in found]
    wanted = [each for each in views if query.status in (None, each.status)]
    return schema.BackupSchedules(wanted, call.links(page, found))


def show_schedule(call: Call, schedule_id: Id) -> schema.BackupSchedule:
    """Show a schedule, and whether a backup of it has failed or is late."""
    with call.database.snapshot() as connection:
        return _view(connection, _visible_schedule(call, connection, schedule_id))


def create_schedule(call: Call, body: schema.NewBackupSchedule) -> schema.BackupSchedule:
    """Create a schedule, with a trust by which its backups are stored as the caller.

    For a zone, it covers the servers there of the caller's own project.
    """
    call.authorize(policy.CREATE, call.project_id)
    _check(call, body)
    now = records.now()
    try:
        with (
            trusts.new(call, call.project_id, "schedule") as trust_id,
            call.holding_quota(call.project_id) as (connection, _),
        ):
            if len(schedules.find(connection, project_id=call.project_id)) >= _MOST_SCHEDULES:
                told = f"A project may have {_MOST_SCHEDULES} schedules. Use one for a whole zone."
                raise errors.ApiError(409, "schedule.too_many", told)
            schedule = Schedule(
                id=str(uuid.uuid4()),
                project_id=call.project_id,
                created_at=now,
                updated_at=now,
                trust_id=trust_id,
                due_at=schedules.first_due(body.at, now),
                **body.given() | {"every": None if body.at else body.every or _DAY_SECONDS},
            )
            schedules.add(connection, schedule)
            view = _view(connection, schedule)
    except db_errors.DBDuplicateEntry:
        raise errors.ApiError(
            409,
            "schedule.duplicate_name",
            f"The project already has a schedule named {body.name}. Choose another name.",
        ) from None
    call.notify("schedule.create", notifications.payload(schedule, initiator=call.initiator))
    return view


def delete_schedule(call: Call, schedule_id: Id) -> None:
    """Start deleting a schedule. Its backups are kept, and no longer expire."""
    with call.database.transaction() as connection:
        schedule = _visible_schedule(call, connection, schedule_id)
        call.authorize(policy.DELETE, schedule.project_id)
        schedules.update(connection, schedule_id, deleting=True)
    call.notify("schedule.delete", notifications.payload(schedule, initiator=call.initiator))


def _check(call: Call, body: schema.NewBackupSchedule) -> None:
    if bool(body.server_id) == bool(body.zone_id):
        raise errors.ApiError(400, "invalid_input", "Give either a server_id or a zone_id.")
    if body.every and body.at:
        raise errors.ApiError(400, "invalid_input", "Give either every or at, and not both.")
    if body.zone_id:
        with call.database.transaction() as connection:
            visible_zone(call, connection, body.zone_id)
        return
    server, host = own_server(call, str(body.server_id))
    # A server that is only busy, or whose host is away, is backed up later.
    if server.host and not (host and host.has(Capability.BACKUPS)):
        raise errors.ApiError(409, "backup.not_possible", str(backup_plan.obstacle(server, host)))


def _visible_schedule(call: Call, connection: sa.Connection, schedule_id: str) -> Schedule:
    schedule = schedules.get(connection, schedule_id)
    if schedule is None or not call.may(policy.SHOW, schedule.project_id):
        raise errors.not_found("schedule")
    return schedule


def _view(connection: sa.Connection, schedule: Schedule) -> schema.BackupSchedule:
    its = backups.find(connection, schedule_id=schedule.id)
    conditions = backup_conditions.of_schedule(schedule, its, records.now())
    is_well = all(each.status for each in conditions)
    status = "DELETING" if schedule.deleting else "READY" if is_well else "ERROR"
    fields = msgspec.structs.asdict(schedule) | {"status": status, "conditions": conditions}
    return msgspec.convert(fields, schema.BackupSchedule, from_attributes=True)
