"""What the controller writes on a zone's aggregate. None of it grows with the zone.

The scheduler and the middleware read only this and `zone_details`, so they work while nova-nested
is down.
"""

import dataclasses
import operator
import re
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from nova_nested.common.workloads import Workload

PREFIX = "nested:"
AVAILABILITY_ZONE = "availability_zone"
ZONE = PREFIX + "zone"
OWNER = PREFIX + "owner"
_PACKING = PREFIX + "packing"
_PREPAID = PREFIX + "prepaid"
_PUBLIC = PREFIX + "public"
TRUSTED = PREFIX + "trusted"
_RUNS = PREFIX + "runs"
_LARGEST = PREFIX + "largest"
_AT_QUOTA = PREFIX + "at_quota"
_GROWTH = PREFIX + "growth"
DETAILS = PREFIX + "details"

# A lineage has to fit the 255 characters of a metadata value.
DEEPEST = 5
_NETWORK_PREFIX_LENGTH, _MOST_NETWORKS = 8, 28
_EVERY_NETWORK = "*"
_MOST_SIZES = 9
_SPREAD = "spread"

# vCPUs, MiB of memory and GiB of disk.
Amounts = tuple[int, ...]


def machine_id(nova_name: str) -> str:
    """Name a physical machine in a fixed length."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, nova_name))


def holds(size: Amounts, wanted: Amounts) -> bool:
    return all(map(operator.ge, size, wanted))


def largest_among(sizes: Iterable[Amounts]) -> tuple[Amounts, ...]:
    """The sizes that no other holds. Those beyond a metadata value's room are merged into one."""
    kept: list[Amounts] = []
    for size in sorted(set(sizes), reverse=True):
        if not any(holds(each, size) for each in kept):
            kept.append(size)
    if len(kept) > _MOST_SIZES:
        kept[_MOST_SIZES - 1 :] = [tuple(map(max, *kept[_MOST_SIZES - 1 :]))]
    return tuple(kept)


@dataclasses.dataclass(frozen=True)
class Lineage:
    """What a host stands on: its parent, that one's host's parent and so on, then metal."""

    machine: str
    parents: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Reach:
    """The networks that a host can take a server on, by the starts of their IDs.

    It only steers the scheduler. The worker checks whole IDs.
    """

    text: str = _EVERY_NETWORK

    @classmethod
    def of(cls, network_ids: Collection[str] | None) -> Self:
        if network_ids is None or len(network_ids) > _MOST_NETWORKS:
            return cls()
        return cls(",".join(sorted(each[:_NETWORK_PREFIX_LENGTH] for each in network_ids)))

    @property
    def is_everything(self) -> bool:
        return self.text == _EVERY_NETWORK

    def covers(self, network_ids: Iterable[str]) -> bool:
        starts = {each[:_NETWORK_PREFIX_LENGTH] for each in network_ids}
        return self.is_everything or starts.issubset(self.text.split(","))


@dataclasses.dataclass(frozen=True)
class ZoneMetadata:
    """What the scheduler and the middleware know of a zone as a whole."""

    zone_id: str
    availability_zone: str
    owner: str
    packing: str = _SPREAD
    prepaid: bool = False
    runs: frozenset[Workload] = frozenset()
    public: bool = False
    trusted: bool = False
    # The largest servers that its hosts take when empty. Only to say why none is found.
    largest: tuple[Amounts, ...] = ()
    # The names of the quotas that its hosts have reached. Only to say why there is no room.
    at_quota: tuple[str, ...] = ()
    # Why its pools start no more hosts, as a value of `standby.Limit`. Also only to say why.
    growth: str = ""
    # The UUID of the aggregate that has the zone's members and hosts.
    details: str = ""

    def to_metadata(self) -> dict[str, str]:
        """Defaults are left out, since Nova reads each item once for each of the zone's hosts."""
        optional = {
            _PACKING: self.packing * (self.packing != _SPREAD),
            _PREPAID: "true" * self.prepaid,
            _PUBLIC: "true" * self.public,
            TRUSTED: "true" * self.trusted,
            _RUNS: ",".join(f"{each.runtime}/{each.architecture}" for each in sorted(self.runs)),
            _LARGEST: ",".join("/".join(map(str, each)) for each in self.largest),
            _AT_QUOTA: ",".join(self.at_quota),
            _GROWTH: self.growth,
            DETAILS: self.details,
        }
        always = {AVAILABILITY_ZONE: self.availability_zone, ZONE: self.zone_id, OWNER: self.owner}
        return always | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], aggregate_uuid: str) -> Self | None:
        """Parse an aggregate's metadata, never failing: a zone with no owner admits nobody."""
        if ZONE not in metadata:
            return None
        runs = (each.partition("/") for each in metadata.get(_RUNS, "").split(",") if each)
        sizes = re.findall(r"([0-9]+)/([0-9]+)/([0-9]+)", metadata.get(_LARGEST, ""))
        return cls(
            zone_id=metadata[ZONE],
            availability_zone=metadata.get(AVAILABILITY_ZONE, ""),
            owner=metadata.get(OWNER, ""),
            packing=metadata.get(_PACKING, _SPREAD),
            prepaid=metadata.get(_PREPAID) == "true",
            runs=frozenset(Workload(runtime, architecture) for runtime, _, architecture in runs),
            public=metadata.get(_PUBLIC) == "true",
            trusted=metadata.get(TRUSTED) == "true",
            largest=tuple(tuple(map(int, each)) for each in sizes),
            at_quota=tuple(re.findall(r"\w+", metadata.get(_AT_QUOTA, ""))),
            growth=metadata.get(_GROWTH, ""),
            details=metadata.get(DETAILS, aggregate_uuid),
        )

    @staticmethod
    def marks(aggregate: Any) -> bool:
        """Whether one of Nova's aggregates is a nested zone's."""
        return ZONE in aggregate.metadata

    @classmethod
    def among(cls, aggregates: Iterable[Any]) -> Self | None:
        """The metadata of the nested zone among Nova's aggregates, if there is one."""
        found = (cls.from_metadata(each.metadata, each.uuid) for each in aggregates)
        return next(filter(None, found), None)
