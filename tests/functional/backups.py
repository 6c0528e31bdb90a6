"""Clearing up after a test that has made backups through another tool."""

from tests.functional import harness


def remove_all(make, server):
    """Remove a server's schedules and backups, and all other servers of its zone."""
    ours = make.cloud.owner.nested_compute
    zone_id = ours.get_server(server).zone_id
    for schedule in ours.backup_schedules():
        if schedule.server_id == server.id or schedule.zone_id == zone_id:
            ours.delete_backup_schedule(schedule, ignore_missing=True)
            ours.wait_for_delete(schedule, 1)
    for backup in ours.backups(server_id=server.id):
        harness.until(lambda backup=backup: is_at_rest(ours.get_backup(backup)), 120)
        ours.delete_backup(backup, ignore_missing=True)
        ours.wait_for_delete(backup, 1)
    for each in ours.servers(zone_id=zone_id):
        if each.id != server.id:
            make.delete_server(each)


def is_at_rest(backup):
    return all(each["status"] != "RESTORING" for each in backup.restores)
