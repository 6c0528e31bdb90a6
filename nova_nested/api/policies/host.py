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
    rule(f"{LIST}:all_projects", OVERSEER, "List the hosts of all projects.", "GET /v1/hosts"),
    rule(
        SHOW,
        READER,
        "Show a host, its servers, its drain plan and the flavors that fit it. A caller who fails "
        "this rule is told that it does not exist.",
        "GET /v1/hosts/{host_id}",
        "GET /v1/hosts/{host_id}/servers",
        "GET /v1/hosts/{host_id}/drain",
        "GET /v1/hosts/{host_id}/flavors",
    ),
    rule(DELEGATE, MEMBER, "Delegate a host to a zone.", "POST /v1/hosts"),
    rule(
        UPDATE,
        MEMBER,
        "Change a host's settings, and disable or enable the host.",
        "PATCH /v1/hosts/{host_id}",
    ),
    rule(
        QUARANTINE, ADMIN, "Quarantine a host, or lift its quarantine.", "PATCH /v1/hosts/{host_id}"
    ),
    rule(
        ISSUE_TOKEN, MEMBER, "Issue a new join token for a host.", "POST /v1/hosts/{host_id}/token"
    ),
    rule(APPROVE, ADMIN, "Approve a host of a trusted zone.", "PATCH /v1/hosts/{host_id}"),
    rule(
        EMPTY,
        MEMBER,
        "Drain or evacuate a host. This also moves the servers of the zone's members.",
        "POST /v1/hosts/{host_id}/drain",
        "POST /v1/hosts/{host_id}/evacuate",
    ),
    rule(
        UPGRADE,
        MEMBER,
        "Upgrade the agents of hosts that allow upgrades by the cloud.",
        "POST /v1/hosts/{host_id}/upgrade",
        "POST /v1/zones/{zone_id}/upgrade",
    ),
    rule(
        RECLAIM,
        MEMBER,
        "Reclaim a host. A forced reclaim deletes the host's servers.",
        "DELETE /v1/hosts/{host_id}",
    ),
]
