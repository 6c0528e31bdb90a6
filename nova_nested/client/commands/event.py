"""openstack nested zone event list, and host event list"""

import argparse
from collections.abc import Iterator

from osc_lib.command import command

from nova_nested.client.commands import base
from nova_nested.client.commands.zone import add_zone
from nova_nested.client.resources import Event

_BRIEF = ("created_at", "name", "type", "user", "message")
_LONG = (*_BRIEF, "host_id", "user_id", "request_id", "id")


class _ListEvents(base.NestedCommand, command.Lister):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_paging(parser, "events")
        parser.add_argument("--long", action="store_true", help="Show more columns")

    def events(self, parsed: argparse.Namespace) -> Iterator[Event]:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        return base.listing(self.events(parsed_args), _LONG if parsed_args.long else _BRIEF)


class ListZoneEvents(_ListEvents):
    """List the events of a nested zone and of its hosts, pools and members, newest first

    Only the zone's owner can list the events. --long shows the IDs that --marker takes.
    """

    EXAMPLES = ("zone event list edge --limit 20",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        super().add_arguments(parser)

    def events(self, parsed: argparse.Namespace) -> Iterator[Event]:
        return base.paged(self.client.zone_events, parsed, zone=self.client.find_zone(parsed.zone))


class ListHostEvents(_ListEvents):
    """List the events of a delegated host, newest first

    Only the zone's owner can list the events. --long shows the IDs that --marker takes.
    """

    EXAMPLES = ("host event list edge-1 --limit 20",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", metavar="<host>", help="The host's name or ID")
        super().add_arguments(parser)

    def events(self, parsed: argparse.Namespace) -> Iterator[Event]:
        return base.paged(self.client.host_events, parsed, host=self.client.find_host(parsed.host))
