"""Reading the records and the cloud, in a number of calls that does not grow with the hosts."""

import contextlib
from collections.abc import Sequence

from nova_nested.cloud import placement, rest, services
from nova_nested.common import names
from nova_nested.controller import state
from nova_nested.db import engine, hosts, leases, members, records, tokens, zones

# For more zones than this, Nova's list of all aggregates is the cheaper.
_FEW_ZONES = 10


def wanted(database: engine.Database, enables_new_services: bool = False) -> state.Wanted:
    with database.snapshot() as connection:
        invited: dict[str, list[records.Member]] = {}
        for member in members.find(connection):
            invited.setdefault(member.zone_id, []).append(member)
        accepted = {
            zone_id: frozenset(
                m.project_id for m in each if m.status is records.MemberStatus.ACCEPTED
            )
            for zone_id, each in invited.items()
        }
        return state.Wanted(
            zones={zone.id: zone for zone in zones.find(connection)},
            hosts={host.id: host for host in hosts.find(connection, dormant=None)},
            live_workers=leases.live_workers(connection),
            token_expiries=tokens.unused_expiries(connection),
            now=records.now(),
            members=accepted,
            invited=invited,
            enables_new_services=enables_new_services,
        )


def closed(cloud: rest.Cloud) -> frozenset[str]:
    return placement.providers(cloud, required=names.CLOSED_TRAIT)


def observed(
    cloud: rest.Cloud,
    records_now: state.Wanted,
    are_filters_loaded: bool | None = None,
    earlier: state.Observed | None = None,
) -> state.Observed:
    """Given an `earlier` look, only what the zones in `records_now` need is read again."""
    if earlier is None:
        placement.define_traits(cloud)
    aggregates = _aggregates(cloud, records_now, earlier)
    found, default_zone = services.listed(cloud, "nova-compute", state.Service)
    providers = placement.providers(cloud, required=names.HOST_TRAIT)
    in_view = state.Observed(aggregates)
    of_zones = filter(None, map(in_view.aggregate_of, records_now.zones.values()))
    return state.Observed(
        aggregates=aggregates,
        services={service.host: service for service in found},
        default_zone=default_zone,
        providers=providers,
        closed=closed(cloud),
        trusted=placement.providers(cloud, required=f"{names.HOST_TRAIT},!{names.UNTRUSTED_TRAIT}"),
        aggregated=placement.members(cloud, [each.uuid for each in of_zones]),
        are_filters_loaded=are_filters_loaded,
        consumers={
            host.id: len(placement.consumers(cloud, host.id))
            for host in records_now.hosts.values()
            if host.phase is records.Phase.RECLAIMING and host.id in providers
        },
    )


def _aggregates(
    cloud: rest.Cloud, records_now: state.Wanted, earlier: state.Observed | None
) -> tuple[state.Aggregate, ...]:
    known: Sequence[state.Aggregate | None] = ()
    if earlier and len(records_now.zones) <= _FEW_ZONES:
        in_view = records_now.zones.values()
        known = [*map(earlier.aggregate_of, in_view), *map(earlier.details_of, in_view)]
    if earlier and known and all(known):
        with contextlib.suppress(rest.NotFound):
            paths = (names.AGGREGATE_PATH.format(id=each.uuid) for each in known if each)
            fresh = [cloud.nova.get(p, dict[str, state.Aggregate])["aggregate"] for p in paths]
            return tuple({each.id: each for each in (*earlier.aggregates, *fresh)}.values())
    return tuple(cloud.nova.get("/os-aggregates", dict[str, list[state.Aggregate]])["aggregates"])
