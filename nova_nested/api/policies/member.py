"""Who may do what with a zone's members."""

from nova_nested.api.policies.base import MEMBER, READER, rule

LIST = "nested:member:list"
MANAGE = "nested:member:manage"
ANSWER = "nested:member:answer"

_ALL, _ONE = "/v1/zones/{zone_id}/members", "/v1/zones/{zone_id}/members/{project_id}"

RULES = [
    rule(
        LIST,
        READER,
        "List a zone's members and their usage. A member project sees only its own entry.",
        f"GET {_ALL}",
        f"GET {_ONE}",
    ),
    rule(
        MANAGE,
        MEMBER,
        "Invite a project to a zone, change its limits, or remove it. The project in this rule is "
        "the zone's owner.",
        f"POST {_ALL}",
        f"PATCH {_ONE}",
        f"DELETE {_ONE}",
    ),
    rule(
        ANSWER,
        MEMBER,
        "Accept or reject an invitation. The project in this rule is the invited project.",
        f"PATCH {_ONE}",
    ),
]
