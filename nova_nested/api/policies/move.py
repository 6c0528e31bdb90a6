"""Who may move one server. The project in these rules is the one that owns the server's zone."""

from nova_nested.api.policies.base import MEMBER, READER, rule

START = "nested:server:move"
SHOW = "nested:server:move:show"

RULES = [
    rule(
        START,
        MEMBER,
        "Move a server of the project's zone, a member's too, to another of its hosts.",
        "POST /v1/servers/{server_id}/move",
    ),
    rule(SHOW, READER, "See how far that move is.", "GET /v1/servers/{server_id}/move"),
]
