"""Who may read the history of zones and hosts."""

from nova_nested.api.policies.base import READER, rule

LIST = "nested:event:list"

RULES = [
    rule(
        LIST,
        READER,
        "As the zone's owner: read the history of a zone or a host.",
        "GET /v1/zones/{zone_id}/events",
        "GET /v1/hosts/{host_id}/events",
    ),
]
