"""What the controller writes on a zone's aggregate.

The scheduler and the middleware read nothing else, so they work while nova-nested is down.
"""

import dataclasses
import json
import operator
import re
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

from nova_nested.common import names
from nova_nested.common.workloads import Workload

PREFIX = "nested:"
AVAILABILITY_ZONE = "availability_zone"
ZONE = PREFIX + "zone"
OWNER = PREFIX + "owner"
_PACKING = PREFIX + "packing"
_PREPAID = PREFIX + "prepaid"
_PUBLIC = PREFIX + "public"
TRUSTED = PREFIX + "trusted"
_MEMBER = PREFIX + "member:"
_RUNS = PREFIX + "runs"
_LINEAGE = PREFIX + "lineage:"
_PARENT = PREFIX + "parent:"
_REACH = PREFIX + "reach:"
_LARGEST = PREFIX + "largest"
_AT_QUOTA = PREFIX + "at_quota"
_SETTINGS = PREFIX + "settings:"
_EMPTYING = PREFIX + "emptying:"

# A lineage has to fit the 255 characters of a metadata value.
DEEPEST = 5
_NETWORK_PREFIX_LENGTH, _MOST_NETWORKS = 8, 28
_EVERY_NETWORK = "*"
_MOST_SIZES = 9
_LONGEST_VALUE = 255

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


def parent_key(server_id: str) -> str:
    """The key whose value is the ID of the host that this server is."""
    return _PARENT + server_id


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
    """All that the scheduler and the middleware know of a zone."""

    zone_id: str
    availability_zone: str
    owner: str
    packing: str = "spread"
    prepaid: bool = False
    runs: frozenset[Workload] = frozenset()
    # By host ID, for the hosts that have a parent.
    lineages: Mapping[str, Lineage] = dataclasses.field(default_factory=dict)

    # By host ID.
    reaches: Mapping[str, Reach] = dataclasses.field(default_factory=dict)
    public: bool = False
    trusted: bool = False
    members: frozenset[str] = frozenset()
    # The largest servers that its hosts take when empty. Only to say why none is found.
    largest: tuple[Amounts, ...] = ()
    # The names of the quotas that its hosts have reached. Only to say why there is no room.
    at_quota: tuple[str, ...] = ()
    # The IDs of the hosts that a drain, an evacuation or healing is emptying.
    emptying: frozenset[str] = frozenset()
    # A copy of the other settings, for `db recover` and for the hosts' names.
    settings: str = ""

    def admits(self, project_id: str | None) -> bool:
        """A zone without an owner admits nobody."""
        return bool(self.owner) and (self.public or project_id in (self.owner, *self.members))

    def find_host(self, name_or_id: str) -> str | None:
        """The ID of the zone's host that has this ID, or else this name."""
        if name_or_id.lower() in self.reaches:
            return name_or_id.lower()
        try:
            saved = json.loads(self.settings)["hosts"]
            ends = tuple(end for end, host in saved.items() if host["name"] == name_or_id)
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        return next((each for each in self.reaches if each.endswith(ends)), None)

    def to_metadata(self) -> dict[str, str]:
        metadata = {
            AVAILABILITY_ZONE: self.availability_zone,
            ZONE: self.zone_id,
            OWNER: self.owner,
            _PACKING: self.packing,
            _PREPAID: str(self.prepaid).lower(),
            _PUBLIC: str(self.public).lower(),
            TRUSTED: str(self.trusted).lower(),
            **{_MEMBER + each: "accepted" for each in self.members},
            **{_EMPTYING + each: "true" for each in self.emptying},
            _RUNS: ",".join(f"{each.runtime}/{each.architecture}" for each in sorted(self.runs)),
        }
        if self.largest:
            metadata[_LARGEST] = ",".join("/".join(map(str, each)) for each in self.largest)
        if self.at_quota:
            metadata[_AT_QUOTA] = ",".join(self.at_quota)
        for start in range(0, len(self.settings), _LONGEST_VALUE):
            part = self.settings[start : start + _LONGEST_VALUE]
            metadata[f"{_SETTINGS}{start // _LONGEST_VALUE:04}"] = part
        for host_id, lineage in self.lineages.items():
            metadata[_LINEAGE + host_id] = ",".join((lineage.machine, *lineage.parents))
            metadata[parent_key(lineage.parents[0])] = host_id
        return metadata | {_REACH + host: reach.text for host, reach in self.reaches.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self | None:
        """Parse an aggregate's metadata, never failing: a zone with no owner admits nobody."""
        if ZONE not in metadata:
            return None
        runs = (each.partition("/") for each in metadata.get(_RUNS, "").split(",") if each)
        sizes = re.findall(r"([0-9]+)/([0-9]+)/([0-9]+)", metadata.get(_LARGEST, ""))
        parts = sorted(key for key in metadata if key.startswith(_SETTINGS))
        lineages = {}
        for key, value in metadata.items():
            if key.startswith(_LINEAGE):
                machine, *parents = value.split(",")
                lineages[key.removeprefix(_LINEAGE)] = Lineage(machine, tuple(parents))
        return cls(
            zone_id=metadata[ZONE],
            availability_zone=metadata.get(AVAILABILITY_ZONE, ""),
            owner=metadata.get(OWNER, ""),
            packing=metadata.get(_PACKING, "spread"),
            prepaid=metadata.get(_PREPAID) == "true",
            runs=frozenset(Workload(runtime, architecture) for runtime, _, architecture in runs),
            lineages=lineages,
            largest=tuple(tuple(map(int, each)) for each in sizes),
            at_quota=tuple(re.findall(r"\w+", metadata.get(_AT_QUOTA, ""))),
            settings="".join(metadata[k] for k in parts),
            public=metadata.get(_PUBLIC) == "true",
            trusted=metadata.get(TRUSTED) == "true",
            members=_suffixes(metadata, _MEMBER),
            emptying=_suffixes(metadata, _EMPTYING),
            reaches={
                key.removeprefix(_REACH): Reach(value)
                for key, value in metadata.items()
                if key.startswith(_REACH)
            },
        )

    @classmethod
    def among(cls, aggregates: Iterable[Any]) -> Self | None:
        """The metadata of the nested zone among Nova's aggregates, if there is one."""
        found = (cls.from_metadata(aggregate.metadata) for aggregate in aggregates)
        return next(filter(None, found), None)


def _suffixes(keys: Iterable[str], prefix: str) -> frozenset[str]:
    return frozenset(each.removeprefix(prefix) for each in keys if each.startswith(prefix))


def lineage_of(nova_host: str, aggregates: Iterable[Any]) -> Lineage:
    """What any host in Nova stands on. Without a parent it is a machine by itself."""
    host_id = names.host_id_of(nova_host)
    zone = ZoneMetadata.among(aggregates) if host_id else None
    if host_id and zone and host_id in zone.lineages:
        return zone.lineages[host_id]
    return Lineage(machine_id(nova_host))


def reach_of(nova_host: str, aggregates: Iterable[Any]) -> Reach:
    key = f"{_REACH}{names.host_id_of(nova_host)}"
    return next((Reach(a.metadata[key]) for a in aggregates if key in a.metadata), Reach())
