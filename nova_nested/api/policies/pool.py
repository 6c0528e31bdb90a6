"""Who may do what with pools."""

from nova_nested.api.policies.base import MEMBER, OVERSEER, READER, rule

LIST = "nested:pool:list"
SHOW = "nested:pool:show"
CREATE = "nested:pool:create"
UPDATE = "nested:pool:update"
DELETE = "nested:pool:delete"

RULES = [
    rule(LIST, READER, "List the project's pools.", "GET /v1/pools"),
    rule(f"{LIST}:all_projects", OVERSEER, "List the pools of all projects.", "GET /v1/pools"),
    rule(
        SHOW,
        READER,
        "Show a pool. A caller who fails this rule is told that it does not exist.",
        "GET /v1/pools/{pool_id}",
    ),
    rule(
        CREATE,
        MEMBER,
        "Create a pool. Its parents are booted as the calling user.",
        "POST /v1/pools",
    ),
    rule(UPDATE, MEMBER, "Change a pool.", "PATCH /v1/pools/{pool_id}"),
    rule(DELETE, MEMBER, "Delete a pool and its parents.", "DELETE /v1/pools/{pool_id}"),
]
