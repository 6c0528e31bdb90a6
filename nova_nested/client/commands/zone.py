"""openstack nested zone"""

import argparse
from typing import Any

from osc_lib.command import command

from nova_nested.client.commands import base

_BRIEF = ("id", "name", "availability_zone", "status")
_LONG = (
    *_BRIEF,
    "project_id",
    "packing",
    "prepaid",
    "public",
    "trusted",
    "description",
    "project_name",
)
_ROOM = ("capacity", "used", "free")
_ALL = (
    *_LONG,
    "heal",
    "cpu_model",
    "networks",
    "conditions",
    "created_at",
    "updated_at",
    *_ROOM,
    "devices",
    "usage_error",
)
_SETTINGS = ("description", "packing", "prepaid", "public", "trusted", "cpu_model", "heal")
_WARNING = (
    "The zone's owner has root on its hosts: they can read and change the servers that you put "
    "there, and act in their place on your networks."
)
_REGISTERED = ("EMPTY", "UNAVAILABLE", "READY")


def add_zone(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("zone", metavar="<zone>", help="The zone's name or ID")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--description", metavar="<text>", help="What the zone is for")
    parser.add_argument(
        "--packing",
        type=str.lower,
        choices=("spread", "pack"),
        help="Whether new servers go to the emptiest host (the default) or the fullest",
    )
    parser.add_argument(
        "--heal",
        action=argparse.BooleanOptionalAction,
        help="Start a lost host's servers on other hosts, if nothing local would be lost. An "
        "application container loses what it wrote outside its volumes",
    )
    cpu = parser.add_mutually_exclusive_group()
    cpu.add_argument(
        "--cpu-model",
        metavar="<model>",
        help="Give new VMs this CPU, which all the hosts have, so that they can move live",
    )
    cpu.add_argument("--no-cpu-model", action="store_true", help="Give each its host's own")
    parser.add_argument(
        "--prepaid",
        action=argparse.BooleanOptionalAction,
        help="Take only nested flavors, which count against no core or memory quota (admin only)",
    )
    reach = parser.add_mutually_exclusive_group()
    flag: dict[str, Any] = {"dest": "public", "action": "store_const"}
    reach.add_argument("--public", const=True, help="Open to every project (admin only)", **flag)
    reach.add_argument("--private", const=False, help="Open to its members only", **flag)
    parser.add_argument(
        "--trusted",
        action=argparse.BooleanOptionalAction,
        help="Take servers that name no zone, on the hosts that are approved (admin only)",
    )


class CreateZone(base.NestedCommand, command.ShowOne):
    """Create a private availability zone for hosts of your own"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", metavar="<name>", help="The new zone's name")
        parser.add_argument(
            "--availability-zone", metavar="<name>", help="Its exact name in Nova (admin only)"
        )
        _add_settings(parser)
        base.add_wait(parser, "Nova has the zone")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        fields = base.given(parsed_args, "name", "availability_zone", *_SETTINGS)
        zone = self.client.create_zone(**fields)
        if parsed_args.wait:
            zone = self.wait(lambda: self.client.get_zone(zone.id), _REGISTERED, parsed_args)
        return base.show(zone, _ALL)


class ListZones(base.NestedCommand, command.Lister):
    """List nested zones"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_listing(parser)
        parser.add_argument(
            "--member-status",
            type=str.lower,
            choices=("accepted", "pending", "rejected", "all"),
            help="Which invitations to list (default: accepted, with your own and public zones)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects", "member_status")
        zones = base.paged(self.client.zones, parsed_args, **query)
        return base.listing(zones, (*_LONG, *_ROOM) if parsed_args.long else _BRIEF)


class ShowZone(base.NestedCommand, command.ShowOne):
    """Show a nested zone, with its free capacity and the flavors that fit"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        zone = self.client.find_zone(parsed_args.zone)
        return base.show_with_flavors(zone, _ALL, self.client.zone_flavors)


class SetZone(base.NestedCommand):
    """Change a nested zone, or answer an invitation to one"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        _add_settings(parser)
        answer = parser.add_mutually_exclusive_group()
        for word, summary in (("accept", _WARNING), ("reject", "")):
            answer.add_argument(
                f"--{word}",
                dest="answer",
                action="store_const",
                const=f"{word}ed",
                help=f"{word.title()} an invitation to the zone. {summary}",
            )
        networks = parser.add_mutually_exclusive_group()
        networks.add_argument(
            "--network",
            action="append",
            metavar="<network>",
            help="Let its hosts put servers on just these networks by themselves, beside their "
            "project's own (may be repeated; admin only)",
        )
        networks.add_argument(
            "--no-network", dest="network", action="store_const", const=[], help="Allow none"
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        zone = self.client.find_zone(parsed_args.zone)
        changes = base.given(parsed_args, *_SETTINGS)
        changes |= {"cpu_model": None} if parsed_args.no_cpu_model else {}
        if parsed_args.network is not None:
            find = self.app.client_manager.sdk_connection.network.find_network
            changes["networks"] = [find(n, ignore_missing=False).id for n in parsed_args.network]
        if changes:
            self.client.update_zone(zone, **changes)
        if parsed_args.answer:
            self.client.update_member(zone, self.project_id(None), status=parsed_args.answer)
        if parsed_args.answer == "accepted":
            print(_WARNING, file=self.app.stderr)


class DeleteZone(base.NestedCommand):
    """Delete a nested zone that has no hosts"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        base.add_wait(parser, "the zone is gone")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        zone = self.client.find_zone(parsed_args.zone)
        self.client.delete_zone(zone)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_zone(zone.id), (), parsed_args)
