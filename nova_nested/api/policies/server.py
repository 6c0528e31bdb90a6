"""Who may do what with a server on a delegated host."""

from nova_nested.api.policies.base import rule

EXEC = "nested:server:exec"

RULES = [
    rule(
        EXEC,
        "role:member and project_id:%(project_id)s",
        "Run a command in a container. By default an administrator of another project may not.",
        "POST /v1/servers/{server_id}/exec",
    ),
]
