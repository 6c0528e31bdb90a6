"""Making flavors for prepaid zones and for devices, out of ordinary ones."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from openstack import exceptions

from nova_nested.common import devices, names

_LABEL = r"[a-z0-9]+(?:-[a-z0-9]+)*"
_DEVICE = re.compile(rf"({_LABEL})(?::({_LABEL}))?(?:=([1-9][0-9]?))?")
_LONGEST_LABEL = 48


@dataclasses.dataclass(frozen=True)
class _Device:
    """The devices of one type that a flavor is to ask for."""

    type: str
    model: str | None
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _DEVICE.fullmatch(text.lower())
        if not match or any(len(each or "") > _LONGEST_LABEL for each in match.groups()):
            raise exceptions.SDKException(
                f"{text!r} names no device. Give TYPE[:MODEL][=COUNT], such as gpu:nvidia-a100=2, "
                "with the type and the model that 'openstack nested zone show' lists."
            )
        return cls(match[1], match[2], int(match[3] or 1))

    def __str__(self) -> str:
        return f"{self.count}x{self.type}" + (f"-{self.model}" if self.model else "")

    @property
    def extra_specs(self) -> dict[str, str]:
        specs = {f"resources:{devices.resource_class(self.type)}": str(self.count)}
        if self.model:
            specs[f"trait:{devices.model_trait(self.type, self.model)}"] = "required"
        return specs


def create_prepaid(cloud: Any, flavors: Iterable[Any], prefix: str) -> list[Any]:
    models = _models(cloud, flavors, prepaid=True)
    return [_copy(cloud.compute, prefix + each.name, each, _prepaid_specs(each)) for each in models]


def create_with_devices(
    cloud: Any, flavors: Iterable[Any], wanted: Iterable[str], prefix: str, prepaid: bool
) -> list[Any]:
    parsed = sorted(map(_Device.parse, wanted), key=lambda each: each.type)
    _check(parsed)
    specs = {key: value for each in parsed for key, value in each.extra_specs.items()}
    suffix = "".join(f".{each}" for each in parsed) + ".prepaid" * prepaid
    return [
        _copy(
            cloud.compute,
            prefix + each.name + suffix,
            each,
            specs | (_prepaid_specs(each) if prepaid else {}),
        )
        for each in _models(cloud, flavors, prepaid)
    ]


def _check(wanted: Sequence[_Device]) -> None:
    if len({each.type for each in wanted}) < len(wanted):
        raise exceptions.SDKException(
            "A type of device is named twice. Name it once with a count, such as gpu=2."
        )
    if not 1 <= sum(each.count for each in wanted) <= devices.MOST_PER_SERVER:
        raise exceptions.SDKException(f"Ask for 1 to {devices.MOST_PER_SERVER} devices in all.")


def _models(cloud: Any, flavors: Iterable[Any], prepaid: bool) -> list[Any]:
    """Find the flavors to copy, and prepare Placement for prepaid copies."""
    keys = (getattr(each, "id", each) for each in flavors)
    models = [cloud.compute.find_flavor(each, ignore_missing=False) for each in keys]
    if not prepaid:
        return models
    for model in models:
        if not model.disk:
            raise exceptions.SDKException(
                f"Flavor {model.name} has no root disk. Copy a flavor that has a root disk."
            )
    for resource_class in names.PREPAID_CLASSES.values():
        cloud.placement.put(
            f"/resource_classes/{resource_class}", microversion="1.7", raise_exc=True
        )
    return models


def _size(model: Any) -> dict[str, int]:
    return {"vcpus": model.vcpus, "ram": model.ram, "disk": model.disk}


def _prepaid_specs(model: Any) -> dict[str, str]:
    specs: dict[str, str] = {}
    classes = names.PREPAID_CLASSES.items()
    for (standard, nested), amount in zip(classes, _size(model).values(), strict=True):
        specs |= {f"resources:{standard}": "0", f"resources:{nested}": str(amount)}
    return specs


def _copy(compute: Any, name: str, model: Any, specs: Mapping[str, str]) -> Any:
    """Safe to repeat, which also finishes a flavor that a failed run left half made."""
    flavor = next((each for each in compute.flavors() if each.name == name), None)
    if flavor is None:
        flavor = compute.create_flavor(name=name, **_size(model))
    elif _size(flavor) != _size(model):
        raise exceptions.SDKException(
            f"A flavor {name} of another size exists. Use another prefix."
        )
    compute.create_flavor_extra_specs(flavor, dict(specs))
    return flavor
