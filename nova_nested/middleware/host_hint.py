"""The hint by which a zone's owner names the host of a new server.

Only the caller's own zones are searched, so the answer says nothing of anybody else's hosts.
"""

import json
from typing import Any

from nova.policies import servers as server_policies

from nova_nested.common import names
from nova_nested.middleware.exchange import Exchange, bad_request
from nova_nested.scheduler import details, lookup

# Nova reads the first of these that a request has.
_SECTIONS = ("os:scheduler_hints", "OS-SCH-HNT:scheduler_hints")
_LONGEST_NAME = 255


def resolve(exchange: Exchange) -> Any:
    """Put the host's ID in place of its name, and name its zone if the request names none."""
    section = next((each for each in _SECTIONS if each in exchange.document), _SECTIONS[0])
    hints, server, context = exchange.section(section), exchange.section("server"), exchange.context
    if names.HOST_HINT not in hints:
        return None
    target = {"project_id": context.project_id, "user_id": context.user_id}
    if not context.can(server_policies.SERVERS % "create", target, fatal=False):
        return None
    asked, zone_name = hints[names.HOST_HINT], server.get("availability_zone")
    asked = asked[0] if isinstance(asked, list) and len(asked) == 1 else asked
    if not isinstance(asked, str) or not 0 < len(asked) <= _LONGEST_NAME:
        return bad_request(f"Give the hint {names.HOST_HINT} once, with a host's name or ID.")
    if "host" in server or "hypervisor_hostname" in server or ":" in str(zone_name):
        return bad_request(f"The hint {names.HOST_HINT} names the host already. Name it only once.")
    owned = lookup.zones_of_owner(context, context.project_id)
    found = next(((z, host) for z in owned if (host := details.find_host(z, asked))), None)
    if found is None:
        return bad_request(
            f"The hint {names.HOST_HINT} names no host of this project. Only a zone's owner can "
            "name a host, and finds them with 'openstack nested host list'."
        )
    zone, hints[names.HOST_HINT] = found
    if zone_name not in (None, zone.availability_zone):
        return bad_request(
            f"The host that {names.HOST_HINT} names is in the availability zone "
            f"{zone.availability_zone}. Name that one, or none."
        )
    server["availability_zone"] = zone.availability_zone
    exchange.request.body = json.dumps(exchange.document).encode()
    return None
