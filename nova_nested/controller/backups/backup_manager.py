"""The controller's passes over schedules, backups and restores."""

import collections
import contextlib
import datetime
import time
from collections.abc import Iterator

from oslo_log import log

from nova_nested.cloud import rest
from nova_nested.common import notify
from nova_nested.controller.backups import schedule_plan
from nova_nested.controller.backups.backup_steps import BackupSteps
from nova_nested.controller.backups.restore_steps import RestoreSteps
from nova_nested.controller.backups.schedule_steps import ScheduleSteps
from nova_nested.db import backups, engine, records, restores, schedules
from nova_nested.db.backups import Status

LOG = log.getLogger(__name__)

PASS_SECONDS = 2
_WHOLE_SECONDS = 60
# What has not changed for this long is looked at only in a whole pass.
_FRESH = datetime.timedelta(minutes=5)
_VERIFY_SECONDS, _VERIFIED_A_PASS = 3600, 100


class BackupManager:
    """It has a thread of its own, so that a slow Cinder or Glance holds up no host."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, announce: notify.Notify
    ) -> None:
        self._database = database
        self._schedules = ScheduleSteps(database, cloud, announce)
        self._backups = BackupSteps(database, cloud, announce)
        self._restores = RestoreSteps(database, cloud, announce)
        self._whole_at = float("-inf")
        self._verified_at: dict[str, float] = {}
        # The backups that were unsettled in the last pass.
        self._open: set[str] = set()

    def advance(self) -> None:
        database, now = self._database, records.now()
        if is_whole := time.monotonic() - self._whole_at >= _WHOLE_SECONDS:
            self._whole_at = time.monotonic()
        with database.transaction() as connection:
            due = schedules.due_or_deleting(connection, now)
            restoring = restores.find(connection, is_settled=False)
            unsettled = backups.find(connection, is_settled=False)
        for restore in restoring:
            if is_whole or now - restore.updated_at < _FRESH:
                with _logged("restore", restore.id):
                    self._restores.advance(restore)
        for schedule in due:
            if is_whole or now - max(schedule.due_at, schedule.updated_at) < _FRESH:
                with _logged("schedule", schedule.id):
                    self._schedules.advance(schedule)
        unsettled = database.run(backups.find, is_settled=False) if due else unsettled
        running = [each for each in unsettled if each.status in backups.RUNNING]
        for backup in unsettled:
            awaits_turn = backup.status is Status.PENDING and backup.host_id
            if is_whole or awaits_turn or now - backup.updated_at < _FRESH:
                with _logged("backup", backup.id):
                    self._backups.advance(backup, running)
        was_open, self._open = self._open, {each.id for each in unsettled}
        if is_whole or was_open - self._open:
            self._tidy(is_whole)

    def _tidy(self, verifies: bool) -> None:
        with self._database.snapshot() as connection:
            active, every = schedules.find(connection, deleting=False), backups.find(connection)
        by_schedule = collections.defaultdict(list)
        for backup in every:
            by_schedule[backup.schedule_id].append(backup)
        for schedule in active:
            with _logged("schedule", schedule.id):
                self._schedules.tidy(schedule, by_schedule[schedule.id])
        for backup in schedule_plan.old_failures(every):
            self._database.run(backups.remove, backup)
        if verifies:
            self._verify([e for e in every if e.status in (Status.AVAILABLE, Status.DAMAGED)])

    def _verify(self, complete: list[backups.Backup]) -> None:
        """Look for images that a user has deleted, beginning with those not seen for longest."""
        now, never = time.monotonic(), float("-inf")
        seen = self._verified_at = {e.id: self._verified_at.get(e.id, never) for e in complete}
        due = (e for e in complete if now - seen[e.id] > _VERIFY_SECONDS)
        for backup in sorted(due, key=lambda each: seen[each.id])[:_VERIFIED_A_PASS]:
            with _logged("backup", backup.id):
                self._schedules.verify(backup)
                seen[backup.id] = now


@contextlib.contextmanager
def _logged(kind: str, record_id: str) -> Iterator[None]:
    """One record's trouble stays its own, and the next pass tries again."""
    try:
        yield
    except Exception as error:
        is_expected = isinstance(error, rest.CloudError)
        LOG.warning("Could not advance %s %s: %s", kind, record_id, error, exc_info=not is_expected)
