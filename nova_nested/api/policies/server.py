"""Who may do what with a server on a delegated host."""

from nova_nested.api.policies.base import OVERSEER, READER, rule

LIST = "nested:server:list"
EXEC = "nested:server:exec"

_LISTS = ("GET /v1/servers", "GET /v1/metrics")

RULES = [
    rule(LIST, READER, "See what the project's servers use, and those on its hosts.", *_LISTS),
    rule(f"{LIST}:all_projects", OVERSEER, "See what every project's servers use.", *_LISTS),
    rule(
        EXEC,
        "role:member and project_id:%(project_id)s",
        "Run a command in a container. By default an administrator of another project may not.",
        "POST /v1/servers/{server_id}/exec",
    ),
]
