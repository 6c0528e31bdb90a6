"""openstack nested host upgrade"""

import argparse
import time
from typing import Any

from osc_lib import exceptions

from nova_nested.client.commands import base

_POLL_SECONDS = 2
_UNDER_WAY = ("waiting", "running")


class UpgradeHost(base.NestedCommand):
    """Upgrade the agent of a host, or of a zone's hosts one at a time

    Servers keep running. The cloud can upgrade only the hosts of pools, and machines that allow
    upgrades. On any other machine, run 'nova-nested-agent upgrade' as root.
    """

    EXAMPLES = ("host upgrade edge-1 --wait", "host upgrade --zone edge --wait")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("host", nargs="?", metavar="<host>", help="The host's name or ID")
        what.add_argument(
            "--zone", metavar="<zone>", help="Upgrade every host of this zone, by name or ID"
        )
        base.add_wait(parser, "every upgrade has ended. --wait-timeout applies to each host")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if parsed_args.zone:
            asked = self.client.upgrade_zone(self.client.find_zone(parsed_args.zone))
        else:
            asked = self.client.upgrade_host(self.client.find_host(parsed_args.host))
        not_upgraded = 0
        # In the order of their turns.
        for each in sorted(asked, key=lambda each: each["upgrade"]["since"]):
            upgrade = each["upgrade"]
            if parsed_args.wait and upgrade["state"] in _UNDER_WAY:
                upgrade = self._wait(each["id"], each["name"], parsed_args.wait_timeout)
            print(f"{each['name']}: {base.upgrade_in_words(upgrade)}", file=self.app.stdout)
            not_upgraded += upgrade["state"] in ("failed", "skipped")
        if not_upgraded:
            raise exceptions.CommandError(
                f"{not_upgraded} of {len(asked)} host(s) were not upgraded. Fix the causes above, "
                "and upgrade again."
            )

    def _wait(self, host_id: str, name: str, seconds: int) -> Any:
        deadline = time.monotonic() + seconds
        while (upgrade := self.client.get_host(host_id).upgrade)["state"] in _UNDER_WAY:
            if time.monotonic() >= deadline:
                raise exceptions.CommandError(
                    f"Gave up waiting for {name}, whose upgrade goes on. "
                    "See 'openstack nested host show'."
                )
            time.sleep(_POLL_SECONDS)
        return upgrade
