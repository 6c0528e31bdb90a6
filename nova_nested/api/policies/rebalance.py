"""Who may rebalance a zone. The project in these rules is the one that owns the zone."""

from nova_nested.api.policies.base import MEMBER, READER, rule

START = "nested:zone:rebalance"
SHOW = "nested:zone:rebalance:show"

RULES = [
    rule(
        START,
        MEMBER,
        "Start or cancel a rebalance, which also moves the servers of the zone's members. The "
        "project in this rule is the zone's owner.",
        "POST /v1/zones/{zone_id}/rebalance",
        "DELETE /v1/zones/{zone_id}/rebalance",
    ),
    rule(
        SHOW,
        READER,
        "Show the plan of a rebalance, or the progress of the latest rebalance.",
        "GET /v1/zones/{zone_id}/rebalance",
        "GET /v1/zones/{zone_id}/rebalance-plan",
    ),
]
