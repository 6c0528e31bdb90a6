"""openstack nested quota"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base

_LIMITS = {
    "zones": "Zones",
    "hosts": "Hosts",
    "pools": "Pools",
    "tokens": "Unused join tokens",
    "zone_vcpus": "vCPUs that one zone's hosts offer together",
    "zone_memory_mb": "MiB of memory that one zone's hosts offer together",
    "zone_disk_gb": "GiB of disk that one zone's hosts offer together",
}


def limit(text: str) -> int | None:
    return None if text == "default" else int(text)


class ShowQuota(base.NestedCommand, command.ShowOne):
    """Show a project's quota of zones, hosts and join tokens"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "project", nargs="?", metavar="<project>", help="Name or ID (default: your own)"
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        quota = self.client.get_quota(self.project_id(parsed_args.project))
        return base.show(quota, ("project_id", *_LIMITS))


class SetQuota(base.NestedCommand):
    """Change a project's quota of zones, hosts and join tokens (admin only)"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("project", metavar="<project>", help="Name or ID")
        for name, summary in _LIMITS.items():
            parser.add_argument(
                f"--{name.replace('_', '-')}",
                type=limit,
                default=argparse.SUPPRESS,
                metavar="<n|default>",
                help=summary,
            )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        limits = base.passed(parsed_args, *_LIMITS)
        self.client.update_quota(self.project_id(parsed_args.project), **limits)
