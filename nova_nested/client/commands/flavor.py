"""openstack nested flavor"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base

_FIELDS = ("id", "name", "vcpus", "ram", "disk")


class CreateFlavor(base.NestedCommand, command.Lister):
    """Copy ordinary flavors for prepaid zones, or with devices (admin only)"""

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
        parser.add_argument(
            "--device",
            action="append",
            dest="devices",
            metavar="<type[:model][=count]>",
            help="Ask for devices, such as gpu or gpu:nvidia-a100=2 (may be repeated)",
        )
        parser.add_argument(
            "--prepaid",
            action="store_true",
            help="With --device, make the flavors for prepaid zones. Without it, they always are",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        models, prefix = parsed_args.models, parsed_args.prefix
        if devices := parsed_args.devices:
            made = self.client.create_device_flavors(models, devices, prefix, parsed_args.prepaid)
        else:
            made = self.client.create_prepaid_flavors(models, prefix)
        return base.listing(made, _FIELDS)
