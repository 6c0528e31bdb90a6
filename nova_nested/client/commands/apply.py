"""openstack nested zone apply"""

import argparse
from pathlib import Path

from osc_lib import exceptions

from nova_nested.client import declaration
from nova_nested.client.commands import base


class ApplyZones(base.NestedCommand):
    """Make zones, their members and their pools match a YAML file

    Zones that the file does not name are left alone, and so are the members or the pools of a
    zone for which it does not have that key.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="<file>", help="The YAML file")
        parser.add_argument("--dry-run", action="store_true", help="Only show what would change")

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
