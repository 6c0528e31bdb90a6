"""Who may read the history of zones and hosts."""

from nova_nested.api.policies.base import READER, rule

LIST = "nested:event:list"

RULES = [
    rule(
        LIST,
        READER,
        "List the events of a zone or a host. The project is the zone's owner.",
        "GET /v1/zones/{zone_id}/events",
        "GET /v1/hosts/{host_id}/events",
    ),
]
