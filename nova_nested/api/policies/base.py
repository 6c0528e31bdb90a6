"""The roles that rules are made from."""

from typing import Any

from oslo_policy import policy

ADMIN = "rule:context_is_admin"
OVERSEER = "rule:service_or_admin"
MEMBER = "rule:project_member_or_admin"
READER = "rule:project_reader_or_admin"

RULES = [
    policy.RuleDefault("context_is_admin", "role:admin", "An administrator of the cloud."),
    policy.RuleDefault(
        "service_or_admin",
        f"role:service or {ADMIN}",
        "An administrator, or a user with the role service, such as a billing system. The default "
        "rules use this rule only for reading.",
    ),
    policy.RuleDefault(
        "project_member_or_admin",
        f"(role:member and project_id:%(project_id)s) or {ADMIN}",
        "A member or manager of the project that owns the resource, or an administrator.",
    ),
    policy.RuleDefault(
        "project_reader_or_admin",
        f"(role:reader and project_id:%(project_id)s) or {OVERSEER}",
        "A reader of the project that owns the resource, a service, or an administrator.",
    ),
]


def rule(name: str, check: str, description: str, *routes: str) -> policy.DocumentedRuleDefault:
    operations: Any = [{"method": method, "path": path} for method, path in map(str.split, routes)]
    return policy.DocumentedRuleDefault(
        name, check, description, operations, scope_types=["project"]
    )
