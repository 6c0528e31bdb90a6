"""Taking up the backups that the controller has given to this worker's hosts."""

import functools
import time
from concurrent import futures
from typing import Any

from oslo_log import log

from nova_nested.common import executor
from nova_nested.compute.servers.backups import BackupJob
from nova_nested.compute.worker.worker import Worker
from nova_nested.db import backups

LOG = log.getLogger(__name__)

_BEAT_SECONDS = 15


class BackupWatch:
    """Runs each in a thread, and tells the controller and the host that it is still at work."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._database = worker, worker.shared.database
        self._jobs: dict[str, BackupJob] = {}
        self._beat_at = time.monotonic()

    def look(self) -> None:
        worker, jobs = self._worker, dict(self._jobs)
        if jobs and time.monotonic() - self._beat_at >= _BEAT_SECONDS:
            for job in jobs.values():
                job.keep_copies()
            self._database.run(backups.beat, worker.id, list(jobs))
            self._beat_at = time.monotonic()
        for backup in self._database.run(backups.find, status=backups.Status.COPYING):
            session = worker.session_of(backup.host_id or "")
            if backup.worker_id or not session or session.is_leaving:
                continue
            if claimed := self._database.run(backups.change, backup, worker_id=worker.id):
                self._jobs[backup.id] = job = BackupJob(session.host, claimed)
                done = executor.Executor(1).submit(job.run)
                done.add_done_callback(functools.partial(self._forget, backup.id))

    def _forget(self, backup_id: str, done: futures.Future[Any]) -> None:
        del self._jobs[backup_id]
        if error := done.exception():
            LOG.error("Cannot record the end of backup %s", backup_id, exc_info=error)
