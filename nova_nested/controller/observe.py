"""Reading the records and the cloud, in a number of calls that does not grow with the hosts."""

from nova_nested.cloud import placement, rest
from nova_nested.common import names
from nova_nested.controller import state
from nova_nested.db import engine, hosts, leases, members, records, tokens, zones


def wanted(database: engine.Database, enables_new_services: bool = False) -> state.Wanted:
    with database.transaction() as connection:
        accepted: dict[str, set[str]] = {}
        for member in members.find(connection, status=records.MemberStatus.ACCEPTED):
            accepted.setdefault(member.zone_id, set()).add(member.project_id)
        return state.Wanted(
            zones={zone.id: zone for zone in zones.find(connection)},
            hosts={host.id: host for host in hosts.find(connection)},
            live_workers=leases.live_workers(connection),
            token_expiries=tokens.unused_expiries(connection),
            now=records.now(),
            members={zone_id: frozenset(each) for zone_id, each in accepted.items()},
            enables_new_services=enables_new_services,
        )


def observed(
    cloud: rest.Cloud, records_now: state.Wanted, are_filters_loaded: bool | None = None
) -> state.Observed:
    placement.define_traits(cloud)
    aggregates = cloud.nova.get("/os-aggregates", dict[str, list[state.Aggregate]])["aggregates"]
    services = cloud.nova.get(
        "/os-services", dict[str, list[state.Service]], binary="nova-compute"
    )["services"]
    providers = placement.providers(cloud, required=names.HOST_TRAIT)
    return state.Observed(
        aggregates=tuple(aggregates),
        services={service.host: service for service in services},
        providers=providers,
        closed=placement.providers(cloud, required=names.CLOSED_TRAIT),
        trusted=placement.providers(cloud, required=f"{names.HOST_TRAIT},!{names.UNTRUSTED_TRAIT}"),
        aggregated=placement.members(
            cloud, [each.uuid for each in aggregates if state.is_ours(each)]
        ),
        are_filters_loaded=are_filters_loaded,
        consumers={
            host.id: len(placement.consumers(cloud, host.id))
            for host in records_now.hosts.values()
            if host.phase is records.Phase.RECLAIMING and host.id in providers
        },
    )
