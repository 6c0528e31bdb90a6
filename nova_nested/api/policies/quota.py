"""Who may do what with quotas."""

from nova_nested.api.policies.base import ADMIN, READER, rule

SHOW = "nested:quota:show"
UPDATE = "nested:quota:update"

RULES = [
    rule(SHOW, READER, "Show a project's quota.", "GET /v1/quotas/{project_id}"),
    rule(UPDATE, ADMIN, "Change a project's quota.", "PATCH /v1/quotas/{project_id}"),
]
