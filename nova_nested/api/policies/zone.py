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
    rule(f"{LIST}:all_projects", OVERSEER, "List the zones of all projects.", "GET /v1/zones"),
    rule(
        SHOW,
        READER,
        "Show a zone. The project in this rule is the zone's owner, or a project that may use the "
        "zone.",
        "GET /v1/zones/{zone_id}",
        "GET /v1/zones/{zone_id}/flavors",
    ),
    rule(CREATE, MEMBER, "Create a zone.", "POST /v1/zones"),
    rule(
        NAME_EXACTLY,
        ADMIN,
        "Choose the exact name of a new zone's availability zone in Nova.",
        "POST /v1/zones",
    ),
    rule(UPDATE, MEMBER, "Change a zone's settings.", "PATCH /v1/zones/{zone_id}"),
    rule(
        PREPAY,
        ADMIN,
        "Set whether a zone is prepaid. The servers of a prepaid zone count against no core or "
        "memory quota.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(
        ALLOW_NETWORKS,
        ADMIN,
        "Allow a zone's hosts to use networks that the zone's project does not own, with the "
        "attachments bridge and address-pair.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(
        PUBLISH,
        ADMIN,
        "Set whether a zone is public. Every project may use a public zone.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(
        TRUST,
        ADMIN,
        "Set whether a zone is trusted. A trusted zone takes servers whose create names no "
        "availability zone.",
        "POST /v1/zones",
        "PATCH /v1/zones/{zone_id}",
    ),
    rule(DELETE, MEMBER, "Delete a zone that has no hosts.", "DELETE /v1/zones/{zone_id}"),
]
