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
    "reserved_vcpus": ("Reserve this many vCPUs for the host itself", int, 0),
    "reserved_memory_mb": ("Reserve this many MiB of memory for the host itself", int, 256),
    "reserved_disk_gb": ("Reserve this many GiB of disk for the host itself", int, 1),
    "cpu_ratio": ("The allocation ratio by which vCPUs are overcommitted", float, 4),
    "memory_ratio": ("The allocation ratio by which memory is overcommitted", float, 1),
    "disk_ratio": ("The allocation ratio by which disk is overcommitted", float, 1),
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
    for name, (summary, kind, default) in _SETTINGS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="<n>",
            help=f"{summary} (default for a new host: {default})",
        )
    parser.add_argument(
        "--attachment",
        dest="wanted_attachment",
        type=str.lower,
        choices=("auto", *names.ATTACHMENTS),
        help="How the host connects its servers to their networks. With 'auto', the cloud "
        "chooses. Change it only while the host has no servers (default for a new host: "
        "auto)",
    )
    parser.add_argument(
        "--members-may-publish",
        action=argparse.BooleanOptionalAction,
        help="Let the containers of the zone's members publish ports on the host's own addresses "
        "(default for a new host: off)",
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
            help="Print only a script that installs the agent and joins. Use it as cloud-init "
            "user data, or run it as root",
        )
        way.add_argument(
            "--ssh",
            nargs="?",
            const=_ITS_ADDRESS,
            metavar="<[user@]address>",
            help="Install the agent and join over your own ssh. The remote user must be root, or "
            "have sudo without a password (default address: the server's floating IP, or "
            "else its first address)",
        )
        parser.add_argument(
            "--ssh-option",
            action="append",
            default=[],
            metavar="<key=value>",
            help="Pass this option to ssh, as with 'ssh -o' (may be repeated)",
        )
        parser.add_argument(
            "--allow-upgrades",
            action="store_true",
            help="Let the cloud upgrade the machine's agent. This gives the cloud root on the "
            "machine (default: off)",
        )
        base.add_wait(parser, "the host is READY (needs --ssh)")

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
    """Add a server or an external machine to a zone as a host

    This command registers the host, and prints a join command to run on the machine. The join
    command installs the agent and connects the machine to the cloud. Its token works once, and by
    default expires after an hour. To get another, run 'host token issue'.
    """

    EXAMPLES = (
        "host delegate edge --external edge-1",
        "host delegate edge --server edge-2 --ssh debian@192.0.2.10 --wait",
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument(
            "--server",
            metavar="<server>",
            help="Delegate this Nova server of your project, by name or ID",
        )
        what.add_argument(
            "--external",
            metavar="<name>",
            help="Delegate a machine that Nova did not boot, and give the host this name",
        )
        parser.add_argument(
            "--name",
            metavar="<name>",
            help="With --server: the host's name (default: the server's name)",
        )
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
    """Get a new join token for a host, and withdraw its unused token

    Use this command if the token has expired, or if the machine has to join again. The machine that
    uses the new token becomes the host, and the former machine's key stops working.
    """

    EXAMPLES = ("host token issue edge-1",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        super().add_arguments(parser)

    def invite(self, parsed: argparse.Namespace) -> Host:
        return self.client.issue_token(self.client.find_host(parsed.host))


class ListHosts(base.NestedCommand, command.Lister):
    """List your project's delegated hosts"""

    EXAMPLES = ("host list --zone edge --long",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--zone", metavar="<zone>", help="List only the hosts of this zone, by name or ID"
        )
        base.add_listing(parser, "hosts")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        if parsed_args.zone:
            query["zone_id"] = self.client.find_zone(parsed_args.zone).id
        fields = (*_LONG, "used", "free", "agent_version") if parsed_args.long else _BRIEF
        return base.listing(base.paged(self.client.hosts, parsed_args, **query), fields)


class ShowHost(base.NestedCommand, command.ShowOne):
    """Show a delegated host

    If the host is not READY, the field 'conditions' says why, and what to do.
    """

    EXAMPLES = ("host show edge-1 -c status -c conditions", "host show edge-1 --wait")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        base.add_wait(parser, "the host is READY")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        host = self.client.find_host(parsed_args.host)
        if parsed_args.wait:
            host = self.wait(lambda: self.client.get_host(host.id), ["READY"], parsed_args)
        return base.show_with_flavors(host, _ALL, self.client.host_flavors)


class SetHost(base.NestedCommand):
    """Change a delegated host's settings

    A setting that you do not give keeps its value.
    """

    EXAMPLES = (
        "host set edge-1 --disable",
        "host set edge-1 --reserved-memory-mb 1024 --cpu-ratio 2",
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_host(parser)
        parser.add_argument("--name", metavar="<name>", help="The host's new name")
        parser.add_argument(
            "--quarantine",
            dest="quarantined",
            action=argparse.BooleanOptionalAction,
            help="Refuse the host's connections to the cloud, or accept them again. Its servers "
            "keep running (admin only)",
        )
        parser.add_argument(
            "--approve",
            dest="approved",
            action=argparse.BooleanOptionalAction,
            help="Let the machine that has joined take the servers of a trusted zone, or withdraw "
            "the approval (admin only)",
        )
        parser.add_argument(
            "--key-fingerprint",
            metavar="<fingerprint>",
            help="With --approve: approve only if the machine that has joined has this key. "
            "'nova-nested-agent status' prints the key on the machine",
        )
        state = parser.add_mutually_exclusive_group()
        flag: dict[str, Any] = {"dest": "disabled", "action": "store_const"}
        state.add_argument(
            "--disable",
            const=True,
            help="Place no new servers on the host. Its servers keep running",
            **flag,
        )
        state.add_argument(
            "--enable",
            const=False,
            help="Place new servers on the host again, and end a drain that is under way",
            **flag,
        )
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
        base.add_wait(parser, "the host is empty, and fail if a server cannot move")

    def start(self, host: Host) -> None:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        host = self.client.find_host(parsed_args.host)
        self.start(host)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_host(host.id), ["DISABLED"], parsed_args)


class DrainHost(_EmptyHost):
    """Disable a host, and move its servers with their disks to the zone's other hosts

    A VM migrates live where it can. Every other server is stopped for its move, and started again.
    The host stays disabled until you run 'host set --enable'. For a host that is down, use 'host
    evacuate' instead.
    """

    EXAMPLES = ("host drain edge-1 --dry-run", "host drain edge-1 --wait")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--dry-run",
            action="store_true",
            help="Change nothing. List the servers that a drain would stop, and the servers that "
            "it could not move",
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
                lines.append(
                    f"Moves {named}, though it is pinned: A drain that you start ignores pins."
                )
            if each.get("is_checked") is False:
                lines.append(f"Not checked {named}: The scheduler did not answer in time.")
        file.writelines(f"{each}\n" for each in lines)
        return bool(lines)


class EvacuateHost(_EmptyHost):
    """Rebuild a lost host's servers on the zone's other hosts, without their local disks

    Each server starts again from its image, and keeps its ID, ports and volumes. All data on its
    local disks is lost. If the host is a Nova server, the cloud stops that server first. If the
    host is an external machine, switch it off yourself first. For a host that still works, use
    'host drain', which keeps the disks.
    """

    EXAMPLES = ("host evacuate edge-1 --wait",)

    def start(self, host: Host) -> None:
        self.client.evacuate_host(host)


class ReclaimHost(base.NestedCommand):
    """Remove delegated hosts from the cloud

    A host must have no servers: drain it, or delete its servers, first. The agent then removes its
    key and its images from the machine. The machine stays yours, unless a pool created it: a pool's
    parent is deleted.
    """

    EXAMPLES = ("host reclaim edge-1 --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "hosts", nargs="+", metavar="<host>", help="The name or ID of each host"
        )
        parser.add_argument(
            "--force",
            action="store_true",
            help="For a host that is gone for good: delete its servers and their disks, including "
            "the servers of the zone's members. At a terminal, the command lists the servers "
            "and asks first",
        )
        parser.add_argument(
            "--server",
            dest="servers",
            action="append",
            metavar="<id>",
            help="With --force and one host: the ID of a server that you agree to delete. The "
            "command does not ask, and refuses unless the host has exactly these servers "
            "(may be repeated)",
        )
        base.add_wait(parser, "the hosts are removed from Nova")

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
