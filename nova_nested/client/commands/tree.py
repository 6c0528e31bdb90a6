"""openstack nested zone tree"""

import argparse
from concurrent import futures

from osc_lib import exceptions

from nova_nested.client import tree
from nova_nested.client.commands import base
from nova_nested.client.resources import Child, Host

_AT_ONCE = 8


class DrawTree(base.NestedCommand):
    """Draw a tree of zones, hosts and servers, with used and free capacity"""

    EXAMPLES = ("zone tree edge",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "zone",
            nargs="?",
            metavar="<zone>",
            help="Draw only this zone, by name or ID, and the zones whose hosts run in it "
            "(default: all zones)",
        )
        parser.add_argument(
            "--all-projects",
            action="store_true",
            help="Draw the zones of all projects (admin only)",
        )
        base.add_paging(parser, "hosts", "host name or ID")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        client, scope = self.client, base.given(parsed_args, "all_projects")
        only = client.find_zone(parsed_args.zone) if parsed_args.zone else None
        zones, every = list(client.zones(**scope)), list(client.hosts(**scope))
        own = [each for each in every if only is None or each.zone_id == only.id]
        children = self._children(_page(own, parsed_args), every)
        hosts = [each for each in every if each.id in children]
        if base.given(parsed_args, "limit", "marker"):
            in_view = {each.zone_id for each in hosts}
            zones = [each for each in zones if each.id in in_view]
        self.app.stdout.write(tree.Forest(zones, hosts, children).draw(only))

    def _children(self, hosts: list[Host], every: list[Host]) -> dict[str, list[Child]]:
        """The servers of these hosts, and of all hosts that stand on them, by host ID."""
        client, made_of = self.client, {each.parent_id: each for each in every}
        found: dict[str, list[Child]] = {}
        with futures.ThreadPoolExecutor(_AT_ONCE) as pool:
            while hosts:
                layer = dict(pool.map(lambda host: (host.id, list(client.children(host))), hosts))
                found |= layer
                above = (made_of.get(child.id) for each in layer.values() for child in each)
                hosts = [each for each in above if each and each.id not in found]
        return found


def _page(hosts: list[Host], parsed: argparse.Namespace) -> list[Host]:
    """The tree shows no IDs, so the marker may be a host's name too."""
    if parsed.marker is None:
        return hosts[: parsed.limit]
    for number, each in enumerate(hosts, 1):
        if parsed.marker in (each.id, each.name):
            return hosts[number:][: parsed.limit]
    raise exceptions.CommandError(
        f"No host here has the name or ID {parsed.marker}. See 'openstack nested host list'."
    )
