"""Making the flavors of prepaid zones."""

from collections.abc import Iterable
from typing import Any

from openstack import exceptions

from nova_nested.common import names


def create_flavors(cloud: Any, flavors: Iterable[Any], prefix: str) -> list[Any]:
    keys = (getattr(each, "id", each) for each in flavors)
    models = [cloud.compute.find_flavor(each, ignore_missing=False) for each in keys]
    for model in models:
        if not model.disk:
            raise exceptions.SDKException(f"Flavor {model.name} has no root disk. Choose another.")
    for resource_class in names.PREPAID_CLASSES.values():
        cloud.placement.put(
            f"/resource_classes/{resource_class}", microversion="1.7", raise_exc=True
        )
    return [_nested_copy(cloud.compute, prefix + each.name, each) for each in models]


def _nested_copy(compute: Any, name: str, model: Any) -> Any:
    """Safe to repeat, which also finishes a flavor that a failed run left half made."""
    size = {"vcpus": model.vcpus, "ram": model.ram, "disk": model.disk}
    flavor = next((each for each in compute.flavors() if each.name == name), None)
    if flavor is None:
        flavor = compute.create_flavor(name=name, **size)
    elif any(getattr(flavor, field) != amount for field, amount in size.items()):
        raise exceptions.SDKException(
            f"A flavor {name} of another size exists. Use another prefix."
        )
    specs: dict[str, str] = {}
    for (standard, nested), amount in zip(
        names.PREPAID_CLASSES.items(), size.values(), strict=True
    ):
        specs |= {f"resources:{standard}": "0", f"resources:{nested}": str(amount)}
    compute.create_flavor_extra_specs(flavor, specs)
    return flavor
