"""Nova's flavors."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from nova_nested.cloud import rest
from nova_nested.protocol.messages import Size


class Flavor(msgspec.Struct, frozen=True):
    """A flavor, as Nova lists it."""

    id: str
    name: str
    vcpus: int
    ram: int
    disk: int
    ephemeral: int = msgspec.field(name="OS-FLV-EXT-DATA:ephemeral", default=0)
    swap: int = 0
    extra_specs: dict[str, str] = {}

    @property
    def size(self) -> Size:
        return Size(self.vcpus, self.ram, self.disk + self.ephemeral + math.ceil(self.swap / 1024))

    @property
    def resources(self) -> dict[str, int]:
        """What a server of it takes in Placement."""
        wanted = {"VCPU": self.vcpus, "MEMORY_MB": self.ram, "DISK_GB": self.size.disk_gb}
        wanted |= {name: int(n) for name, n in self._specs("resources").items() if n.isdecimal()}
        return {name: amount for name, amount in wanted.items() if amount}

    @property
    def required_traits(self) -> set[str]:
        return {name for name, value in self._specs("trait").items() if value == "required"}

    def _specs(self, scope: str) -> dict[str, str]:
        parts = ((key.partition(":"), value) for key, value in self.extra_specs.items())
        return {name: value for (prefix, _, name), value in parts if prefix == scope}


def visible_to(cloud: rest.Cloud, token: str) -> Iterator[Flavor]:
    """The flavors that the user's own token sees, since private flavors are each project's."""
    own, query = {"headers": {"X-Auth-Token": token}, "authenticated": False}, dict[str, Any]()
    while True:
        page = cloud.nova.send("GET", "/flavors/detail", params=query, **own)
        yield from msgspec.convert(page["flavors"], list[Flavor])
        if not page["flavors"] or not page.get("flavors_links"):
            return
        query = {"marker": page["flavors"][-1]["id"]}
