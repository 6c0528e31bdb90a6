"""Lets a delegated host that has servers back into its zone's aggregate.

Nova refuses, since a host's servers would change zone. These never left theirs: the host was taken
out by hand just as one was on its way.
"""

from typing import Any

from nova import availability_zones, exception, objects
from nova.policies import aggregates as aggregate_policies
from nova.scheduler.client import query

from nova_nested.common import aggregate_metadata, names
from nova_nested.middleware.exchange import Exchange


def readmit_host(exchange: Exchange) -> Any:
    context, host = exchange.context, exchange.section("add_host").get("host")
    host_id = names.host_id_of(host) if isinstance(host, str) else None
    rule = aggregate_policies.POLICY_ROOT % "add_host"
    if not host_id or not exchange.match["id"].isdecimal() or not context.can(rule, {}, False):
        return None
    answer = exchange.forward()
    if answer.status_int != 409:
        return answer
    aggregate = objects.Aggregate.get_by_id(context, int(exchange.match["id"]))
    zone = aggregate_metadata.ZoneMetadata.from_metadata(aggregate.metadata)
    others = objects.AggregateList.get_by_host(context, host, aggregate_metadata.AVAILABILITY_ZONE)
    if zone is None or host_id not in zone.reaches or len(others):
        return answer
    try:
        aggregate.add_host(host)
    except exception.AggregateHostExists:
        return answer
    # The controller sees to Placement's copy.
    query.SchedulerQueryClient().update_aggregates(context, [aggregate])
    availability_zones.update_host_availability_zone_cache(context, host)
    showing = exchange.request.copy_get()
    showing.path_info = showing.path_info.rpartition("/action")[0]
    return showing.get_response(exchange.nova)
