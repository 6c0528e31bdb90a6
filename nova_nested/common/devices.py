"""Placement's names for devices, and the devices that a flavor asks for.

A host only gives labels, such as the type "gpu" and the model "nvidia-a100". Every name that is
made of them starts with PREFIX, but for two standard classes. So no host can claim one of the
operator's traits or classes, such as that of a bare-metal flavor.
"""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Mapping
from typing import Self

PREFIX = "CUSTOM_NESTED_DEVICE_"
MOST_PER_SERVER = 16
NOT_LIVE = "A server with a device cannot be migrated live."
NOT_SUSPENDED = "A server with a device cannot be suspended. Pause it, stop it or shelve it."

_STANDARD_CLASSES = {"gpu": "PGPU", "fpga": "FPGA"}
_STANDARD_TYPES = {name: kind for kind, name in _STANDARD_CLASSES.items()}
# Nova lets a flavor put resources and traits into named groups.
_EXTRA_SPEC = re.compile(r"(resources|trait)[\w-]{0,64}:([A-Z0-9_]+)", re.ASCII)


def resource_class(device_type: str) -> str:
    return _STANDARD_CLASSES.get(device_type) or _name(device_type)


def is_class(name: str) -> bool:
    return name in _STANDARD_TYPES or name.startswith(PREFIX)


def model_trait(device_type: str, model: str) -> str:
    """The trait of a model. It names the type too, since a host's traits hold for all classes."""
    return _name(f"{device_type}-{model}")


def runtime_trait(device_type: str, runtime: str) -> str:
    """The trait of a host whose devices of this type are for this runtime."""
    return _name(f"{device_type}-for-{runtime}")


def _name(label: str) -> str:
    return PREFIX + label.upper().replace("-", "_")


def _label(name: str) -> str:
    return _STANDARD_TYPES.get(name) or name.removeprefix(PREFIX).lower().replace("_", "-")


@dataclasses.dataclass(frozen=True)
class DeviceRequest:
    """The devices that a flavor asks for. False if it asks for none."""

    # By resource class.
    counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The traits of models.
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()

    @classmethod
    def of(cls, extra_specs: Mapping[str, str]) -> Self:
        counts = collections.Counter[str]()
        traits: dict[str, set[str]] = collections.defaultdict(set)
        for key, value in extra_specs.items():
            if not (match := _EXTRA_SPEC.fullmatch(key)):
                continue
            scope, name = match.groups()
            if scope == "trait" and name.startswith(PREFIX):
                traits[value].add(name)
            elif scope == "resources" and is_class(name):
                # Nova too ignores an amount that is no number.
                with contextlib.suppress(ValueError):
                    counts[name] += max(int(value), 0)
        return cls(dict(+counts), frozenset(traits["required"]), frozenset(traits["forbidden"]))

    def __bool__(self) -> bool:
        return bool(self.counts)

    def __str__(self) -> str:
        amounts = " and ".join(f"{n} {_label(name)}" for name, n in sorted(self.counts.items()))
        models = ", ".join(sorted(map(_label, self.required)))
        return f"{amounts} ({models})" if models else amounts

    @property
    def is_only_for_delegated_hosts(self) -> bool:
        """Whether it has one of our own names. The cloud's own hosts may have a standard class."""
        return any(each.startswith(PREFIX) for each in (*self.counts, *self.required))

    def traits_for(self, runtime: str) -> frozenset[str]:
        """The traits that the host of a server of this runtime has to have."""
        return self.required | {runtime_trait(_label(each), runtime) for each in self.counts}
