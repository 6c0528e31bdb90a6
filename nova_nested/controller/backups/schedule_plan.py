"""Which backups a schedule takes, tries again and lets expire. No I/O."""

import collections
import datetime
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nova_nested.db import backups
from nova_nested.db.backups import Backup, Status
from nova_nested.db.schedules import Schedule

ATTEMPTS = 3
RETRY_AFTER = datetime.timedelta(minutes=5)
FAILURES_KEPT = 3


def round_due(schedule: Schedule, now: datetime.datetime) -> datetime.datetime:
    """The latest time at which it has been due. Rounds that were missed are not made up for."""
    return schedule.due_at + (now - schedule.due_at) // schedule.period * schedule.period


def new_round(
    schedule: Schedule, servers: Mapping[str, str], its: Sequence[Backup], now: datetime.datetime
) -> list[Backup]:
    """A backup of each server, given by ID with its name, whose last one is not unfinished."""
    busy = {each.server_id for each in its if each.status in backups.UNFINISHED}
    due_at = round_due(schedule, now)
    return [
        _new(schedule, server_id, name, due_at, now)
        for server_id, name in servers.items()
        if server_id not in busy
    ]


def retries(schedule: Schedule, its: Sequence[Backup], now: datetime.datetime) -> Iterator[Backup]:
    for server_id, history in by_server(its).items():
        last = history[-1]
        is_of_round = last.due_at is not None and last.due_at == schedule.last_due_at
        may_retry = last.status is Status.ERROR and last.attempt < ATTEMPTS and is_of_round
        if may_retry and last.due_at and now - last.updated_at >= RETRY_AFTER:
            yield _new(schedule, server_id, last.server_name, last.due_at, now, last.attempt + 1)


def kept_and_surplus(history: Sequence[Backup], keep: int) -> tuple[list[Backup], list[Backup]]:
    """Of one server's backups by one schedule, oldest first. Only complete ones count."""
    complete = [each for each in history if each.status is Status.AVAILABLE]
    return complete[-keep:], complete[:-keep]


def old_failures(every: Iterable[Backup]) -> Iterator[Backup]:
    """The records of failed backups that have left nothing, beyond each server's latest few."""
    failed = collections.defaultdict(list)
    for each in every:
        if each.status is Status.ERROR and each.is_settled:
            failed[each.schedule_id, each.server_id].append(each)
    for history in failed.values():
        yield from history[:-FAILURES_KEPT]


def by_server(its: Iterable[Backup]) -> dict[str, list[Backup]]:
    """Each server's backups, oldest first."""
    found = collections.defaultdict(list)
    for each in sorted(its, key=lambda each: (each.created_at, each.attempt)):
        found[each.server_id].append(each)
    return found


def _new(
    schedule: Schedule,
    server_id: str,
    server_name: str,
    due_at: datetime.datetime,
    now: datetime.datetime,
    attempt: int = 1,
) -> Backup:
    return Backup(
        id=str(uuid.uuid4()),
        project_id=schedule.project_id,
        name=backups.default_name(server_name, now),
        server_id=server_id,
        server_name=server_name,
        created_at=now,
        updated_at=now,
        trust_id=schedule.trust_id,
        schedule_id=schedule.id,
        due_at=due_at,
        attempt=attempt,
    )
