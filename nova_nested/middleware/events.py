"""Tells a child's user why an action failed.

Nova shows a fault only on a server in ERROR, and an event's details only to administrators.
"""

import json
import re
from typing import Any

from nova import objects
from nova.api.openstack import api_version_request

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange

# The microversion from which an event has details.
_DETAILS_FROM = "2.84"
# How Nova wraps a reason of our request filter, our driver or our admission.
_WRAPPED = re.compile(
    r"(?:No valid host was found\. Scheduling failed|Resize error|Instance \S+ is unacceptable)"
    r": (.+)"
)
_NO_HOST = ("No valid host was found.", "Exceeded maximum number of retries.")
_NO_HOST_ADVICE = (
    "No host of the zone could take the server. It needs one that is ready, has room, reaches the "
    "server's networks and suits its server group. The zone's owner can add one."
)


def show_our_details(exchange: Exchange) -> Any:
    """Show the event details that nova-nested wrote for the user. Nova's stay under its policy."""
    response = exchange.forward()
    if response.status_int != 200:
        return response
    document = json.loads(response.body)
    events = document["instanceAction"].get("events", ())
    failed = [each for each in events if each["result"] == "Error"]
    has_details = failed and api_version_request.is_supported(exchange.request, _DETAILS_FROM)
    if not has_details or exchange.server is None:
        return response
    admin, request_id = exchange.cell_context.elevated(), exchange.match["request_id"]
    action = objects.InstanceAction.get_by_request_id(admin, exchange.server.uuid, request_id)
    ours = {
        each.event: details
        for each in objects.InstanceActionEventList.get_by_action(admin, action.id)
        if (details := _details(exchange, action, each))
    }
    for event in (each for each in failed if each["event"] in ours):
        # An administrator keeps Nova's own words where ours give no reason.
        if ours[event["event"]] != _NO_HOST_ADVICE or "details" not in event:
            event["details"] = ours[event["event"]]
    if ours:
        response.body = json.dumps(document).encode()
    return response


def _details(exchange: Exchange, action: Any, event: Any) -> str | None:
    details: str = event.details or ""
    if event.event.startswith(names.EVENT_PREFIX) or details.startswith(names.DETAILS_PREFIX):
        return details
    if not details or not exchange.is_in_nested_zone:
        return None
    if wrapped := _WRAPPED.match(details):
        return wrapped[1]
    if details.startswith(_NO_HOST):
        return _reason_in_faults(exchange, action, event) or _NO_HOST_ADVICE
    return None


def _reason_in_faults(exchange: Exchange, action: Any, event: Any) -> str | None:
    """The reason for a failed resize, which the conductor keeps only in a fault."""
    admin, server_id = exchange.cell_context.elevated(), exchange.server.uuid
    faults = objects.InstanceFaultList.get_by_instance_uuids(admin, [server_id])
    for fault in sorted(faults, key=lambda each: each.id, reverse=True):
        is_during = action.created_at <= fault.created_at <= event.updated_at
        if is_during and (wrapped := _WRAPPED.match(fault.message)):
            return wrapped[1]
    return None
