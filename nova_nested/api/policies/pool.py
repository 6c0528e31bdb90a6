"""Who may do what with pools."""

from nova_nested.api.policies.base import MEMBER, OVERSEER, READER, rule

LIST = "nested:pool:list"
SHOW = "nested:pool:show"
CREATE = "nested:pool:create"
UPDATE = "nested:pool:update"
DELETE = "nested:pool:delete"

RULES = [
    rule(LIST, READER, "List the project's pools.", "GET /v1/pools"),
    rule(f"{LIST}:all_projects", OVERSEER, "List every project's pools.", "GET /v1/pools"),
    rule(SHOW, READER, "See a pool. To others it does not exist.", "GET /v1/pools/{pool_id}"),
    rule(
        CREATE, MEMBER, "Create a pool, whose parents are booted as the caller.", "POST /v1/pools"
    ),
    rule(UPDATE, MEMBER, "Change a pool.", "PATCH /v1/pools/{pool_id}"),
    rule(DELETE, MEMBER, "Delete a pool and its parents.", "DELETE /v1/pools/{pool_id}"),
]
