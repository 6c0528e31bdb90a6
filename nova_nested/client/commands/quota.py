"""openstack nested quota"""

import argparse

from osc_lib.command import command

from nova_nested.client.commands import base

_LIMITS = {
    "zones": "zones that the project may have",
    "hosts": "hosts that the project may have, in all its zones",
    "pools": "pools that the project may have",
    "tokens": "unused join tokens that the project may have",
    "zone_vcpus": "vCPUs that one zone's hosts offer together",
    "zone_memory_mb": "MiB of memory that one zone's hosts offer together",
    "zone_disk_gb": "GiB of disk that one zone's hosts offer together",
}


def limit(text: str) -> int | None:
    try:
        return None if text == "default" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError("give a whole number, or default") from None


class ShowQuota(base.NestedCommand, command.ShowOne):
    """Show a project's quota of zones, hosts, pools, join tokens and zone capacity"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "project",
            nargs="?",
            metavar="<project>",
            help="The project's name or ID (default: your own project)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        quota = self.client.get_quota(self.project_id(parsed_args.project))
        return base.show(quota, ("project_id", *_LIMITS))


class SetQuota(base.NestedCommand):
    """Change a project's quota of zones, hosts, pools, tokens and capacity (admin only)

    The value 'default' returns a limit to the cloud's default, from the section [quota] of
    nova-nested.conf. A lower limit removes nothing that the project already has.
    """

    EXAMPLES = ("quota set PROJECT_ID --hosts 2000 --tokens default",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("project", metavar="<project>", help="The project's name or ID")
        for name, summary in _LIMITS.items():
            parser.add_argument(
                f"--{name.replace('_', '-')}",
                type=limit,
                default=argparse.SUPPRESS,
                metavar="<n|default>",
                help=f"The most {summary}",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        limits = base.passed(parsed_args, *_LIMITS)
        self.client.update_quota(self.project_id(parsed_args.project), **limits)
