"""Carrying out each backup's plan: starting it, storing its volumes, and removing what it made."""

import prometheus_client
import sqlalchemy as sa
from msgspec.structs import replace
from oslo_log import log

from nova_nested.cloud import cinder, glance, keystone, rest, servers
from nova_nested.common import names, notify
from nova_nested.common.exceptions import StepFailed
from nova_nested.controller.backups import backup_plan, notifications
from nova_nested.db import backups, engine, hosts, records, restores, schedules
from nova_nested.db.backups import Backup, Status

LOG = log.getLogger(__name__)

_ENDED = prometheus_client.Counter("nested_backups", "Backups that have ended", ["status"])


class BackupSteps:
    """Each step starts from what the cloud has now, and so is safe to interrupt and to repeat."""

    def __init__(
        self, database: engine.Database, cloud: rest.Cloud, announce: notify.Notify
    ) -> None:
        self._database, self._cloud, self._notify = database, cloud, announce

    def advance(self, backup: Backup, running: list[Backup]) -> None:
        """Take a backup's next step. One that starts is added to `running`."""
        if backup.status is Status.PENDING:
            self._start(backup, running)
        elif backup_plan.is_with_worker(backup, records.now()):
            return
        elif backup.status is Status.COPYING:
            if records.now() - backup.updated_at >= backup_plan.SILENCE:
                self._take_over(backup)
        elif backup.status is Status.STORING:
            self._store(backup)
        else:
            self._settle(backup)

    def _start(self, backup: Backup, running: list[Backup]) -> None:
        if backup.host_id and not backup_plan.has_turn(backup, backup.host_id, running):
            return
        server = servers.get(self._cloud, backup.server_id)
        with self._database.transaction() as connection:
            host = hosts.get(connection, names.host_id_of(server.host if server else None) or "")
            schedule = schedules.get(connection, backup.schedule_id or "")
        if server is None and schedule and schedule.zone_id:
            self._database.run(backups.remove, backup)
        elif server is None:
            self._fail(backup, "The server has been deleted. Delete any schedule of it.")
        elif obstacle := backup_plan.obstacle(server, host):
            if not schedule and records.now() - backup.created_at > backup_plan.PATIENCE:
                self._fail(backup, obstacle)
            elif obstacle != backup.reason:
                self._database.run(backups.change, backup, reason=obstacle, host_id=None)
        elif host:
            has_turn = backup_plan.has_turn(backup, host.id, running)
            status = Status.COPYING if has_turn else Status.PENDING
            changed = self._database.run(
                backups.change, backup, status=status, host_id=host.id, reason=None
            )
            if changed and has_turn:
                running.append(changed)

    def _take_over(self, backup: Backup) -> None:
        """End a backup whose worker is silent. After a restore of our database it may be whole."""
        plan = backup_plan.storing(backup, self._observe(backup), records.now())
        if not plan.is_complete:
            self._fail(
                backup,
                "The cloud's worker stopped, or lost the host, during the copy. Take another "
                "backup.",
            )
            return
        whole = {"parts": plan.parts, "taken_at": backup.taken_at or backup.created_at}
        self._database.run(backups.change, backup, status=Status.AVAILABLE, worker_id=None, **whole)

    def _store(self, backup: Backup) -> None:
        plan = backup_plan.storing(backup, self._observe(backup), records.now())
        if plan.failure:
            self._fail(backup, plan.failure)
            return
        parts = {each.slot: each for each in plan.parts}
        if plan.to_copy or plan.to_upload:
            try:
                with keystone.acting(self._cloud, backup.trust_id) as owner:
                    for each in plan.to_copy:
                        fields = {"snapshot_id": each, "name": backup.scratch_name}
                        cinder.create_volume(owner, fields)
                    for slot, each in plan.to_upload.items():
                        image_id = cinder.upload(owner, each, backup.image_name(parts[slot]))
                        parts[slot] = replace(parts[slot], image_id=image_id)
            except StepFailed as error:
                self._fail(backup, str(error))
                return
        if plan.is_complete:
            self._database.run(backups.change, backup, parts=plan.parts, status=Status.AVAILABLE)
        elif plan.to_copy or tuple(parts.values()) != backup.parts:
            self._database.run(backups.change, backup, parts=tuple(parts.values()))

    def _settle(self, backup: Backup) -> None:
        """Remove what is no longer needed, and at last revoke the trust."""
        keeps_images = backup.status in (Status.AVAILABLE, Status.DAMAGED)
        plan = backup_plan.removal(backup, self._observe(backup), keeps_images)
        for each in plan.volume_ids:
            cinder.delete_volume(self._cloud, each)
        for each in plan.snapshot_ids:
            cinder.delete_snapshot(self._cloud, each)
        if not self._delete_images(backup, plan.image_ids) or not plan.is_last:
            return
        if backup.trust_id and not backup.schedule_id:
            keystone.revoke_trust(self._cloud, backup.trust_id)
        if backup.status is Status.DELETING:
            self._database.run(_forget, backup)
            self._notify("backup.gone", notifications.payload(backup))
        elif self._database.run(backups.change, backup, is_settled=True, trust_id=None):
            _ENDED.labels(backup.status).inc()
            self._notify("backup.status", notifications.payload(backup))

    def _delete_images(self, backup: Backup, image_ids: tuple[str, ...]) -> bool:
        for image_id in image_ids:
            # Its user may have given it away.
            if glance.find(self._cloud, image_id).get("owner") != backup.project_id:
                continue
            try:
                glance.delete(self._cloud, image_id)
            except (rest.Conflict, rest.Forbidden):
                told = (
                    f"Glance keeps image {image_id}. The image is deleted once it is unprotected "
                    "and unused."
                )
                if backup.status is Status.DELETING and backup.reason != told:
                    self._database.run(backups.change, backup, reason=told)
                return False
        return True

    def _observe(self, backup: Backup) -> backup_plan.Stored:
        cloud, project_id, name = self._cloud, backup.project_id, backup.scratch_name
        has_volumes = any(each.volume_id for each in backup.parts)
        return backup_plan.Stored(
            cinder.snapshots_named(cloud, project_id, name) if has_volumes else (),
            cinder.volumes_named(cloud, project_id, name) if has_volumes else (),
            {
                part.slot: glance.named(cloud, project_id, backup.image_name(part))
                for part in backup.parts
                if part.stored_bytes is None
            },
        )

    def _fail(self, backup: Backup, reason: str) -> None:
        LOG.warning("Backup %s failed: %s", backup.id, reason)
        self._database.run(
            backups.change, backup, status=Status.ERROR, reason=reason, worker_id=None
        )


def _forget(connection: sa.Connection, backup: Backup) -> None:
    if backups.remove(connection, backup):
        restores.remove_of(connection, backup.id)
