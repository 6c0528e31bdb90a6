"""openstack nested flavor"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base

_FIELDS = ("id", "name", "vcpus", "ram", "disk")


class CreateFlavor(base.NestedCommand, command.Lister):
    """Create flavors for prepaid zones, or flavors with devices (admin only)

    Each new flavor is public, and copies the vCPUs, memory and root disk of an existing flavor.
    Without --device, the new flavors are for prepaid zones. The command is safe to repeat.
    """

    EXAMPLES = (
        "flavor create m1.tiny m1.small",
        "flavor create m1.large --device gpu:nvidia-a100=2",
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "models", nargs="+", metavar="<flavor>", help="The name or ID of each flavor to copy"
        )
        parser.add_argument(
            "--prefix",
            default="nested.",
            metavar="<text>",
            help="Start the name of each new flavor with this text (default: nested.)",
        )
        parser.add_argument(
            "--device",
            action="append",
            dest="devices",
            metavar="<type[:model][=count]>",
            help="Make the flavors request devices, such as gpu or gpu:nvidia-a100=2. 'zone show' "
            "lists the types and models (may be repeated)",
        )
        parser.add_argument(
            "--prepaid",
            action="store_true",
            help="With --device: make the flavors for prepaid zones (default: for other zones)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        models, prefix = parsed_args.models, parsed_args.prefix
        if devices := parsed_args.devices:
            made = self.client.create_device_flavors(models, devices, prefix, parsed_args.prepaid)
        else:
            made = self.client.create_prepaid_flavors(models, prefix)
        return base.listing(made, _FIELDS)
