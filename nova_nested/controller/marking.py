"""The steps that make a zone's two aggregates describe it. No side effects.

The scheduler reads a zone's details from the aggregate that the first one names, and until then
from the first itself. So they are copied, then named, and only then removed from the first.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping

from nova_nested.common import aggregate_metadata, lineage, zone_details
from nova_nested.controller import saved_settings, steps
from nova_nested.controller.state import Aggregate, Wanted
from nova_nested.db.records import Zone
from nova_nested.sandbox import claims
from nova_nested.wiring import reach

# Keeps a request under the 112 KiB that Nova takes by default.
_MOST_CHANGES = 150
# For each item that it removes, Nova reads the product of the aggregate's hosts and items.
_MOST_LEFTOVERS = 10


@dataclasses.dataclass(frozen=True)
class Marking:
    """The steps to take in this order, and what is not described truly until they are taken."""

    todo: tuple[steps.Step, ...] = ()
    is_zone_stale: bool = False
    stale_host_ids: frozenset[str] = frozenset()


def metadata_of(zone: Zone, wanted: Wanted) -> aggregate_metadata.ZoneMetadata:
    hosts = [each.promised for each in wanted.hosts_of(zone)]
    return aggregate_metadata.ZoneMetadata(
        zone_id=zone.id,
        availability_zone=zone.availability_zone,
        owner="" if zone.orphaned else zone.project_id,
        public=zone.public,
        trusted=zone.trusted,
        packing=zone.packing,
        prepaid=zone.prepaid,
        runs=frozenset(each for host in hosts if host.facts for each in host.facts.runs),
        largest=aggregate_metadata.largest_among(
            tuple(min(offer.largest, offer.capacity) for offer in claims.offers(host).values())
            for host in hosts
            if host.facts
        ),
        at_quota=claims.zone_quotas_reached(hosts),
        growth=zone.growth or "",
    )


def details_of(zone: Zone, wanted: Wanted) -> zone_details.ZoneDetails:
    hosts = [each.promised for each in wanted.hosts_of(zone)]
    return zone_details.ZoneDetails(
        members=wanted.members.get(zone.id, frozenset()),
        reaches={host.id: aggregate_metadata.Reach.of(reach.networks(host)) for host in hosts},
        lineages={host.id: lineage.trace(host, wanted.hosts.get) for host in hosts if host.parent},
        emptying=frozenset(host.id for host in hosts if host.is_being_emptied),
        settings=saved_settings.encode_zone(zone, wanted.invited.get(zone.id, ())),
        host_settings={host.id: saved_settings.encode_host(host) for host in hosts},
    )


def plan(zone: Zone, wanted: Wanted, first: Aggregate, second: Aggregate | None) -> Marking:
    """Keys that are not ours stay: an operator may have added weights or filter settings."""
    named = first.metadata.get(aggregate_metadata.DETAILS)
    in_use = second if second and second.uuid == named else first
    items = _with_unknown(details_of(zone, wanted).to_metadata(), in_use.metadata, wanted, first)
    # A member that has left goes at once, wherever the scheduler reads it.
    leftovers = [
        key
        for key in first.metadata
        if key.startswith(zone_details.PREFIXES)
        and (key in items or not key.startswith(zone_details.MEMBER))
    ]
    staying = {key: first.metadata[key] for key in leftovers}
    own = dataclasses.replace(metadata_of(zone, wanted), details=named or "").to_metadata()
    # The zone's own items come first, so that no later step's failure leaves it open to others.
    todo = list(_set(zone, first, own_changes := _changes(own | staying, first)))
    if second is None:
        return Marking((*todo, steps.CreateDetails(zone.id)), is_zone_stale=True)
    todo += _set(zone, second, changes := _changes({zone_details.ZONE: zone.id} | items, second))
    if in_use is first:
        todo += _set(zone, first, {aggregate_metadata.DETAILS: second.uuid})
    elif leftovers:
        todo += _set(zone, first, dict.fromkeys(leftovers[:_MOST_LEFTOVERS]))
    about = {zone_details.host_of(k, v or second.metadata.get(k, "")) for k, v in changes.items()}
    is_zone_stale = in_use is first or bool(own_changes) or None in about
    return Marking(tuple(todo), is_zone_stale, frozenset(filter(None, about)))


def _with_unknown(
    items: dict[str, str], present: Mapping[str, str], wanted: Wanted, first: Aggregate
) -> dict[str, str]:
    """Keep what `db recover` needs, while the zone has hosts that the records lack.

    That is all saved settings, and those hosts' items, which also guard their parents.
    """
    if not (unknown := wanted.unknown_among(first)):
        return items
    kept = {
        key: value
        for key, value in present.items()
        if key.startswith((zone_details.SETTINGS, zone_details.HOST_SETTINGS))
        or zone_details.host_of(key, value) in unknown
    }
    saved = zone_details.ZoneDetails.from_metadata(kept)
    ours = zone_details.ZoneDetails.from_metadata(items)
    merged = dataclasses.replace(
        ours,
        settings=saved.settings,
        host_settings={**ours.host_settings, **saved.host_settings},
    )
    return kept | merged.to_metadata()


def _changes(items: Mapping[str, str], aggregate: Aggregate) -> dict[str, str | None]:
    present = aggregate.metadata
    stale = [k for k in present if k.startswith(aggregate_metadata.PREFIX) and k not in items]
    stale.sort(key=lambda key: not key.startswith(zone_details.MEMBER))
    changed = {key: value for key, value in items.items() if present.get(key) != value}
    return {**dict.fromkeys(stale), **changed}


def _set(
    zone: Zone, aggregate: Aggregate, changes: Mapping[str, str | None]
) -> Iterator[steps.Step]:
    rest = iter(changes.items())
    while batch := dict(itertools.islice(rest, _MOST_CHANGES)):
        yield steps.SetMetadata(zone.id, aggregate.id, batch)
