"""openstack nested zone tree"""

import argparse
from concurrent import futures

from nova_nested.client import tree
from nova_nested.client.commands import base

_AT_ONCE = 8


class DrawTree(base.NestedCommand):
    """Draw zones, hosts and their servers, with used and free capacity"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "zone", nargs="?", metavar="<zone>", help="Only this zone, and what stands on it"
        )
        parser.add_argument(
            "--all-projects", action="store_true", help="Of every project (admin only)"
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        client, scope = self.client, base.given(parsed_args, "all_projects")
        only = client.find_zone(parsed_args.zone) if parsed_args.zone else None
        hosts = list(client.hosts(**scope))
        with futures.ThreadPoolExecutor(_AT_ONCE) as pool:
            children = dict(pool.map(lambda host: (host.id, list(client.children(host))), hosts))
        self.app.stdout.write(tree.Forest(list(client.zones(**scope)), hosts, children).draw(only))
