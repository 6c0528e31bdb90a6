"""/v1/backups and /v1/restores"""

import uuid

import msgspec
import sqlalchemy as sa

from nova_nested.api import errors, trusts
from nova_nested.api.call import Call
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import backup as policy
from nova_nested.api.schemas import backup as schema
from nova_nested.api.schemas.common import Id
from nova_nested.cloud import key_pairs, servers
from nova_nested.common import names
from nova_nested.controller.backups import backup_conditions, backup_plan, notifications
from nova_nested.db import backups, hosts, records, restores, zones
from nova_nested.db.backups import Backup, Status

_RESTORES_SHOWN = 10
_MOST_RESTORES_AT_ONCE = 20


def list_backups(call: Call, query: schema.BackupQuery) -> schema.Backups:
    """List backups, oldest first."""
    project_id, page = call.listed_project(query, policy.LIST), call.page(query)
    equal = {name: getattr(query, name) for name in ("name", "status", "server_id", "schedule_id")}
    with call.database.transaction() as connection:
        found = backups.find(connection, page, project_id=project_id, **equal)
    return schema.Backups([_view(each) for each in found], call.links(page, found))


def show_backup(call: Call, backup_id: Id) -> schema.Backup:
    """Show a backup, with its latest restores."""
    with call.database.transaction() as connection:
        backup = _visible_backup(call, connection, backup_id)
        latest = restores.find(connection, backup_id=backup_id)[-_RESTORES_SHOWN:]
    return msgspec.structs.replace(_view(backup), restores=list(map(_restore_view, latest)))


def create_backup(call: Call, body: schema.NewBackup) -> schema.Backup:
    """Start a backup of one of the project's servers, which is stored as the caller."""
    call.authorize(policy.CREATE, call.project_id)
    server, host = own_server(call, body.server_id)
    if obstacle := backup_plan.obstacle(server, host):
        raise errors.ApiError(409, "backup.not_possible", obstacle)
    with (
        trusts.new(call, call.project_id, "backup") as trust_id,
        call.holding_quota(call.project_id) as (connection, _),
    ):
        earlier = backups.find(connection, server_id=server.id, is_settled=False)
        if any(each.status in backups.UNFINISHED and not each.schedule_id for each in earlier):
            raise errors.ApiError(
                409, "backup.under_way", "A backup of the server is under way. Wait for its end."
            )
        now = records.now()
        backup = Backup(
            id=str(uuid.uuid4()),
            project_id=call.project_id,
            name=body.name or backups.default_name(server.name, now),
            server_id=server.id,
            server_name=server.name,
            created_at=now,
            updated_at=now,
            trust_id=trust_id,
        )
        backups.add(connection, backup)
    call.notify("backup.create", notifications.payload(backup, initiator=call.initiator))
    return _view(backup)


def delete_backup(call: Call, backup_id: Id) -> None:
    """Start deleting a backup with its images. A backup that is under way is cancelled."""
    with call.database.transaction() as connection:
        backup = _visible_backup(call, connection, backup_id, lock=True)
        call.authorize(policy.DELETE, backup.project_id)
        if restores.find(connection, backup_id=backup_id, is_settled=False):
            raise errors.ApiError(
                409, "backup.restoring", "The backup is being restored. Delete it after that."
            )
        backups.change(connection, backup, status=Status.DELETING, reason=None, is_settled=False)
    call.notify("backup.delete", notifications.payload(backup, initiator=call.initiator))


def create_restore(call: Call, body: schema.NewRestore) -> schema.Restore:
    """Start to make a new server from a backup, as the caller."""
    with call.database.transaction() as connection:
        backup = _visible_backup(call, connection, body.backup_id)
    call.authorize(policy.RESTORE, backup.project_id)
    target = _target(call, _restorable(backup), body)
    with (
        trusts.new(call, backup.project_id, "backup") as trust_id,
        call.holding_quota(backup.project_id) as (connection, _),
    ):
        _restorable(_visible_backup(call, connection, backup.id, lock=True))
        running = restores.find(connection, project_id=backup.project_id, is_settled=False)
        if len(running) >= _MOST_RESTORES_AT_ONCE:
            told = f"The project has {len(running)} restores under way. Wait for one to end."
            raise errors.ApiError(409, "restore.too_many", told)
        now = records.now()
        restore = restores.Restore(
            id=str(uuid.uuid4()),
            backup_id=backup.id,
            project_id=backup.project_id,
            name=body.name or backup.server_name,
            created_at=now,
            updated_at=now,
            trust_id=trust_id,
            target=target,
        )
        restores.add(connection, restore)
    call.notify("restore.create", notifications.payload(restore, initiator=call.initiator))
    return _restore_view(restore)


def show_restore(call: Call, restore_id: Id) -> schema.Restore:
    """Show the status of a restore."""
    with call.database.transaction() as connection:
        restore = restores.get(connection, restore_id)
    if restore is None or not call.may(policy.SHOW, restore.project_id):
        raise errors.ApiError(
            404, "restore.not_found", "No such restore. Show a backup to see its restores."
        )
    return _restore_view(restore)


def own_server(call: Call, server_id: str) -> tuple[servers.Server, records.Host | None]:
    """A server of the caller's project, and its host. A zone's owner gets no member's."""
    server = servers.get(call.cloud, server_id)
    if server is None or server.tenant_id != call.project_id:
        raise errors.not_found("server")
    with call.database.transaction() as connection:
        return server, hosts.get(connection, names.host_id_of(server.host) or "")


def _restorable(backup: Backup) -> Backup:
    if backup.status is not Status.AVAILABLE:
        why = backup_conditions.describe(backup)
        told = f"The backup is {backup.status}, and only an AVAILABLE one can be restored. {why}"
        raise errors.ApiError(409, "backup.not_available", told)
    return backup


def _target(call: Call, backup: Backup, body: schema.NewRestore) -> restores.Target:
    with call.database.transaction() as connection:
        manifest = backups.manifest(connection, backup.id)
        if not body.zone_id and not zones.get(connection, manifest.zone_id):
            raise errors.ApiError(
                409, "restore.no_zone", "The server's zone has been deleted. Name another."
            )
        zone = visible_zone(call, connection, body.zone_id or manifest.zone_id)
    key_name = manifest.key_name if body.key_name is msgspec.UNSET else body.key_name
    if key_name and key_name not in key_pairs.of_caller(call.cloud, str(call.caller.auth_token)):
        raise errors.ApiError(
            400,
            "restore.no_key_pair",
            f"You have no key pair named {key_name}. Name one of your own, or none: the command "
            "takes --key-name and --no-key-name.",
        )
    return restores.Target(
        availability_zone=zone.availability_zone,
        flavor_id=body.flavor_id or manifest.flavor_id,
        key_name=key_name,
        network_id=body.network_id,
    )


def _visible_backup(
    call: Call, connection: sa.Connection, backup_id: str, lock: bool = False
) -> Backup:
    backup = backups.get(connection, backup_id, lock)
    if backup is None or not call.may(policy.SHOW, backup.project_id):
        raise errors.not_found("backup")
    return backup


def _view(backup: Backup) -> schema.Backup:
    fields = msgspec.structs.asdict(backup) | {"conditions": backup_conditions.of_backup(backup)}
    return msgspec.convert(fields, schema.Backup, from_attributes=True)


def _restore_view(restore: restores.Restore) -> schema.Restore:
    return msgspec.convert(restore, schema.Restore, from_attributes=True)
