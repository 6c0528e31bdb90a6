"""openstack nested backup"""

import argparse
import re
import types
from collections.abc import Iterator
from typing import Any

from cliff import columns
from osc_lib.command import command

from nova_nested.client import references
from nova_nested.client.commands import base

_BRIEF = ("id", "name", "status", "server_name", "taken_at")
_LONG = (*_BRIEF, "server_id", "schedule_id", "paused_ms", "conditions")
_ALL = (*_LONG, "project_id", "created_at", "updated_at")
_SCHEDULE_BRIEF = ("id", "name", "status", "every", "at", "keep", "due_at")
_SCHEDULE_LONG = (*_SCHEDULE_BRIEF, "server_id", "zone_id", "conditions")
_SCHEDULE_ALL = (*_SCHEDULE_LONG, "trust_id", "project_id", "created_at", "updated_at")
_RESTORE = ("id", "name", "status", "server_id", "backup_id", "reason")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class _Parts(columns.FormattableColumn[list[dict[str, Any]]]):
    def human_readable(self) -> str:
        return "\n".join(
            " ".join(filter(None, (e["kind"], e["volume_id"], e["mount"])))
            + f": image {e['image_id'] or 'to come'}"
            for e in self._value
        )


class _Restores(columns.FormattableColumn[list[dict[str, Any]]]):
    def human_readable(self) -> str:
        lines = (f"{e['name']}: {e['status']}. {e['reason'] or ''}".strip() for e in self._value)
        return "\n".join(lines)


def duration(text: str) -> int:
    """The seconds in a text such as 90m or 1d12h."""
    if not re.fullmatch(r"([0-9]{1,9}[smhdw])+", text := text.strip().lower()):
        raise argparse.ArgumentTypeError("give a number and a unit, as in 30m, 6h or 1d")
    return sum(int(n) * _SECONDS[unit] for n, unit in re.findall(r"([0-9]+)(.)", text))


def _time_of_day(text: str) -> str:
    return text.strip().zfill(len("HH:MM"))


def _shown(backup: Any) -> base.Shown:
    fields, values = base.show(backup, _ALL)
    more = (_Parts(backup.parts), _Restores(backup.restores or []))
    return (*fields, "parts", "restores"), [*values, *more]


def _add_backup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backup", metavar="<backup>", help="The backup's name or ID")


def _add_schedule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("schedule", metavar="<schedule>", help="The schedule's name or ID")


class _BackupCommand(base.NestedCommand):
    def server_id(self, name_or_id: str) -> str:
        compute = self.app.client_manager.sdk_connection.compute
        return str(compute.find_server(name_or_id, ignore_missing=False).id)


class CreateBackupSchedule(_BackupCommand, command.ShowOne):
    """Create a schedule that backs up a server, or your project's servers in a zone

    The cloud stores the backups as your user and under your project's quotas, through a Keystone
    trust.
    """

    EXAMPLES = (
        "backup schedule create nightly --server db --at 02:00 --keep 7",
        "backup schedule create often --zone edge --every 6h --keep 4",
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "name",
            metavar="<name>",
            help="The new schedule's name, in lower-case letters, digits, dots and dashes",
        )
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("--server", metavar="<server>", help="Back up this server, by name or ID")
        what.add_argument(
            "--zone",
            metavar="<zone>",
            help="Back up all of your project's servers in this zone, by name or ID",
        )
        when = parser.add_mutually_exclusive_group()
        when.add_argument(
            "--every",
            type=duration,
            metavar="<duration>",
            help="Back up at once, and then at this interval, such as 30m or 6h: from 1m to 366d "
            "(default: 1d)",
        )
        when.add_argument(
            "--at",
            type=_time_of_day,
            metavar="<HH:MM>",
            help="Back up each day at this time, in UTC",
        )
        parser.add_argument(
            "--keep",
            type=int,
            required=True,
            metavar="<n>",
            help="Keep this many complete backups of each server, up to 1000. The schedule "
            "deletes its older backups",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        fields = base.given(parsed_args, "name", "keep", "every", "at")
        if parsed_args.server:
            fields["server_id"] = self.server_id(parsed_args.server)
        else:
            fields["zone_id"] = self.client.find_zone(parsed_args.zone).id
        return base.show(self.client.create_backup_schedule(**fields), _SCHEDULE_ALL)


class ListBackupSchedules(base.NestedCommand, command.Lister):
    """List backup schedules

    A schedule has the status ERROR if one of its backups has failed or is late.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_listing(parser, "schedules", "ERROR")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        found = base.paged(self.client.backup_schedules, parsed_args, **query)
        return base.listing(found, _SCHEDULE_LONG if parsed_args.long else _SCHEDULE_BRIEF)


class ShowBackupSchedule(base.NestedCommand, command.ShowOne):
    """Show a backup schedule

    If one of its backups has failed or is late, the field 'conditions' says why.
    """

    EXAMPLES = ("backup schedule show nightly",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_schedule(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        return base.show(self.client.find_backup_schedule(parsed_args.schedule), _SCHEDULE_ALL)


class DeleteBackupSchedule(base.NestedCommand):
    """Delete a backup schedule and its Keystone trust

    The schedule's backups stay until you delete them.
    """

    EXAMPLES = ("backup schedule delete nightly",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_schedule(parser)
        base.add_wait(
            parser, "the schedule is deleted, which is after its running backups have ended"
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        schedule = self.client.find_backup_schedule(parsed_args.schedule)
        self.client.delete_backup_schedule(schedule)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_backup_schedule(schedule.id), (), parsed_args)


class CreateBackup(_BackupCommand, command.ShowOne):
    """Back up a server's disks and volumes at one instant

    The host pauses the server while it captures the disks. Each disk and volume becomes a private
    image in Glance. The backup stays until you delete it.
    """

    EXAMPLES = ("backup create db --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", metavar="<server>", help="The server's name or ID")
        parser.add_argument(
            "--name",
            metavar="<name>",
            help="The backup's name (default: the server's name and the time)",
        )
        base.add_wait(parser, "the backup is AVAILABLE")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        backup = self.client.create_backup(self.server_id(parsed_args.server), parsed_args.name)
        if parsed_args.wait:
            backup = self.wait(
                lambda: self.client.get_backup(backup.id), ["AVAILABLE"], parsed_args
            )
        return _shown(backup)


class ListBackups(base.NestedCommand, command.Lister):
    """List backups, oldest first"""

    EXAMPLES = ("backup list --server db --status AVAILABLE",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--server",
            metavar="<server>",
            help="List only the backups of this server, by name or ID. The server may be deleted",
        )
        parser.add_argument(
            "--schedule",
            metavar="<schedule>",
            help="List only the backups of this schedule, by name or ID",
        )
        base.add_listing(parser, "backups", "AVAILABLE")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        if parsed_args.schedule:
            query["schedule_id"] = self.client.find_backup_schedule(parsed_args.schedule).id

        def of_server(**paging: Any) -> Iterator[Any]:
            every = self.client.backups(**query, **paging)
            return (e for e in every if parsed_args.server in (None, e.server_id, e.server_name))

        found = base.paged(of_server, parsed_args)
        return base.listing(found, _LONG if parsed_args.long else _BRIEF)


class ShowBackup(base.NestedCommand, command.ShowOne):
    """Show a backup, with its images and the progress of its restores"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_backup(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        return _shown(self.client.get_backup(self.client.find_backup(parsed_args.backup).id))


class DeleteBackup(base.NestedCommand):
    """Delete a backup and its images in Glance

    A backup that is under way is cancelled.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_backup(parser)
        base.add_wait(parser, "the backup is deleted")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        backup = self.client.find_backup(parsed_args.backup)
        self.client.delete_backup(backup)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_backup(backup.id), (), parsed_args)


class RestoreBackup(base.NestedCommand, command.ShowOne):
    """Create a new server from a backup, with its disks, volumes and settings

    The new server gets new volumes and new addresses. The original server is not changed.
    """

    EXAMPLES = ("backup restore db-20270102-020001 db-restored --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_backup(parser)
        parser.add_argument(
            "name",
            nargs="?",
            metavar="<name>",
            help="The new server's name (default: the original server's name)",
        )
        parser.add_argument(
            "--zone",
            metavar="<zone>",
            help="Create the server in this zone (default: as in the backup)",
        )
        parser.add_argument(
            "--flavor",
            metavar="<flavor>",
            help="Create the server with this flavor (default: as in the backup)",
        )
        parser.add_argument(
            "--network",
            metavar="<network>",
            help="Give the server a single port, on this network (default: the networks in "
            "the backup)",
        )
        key = parser.add_mutually_exclusive_group()
        key.add_argument(
            "--key-name",
            default=argparse.SUPPRESS,
            metavar="<name>",
            help="Give the server this key pair of yours (default: as in the backup)",
        )
        key.add_argument(
            "--no-key-name",
            dest="key_name",
            action="store_const",
            const=None,
            default=argparse.SUPPRESS,
            help="Give the server no key pair, for example if the backup names another user's",
        )
        base.add_wait(parser, "the new server is running")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        named = base.given(parsed_args, "name", "flavor", "network")
        fields = references.resolve(self.app.client_manager.sdk_connection, named)
        fields |= base.passed(parsed_args, "key_name")
        if parsed_args.zone:
            fields["zone_id"] = self.client.find_zone(parsed_args.zone).id
        restore = self.client.restore_backup(self.client.find_backup(parsed_args.backup), **fields)
        if parsed_args.wait:
            restore = self.wait(lambda: self._progress(restore.id), ["DONE"], parsed_args).restore
        return base.show(restore, _RESTORE)

    def _progress(self, restore_id: str) -> Any:
        """A restore, in the shape that `wait` reads."""
        restore = self.client.get_restore(restore_id)
        told = {"type": "Restored", "status": False, "reason": "", "message": restore.reason or ""}
        return types.SimpleNamespace(
            restore=restore, name=restore.name, status=restore.status, conditions=[told]
        )
