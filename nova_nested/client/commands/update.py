"""openstack nested server show, and update"""

import argparse
import codecs
import os
import sys
from pathlib import Path
from typing import Any

from cliff import columns
from openstack import exceptions as sdk_errors
from osc_lib import exceptions
from osc_lib.cli import format_columns
from osc_lib.command import command

from nova_nested.client.commands import base

_FIELDS = (
    *(
        "id",
        "name",
        "status",
        "health",
        "image_id",
        "runtime",
        "host_name",
        "zone_id",
        "project_id",
    ),
    *("size", "usage", "restarts", "exit_status", "out_of_memory", "last_update", "config"),
)
_MOST_BYTES = 128 * 1024


class _Update(columns.FormattableColumn[dict[str, Any] | None]):
    def human_readable(self) -> str:
        if not (last := self._value):
            return ""
        return f"{last['status']}, begun {last['started_at']}. {last['reason'] or ''}".strip()


class _Nested(format_columns.DictColumn):
    def machine_readable(self) -> Any:
        return self._value


class ShowServer(base.NestedCommand, command.ShowOne):
    """Show a server on a delegated host, with its health, last update and last backup

    Only members of the server's own project see its settings: the fields 'config', 'env', 'volumes'
    and 'ports'.
    """

    EXAMPLES = ("server show db",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", metavar="<server>", help="The server's name or ID")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        server = self.client.find_server(parsed_args.server)
        formats: dict[str, Any] = {"size": _Nested, "usage": _Nested, "last_update": _Update}
        values = {name: getattr(server, name) for name in _FIELDS}
        values |= {name: shown(values[name]) for name, shown in formats.items()}
        settings = server.settings or {}
        ports = [
            f"{each['host_port']}:{each['container_port']}/{each['protocol']}"
            for each in settings.get("ports", ())
        ]
        values["env"] = _Nested(settings.get("env", {}))
        values["volumes"] = format_columns.ListColumn(settings.get("volumes", []))
        values["ports"] = format_columns.ListColumn(ports)
        values["host_addresses"] = format_columns.ListColumn(server.host_addresses or [])
        values |= self._backups(server)
        return list(values), list(values.values())

    def _backups(self, server: Any) -> dict[str, str | None]:
        """The state of its newest backup, and the time of the newest that can be restored."""
        try:
            backups = list(self.client.backups(server_id=server.id))
        except sdk_errors.ForbiddenException:
            backups = []
        good = [each.taken_at for each in backups if each.status == "AVAILABLE"]
        return {
            "last_backup_status": backups[-1].status if backups else None,
            "last_good_backup_at": max(good, default=None),
        }


class UpdateServer(base.NestedCommand):
    """Give a container another image or other settings, and keep its local data

    The container restarts, and keeps its ID, ports and volumes. If the new version does not become
    healthy, the host rolls back to the old image and settings. The data are not rolled back.
    """

    EXAMPLES = (
        "server update db --image postgres-17.2 --wait",
        "server update db --env LOG_LEVEL=debug --unset-env OLD_FLAG --wait",
        "server update db --config db.yaml --wait",
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("server", metavar="<server>", help="The server's name or ID")
        parser.add_argument(
            "--image",
            metavar="<image>",
            help="The new image, by name or ID. Its files replace all of the container's files "
            "except the local data",
        )
        parser.add_argument(
            "--env",
            action="append",
            default=[],
            type=_variable,
            metavar="<name=value>",
            help="Set an environment variable. A name without a value takes the value from your "
            "shell (may be repeated)",
        )
        parser.add_argument(
            "--unset-env",
            action="append",
            default=[],
            metavar="<name>",
            help="Remove an environment variable from the settings (may be repeated)",
        )
        parser.add_argument(
            "--config",
            metavar="<file>",
            help="Replace all settings with this #container-config file. Give '-' to read "
            "standard input",
        )
        base.add_wait(parser, "the new version is healthy, and fail if the update is rolled back")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        env = dict.fromkeys(parsed_args.unset_env) | dict(parsed_args.env)
        if not (env or parsed_args.image or parsed_args.config):
            raise exceptions.CommandError(
                "There is nothing to update. Give --image, --env, --unset-env or --config."
            )
        config = _read(parsed_args.config) if parsed_args.config else None
        cloud, image = self.app.client_manager.sdk_connection, parsed_args.image
        server = cloud.compute.find_server(parsed_args.server, ignore_missing=False)
        image = image and cloud.image.find_image(image, ignore_missing=False)
        update = self.client.update_server(server, image=image, env=env, config=config)
        if update.status == "unchanged":
            print("The server has that image and those settings already.", file=self.app.stderr)
        elif parsed_args.wait:
            try:
                self.client.wait_for_update(update, wait=parsed_args.wait_timeout)
            except (sdk_errors.ResourceFailure, sdk_errors.ResourceTimeout) as error:
                raise exceptions.CommandError(str(error)) from None


def _variable(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not name or not (sign or name in os.environ):
        raise argparse.ArgumentTypeError("write NAME=VALUE, or the name of an exported variable")
    return name, value if sign else os.environ[name]


def _read(name: str) -> str:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(_MOST_BYTES)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if len(data) == _MOST_BYTES:
            raise exceptions.CommandError(f"{name} exceeds Nova's 48 KiB. Shorten it.")
        return data.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise exceptions.CommandError(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise exceptions.CommandError(f"{name} is not text. Save it as UTF-8.") from None
