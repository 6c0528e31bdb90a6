"""openstack nested zone add project, remove project and member list"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base
from nova_nested.client.commands.zone import add_zone

_SHARE = {"max_servers": "servers", "max_vcpus": "vCPUs", "max_memory_mb": "MiB of memory"}
_FIELDS = ("project_id", "status", *_SHARE)


def _add_zone_and_project(parser: argparse.ArgumentParser) -> None:
    add_zone(parser)
    parser.add_argument("project", metavar="<project>", help="The project's ID, or its name")


class AddProject(base.NestedCommand, command.ShowOne):
    """Invite a project to a nested zone, also one that has left it, or change its share"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_zone_and_project(parser)
        for name, unit in _SHARE.items():
            parser.add_argument(
                f"--{name.replace('_', '-')}",
                type=base.limit,
                default=argparse.SUPPRESS,
                metavar="<n|none>",
                help=f"The most {unit} that the project may have in the zone",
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
    """Stop a project from putting new servers in a nested zone"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_zone_and_project(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        zone, project = (
            self.client.find_zone(parsed_args.zone),
            self.project_id(parsed_args.project),
        )
        self.client.remove_member(zone, project)
        for left in (each for each in self.client.members(zone) if each.project_id == project):
            print(f"Its {left.servers} server(s) stay in the zone.", file=self.app.stderr)


class ListMembers(base.NestedCommand, command.Lister):
    """List the projects in a nested zone, with their shares and their usage"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        base.add_paging(parser, "projects")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        zone = self.client.find_zone(parsed_args.zone)
        members = base.paged(self.client.members, parsed_args, zone=zone)
        return base.listing(members, (*_FIELDS, "servers", "vcpus", "memory_mb", "project_name"))
