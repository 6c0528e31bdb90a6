"""Tells a child's user why an action failed.

Nova shows a fault only on a server in ERROR, and an event's details only to administrators.
"""

import json
from typing import Any

from nova import objects
from nova.api.openstack import api_version_request

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange

# The microversion from which an event has details.
_DETAILS_FROM = "2.84"


def show_our_details(exchange: Exchange) -> Any:
    """Only those that nova-nested wrote for the user. Nova's own stay under its policy."""
    response = exchange.forward()
    if response.status_int != 200:
        return response
    document = json.loads(response.body)
    events = document["instanceAction"].get("events", ())
    failed = [each for each in events if each["result"] == "Error" and "details" not in each]
    has_details = failed and api_version_request.is_supported(exchange.request, _DETAILS_FROM)
    if not has_details or exchange.server is None:
        return response
    admin, request_id = exchange.cell_context.elevated(), exchange.match["request_id"]
    action = objects.InstanceAction.get_by_request_id(admin, exchange.server.uuid, request_id)
    ours = {
        each.event: each.details
        for each in objects.InstanceActionEventList.get_by_action(admin, action.id)
        if each.event.startswith(names.EVENT_PREFIX)
        or (each.details or "").startswith(names.DETAILS_PREFIX)
    }
    for event in (each for each in failed if each["event"] in ours):
        event["details"] = ours[event["event"]]
    response.body = json.dumps(document).encode()
    return response
