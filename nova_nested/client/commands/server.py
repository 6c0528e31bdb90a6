"""openstack nested server"""

import argparse
from typing import Any

from osc_lib import exceptions
from osc_lib.command import command

from nova_nested.client.commands import base
from nova_nested.common import terminal
from nova_nested.common.exceptions import ExecFailed

_BRIEF = {
    **{"ID": "id", "Name": "name", "Status": "status", "Health": "health"},
    **{
        "Host": "host_name",
        "CPU %": "cpu_percent",
        "Memory MiB": "memory_mb",
        "Disk MiB": "disk_mb",
    },
    "Restarts": "restarts",
}
_LONG = _BRIEF | {
    **{"Exit Status": "exit_status", "Out Of Memory": "out_of_memory"},
    **{"Received Bytes": "received_bytes", "Sent Bytes": "sent_bytes"},
    **{"Uptime Seconds": "uptime_seconds", "Runtime": "runtime"},
    **{"Zone ID": "zone_id", "Project ID": "project_id", "Project Name": "project_name"},
    **{"Root Volume Used MiB": "root_volume_used_mb", "Root Volume MiB": "root_volume_size_mb"},
}


class ListServers(base.NestedCommand, command.Lister):
    """List servers on delegated hosts, with their health and their use of resources

    The list has your project's servers, including failed and shelved servers, and every server on
    your project's hosts. The figures are what each host reports. They are empty while the host is
    not connected.
    """

    EXAMPLES = ("server list --zone edge", "server list --host edge-1 --long")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--zone", metavar="<zone>", help="List only the servers in this zone, by name or ID"
        )
        parser.add_argument(
            "--host", metavar="<host>", help="List only the servers on this host, by name or ID"
        )
        base.add_listing(parser, "servers", "ACTIVE")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        if parsed_args.zone:
            query["zone_id"] = self.client.find_zone(parsed_args.zone).id
        if parsed_args.host:
            query["host_id"] = self.client.find_host(parsed_args.host).id
        columns, rows = _LONG if parsed_args.long else _BRIEF, []
        found = list(base.paged(self.client.servers, parsed_args, **query))
        # A page stays in the order of IDs, so that its last row is the next one's marker.
        if not base.given(parsed_args, "limit", "marker"):
            found.sort(key=lambda each: each.name)
        for server in found:
            fields: dict[str, Any] = {**server.to_dict(), **(server.usage or {})}
            rows.append([fields.get(each) for each in columns.values()])
        return list(columns), rows


class ExecInServer(base.NestedCommand):
    """Run a command in a running container, and exit with the command's status

    The exit status is 127 if the container has no such program, and 126 if the program cannot be
    run. Your machine must reach the gateway's port.
    """

    EXAMPLES = ("server exec web -- cat /etc/os-release", "server exec -it --user root web -- sh")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        terminal.add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        compute = self.app.client_manager.sdk_connection.compute
        server = compute.find_server(parsed_args.server, ignore_missing=False)
        with self.client.open_exec(server) as stream:
            try:
                return terminal.run(stream, parsed_args)
            except ExecFailed as error:
                raise exceptions.CommandError(str(error)) from None
