"""/v1/zones/{zone_id}/events and /v1/hosts/{host_id}/events"""

from nova_nested.api.call import Call
from nova_nested.api.handlers.host import visible_host
from nova_nested.api.handlers.zone import visible_zone
from nova_nested.api.policies import event as policy
from nova_nested.api.schemas import event as schema
from nova_nested.api.schemas.common import Id, PageQuery
from nova_nested.db import events


def list_zone_events(call: Call, zone_id: Id, query: PageQuery) -> schema.Events:
    """List what has happened to a zone and to its hosts, pools and members, newest first."""
    page = call.page(query)
    with call.database.transaction() as connection:
        call.authorize(policy.LIST, visible_zone(call, connection, zone_id).project_id)
        found = events.find(connection, page, zone_id=zone_id)
    return schema.Events(found, call.links(page, found))


def list_host_events(call: Call, host_id: Id, query: PageQuery) -> schema.Events:
    """List what has happened to a host, newest first."""
    page = call.page(query)
    with call.database.transaction() as connection:
        call.authorize(policy.LIST, visible_host(call, connection, host_id).project_id)
        found = events.find(connection, page, host_id=host_id)
    return schema.Events(found, call.links(page, found))
