"""Who may move one server. The project in these rules is the one that owns the server's zone."""

from nova_nested.api.policies.base import MEMBER, READER, rule

START = "nested:server:move"
SHOW = "nested:server:move:show"

RULES = [
    rule(
        START,
        MEMBER,
        "Move any server of a zone, including a member's server, to another host of that zone. "
        "The project in this rule is the zone's owner.",
        "POST /v1/servers/{server_id}/move",
    ),
    rule(
        SHOW,
        READER,
        "Show a server's latest move. The project in this rule is the zone's owner.",
        "GET /v1/servers/{server_id}/move",
    ),
]
