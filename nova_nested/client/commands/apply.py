"""openstack nested zone apply"""

import argparse
from pathlib import Path

from osc_lib import exceptions

from nova_nested.client import declaration
from nova_nested.client.commands import base


class ApplyZones(base.NestedCommand):
    """Make zones, their members and their pools match a YAML file

    The command removes the members and pools that a zone's list in the file lacks, and resets a
    setting that the file leaves out to its default. It does not change a zone that the file does
    not name. If a zone in the file has no key 'members' or 'pools', its members or pools stay as
    they are.
    """

    EXAMPLES = ("zone apply zones.yaml --dry-run", "zone apply zones.yaml")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "file", type=Path, metavar="<file>", help="The YAML file that declares the zones"
        )
        parser.add_argument(
            "--dry-run",
            action="store_true",
            help="Change nothing. Print the changes that the file would make",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        try:
            with parsed_args.file.open("rb") as file:
                content = file.read(declaration.MOST_BYTES + 1)
        except OSError as error:
            raise exceptions.CommandError(
                f"Cannot read {parsed_args.file}: {error.strerror}."
            ) from None
        try:
            changes = self.client.plan_zones(content)
            for change in changes:
                print(change.summary, file=self.app.stdout)
                if not parsed_args.dry_run:
                    change.make()
        except declaration.Mistake as error:
            raise exceptions.CommandError(f"{parsed_args.file}, {error}") from None
        if not changes:
            print("Nothing to change.", file=self.app.stdout)
