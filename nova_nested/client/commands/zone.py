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
    parser.add_argument("--description", metavar="<text>", help="A description of the zone")
    parser.add_argument(
        "--packing",
        type=str.lower,
        choices=("spread", "pack"),
        help="Where new servers go: 'spread' chooses the emptiest host, and 'pack' the fullest "
        "(default for a new zone: spread)",
    )
    parser.add_argument(
        "--heal",
        action=argparse.BooleanOptionalAction,
        help="Start a lost host's servers on other hosts automatically, if they have no local "
        "data. An application container loses what it wrote outside its volumes (default for "
        "a new zone: off)",
    )
    cpu = parser.add_mutually_exclusive_group()
    cpu.add_argument(
        "--cpu-model",
        metavar="<model>",
        help="Give new VMs this CPU model, so that they can migrate live between hosts with "
        "different CPUs. Every host must support the model",
    )
    cpu.add_argument(
        "--no-cpu-model",
        action="store_true",
        help="Give each new VM the CPU of its host (default for a new zone)",
    )
    parser.add_argument(
        "--prepaid",
        action=argparse.BooleanOptionalAction,
        help="Accept only the flavors from 'flavor create', whose servers count against no core "
        "or memory quota (admin only; default for a new zone: off)",
    )
    reach = parser.add_mutually_exclusive_group()
    flag: dict[str, Any] = {"dest": "public", "action": "store_const"}
    reach.add_argument(
        "--public", const=True, help="Let every project use the zone (admin only)", **flag
    )
    reach.add_argument(
        "--private",
        const=False,
        help="Let only the zone's owner and its members use the zone (admin only; default for a "
        "new zone)",
        **flag,
    )
    parser.add_argument(
        "--trusted",
        action=argparse.BooleanOptionalAction,
        help="Also accept servers whose create names no availability zone. An administrator must "
        "then approve each host (admin only; default for a new zone: off)",
    )


class CreateZone(base.NestedCommand, command.ShowOne):
    """Create a zone: a private availability zone for your own hosts

    The new zone is empty. Add hosts with 'host delegate' or 'pool create'. To create a server in
    the zone, pass the zone's availability_zone to 'openstack server create --availability-zone'.
    """

    EXAMPLES = ("zone create edge --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "name",
            metavar="<name>",
            help="The new zone's name, in lower-case letters, digits, dots and dashes",
        )
        parser.add_argument(
            "--availability-zone",
            metavar="<name>",
            help="The name of the availability zone in Nova (admin only; default: the zone's "
            "name, a dash, and the first 8 characters of the project's ID)",
        )
        _add_settings(parser)
        base.add_wait(parser, "the zone is registered in Nova")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        fields = base.given(parsed_args, "name", "availability_zone", *_SETTINGS)
        zone = self.client.create_zone(**fields)
        if parsed_args.wait:
            zone = self.wait(lambda: self.client.get_zone(zone.id), _REGISTERED, parsed_args)
        return base.show(zone, _ALL)


class ListZones(base.NestedCommand, command.Lister):
    """List the nested zones that your project owns or may use"""

    EXAMPLES = ("zone list", "zone list --member-status pending")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_listing(parser, "zones")
        parser.add_argument(
            "--member-status",
            type=str.lower,
            choices=("accepted", "pending", "rejected", "all"),
            help="List the zones whose invitation to your project has this status (default: "
            "accepted, together with your own zones and public zones)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects", "member_status")
        zones = base.paged(self.client.zones, parsed_args, **query)
        return base.listing(zones, (*_LONG, *_ROOM) if parsed_args.long else _BRIEF)


class ShowZone(base.NestedCommand, command.ShowOne):
    """Show a nested zone, with its free capacity and the flavors that fit"""

    EXAMPLES = ("zone show edge -f value -c availability_zone",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        zone = self.client.find_zone(parsed_args.zone)
        return base.show_with_flavors(zone, _ALL, self.client.zone_flavors)


class SetZone(base.NestedCommand):
    """Change a nested zone, or accept or reject an invitation to a zone

    A setting that you do not give keeps its value.
    """

    EXAMPLES = ("zone set edge --packing pack --heal", "zone set edge --accept")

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
                help=f"{word.title()} your project's invitation to the zone. {summary}".strip(" ."),
            )
        networks = parser.add_mutually_exclusive_group()
        networks.add_argument(
            "--network",
            action="append",
            metavar="<network>",
            help="Allow the zone's hosts to use this network with the attachments bridge and "
            "address-pair, although the zone's project does not own it. Replaces the zone's "
            "list of such networks (admin only; may be repeated)",
        )
        networks.add_argument(
            "--no-network",
            dest="network",
            action="store_const",
            const=[],
            help="Empty the list of networks that --network has allowed (admin only)",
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
    """Delete a nested zone, with its list of members and its events

    Reclaim the zone's hosts and delete its pools first.
    """

    EXAMPLES = ("zone delete edge --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        base.add_wait(parser, "the zone is deleted")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        zone = self.client.find_zone(parsed_args.zone)
        self.client.delete_zone(zone)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_zone(zone.id), (), parsed_args)
