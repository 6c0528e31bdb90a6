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
        "See a zone's members and their usage. A member sees itself.",
        f"GET {_ALL}",
        f"GET {_ONE}",
    ),
    rule(
        MANAGE,
        MEMBER,
        "As the zone's owner: invite a project, change its share, or remove it.",
        f"POST {_ALL}",
        f"PATCH {_ONE}",
        f"DELETE {_ONE}",
    ),
    rule(ANSWER, MEMBER, "As the invited project: accept or reject.", f"PATCH {_ONE}"),
]
