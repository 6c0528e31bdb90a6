#!/usr/bin/python
"""Get a server's health, settings and log."""

DOCUMENTATION = """
module: server_info
short_description: Get a server's health, settings and log
description: Get a server's health, settings and log. This changes nothing.
author: The nova-nested developers
extends_documentation_fragment: [nova_nested.cloud.common]
options:
  name:
    description: The name or ID of a server on a delegated host.
    type: str
    required: true
  show_secrets:
    description: Also return all settings with their values. Set C(no_log) on the task then.
    type: bool
    default: false
  log_lines:
    description: Also return so many of the last lines of its log, with their times.
    type: int
"""

EXAMPLES = """
- nova_nested.cloud.server_info:
    name: db
  register: db
  until: db.server.health == "healthy"
  retries: 30
"""

RETURN = """
server:
  description:
    - The server, with the fields of the API, such as C(health) and C(last_update).
    - Members of its project get C(settings), with C(ports), C(volumes), C(restart),
      C(extra_hosts), C(user), C(workdir) and C(env_names).
    - With O(show_secrets), C(settings) has all the others too, and C(config) is their text.
  returned: success
  type: dict
log:
  description: The end of the log, of at most 1 MiB. It has whatever the server has printed.
  returned: with O(log_lines)
  type: str
"""

from ansible_collections.nova_nested.cloud.plugins.module_utils import servers
from ansible_collections.nova_nested.cloud.plugins.module_utils.task import Task, run


def gather(task: Task) -> None:
    params, lines = task.params, task.params["log_lines"]
    if lines is not None and lines < 0:
        task.fail("The option log_lines is negative. Give a number of lines.")
    server = servers.find(task, params["name"], of_members=True)
    servers.report(task, server)
    if server and server.settings and params["show_secrets"]:
        task.result["server"]["config"] = server.config
        task.result["server"]["settings"] |= server.settings
    if server and lines is not None:
        task.result["log"] = task.client.server_log_tail(server, lines, True, params["timeout"])


if __name__ == "__main__":
    run(DOCUMENTATION, gather)
