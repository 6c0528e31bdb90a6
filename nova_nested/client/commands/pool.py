"""openstack nested pool"""

import argparse
from typing import Any

from osc_lib.command import command

from nova_nested.client import references
from nova_nested.client.commands import base
from nova_nested.client.commands.zone import add_zone
from nova_nested.common import names

_BRIEF = ("id", "name", "status", "size", "host_count", "ready_count")
_LONG = (*_BRIEF, "zone_id", "min_size", "max_size", "heal", "flavor_id", "image_id")
_SETTINGS = (
    "size",
    "min_size",
    "max_size",
    "headroom",
    "idle_minutes",
    "consolidate",
    "heal",
    "availability_zone",
    "key_name",
    "wanted_attachment",
    "root_volume_gb",
)
_CLEARABLE: tuple[tuple[str, str, Any], ...] = (
    ("availability-zone", "availability_zone", None),
    ("key-name", "key_name", None),
    ("security-group", "security_groups", []),
)
_ALL = (
    *_LONG,
    *("waiting_count", "headroom", "idle_minutes", "consolidate"),
    *("network_id", "availability_zone", "key_name", "security_groups", "wanted_attachment"),
    *("root_volume_gb", "trust_id", "conditions", "project_id", "project_name"),
    *("created_at", "updated_at"),
)


def _add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pool", metavar="<pool>", help="The pool's name or ID")


class _PoolWriter(base.NestedCommand):
    def add_settings(self, parser: argparse.ArgumentParser, is_new: bool) -> None:
        def add(option: str, summary: str, **more: Any) -> None:
            parser.add_argument(option, default=argparse.SUPPRESS, help=summary, **more)

        for name in ("flavor", "image", "network"):
            add(f"--{name}", f"The parents' {name}", metavar=f"<{name}>", required=is_new)
        add(
            "--size",
            "How many hosts to hold, within any bounds (at first 1, or 0 with --min 0)",
            type=int,
            metavar="<n>",
        )
        for bound, word in (("min", "fewest"), ("max", "most")):
            summary = f"The {word} hosts, when the size follows demand"
            add(f"--{bound}", summary, dest=f"{bound}_size", type=base.limit, metavar="<n|none>")
        add(
            "--headroom",
            "Keep this many hosts' worth of room free, so that the next creates need not wait",
            type=base.limit,
            metavar="<n|none>",
        )
        add(
            "--idle-minutes",
            "Give back a host that has been empty for this long (with --min 0 or --headroom, 10)",
            type=base.limit,
            metavar="<minutes|none>",
        )
        add(
            "--consolidate",
            "Which moves may empty a host to save it: live (at first), also cold ones that stop "
            "a server, or never any",
            type=str.lower,
            choices=("live", "cold", "never"),
        )
        add(
            "--heal",
            "Replace a host that stays silent. Its servers are rebuilt, and keep only volumes",
            action=argparse.BooleanOptionalAction,
        )
        add(
            "--boot-from-volume",
            "Boot each parent from a new volume of this many GiB",
            dest="root_volume_gb",
            type=base.limit,
            metavar="<size|none>",
        )
        add("--availability-zone", "Where the parents run", metavar="<zone>")
        add("--key-name", "A key pair for the parents", metavar="<name>")
        add(
            "--security-group",
            "A security group for the parents (may be repeated)",
            dest="security_groups",
            action="append",
            metavar="<group>",
        )
        for name, dest, empty in () if is_new else _CLEARABLE:
            summary = f"Undo --{name}, for parents that are booted from now on"
            add(f"--no-{name}", summary, dest=dest, action="store_const", const=empty)
        add(
            "--attachment",
            "How servers get onto their networks (at first auto)",
            dest="wanted_attachment",
            type=str.lower,
            choices=("auto", *names.ATTACHMENTS),
        )
        base.add_wait(parser, "the pool is READY")

    def fields(self, parsed: argparse.Namespace) -> dict[str, Any]:
        named = base.passed(parsed, *_SETTINGS, *references.NAMES)
        return references.resolve(self.app.client_manager.sdk_connection, named)

    def finished(self, pool: Any, parsed: argparse.Namespace) -> Any:
        if not parsed.wait:
            return pool
        return self.wait(lambda: self.client.get_pool(pool.id), ["READY"], parsed)


class CreatePool(_PoolWriter, command.ShowOne):
    """Have parents booted as you, joined to a zone, and held at a number"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        parser.add_argument("name", metavar="<name>", help="The new pool's name")
        self.add_settings(parser, is_new=True)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        zone = self.client.find_zone(parsed_args.zone)
        pool = self.client.create_pool(
            zone_id=zone.id, name=parsed_args.name, **self.fields(parsed_args)
        )
        return base.show(self.finished(pool, parsed_args), _ALL)


class SetPool(_PoolWriter):
    """Change a pool. A new flavor, image or network replaces its hosts one at a time"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_pool(parser)
        self.add_settings(parser, is_new=False)
        parser.add_argument(
            "--renew-trust", action="store_true", help="Boot parents as you from now on"
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pool, fields = self.client.find_pool(parsed_args.pool), self.fields(parsed_args)
        self.client.update_pool(pool, renew_trust=parsed_args.renew_trust, **fields)
        self.finished(pool, parsed_args)


class ListPools(base.NestedCommand, command.Lister):
    """List pools of delegated hosts"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_listing(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        pools = base.paged(self.client.pools, parsed_args, **query)
        return base.listing(pools, _LONG if parsed_args.long else _BRIEF)


class ShowPool(base.NestedCommand, command.ShowOne):
    """Show a pool, and why it is not at its size if it is not"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_pool(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        return base.show(self.client.find_pool(parsed_args.pool), _ALL)


class DeletePool(base.NestedCommand):
    """Delete a pool whose hosts have no servers, with its parents and its trust"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_pool(parser)
        base.add_wait(parser, "the pool is gone")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pool = self.client.find_pool(parsed_args.pool)
        self.client.delete_pool(pool)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_pool(pool.id), (), parsed_args)
