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
            add(
                f"--{name}",
                f"The {name} of the parents, by name or ID",
                metavar=f"<{name}>",
                required=is_new,
            )
        add(
            "--size",
            "The number of hosts to keep. It must be within --min and --max (default for a new "
            "pool: 1, or 0 if --min is 0)",
            type=int,
            metavar="<n>",
        )
        for bound, word in (("min", "fewest"), ("max", "most")):
            summary = (
                f"The {word} hosts that the pool keeps. With --min and --max, the pool's size "
                "follows demand (default for a new pool: none)"
            )
            add(f"--{bound}", summary, dest=f"{bound}_size", type=base.limit, metavar="<n|none>")
        add(
            "--headroom",
            "With --min and --max: keep the capacity of this many hosts free, so that new servers "
            "need not wait for a parent to boot (default for a new pool: none)",
            type=base.limit,
            metavar="<n|none>",
        )
        add(
            "--idle-minutes",
            "With --min and --max: remove a host that has been empty for this long, and delete "
            "its parent (default: 10 if --min is 0 or --headroom is set. Otherwise the pool "
            "shrinks when its use is low)",
            type=base.limit,
            metavar="<minutes|none>",
        )
        add(
            "--consolidate",
            "Which moves the pool may make to empty and remove a host: 'live' stops no server, "
            "'cold' also stops servers for their moves, and 'never' makes no move (default for a "
            "new pool: live)",
            type=str.lower,
            choices=("live", "cold", "never"),
        )
        add(
            "--heal",
            "Replace a host that stays offline, and rebuild its servers on other hosts. The "
            "servers keep their volumes, and lose their local disks (default for a new pool: off)",
            action=argparse.BooleanOptionalAction,
        )
        add(
            "--boot-from-volume",
            "Boot each parent from a new volume of this many GiB, which is deleted with the "
            "parent (default for a new pool: none, which uses the flavor's disk)",
            dest="root_volume_gb",
            type=base.limit,
            metavar="<size|none>",
        )
        add(
            "--availability-zone",
            "The availability zone in which the parents boot (default for a new pool: Nova "
            "chooses)",
            metavar="<zone>",
        )
        add(
            "--key-name",
            "A key pair of yours for the parents (default for a new pool: none)",
            metavar="<name>",
        )
        add(
            "--security-group",
            "A security group for the parents, by name or ID (may be repeated; default for a new "
            "pool: the project's default group)",
            dest="security_groups",
            action="append",
            metavar="<group>",
        )
        for name, dest, empty in () if is_new else _CLEARABLE:
            summary = f"Clear --{name}. This affects only the parents that boot afterwards"
            add(f"--no-{name}", summary, dest=dest, action="store_const", const=empty)
        add(
            "--attachment",
            "How the pool's hosts connect their servers to networks. With 'auto', the cloud "
            "chooses (default for a new pool: auto)",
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
    """Create a pool, which boots servers and joins them to a zone as hosts

    These servers are the parents of the pool's hosts. The pool boots them as your user and under
    your project's quota, through a Keystone trust. It keeps a fixed number of hosts, or with --min
    and --max it follows demand. The image must run its user data, and the network must reach the
    gateway.
    """

    EXAMPLES = (
        "pool create edge workers --flavor m1.large --image debian --network private --size 3",
        "pool create edge burst --flavor m1.large --image debian --network private --min 0 --max "
        "10",
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_zone(parser)
        parser.add_argument(
            "name",
            metavar="<name>",
            help="The new pool's name, in lower-case letters, digits, dots and dashes",
        )
        self.add_settings(parser, is_new=True)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        zone = self.client.find_zone(parsed_args.zone)
        pool = self.client.create_pool(
            zone_id=zone.id, name=parsed_args.name, **self.fields(parsed_args)
        )
        return base.show(self.finished(pool, parsed_args), _ALL)


class SetPool(_PoolWriter):
    """Change a pool's size or settings

    A new flavor, image or network replaces the pool's hosts one at a time. The pool drains a host
    before it deletes the host's parent. A setting that you do not give keeps its value.
    """

    EXAMPLES = ("pool set workers --size 5 --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_pool(parser)
        self.add_settings(parser, is_new=False)
        parser.add_argument(
            "--renew-trust",
            action="store_true",
            help="Replace the pool's Keystone trust, so that new parents boot as your user",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pool, fields = self.client.find_pool(parsed_args.pool), self.fields(parsed_args)
        self.client.update_pool(pool, renew_trust=parsed_args.renew_trust, **fields)
        self.finished(pool, parsed_args)


class ListPools(base.NestedCommand, command.Lister):
    """List pools of delegated hosts"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        base.add_listing(parser, "pools")

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        query = base.given(parsed_args, "status", "all_projects")
        pools = base.paged(self.client.pools, parsed_args, **query)
        return base.listing(pools, _LONG if parsed_args.long else _BRIEF)


class ShowPool(base.NestedCommand, command.ShowOne):
    """Show a pool

    If the pool has fewer hosts than it should have, the field 'conditions' says why.
    """

    EXAMPLES = ("pool show workers -c status -c conditions",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_pool(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> base.Shown:
        return base.show(self.client.find_pool(parsed_args.pool), _ALL)


class DeletePool(base.NestedCommand):
    """Delete a pool, with its hosts, their parents and its Keystone trust

    The pool's hosts must have no servers. Move or delete the servers first.
    """

    EXAMPLES = ("pool delete workers --wait",)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_pool(parser)
        base.add_wait(parser, "the pool is deleted")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pool = self.client.find_pool(parsed_args.pool)
        self.client.delete_pool(pool)
        if parsed_args.wait:
            self.wait(lambda: self.client.get_pool(pool.id), (), parsed_args)
