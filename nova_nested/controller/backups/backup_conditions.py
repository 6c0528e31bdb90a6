"""The conditions of backups and schedules. No I/O.

The API works them out at each request, so that a controller that is down shows as lateness.
"""

import datetime
from collections.abc import Iterator, Sequence

from nova_nested.controller.backups import backup_plan, schedule_plan
from nova_nested.db import backups, records
from nova_nested.db.backups import Backup, Status
from nova_nested.db.schedules import Schedule

SUCCEEDED, ON_TIME = "Succeeded", "OnTime"
_GRACE = datetime.timedelta(minutes=5)
_LONGEST = datetime.timedelta(hours=6)
_OUTCOMES = (Status.AVAILABLE, Status.ERROR, Status.DAMAGED)
_USUAL = {
    Status.PENDING: "It waits for its turn.",
    Status.COPYING: "The server's disks are being copied.",
    Status.STORING: "Its copies are being stored.",
    Status.AVAILABLE: "It can be restored.",
    Status.DELETING: "Its images are being deleted.",
}


def describe(backup: Backup) -> str:
    return backup.reason or _USUAL.get(backup.status, "")


def of_backup(backup: Backup) -> tuple[records.Condition, ...]:
    complete = records.Condition(
        type="Complete",
        status=backup.status is Status.AVAILABLE,
        reason=backup.status.title(),
        message=describe(backup),
        since=backup.updated_at,
    )
    return (complete,)


def of_schedule(
    schedule: Schedule, its: Sequence[Backup], now: datetime.datetime
) -> tuple[records.Condition, ...]:
    covered = covered_servers(schedule, its).values()
    failed = [
        (bad.updated_at, f"The last backup of {bad.server_name} failed. {describe(bad)}")
        for history in covered
        if (bad := failure(history))
    ]
    late = [each for history in covered for each in lateness(schedule, history, now)]
    if schedule.failure:
        failed.append((schedule.last_due_at or schedule.updated_at, schedule.failure))
    if is_overdue(schedule, now):
        told = "The cloud has not begun the backups that are due. Tell the operator."
        late.append((schedule.due_at + _GRACE, told))
    return (
        _condition(schedule, SUCCEEDED, "BackupFailed", failed, "No server's last backup failed."),
        _condition(schedule, ON_TIME, "BackupLate", late, "No backup is late."),
    )


def covered_servers(schedule: Schedule, its: Sequence[Backup]) -> dict[str, list[Backup]]:
    """The backups of each server that was in the last round, or is still at an earlier one."""
    since = schedule.last_due_at or schedule.created_at
    return {
        server_id: history
        for server_id, history in schedule_plan.by_server(its).items()
        if (last := history[-1]).status in backups.UNFINISHED
        or last.created_at >= since
        or (last.status in _OUTCOMES and last.updated_at >= since)
    }


def failure(history: Sequence[Backup]) -> Backup | None:
    """The last of a server's backups that is over, unless that is a good one."""
    last = next((each for each in reversed(history) if each.status in _OUTCOMES), None)
    return last if last and last.status is not Status.AVAILABLE else None


def lateness(
    schedule: Schedule, history: Sequence[Backup], now: datetime.datetime
) -> Iterator[tuple[datetime.datetime, str]]:
    """Since when a server's backup is late and why, if it is."""
    last = history[-1]
    is_held_up = last.status is Status.PENDING and last.reason
    allowed = min(schedule.period, backup_plan.PATIENCE if is_held_up else _LONGEST)
    if last.status in backups.UNFINISHED and now > (since := last.created_at + allowed):
        yield since, f"The backup of {last.server_name} is late. {describe(last)}"


def is_overdue(schedule: Schedule, now: datetime.datetime) -> bool:
    return now > schedule.due_at + _GRACE and not schedule.deleting


def _condition(
    schedule: Schedule,
    kind: str,
    reason: str,
    problems: Sequence[tuple[datetime.datetime, str]],
    otherwise: str,
) -> records.Condition:
    since, message = min(problems, default=(schedule.updated_at, otherwise))
    more = f" {len(problems) - 1} more: see 'openstack nested backup list'." * (len(problems) > 1)
    return records.Condition(
        type=kind,
        status=not problems,
        reason=reason if problems else kind,
        message=message + more,
        since=since,
    )
