"""Who may do what with a server on a delegated host."""

from nova_nested.api.policies.base import OVERSEER, READER, rule

LIST = "nested:server:list"
EXEC = "nested:server:exec"
LOGS = "nested:server:logs"
FILES = "nested:server:files"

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
    rule(LOGS, f"rule:{EXEC}", "Read a server's log.", "POST /v1/servers/{server_id}/logs"),
    rule(
        FILES,
        f"rule:{EXEC}",
        "Copy files to and from a container, as its root user.",
        "POST /v1/servers/{server_id}/files",
    ),
]
