"""Who may rebalance a zone. The project in these rules is the one that owns the zone."""

from nova_nested.api.policies.base import MEMBER, READER, rule

START = "nested:zone:rebalance"
SHOW = "nested:zone:rebalance:show"

RULES = [
    rule(
        START,
        MEMBER,
        "Start or cancel a rebalance of the project's zone, which moves members' servers too.",
        "POST /v1/zones/{zone_id}/rebalance",
        "DELETE /v1/zones/{zone_id}/rebalance",
    ),
    rule(
        SHOW,
        READER,
        "See what a rebalance would do, and how far one is.",
        "GET /v1/zones/{zone_id}/rebalance",
        "GET /v1/zones/{zone_id}/rebalance-plan",
    ),
]
