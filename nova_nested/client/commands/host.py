"""openstack nested host"""

import argparse
import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions
from osc_lib.command import command

from nova_nested.client import bootstrap
from nova_nested.client.commands import base
from nova_nested.client.commands.zone import add_zone
from nova_nested.client.resources import Child, Host
from nova_nested.common import names

_SETTINGS = {
    "reserved_vcpus": (int, "vCPUs that the host keeps for itself (at first 0)"),
    "reserved_memory_mb": (int, "MiB of memory that the host keeps for itself (at first 256)"),
    "reserved_disk_gb": (int, "GiB of disk that the host keeps for itself (at first 1)"),
    "cpu_ratio": (float, "How far vCPUs are overcommitted (at first 4)"),
    "memory_ratio": (float, "How far memory is overcommitted (at first 1)"),
    "disk_ratio": (float, "How far disk is overcommitted (at first 1)"),
}
_CHANGEABLE = ("name", "wanted_attachment", "members_may_publish", *_SETTINGS)
_BRIEF = ("id", "name", "status", "runtimes")
_LONG = (
    *_BRIEF,
    "zone_id",
    "parent_id",
    "depth",
    "capacity",
    "attachment",
    "project_id",
    "project_name",
)
_ALL = (
    *_LONG,
    *("conditions", "quarantined", "disabled", "approved", "key_fingerprint", "pool_id"),
    *("features", "missing_features"),
    *("compute_host", "architecture", "agent_version", "allows_upgrades", "upgrade"),
    *("attachment_reason", "networks", "free_addresses", "peers", "members_may_publish"),
    *_SETTINGS,
    *("created_at", "updated_at", "used", "free", "devices", "usage_error", "agent_lacks"),
)
_WITH_TOKEN = (
    "id",
    "name",
    "status",
    "zone_id",
    "parent_id",
    "join_token",
    "join_token_expires_at",
)
_ITS_ADDRESS = object()


def _add_host(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", metavar="<host>", help="The host's name or ID")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    for name, (kind, summary) in _SETTINGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="<n>", help=summary)
    parser.add_argument(
        "--attachment",
        dest="wanted_attachment",
        type=str.lower,
        choices=("auto", *names.ATTACHMENTS),
        help="How its servers get onto their networks (at first auto)",
    )
    parser.add_argument(
        "--members-may-publish",
        action=argparse.BooleanOptionalAction,
        help="Let other projects' servers publish ports on the host's addresses (at first no)",
    )


class _Invitation(base.NestedCommand, command.ShowOne):
    """A command that gets a join token, and can take it to the host."""

    _script: str | None = None
    _command: str | None = None

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        way = parser.add_mutually_exclusive_group()
        way.add_argument(
            "--user-data",
            action="store_true",
            help="Print only a script that installs the agent and joins, as cloud-init user data",
        )
        way.add_argument(
            "--ssh",
            nargs="?",
            const=_ITS_ADDRESS,
            metavar="<[user@]address>",
            help="Run that script with your own ssh, by default at the server's address",
        )
        parser.add_argument(
            "--ssh-option",
            action="append",
            default=[],
            metavar="<key=value>",
            help="An option for ssh, as after its -o (may be repeated)",
        )
        parser.add_argument(
            "--allow-upgrades",
            action="store_true",
            help="Let the cloud upgrade the machine's agent, which gives the cloud root there",
        )
        base.add_wait(parser, "the host is READY (with --ssh)")

    def invite(self, parsed: argparse.Namespace) -> Host:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        if parsed_args.wait and not parsed_args.ssh:
            raise exceptions.CommandError(
                "--wait needs --ssh: a host cannot join before you have its token. "
                "Use 'openstack nested host show --wait' after joining."
            )
        host = self.invite(parsed_args)
        if parsed_args.user_data:
            self._script = bootstrap.script(host, parsed_args.allow_upgrades)
        if not parsed_args.ssh:
            columns, values = base.show(host, _WITH_TOKEN)
            line = bootstrap.command(host, parsed_args.allow_upgrades)
            if parsed_args.formatter != "table" or parsed_args.columns:
                return (*columns, "join_command"), (*values, line)
            # A table would wrap it, and put borders into what the user copies.
            self._command = line
            return columns, values
        destination = self._address(host) if parsed_args.ssh is _ITS_ADDRESS else parsed_args.ssh
        bootstrap.run_over_ssh(
            host, destination, parsed_args.ssh_option, parsed_args.allow_upgrades
        )
        fetch = functools.partial(self.client.get_host, host.id)
        return base.show(
            self.wait(fetch, ["READY"], parsed_args) if parsed_args.wait else fetch(), _ALL
        )

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Sequence[Any]
    ) -> int:
        if self._script is not None:
            self.app.stdout.write(self._script)
            return 0
        status = super().produce_output(parsed_args, column_names, data)
        if self._command:
            self.app.stdout.write(f"Run this on the machine:\n\n{self._command}\n")
        return status

    def _address(self, host: Host) -> str:
        compute = self.app.client_manager.sdk_connection.compute
        networks = compute.get_server(host.parent_id).addresses if host.parent_id else {}
        addresses = [address for network in (networks or {}).values() for address in network]
        addresses.sort(key=lambda each: each.get("OS-EXT-IPS:type") != "floating")
        if not addresses:
            raise exceptions.CommandError(
                f"Host {host.name} is delegated, but has no known address. "
                f"Run 'openstack nested host token issue {host.id} --ssh ADDRESS'."
            )
        return str(addresses[0]["addr"])


class DelegateHost(_Invitation):
    """Delegate a server or an external machine to a zone, and get its join token"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("--server", metavar="<server>", help="A server of yours, by name or ID")
        what.add_argument("--external", metavar="<name>", help="A machine that Nova did not boot")
        parser.add_argument("--name", metavar="<name>", help="The host's name, if not the server's")
        _add_settings(parser)
        super().add_arguments(parser)

    def invite(self, parsed: argparse.Namespace) -> Host:
        fields = {"zone_id": self.client.find_zone(parsed.zone).id}
        if parsed.server is None:
            fields["name"] = parsed.external
        else:
            compute = self.app.client_manager.sdk_connection.compute
            fields["parent_id"] = compute.find_server(parsed.server, ignore_missing=False).id
        return self.client.delegate_host(**fields | base.given(parsed, *_CHANGEABLE))


class IssueToken(_Invitation):
    """Get a new join token for a host, and withdraw the old one"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        super().add_arguments(parser)

    def invite(self, parsed: argparse.Namespace) -> Host:
        return self.client.issue_token(self.client.find_host(parsed.host))


class ListHosts(base.NestedCommand, command.Lister):
    """List delegated hosts"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--zone", metavar="<zone>", help="Only in this zone, by name or ID")
        base.add_listing(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        if parsed_args.zone:
            query["zone_id"] = self.client.find_zone(parsed_args.zone).id
        fields = (*_LONG, "used", "free", "agent_version") if parsed_args.long else _BRIEF
        return base.listing(base.paged(self.client.hosts, parsed_args, **query), fields)


class ShowHost(base.NestedCommand, command.ShowOne):
    """Show a delegated host, and why it is not ready if it is not"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        base.add_wait(parser, "the host is READY")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        host = self.client.find_host(parsed_args.host)
        if parsed_args.wait:
            host = self.wait(lambda: self.client.get_host(host.id), ["READY"], parsed_args)
        return base.show_with_flavors(host, _ALL, self.client.host_flavors)


class SetHost(base.NestedCommand):
    """Change a delegated host's settings"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        parser.add_argument("--name", metavar="<name>", help="The host's new name")
        parser.add_argument(
            "--quarantine",
            dest="quarantined",
            action=argparse.BooleanOptionalAction,
            help="Refuse the host's connections, or accept them again (admin only)",
        )
        parser.add_argument(
            "--approve",
            dest="approved",
            action=argparse.BooleanOptionalAction,
            help="Let the machine that has joined serve a trusted zone (admin only)",
        )
        parser.add_argument(
            "--key-fingerprint",
            metavar="<fingerprint>",
            help="With --approve: refuse unless the machine that has joined has this key",
        )
        state = parser.add_mutually_exclusive_group()
        flag: dict[str, Any] = {"dest": "disabled", "action": "store_const"}
        state.add_argument("--disable", const=True, help="Take no new servers", **flag)
        state.add_argument("--enable", const=False, help="Take them again, and end a drain", **flag)
        _add_settings(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if parsed_args.key_fingerprint is not None and not parsed_args.approved:
            raise exceptions.CommandError("--key-fingerprint needs --approve.")
        standing = ("quarantined", "approved", "key_fingerprint", "disabled")
        host = self.client.find_host(parsed_args.host)
        self.client.update_host(host, **base.given(parsed_args, *standing, *_CHANGEABLE))


class _EmptyHost(base.NestedCommand):
    """The base of the commands that take the servers off a host."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        base.add_wait(parser, "the host is empty, or no server that is left can move")

    def start(self, host: Host) -> None:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        host = self.client.find_host(parsed_args.host)
        self.start(host)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_host(host.id), ["DISABLED"], parsed_args)


class DrainHost(_EmptyHost):
    """Disable a delegated host, and move its servers within the zone, live where they can be"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--dry-run",
            action="store_true",
            help="Only say which servers it would have to stop, and which it could not move",
        )

    def start(self, host: Host) -> None:
        # An API from before 1.3 stops them all.
        with contextlib.suppress(sdk_exceptions.HttpException):
            self._tell_of_stops(host, self.app.stderr)
        self.client.drain_host(host)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if not parsed_args.dry_run:
            super().take_action(parsed_args)
        elif not self._tell_of_stops(self.client.find_host(parsed_args.host), self.app.stdout):
            print("No server would be stopped.", file=self.app.stdout)

    def _tell_of_stops(self, host: Host, file: TextIO) -> bool:
        lines = []
        for each in self.client.drain_plan(host):
            named = f"{each['name']!r} ({each['id']})"
            if each.get("obstacle"):
                lines.append(f"Cannot move {named}: {each['obstacle']}")
            elif each["stop_reason"]:
                lines.append(f"Stops {named}: {each['stop_reason']}")
            if each.get("is_pinned") and not each.get("obstacle"):
                lines.append(f"Moves {named}, though it is pinned: A drain is your own order.")
            if each.get("is_checked") is False:
                lines.append(f"Not checked {named}: The scheduler did not answer in time.")
        file.writelines(f"{each}\n" for each in lines)
        return bool(lines)


class EvacuateHost(_EmptyHost):
    """Rebuild a lost host's servers on the zone's other hosts. What was on their disks is lost

    The host's parent is stopped first. Switch an external machine off yourself.
    """

    def start(self, host: Host) -> None:
        self.client.evacuate_host(host)


class ReclaimHost(base.NestedCommand):
    """Take back delegated hosts that have no servers"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("hosts", nargs="+", metavar="<host>", help="Names or IDs")
        parser.add_argument(
            "--force",
            action="store_true",
            help="Delete the servers of a host that is gone for good. At a terminal, it lists them "
            "and asks first",
        )
        parser.add_argument(
            "--server",
            dest="servers",
            action="append",
            metavar="<id>",
            help="With --force and one host: do not ask, and refuse unless the host has exactly "
            "these servers (may be repeated)",
        )
        base.add_wait(parser, "the hosts are gone from Nova")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if parsed_args.servers and (not parsed_args.force or len(parsed_args.hosts) > 1):
            raise exceptions.CommandError("--server needs --force, and exactly one host.")
        hosts = [self.client.find_host(name) for name in parsed_args.hosts]
        for host in hosts:
            servers = parsed_args.servers or (self._confirmed(host) if parsed_args.force else None)
            self.client.reclaim_host(host, parsed_args.force, servers=servers)
        for host in hosts if parsed_args.wait else []:
            self.wait(functools.partial(self.client.get_host, host.id), (), parsed_args)

    def _confirmed(self, host: Host) -> list[Child] | None:
        """The servers that the user agrees to delete. None if there is no user to ask."""
        if not sys.stdin.isatty():
            return None
        children = list(self.client.children(host))
        for each in children:
            print(f"{each.name!r} ({each.id}), of project {each.project_id}", file=self.app.stderr)
        if children:
            question = f"Delete these {len(children)} server(s) of {host.name}, with their disks?"
            print(f"{question} [y/N] ", end="", file=self.app.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise exceptions.CommandError(f"Host {host.name} was not reclaimed.")
        return children
