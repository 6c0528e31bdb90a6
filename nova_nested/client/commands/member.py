"""openstack nested zone add project, remove project and member list"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base
from nova_nested.client.commands.zone import add_zone

_SHARE = {"max_servers": "servers", "max_vcpus": "vCPUs", "max_memory_mb": "MiB of memory"}
_FIELDS = ("project_id", "status", *_SHARE)


def _add_zone_and_project(parser: argparse.ArgumentParser) -> None:
    add_zone(parser)
    parser.add_argument(
        "project",
        metavar="<project>",
        help="The project's ID, which its users find with 'openstack token issue'. A name works "
        "if Keystone lets you see the project",
    )


class AddProject(base.NestedCommand, command.ShowOne):
    """Invite a project to a nested zone, or change a member's limits

    The project can use the zone once it has accepted with 'zone set --accept'. A project that has
    rejected or left the zone can be invited again. A limit that you do not give keeps its value.
    """

    EXAMPLES = ("zone add project edge PROJECT_ID --max-vcpus 16",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_zone_and_project(parser)
        for name, unit in _SHARE.items():
            parser.add_argument(
                f"--{name.replace('_', '-')}",
                type=base.limit,
                default=argparse.SUPPRESS,
                metavar="<n|none>",
                help=f"The most {unit} that the project may have in the zone, or none for no limit "
                "(default for a new member: none)",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        zone, project = (
            self.client.find_zone(parsed_args.zone),
            self.project_id(parsed_args.project),
        )
        listed = self.client.members(zone)
        members = {each.project_id for each in listed if each.status in ("pending", "accepted")}
        share = base.passed(parsed_args, *_SHARE)
        write = (
            self.client.update_member if share and project in members else self.client.invite_member
        )
        return base.show(write(zone, project, **share), (*_FIELDS, "project_name"))


class RemoveProject(base.NestedCommand):
    """Remove a project from a nested zone's members

    The project can create no new servers in the zone. Its existing servers stay there.
    """

    EXAMPLES = ("zone remove project edge PROJECT_ID",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_zone_and_project(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        zone, project = (
            self.client.find_zone(parsed_args.zone),
            self.project_id(parsed_args.project),
        )
        self.client.remove_member(zone, project)
        for left in (each for each in self.client.members(zone) if each.project_id == project):
            print(f"The project's {left.servers} server(s) stay in the zone.", file=self.app.stderr)


class ListMembers(base.NestedCommand, command.Lister):
    """List the projects in a nested zone, with their limits and their usage

    The status 'none' marks a project that is not a member, but has servers in the zone.
    """

    EXAMPLES = ("zone member list edge",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        base.add_paging(parser, "projects", "project ID")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        zone = self.client.find_zone(parsed_args.zone)
        members = base.paged(self.client.members, parsed_args, zone=zone)
        return base.listing(members, (*_FIELDS, "servers", "vcpus", "memory_mb", "project_name"))
