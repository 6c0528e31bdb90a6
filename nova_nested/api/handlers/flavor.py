"""/v1/zones/{zone_id}/flavors and /v1/hosts/{host_id}/flavors"""

from collections.abc import Sequence

from nova_nested.api import capacity, errors, shares
from nova_nested.api.call import Call
from nova_nested.api.handlers.host import visible_host
from nova_nested.api.handlers.zone import may_see_capacity, visible_zone
from nova_nested.api.schemas import flavor as schema
from nova_nested.api.schemas.common import Id, LatePageQuery
from nova_nested.cloud import flavors, placement
from nova_nested.db import hosts, records


def list_zone_flavors(call: Call, zone_id: Id, query: LatePageQuery) -> schema.Flavors:
    """List the flavors that fit on the zone's READY hosts, within the caller's limits there."""
    with call.database.transaction() as connection:
        zone = visible_zone(call, connection, zone_id)
        if not may_see_capacity(call, connection, zone):
            raise errors.ApiError(
                403, "forbidden", "Only a zone's owner and its members see how full it is."
            )
        ready = hosts.find(connection, zone_id=zone_id, status=records.Status.READY)
    return schema.Flavors(*call.page_of(query, _fitting(call, zone, ready)))


def list_host_flavors(call: Call, host_id: Id, query: LatePageQuery) -> schema.Flavors:
    """List the flavors that fit on the host. The list is empty unless the host is READY."""
    with call.database.transaction() as connection:
        host = visible_host(call, connection, host_id)
        zone = visible_zone(call, connection, host.zone_id)
    return schema.Flavors(*call.page_of(query, _fitting(call, zone, [host])))


def _fitting(
    call: Call, zone: records.Zone, offering: Sequence[records.Host]
) -> list[schema.Flavor]:
    if not any(each.facts for each in offering):
        return []
    used, found = placement.amounts(call.cloud, [zone], offering), []
    share = shares.left(call, [zone])[zone.id]
    visible = flavors.visible_to(call.cloud, str(call.caller.auth_token))
    for flavor in sorted(visible, key=lambda each: (each.ram, each.vcpus, each.disk, each.name)):
        on_hosts = sum(capacity.room_for(flavor, zone, each, used[each.id]) for each in offering)
        if room := min(on_hosts, share.room_for(flavor.size)):
            found.append(schema.Flavor(flavor.id, flavor.name, flavor.size, room))
    return found
