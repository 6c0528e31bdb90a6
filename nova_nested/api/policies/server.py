"""Who may do what with a server on a delegated host."""

from nova_nested.api.policies.base import MEMBER, OVERSEER, READER, rule

LIST = "nested:server:list"
SETTINGS = "nested:server:show_settings"
UPDATE = "nested:server:update"
EXEC = "nested:server:exec"
LOGS = "nested:server:logs"
FILES = "nested:server:files"

_LISTS = ("GET /v1/servers", "GET /v1/metrics")

RULES = [
    rule(
        LIST,
        READER,
        "List the project's servers and the servers on its hosts, with their use of "
        "resources, and read the same figures as metrics.",
        *_LISTS,
    ),
    rule(
        f"{LIST}:all_projects",
        OVERSEER,
        "List the servers and read the metrics of all projects.",
        *_LISTS,
    ),
    rule(
        SETTINGS,
        "role:member and project_id:%(project_id)s",
        "Show a container's settings, which may hold secrets. By default only a member of the "
        "server's own project may.",
        "GET /v1/servers/{server_id}",
    ),
    rule(
        UPDATE,
        MEMBER,
        "Update a container. Nova's policy for a rebuild applies too.",
        "POST /v1/servers/{server_id}/updates",
    ),
    rule(
        EXEC,
        "role:member and project_id:%(project_id)s",
        "Run a command in a container. By default only a member of the server's own project may.",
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
