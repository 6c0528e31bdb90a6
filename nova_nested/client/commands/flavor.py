"""openstack nested flavor"""

import argparse
from typing import Any

from osc_lib import exceptions
from osc_lib.command import command

from nova_nested.client.commands import base
from nova_nested.common import names

_FIELDS = ("id", "name", "vcpus", "ram", "disk")


class CreateFlavor(base.NestedCommand, command.Lister):
    """Make the flavors for prepaid zones out of ordinary ones (admin only)"""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "models", nargs="+", metavar="<flavor>", help="Flavors to copy sizes of"
        )
        parser.add_argument(
            "--prefix",
            default="nested.",
            metavar="<text>",
            help="Starts each name (default: nested.)",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> base.Listed:
        cloud = self.app.client_manager.sdk_connection
        models = [cloud.compute.find_flavor(m, ignore_missing=False) for m in parsed_args.models]
        for model in models:
            if not model.disk:
                raise exceptions.CommandError(
                    f"Flavor {model.name} has no root disk. Choose another."
                )
        for resource_class in names.PREPAID_CLASSES.values():
            cloud.placement.put(
                f"/resource_classes/{resource_class}", microversion="1.7", raise_exc=True
            )
        made = [_nested_copy(cloud.compute, parsed_args.prefix + m.name, m) for m in models]
        return base.listing(made, _FIELDS)


def _nested_copy(compute: Any, name: str, model: Any) -> Any:
    """Safe to repeat, which also finishes a flavor that a failed run left half made."""
    size = {"vcpus": model.vcpus, "ram": model.ram, "disk": model.disk}
    flavor = next((each for each in compute.flavors() if each.name == name), None)
    if flavor is None:
        flavor = compute.create_flavor(name=name, **size)
    elif any(getattr(flavor, field) != amount for field, amount in size.items()):
        raise exceptions.CommandError(
            f"A flavor {name} of another size exists. Use another --prefix."
        )
    specs: dict[str, str] = {}
    for (standard, nested), amount in zip(
        names.PREPAID_CLASSES.items(), size.values(), strict=True
    ):
        specs |= {f"resources:{standard}": "0", f"resources:{nested}": str(amount)}
    compute.create_flavor_extra_specs(flavor, specs)
    return flavor
