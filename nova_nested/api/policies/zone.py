"""Who may do what with zones."""

from nova_nested.api.policies.base import ADMIN, MEMBER, OVERSEER, READER, rule

LIST = "nested:zone:list"
SHOW = "nested:zone:show"
CREATE = "nested:zone:create"
NAME_EXACTLY = "nested:zone:create:availability_zone"
UPDATE = "nested:zone:update"
PREPAY = "nested:zone:prepaid"
ALLOW_NETWORKS = "nested:zone:networks"
PUBLISH = "nested:zone:public"
TRUST = "nested:zone:trusted"
DELETE = "nested:zone:delete"

RULES = [
    rule(LIST, READER, "List the project's zones.", "GET /v1/zones"),
    rule(f"{LIST}:all_projects", OVERSEER, "List every project's zones.", "GET /v1/zones"),
    rule(
        SHOW,
        READER,
        "See a zone, as its owner or as a project that it is open to.",
        "GET /v1/zones/{zone_id}",
        "GET /v1/zones/{zone_id}/flavors",
    ),
    rule(CREATE, MEMBER, "Create a zone.", "POST /v1/zones"),
    rule(NAME_EXACTLY, ADMIN, "Choose a zone's exact name in Nova.", "POST /v1/zones"),
    rule(UPDATE, MEMBER, "Change a zone.", "PATCH /v1/zones/{zone_id}"),
    rule(
        PREPAY,
        ADMIN,
        "Say whether a zone's servers count against core and memory quota.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(
        ALLOW_NETWORKS,
        ADMIN,
        "Let a zone's hosts bridge onto, or route for, networks that its project does not own.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(
        PUBLISH,
        ADMIN,
        "Open a zone to every project.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(
        TRUST,
        ADMIN,
        "Let a zone take servers that name no zone.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(DELETE, MEMBER, "Delete an empty zone.", "DELETE /v1/zones/{zone_id}"),
]
