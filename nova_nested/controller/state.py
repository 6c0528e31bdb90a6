"""What the records want, and what the cloud has."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping, Sequence

import msgspec

from nova_nested.common import aggregate_metadata, names, zone_details
from nova_nested.db import records

# Why a service is disabled: in our words, and in Nova's under enable_new_services = false.
FILTERS_MISSING = "nova-nested: a scheduler runs without its filters"
_DISABLED_AS_NEW = "New compute service disabled due to config option."


class Aggregate(msgspec.Struct, frozen=True):
    """One of Nova's host aggregates."""

    id: int
    uuid: str
    name: str
    hosts: frozenset[str] = frozenset()
    metadata: dict[str, str] = {}


class Service(msgspec.Struct, frozen=True):
    """A compute service. In a cell that is down it comes with only a host and a status."""

    host: str
    status: str
    id: str = ""
    zone: str = ""
    state: str = "down"
    forced_down: bool = False
    disabled_reason: str | None = None

    @property
    def is_disabled_as_new(self) -> bool:
        return self.status == "disabled" and self.disabled_reason == _DISABLED_AS_NEW

    @property
    def is_disabled_for_filters(self) -> bool:
        return self.status == "disabled" and self.disabled_reason == FILTERS_MISSING


@dataclasses.dataclass(frozen=True)
class Wanted:
    """Our records, as read at the start of a pass."""

    zones: Mapping[str, records.Zone]
    hosts: Mapping[str, records.Host]
    live_workers: frozenset[str]
    token_expiries: Mapping[str, datetime.datetime]
    now: datetime.datetime
    # Those that have accepted, by zone ID.
    members: Mapping[str, frozenset[str]] = dataclasses.field(default_factory=dict)
    enables_new_services: bool = False
    # Every invited project, by zone ID.
    invited: Mapping[str, Sequence[records.Member]] = dataclasses.field(default_factory=dict)

    def hosts_of(self, zone: records.Zone) -> list[records.Host]:
        return self._by_zone.get(zone.id, [])

    def unknown_among(self, aggregate: Aggregate) -> set[str]:
        """The IDs of its delegated hosts that have no record, as after restoring a backup."""
        return set(filter(None, map(names.host_id_of, aggregate.hosts))).difference(self.hosts)

    def is_served(self, host: records.Host) -> bool:
        return host.worker_id in self.live_workers

    def is_connected(self, host: records.Host) -> bool:
        return host.connected and self.is_served(host)

    @functools.cached_property
    def _by_zone(self) -> dict[str, list[records.Host]]:
        grouped: dict[str, list[records.Host]] = {}
        for host in self.hosts.values():
            grouped.setdefault(host.zone_id, []).append(host)
        return grouped


@dataclasses.dataclass(frozen=True)
class Observed:
    """What Nova and Placement had at the start of a pass."""

    aggregates: tuple[Aggregate, ...] = ()
    # Compute services, by their name in Nova.
    services: Mapping[str, Service] = dataclasses.field(default_factory=dict)
    # Host IDs: those with a resource provider, those closed, those in a zone's aggregate, and
    # those that take default scheduling.
    providers: frozenset[str] = frozenset()
    closed: frozenset[str] = frozenset()
    aggregated: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()
    # How many servers hold resources on each host that is being reclaimed.
    consumers: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # Whether every scheduler runs our filters, if that is known.
    are_filters_loaded: bool | None = None
    # Given in place of the services of the cloud's own hosts.
    default_zone: str | None = None

    def aggregate_of(self, zone: records.Zone) -> Aggregate | None:
        """A zone's aggregate, by name or by metadata, so that one edited by hand is found."""
        return self._by_mark.get(zone.id) or self._by_mark.get(names.aggregate_name(zone.id))

    def details_of(self, zone: records.Zone) -> Aggregate | None:
        """A zone's second aggregate, by name or by metadata."""
        return self._by_mark.get(names.details_name(zone.id))

    def service_of(self, host: records.Host) -> Service | None:
        return self.services.get(names.service_name(host.id))

    def name_is_taken(self, zone: records.Zone) -> bool:
        """Whether the operator has an availability zone by this zone's name."""
        return zone.availability_zone.lower() in self._operators_zones

    @functools.cached_property
    def _by_mark(self) -> dict[str, Aggregate]:
        by_name = {each.name: each for each in self.aggregates}
        marked = (each for each in self.aggregates if aggregate_metadata.ZONE in each.metadata)
        seconds = {
            names.details_name(each.metadata[zone_details.ZONE]): each
            for each in self.aggregates
            if zone_details.ZONE in each.metadata
        }
        return by_name | seconds | {each.metadata[aggregate_metadata.ZONE]: each for each in marked}

    @functools.cached_property
    def _operators_zones(self) -> set[str]:
        zones = {
            each.metadata.get(aggregate_metadata.AVAILABILITY_ZONE, "")
            for each in self.aggregates
            if not is_ours(each)
        }
        # Nova's default zone has no aggregate, and shows only on the services outside all.
        in_ours = {host for each in self.aggregates if is_ours(each) for host in each.hosts}
        zones |= {each.zone for each in self.services.values() if each.host not in in_ours}
        return {zone.lower() for zone in (*zones, self.default_zone or "")}


def is_ours(aggregate: Aggregate) -> bool:
    return aggregate_metadata.ZONE in aggregate.metadata or aggregate.name.startswith(
        names.aggregate_name("")
    )
