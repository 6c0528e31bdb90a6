"""openstack nested flavor"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base

_FIELDS = ("id", "name", "vcpus", "ram", "disk")


class CreateFlavor(base.NestedCommand, command.Lister):
    """Make the flavors for prepaid zones out of ordinary ones (admin only)"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "models", nargs="+", metavar="<flavor>", help="Flavors to copy sizes of"
        )
        parser.add_argument(
            "--prefix",
            default="nested.",
            metavar="<text>",
            help="Starts each name (default: nested.)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        made = self.client.create_prepaid_flavors(parsed_args.models, parsed_args.prefix)
        return base.listing(made, _FIELDS)
