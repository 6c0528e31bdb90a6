"""Who may do what with hosts."""

from nova_nested.api.policies.base import ADMIN, MEMBER, OVERSEER, READER, rule

LIST = "nested:host:list"
SHOW = "nested:host:show"
DELEGATE = "nested:host:delegate"
UPDATE = "nested:host:update"
QUARANTINE = "nested:host:quarantine"
ISSUE_TOKEN = "nested:host:issue_token"
APPROVE = "nested:host:approve"
EMPTY = "nested:host:empty"
UPGRADE = "nested:host:upgrade"
RECLAIM = "nested:host:reclaim"

RULES = [
    rule(LIST, READER, "List the project's hosts.", "GET /v1/hosts"),
    rule(f"{LIST}:all_projects", OVERSEER, "List every project's hosts.", "GET /v1/hosts"),
    rule(
        SHOW,
        READER,
        "See a host and its servers. To others it does not exist.",
        "GET /v1/hosts/{host_id}",
        "GET /v1/hosts/{host_id}/servers",
        "GET /v1/hosts/{host_id}/drain",
        "GET /v1/hosts/{host_id}/flavors",
    ),
    rule(DELEGATE, MEMBER, "Delegate a host to a zone.", "POST /v1/hosts"),
    rule(UPDATE, MEMBER, "Change a host.", "PATCH /v1/hosts/{host_id}"),
    rule(QUARANTINE, ADMIN, "Impose or lift a quarantine.", "PATCH /v1/hosts/{host_id}"),
    rule(ISSUE_TOKEN, MEMBER, "Get a new join token.", "POST /v1/hosts/{host_id}/token"),
    rule(APPROVE, ADMIN, "Approve a host of a trusted zone.", "PATCH /v1/hosts/{host_id}"),
    rule(
        EMPTY,
        MEMBER,
        "Move a host's servers, its members' too, to the zone's other hosts.",
        "POST /v1/hosts/{host_id}/drain",
        "POST /v1/hosts/{host_id}/evacuate",
    ),
    rule(
        UPGRADE,
        MEMBER,
        "Upgrade the agents of hosts whose machines allow it.",
        "POST /v1/hosts/{host_id}/upgrade",
        "POST /v1/zones/{zone_id}/upgrade",
    ),
    rule(RECLAIM, MEMBER, "Take a host back.", "DELETE /v1/hosts/{host_id}"),
]
